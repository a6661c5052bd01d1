import json
import re
import shutil
import socket
from dataclasses import replace

import psutil
import pytest
import torch

from clawtree.api import read_rollouts
from clawtree.core.records.rollout import Media
from clawtree.core.storage.run_folder import LaunchRecord
from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.commands import listening_hosts, started
from tests.support.models import make_tokenizer
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout
from tests.support.viewer import MARKUP, append, gui_run, request, text_run, viewing, write_run


@pytest.fixture(scope="module")
def viewer(tmp_path_factory, tiny_model):
    with viewing(text_run(tmp_path_factory.mktemp("text"), tiny_model, make_tokenizer()).path) as viewer:
        yield viewer


def scored(scores, prefix="r", **fields):
    return [
        make_rollout([make_call([5], [6])], id=f"{prefix}{member}", member=member, score=score, **fields)
        for member, score in enumerate(scores)
    ]


def launch(segment, void=(), **settings):
    settings = {f"algorithm.{key}": value for key, value in settings.items()}
    return LaunchRecord("", 0, settings, {}, {}, {}, None, {}, {}, list(void), segment)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("127.0.0.1", 200),
        ("example.test", 400),
        ("localhost.example.test:8700", 400),
        ("", 400),
    ],
)
def test_only_this_machines_own_names_are_answered(viewer, host, status):
    for path in ("/", "/api/table"):
        code, headers, _ = viewer.request(path, host)
        assert (code, headers["X-Content-Type-Options"], headers["Cache-Control"]) == (status, "nosniff", "no-store")


def test_only_reading_is_allowed_and_the_token_alone_leads_to_the_page(viewer):
    for path in ("/", "/api/status"):
        assert request(viewer.port, f"/{viewer.token}{path}", method="POST")[0] == 405
    code, headers, _ = viewer.request("")
    assert (code, headers["Location"]) == (307, f"{viewer.url}/")
    assert viewer.request("/app.js")[1]["Content-Type"] == "text/javascript; charset=utf-8"


def test_nothing_is_shown_without_the_token(tmp_path):
    run = gui_run(tmp_path).path
    image = f"/image?hash={next(read_rollouts(run)).last_screen}"
    with viewing(run) as viewer, viewing(run) as other:
        for path in ("/", "/app.js", "/api/runs", "/api/status", "/api/rollout?id=g0", image):
            status, headers, _ = viewer.request(path)
            assert (status, headers["Referrer-Policy"], headers["Set-Cookie"]) == (200, "no-referrer", None)
            for wrong in ("", "/", f"/{other.token}", f"/{viewer.token[:-1]}", "/%C3%A9"):
                status, _, body = request(viewer.port, wrong + path)
                assert status == 403 and b"clawtree view" in body and viewer.token.encode() not in body
        assert viewer.token.encode() not in viewer.request("/", "example.test")[2]


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/../server.py", 404, "Not Found"),
        ("/image?hash=../../run.json", 400, "is not an image's hash"),
        ("/api/rollout?id=nobody", 400, "there is no rollout nobody"),
        ("/api/table?sort=__class__", 400, "use one of"),
        ("/api/table?search=%26%26", 400, "has no letter or digit"),
        ("/api/tasks?mark=x", 400, "use one of"),
        ("/api/status?run=..", 400, "there is no run"),
        ("/api/table?page=inf", 400, "give a number"),
    ],
)
def test_a_wrong_request_is_refused_in_plain_text(viewer, path, status, message):
    code, headers, body = viewer.request(path)
    assert code == status and message in body.decode()
    assert headers["Content-Type"].startswith("text/plain")
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")


@pytest.mark.parametrize(
    ("query", "first", "matching"),
    [
        ({}, ["o60", "o59"], 63),
        ({"sort": "-score"}, ["m0", "o60"], 63),
        ({"sort": "score", "harness": "codex"}, ["m1", "m0", "lost"], 3),
        ({"sort": "-score", "group": 0}, ["m0", "m1", "lost"], 3),
        ({"end": "fault"}, ["lost"], 1),
        ({"text": " OTHER-6"}, ["o60", "o6"], 2),
        ({"low": 0, "high": 0.01}, ["o1", "m1"], 2),
        ({"page": 9}, ["o10"], 63),
        ({"version": 1}, [], 0),
        ({"version": "", "harness": ""}, ["o60"], 63),
    ],
)
def test_the_table_filters_and_sorts(viewer, query, first, matching):
    table = viewer.get("table", **query)
    assert [row["id"] for row in table["rows"]][: len(first)] == first
    assert table["matching"] == matching


