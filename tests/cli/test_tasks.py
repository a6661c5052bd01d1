"""The `clawtree tasks` commands, with real sandboxes."""

import asyncio
import json
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from clawtree.api import InputError, load_settings, read_rollouts
from clawtree.bench.scoring.changes import digest
from clawtree.cli.main import app
from clawtree.core.chat import client as chat_client
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import File
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.core.storage.run_folder import RunFolder
from tests.support.commands import alive, run_json, started
from tests.support.judge import JUDGE_KEY, grades, running_judge
from tests.support.proxy import KEY, ScriptedEngine, running_proxy, scripted_backend
from tests.support.records import make_call, make_rollout
from tests.support.rollouts import fenced, write_task

EXACT = '[ "$(cat out/n.txt)" = 3 ] && echo 1 || echo 0'
STEER = "[red]\x1b[2J\x9b"


@pytest.fixture
def tasks(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and gives its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLAWTREE_JUDGE_KEY", JUDGE_KEY)

    def tasks(*words):
        code = app(["tasks", *words], standalone_mode=False) or 0
        printed = capsys.readouterr().out
        return code, json.loads(printed) if "--json" in words else printed

    return tasks


def add(name, checker=EXACT, solution=None, **entry):
    folder = write_task(Path("set", name), checker, **{"user_query": "Write the count to out/n.txt."} | entry)
    if solution:
        (folder / "solution").mkdir()
        (folder / "solution/solve.sh").write_text(solution)
    return folder


def problems(rows):
    return {row["id"]: row["problems"] for row in rows}


def test_check_finds_each_problem_and_copies_the_rest(tasks):
    add("sound", solution="mkdir out; echo 3 > out/n.txt")
    add("marker", "test -f done.txt && echo 1 || echo 0", "touch done.txt", user_query="Create an empty done.txt.")
    add("strict", "test -e out/n.txt && exit 1; echo 0")
    add("noop", "echo 0.1")
    add("exists", "test -e out/n.txt && echo 1 || echo 0")
    add("unnamed", "test -s result && echo 1 || echo 0", "echo 3 > result")
    add("chatty", """grep -q '"final_message": "[^"]' $OPENCLAW_REWARD_PAYLOAD && echo 1 || echo 0""")
    add("crash", "cat out/n.txt")
    add("random", "echo 0.$RANDOM")
    add("unsolved", solution="mkdir out; echo 4 > out/n.txt")
    add("future", format_version=99)
    (add("torn") / "data_entry.json").write_text("{")
    code, rows = tasks("check", "set", "--json", "--clean", "clean")
    assert code == 1
    found = problems(rows)
    assert "flaky" in found.pop("random")
    assert found == {
        **{name: [] for name in ("sound", "marker", "strict")},
        **{name: ["junk_reward"] for name in ("exists", "unnamed", "chatty")},
        "noop": ["noop_reward"],
        "crash": ["checker_error"],
        "unsolved": ["solution_fails"],
        "future": ["unsupported"],
        "torn": ["invalid"],
    }
    assert all(Path(row["path"]).name == row["id"] for row in rows)
    assert problems(tasks("list", "clean", "--json")[1]) == {"marker": [], "sound": [], "strict": []}
    code, rows = tasks("list", "set", "--json")
    assert (code, len(rows), problems(rows)["torn"], problems(rows)["noop"]) == (0, 12, ["invalid"], [])


def test_check_follows_the_averaging_the_tolerance_and_the_time_limit(tasks):
    add("gated", """echo '{"reward": 0, "no_harm": true}'""")
    assert tasks("check", "set")[0] == 0
    assert "noop_reward: it pays 0.5" in tasks("check", "set", "verifier.averaging=published")[1]
    assert tasks("check", "set", "verifier.averaging=published", "--tolerance", "0.5")[0] == 0
    assert "time limit" in tasks("check", str(add("slow", "sleep 60")), "rollouts.checker_timeout_s=0.1")[1]


def test_rubrics_are_audited_only_with_a_judge_whose_outage_is_no_tasks_problem(tasks, caplog, monkeypatch):
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", ())
    add("mixed", rules=[{"rule": "Is it polite?", "file_path": "letter"}])
    assert tasks("check", "set")[0] == 0
    assert "rubrics of 1 tasks were not audited" in caplog.text
    with running_judge(grades(1), grades(0.5), (503, "down")) as judge:
        assert problems(tasks("check", "set", f"judge={judge.url}", "--json")[1]) == {"mixed": ["junk_reward"]}
        code, (row,) = tasks("check", "set", f"judge={judge.url}", "rollouts.retries=0", "--json", "--clean", "clean")
    assert (code, row["problems"], row["fault"][:6], Path("clean").exists()) == (1, [], "judge:", False)


def test_a_task_that_needs_a_network_does_not_hold_up_the_others(tasks):
    add("online", sandbox={"network": True})
    add("plain", "exit 1")
    online, plain = tasks("check", "set", "--json")[1]
    assert (online["problems"], plain["problems"]) == ([], ["checker_error"])
    assert "sandbox.network=true" in online["fault"]


def test_a_new_task_is_clean_and_solved_by_its_solution(tasks):
    tasks("new", "mine/sums")
    code, (row,) = tasks("check", "mine", "--json")
    assert (code, row["id"], row["scores"]) == (0, "sums", {"untouched": 0, "empty": 0, "junk": 0, "solution": 1})
    trial = tasks("try", "mine", "--solution", "--json")[1]
    assert (trial["score"], len(trial["checks"]), list(trial["workspace"]["written"])) == (1, 3, ["totals.json"])


def test_task_text_cannot_steer_the_terminal(tasks):
    checker = f"echo '{json.dumps({STEER: 1})}'"
    add("odd", checker, r"printf '[red]\033[2J' | tee $'\e[2J\xff'", task_id=STEER, metadata={"category": STEER})
    for words in (["list"], ["check"], ["try", "--solution"]):
        printed = tasks(*words, "set")[1]
        assert "[red]" in printed and not {"\x1b", "\x9b"} & set(printed)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("new set", "not empty"),
        ("new set/a/data_entry.json/x", "cannot be written"),
        ("list missing", "no tasks at missing"),
        ("check set --clean set/a", "already there"),
        ("check set --clean set/clean", "lies within"),
        ("check shell:heldout --clean clean", "no files to copy"),
        ("check set --tolerance 2", "out of range"),
        ("try set --solution", "has no solution"),
        ("try set --task b", "did you mean `a`"),
        ("try set harness=[shell,codex]", "one at a time"),
        ("rescore set", "not a run folder"),
    ],
)
def test_wrong_input_is_refused(tasks, words, message):
    add("a")
    with pytest.raises(InputError, match=message):
        tasks(*words.split())