def test_tokens_spell_the_reply_even_where_a_character_takes_several(viewer):
    call = viewer.get("rollout", id="m0")["calls"][2]
    assert "".join(call["tokens"]["pieces"]) == f"Two: é 長 {MARKUP}<|im_end|>"
    assert len(call["tokens"]["pieces"]) == len(call["tokens"]["ids"]) and call["context"] == MARKUP


def test_without_the_tokenizer_ids_are_shown_and_an_image_is_a_note(tmp_path):
    write_run(tmp_path, [make_rollout([make_call([1, 9, 9, 2], [7, 8], media=[Media("a", 1, 2)])])])
    with viewing(tmp_path) as viewer:
        rollout = viewer.get("rollout", id="r")
    (call,) = rollout["calls"]
    assert (rollout["decoded"], call["tokens"]["pieces"], call["context"]) == (False, ["7", "8"], "1[image: 2 tokens]2")


def test_a_fault_and_an_unselected_call_have_no_advantage(viewer):
    shown = viewer.get("advantages", id="lost")
    up, down = pytest.approx(1, abs=1e-4), pytest.approx(-1, abs=1e-4)
    assert shown["calls"] == {"m0": [up, None, up], "m1": [down, None, down]}
    assert list(shown["left_out"]) == ["lost"] and not shown["notes"]


@pytest.mark.parametrize("name", ["grpo", "gspo", "gigpo", "ppo"])
def test_the_advantages_are_those_of_the_learners_batch(tmp_path, name):
    gui_run(tmp_path).write_config({"algorithm": {"name": name, "group_size": 2, "discount": 0.5, "clip_low": None}})
    batch = build_batch([list(read_rollouts(tmp_path))], AlgorithmSettings(name, discount=0.5))
    with viewing(tmp_path) as viewer:
        shown = viewer.get("advantages", id="g1")
    torch.testing.assert_close(torch.tensor(shown["calls"]["g0"] + shown["calls"]["g1"]), batch.advantages_or_returns)
    assert shown["kind"] == ("return" if name == "ppo" else "advantage")


def test_after_a_resume_the_latest_rollouts_count_under_their_own_launch_settings(tmp_path):
    folder = write_run(tmp_path, [*scored([1, 1], "old"), *scored([1, 0], "early", group=1)], group_size=2)
    append(tmp_path, scored([0], "new"))
    folder.append_launch(launch(1, name="grpo", group_size=2))
    folder.append_launch(launch(2, name="grpo", group_size=2, standardise=False))
    with viewing(tmp_path) as viewer:
        shown, earlier = viewer.get("advantages", id="old0"), viewer.get("advantages", id="early0")
    assert shown["calls"] == {"new0": [-0.5], "old1": [0.5]} and "resume" in shown["left_out"]["old0"]
    assert earlier["calls"]["early0"] == [pytest.approx(1, abs=1e-4)]


def test_labels_are_read_from_the_config_of_an_old_run_and_a_new_one(tmp_path):
    for name, labels in [("old", "main,subagent"), ("new", ["main", "subagent"])]:
        rollouts = scored([1, 0])
        rollouts[0].calls[0].label = "subagent"
        with viewing(write_run(tmp_path / name, rollouts, group_size=2, labels=labels).path) as viewer:
            assert viewer.get("advantages", id="r0")["calls"]["r0"] == [pytest.approx(1, abs=1e-4)]
            assert viewer.get("overview")["settings"]["algorithm.labels"] == "main,subagent"