def test_rescore_uses_the_fixed_checker_and_keeps_the_old_scores(tasks):
    fixed = f"test ! -e old && grep -q Done $OPENCLAW_REWARD_PAYLOAD && test -e kept && {EXACT}"
    add("a", fixed, inputs={"old": "", "kept": ""}, editable_inputs=["old"])
    write_task(Path("heldout/a"), "echo 0.5", {"old": "", "kept": ""})
    settings = load_settings(None, ["tasks=set", "tasks.heldout=heldout"])
    right = Changes(
        {"out": None, "out/n.txt": File(b"3")}, ["old"], [], digest(dict.fromkeys(["old", "kept"], File(b"")))
    )
    rollouts = {
        "right": {"workspace": right},
        "wrong": {"workspace": replace(right, removed=[])},
        "heldout": {"workspace": right, "phase": "eval"},
        "partial": {"workspace": replace(right, left_out=["large"])},
        "other-inputs": {"workspace": replace(right, inputs="before")},
        "gone": {"workspace": right, "task": "b"},
        "unkept": {},
        "broke": {"end": "memory"},
        "faulted": {"score": None, "fault": "engine"},
    }
    with RunFolder(Path("run"), "train") as folder:
        folder.write_config({"tasks": vars(settings.tasks)})
        with pytest.raises(InputError, match=r"rollouts\.keep_workspaces=true"):
            tasks("rescore", "run")
        log, calls = RolloutLog(folder.path), [make_call([], [], messages=[Message("assistant", "Done.")])]
        for name, fields in rollouts.items():
            log.append(make_rollout(calls, **{"id": name, "task": "a", "score": 0.0} | fields))
        log.close()
    code, result = tasks("rescore", "run", "--json")
    scores = {row["id"]: row["score"] for row in result["rollouts"] if row["score"] is not None}
    assert (code, scores) == (0, {"right": 1, "wrong": 0, "heldout": 0.5, "broke": 0})
    assert (result["changed"], result["skipped"], result["new_mean"]) == (2, 4, 0.375)
    Path("set/a/reward/reward.sh").write_text("exit 1")
    code, printed = tasks("rescore", "run", "rollouts.retries=0")
    assert code == 1 and "002.json" in printed
    assert json.loads(Path("run/rescored/001.json").read_text())["rollouts"] == result["rollouts"]
    assert {rollout.score for rollout in read_rollouts("run")} == {0, None}