def test_a_runs_own_algorithm_is_run_only_when_it_is_trusted(tmp_path):
    code, trace = tmp_path / "mine.py", tmp_path / "ran"
    code.write_text(f"open({str(trace)!r}, 'w').close()\ndef triple(group): return [3 * r.score for r in group]")
    run = write_run(tmp_path / "run", scored([1, 2]), name=f"{code}:triple", group_size=2).path
    with viewing(run) as viewer:
        assert "--trust-code" in viewer.get("advantages", id="r0")["notes"][-1] and not trace.exists()
    with viewing(run, trust_code=True) as viewer:
        assert viewer.get("advantages", id="r0")["calls"] == {"r0": [3], "r1": [6]} and trace.exists()
        code.unlink()
        assert "mine.py cannot be read" in viewer.get("advantages", id="r0")["notes"][-1]


def test_an_evaluations_mean_leaves_out_faults_and_void_scores(tmp_path):
    rollouts = scored([1, 0, 0], phase="eval")
    folder = write_run(tmp_path, [*rollouts, replace(rollouts[0], id="f", score=None, fault="engine")], "eval")
    folder.append_launch(launch(1, void=["r2"]))
    with viewing(tmp_path) as viewer:
        overview = viewer.get("overview")
    assert [(line["rollouts"], line["faults"], line["score"]) for line in overview["totals"]] == [(4, 1, 0.5)]
    assert overview["charts"][0]["lines"] == [{"name": "h", "values": [1, 0.5], "intervals": None}]


def test_a_long_curve_keeps_every_step_and_damaged_files_hide_nothing_else(tmp_path):
    write_run(tmp_path, [], "sft")
    lines = [json.dumps({"step": step, "loss": 1}) for step in range(1, 5001)]
    lines[1233] = json.dumps({"step": 1234, "loss": 9, "grad_norm": float("inf")})
    (tmp_path / "metrics.jsonl").write_text("\r\n".join([*lines, "", '{"step": 50']))
    (tmp_path / "summary.json").write_text("{")
    with viewing(tmp_path) as viewer:
        (chart,), status = viewer.get("overview")["charts"], viewer.get("status")
    assert chart["steps"] == list(range(1, 5001)) and chart["lines"][0]["values"][1233] == 9
    (problem,) = status["problems"]
    assert status["step"] == 5000 and "summary.json is damaged" in problem


def test_a_large_group_is_shown_in_parts(tmp_path):
    write_run(tmp_path, scored([None] * 40, phase="serve"), "serve")
    with viewing(tmp_path) as viewer:
        first = viewer.get("group", id="r3")
        second = viewer.get("group", id=first["later"])
    assert [each["id"] for each in first["rollouts"] + second["rollouts"]] == [f"r{n}" for n in range(40)]


def test_the_command_serves_a_read_only_run_on_loopback_and_leaves_it_as_it_was(tmp_path):
    run = shutil.copytree(FIXTURES / "heldout-v1", tmp_path / "run")
    (run / "config.yaml").write_text("model: nobody/not-in-the-cache\n")

    def state():
        return {path: path.stat().st_mtime_ns for path in [run, *run.rglob("*")]}

    before = state()
    for path in before:
        path.chmod(0o555)
    with started(tmp_path, "view", "run", "--port", 0) as running:
        running.wait_until(lambda: "http://" in running.errors)
        port, top = re.search(r"127\.0\.0\.1:(\d+)(/\S+/)", running.errors).groups()
        assert listening_hosts([psutil.Process(running.process.pid)]) == {"127.0.0.1"}
        running.wait_until(lambda: request(int(port), f"{top}api/rollout?id={next(read_rollouts(run)).id}")[0] == 200)
        assert running.press_ctrl_c() == 130 and "Traceback" not in running.errors
    assert state() == before


@pytest.mark.parametrize(
    ("run", "port", "message"),
    [
        ("tasks-v1", 0, "is not a run folder"),
        ("mirror-v1", 0, "is a mirror"),
        ("run-v1", 70000, "out of range"),
        ("run-v1", None, "or --port 0 for any free one"),
    ],
)
def test_wrong_input_gets_one_line(tmp_path, run, port, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = ["view", FIXTURES / run, "--port", taken.getsockname()[1] if port is None else port]
        with started(tmp_path, *words) as running:
            assert running.process.wait(120) == 2
            (line,) = running.errors.splitlines()
    assert message in line