def test_check_needs_neither_ray_nor_torch_and_leaves_nothing_when_stopped(tmp_path):
    write_task(tmp_path / "slow", "sleep 77")
    (tmp_path / "tmp").mkdir()
    code = "import sys; sys.modules.update(ray=None, torch=None); from clawtree.cli.main import main; main()"
    words, env = ["-c", code, "tasks", "check", "slow"], {"TMPDIR": str(tmp_path / "tmp")}
    with started(tmp_path, *words, program=sys.executable, env=env) as running:
        running.wait_until(lambda: any((tmp_path / "tmp").glob("*/*/workspace/reward")))
        family = running.family()
        running.process.send_signal(signal.SIGTERM)
        assert running.process.wait(60) == 130, running.errors
    assert not alive(family) and not any((tmp_path / "tmp").iterdir())


@pytest.mark.slow
async def test_try_runs_an_agent_with_a_judge_and_ones_own_verifier(tmp_path, renderer, shared_ray):
    write_task(tmp_path / "set/a", "exit 1")
    task = write_task(tmp_path / "set/b", """echo '{"done": false}'""", rules=[{"rule": "Is it polite?"}])
    own = (
        "import os\ndef halve(attempt): return {'reward': attempt.score / 2, 'key': 'CLAWTREE_JUDGE_KEY' in os.environ}"
    )
    (tmp_path / "mine.py").write_text(own)
    backend = scripted_backend(renderer, ScriptedEngine(fenced("echo hi > done"), "Done."))
    env = {"CLAWTREE_ENDPOINT_KEY": KEY, "CLAWTREE_JUDGE_KEY": JUDGE_KEY}
    async with running_proxy(backend) as server:
        with running_judge(grades(1)) as judge:
            words = ["tasks", "try", "set", "--task", "b", f"endpoint={server.url}/v1", f"judge={judge.url}"]
            words += ["verifier=mine.py:halve"]
            trial = await asyncio.to_thread(run_json, tmp_path, *words, env=env, ray=shared_ray)
            (task / "reward/reward.sh").write_text("grep -c hi done")
            again = await asyncio.to_thread(run_json, tmp_path, "tasks", "rescore", trial["run_dir"], env=env)
    assert trial["checks"] == pytest.approx({"done": 0, "rubric/rule 1": 1, "reward": 0.15, "key": 0})
    assert (trial["workspace"]["written"], trial["notes"]) == ({"done": "hi\n"}, "Fair.")
    assert trial["transcript"][-1]["content"] == "Done."
    assert (again["old_mean"], again["new_mean"]) == pytest.approx((0.15, 0.5))
    assert not any(JUDGE_KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("checker", "solution", "cause"),
    [
        ("! grep -rq colour . && [ -e a ] && echo 1 || echo 0", "touch a", "--exclude-dir=reward"),
        ("[ -e reward/fn.py ] && echo 1 || echo 0", "mkdir reward; touch reward/fn.py", "cannot see reward/fn.py"),
        ("[ -e a ] && echo 0.5 && exit 1; echo 0", "touch a", "printed 0.5 but exited with 1"),
    ],
)
def test_check_and_try_say_why_a_solution_scores_nothing(tasks, checker, solution, cause):
    add("a", checker, solution=solution)
    assert cause in tasks("check", "set")[1]
    assert cause in tasks("try", "set", "--solution")[1]


def test_check_and_try_show_the_protected_inputs_and_fold_gits_files(tasks):
    folder = add("a", solution="git init -q; echo new > edited.txt; mkdir out; echo 3 > out/n.txt")
    (folder / "input_files").mkdir(exist_ok=True)
    for name in ("edited.txt", "kept.txt"):
        (folder / "input_files" / name).write_text("old")
    lines = "  protected: kept.txt\n  editable: edited.txt\n"
    assert lines in tasks("check", "set")[1]
    printed = tasks("try", "set", "--solution")[1]
    assert lines in printed and printed.count(".git/") == 1
