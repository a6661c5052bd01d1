"""The whole command against a scripted endpoint, with real sandboxes and the real embedding model."""

import itertools
import json
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest

from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.chat import client as chat_client
from clawtree.core.errors import Fault, InputError
from clawtree.synth.checks.audit import AuditResult
from tests.support.commands import alive, named, started, wait_until
from tests.support.judge import JUDGE_KEY, exhibits, grades, running_judge
from tests.support.paths import FIXTURES
from tests.synth.scripted import CASES, EXPECTED, KEY, SOUND, Writer, fates, running_endpoint, write_inputs

FIXTURE = FIXTURES / "synth-v1"
OUT = Path("out")


class Lenient:
    """An auditor for tests that are not about the audit."""

    def __init__(self, settings, scoring):
        pass

    async def audit(self, task):
        return AuditResult()


class Down(Lenient):
    async def audit(self, task):
        raise Fault("sandbox", "no room")


def is_kept(folder, case):
    return any(f"case-{case}" in path.read_text() for path in folder.glob("persona-*/data_entry.json"))


def busy_writer(folder, hold=lambda case, step: None):
    """The server answers every fourth request with 429, and the duplicate comes after its original."""
    count = itertools.count()

    def before(case, step):
        if next(count) % 4 == 0:
            return 429, "Slow down.", {"Retry-After": "0.02"}
        if case == "duplicate":
            wait_until(lambda: is_kept(folder, "good"))
        return hold(case, step)

    return Writer(before)


def test_exactly_the_good_and_the_repaired_are_kept(synth, tmp_path):
    words = write_inputs(tmp_path, CASES)
    with running_endpoint(busy_writer(tmp_path / OUT)) as server:
        code, summary = synth(server, *words)
        asked = len(server.requests)
        assert synth(server, *words) == (0, summary)
        assert "audit             7       6    86%" in synth(server, *words, as_json=False)[1]
    assert (code, fates(OUT, summary)) == (0, EXPECTED)
    assert len(server.requests) == asked > len(server.answered)
    assert [stage["passed"] for stage in summary["stages"]] == [9, 8, 7, 6, 5, 4]
    assert (summary["kept"], summary["kept_by_repairs"], summary["unfinished"]) == (4, [1, 2, 1, 0], 0)
    assert summary["usage"] == {"requests": 29, "prompt_tokens": 2030, "reply_tokens": 870}

    repairs = [text for each in server.answered if (text := each["messages"][0]["content"]).startswith("# Repair")]
    assert sum(CASES["unsolvable"].story in text for text in repairs) == 3
    assert any("junk_reward" in text and CASES["broken"].story in text for text in repairs)
    tasks = load_tasks("out")
    by_case = {task.metadata["synthesis"]["persona"]: task for task in map(tasks.__getitem__, range(len(tasks)))}
    assert len(by_case) == 4
    assert [criterion.name for criterion in by_case["case-good"].rubric] == ["Plain"]
    assert by_case["case-flawed"].files["data.txt"].data.startswith(b"8")
    assert not list(tmp_path.rglob("escaped.txt"))
    assert not any(KEY in path.read_text() for path in OUT.rglob("*") if path.is_file())


@pytest.mark.long
def test_a_killed_run_on_ray_resumes_and_pays_for_nothing_twice(tmp_path, encoder_folder):
    killed = threading.Event()
    folder = tmp_path / OUT
    names = ["good", "broken", "leaking", "unsolvable", "duplicate"]
    held = set()
    lost = threading.Event()

    def hold(case, step):
        if step == "repair" and not killed.is_set():
            held.add(case)
            killed.wait(600)
            return 500, "Nobody listens."
        if step == "repair":
            lost.wait(600)
        return None

    with running_endpoint(busy_writer(folder, hold)) as server:
        words = ["tasks", "synth", OUT, f"endpoint={server.url}", "ray.dashboard=false", "--embedder", encoder_folder]
        words = [*words, *write_inputs(tmp_path, names), "--json"]
        env = {"CLAWTREE_ENDPOINT_KEY": KEY}
        with started(tmp_path, *words, env=env) as first:
            journal = folder / ".synthesis/ledger.jsonl"
            first.wait_until(lambda: len(held) == 2 and journal.read_text().count('"outcome"') == 3)
            family = first.family()
            first.process.kill()
            first.process.wait()
            killed.set()
            try:
                wait_until(lambda: not named(family, "Sandbox"), 60)
            finally:
                for process in alive(family):
                    process.kill()
        with started(tmp_path, *words, env=env) as second:
            second.wait_until(lambda: named(second.family(), "Sandbox"))
            named(second.family(), "Sandbox")[0].kill()
            lost.set()
            summary = json.loads(second.process.communicate()[0])
            assert second.process.returncode == 0, second.errors
            assert "is replaced" in second.errors
    assert fates(folder, summary) == {name: EXPECTED[name] for name in names}
    steps = Counter(each["messages"][0]["content"].split()[1] for each in server.answered)
    assert steps == {"Write": 5, "Score": 4, "Repair": 5, "Review": 2}
    assert summary["usage"]["requests"] == 16


def test_of_twins_that_finish_together_one_is_kept(synth, tmp_path):
    together = threading.Barrier(2)

    def before(case, step):
        together.wait(60)

    with running_endpoint(Writer(before)) as server:
        summary = synth(server, *write_inputs(tmp_path, ["good", "duplicate"]), auditor=Lenient)[1]
    assert set(fates(OUT, summary).values()) == {None, "duplicates"}


@pytest.mark.parametrize("boundary", ["endpoint", "sandbox"])
def test_a_fault_rejects_nothing_and_the_next_start_goes_on(synth, tmp_path, monkeypatch, boundary):
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", (0, 0))
    words = write_inputs(tmp_path, ["good"])
    outage = [(503, f"Down, {KEY}.")] * (boundary == "endpoint")
    with running_endpoint(Writer(lambda case, step: step == "review" and outage and outage[0])) as server:
        code, summary = synth(server, *words, auditor=Down if boundary == "sandbox" else Lenient)
        assert (code, summary["drafts"], summary["unfinished"]) == (1, 0, 1)
        assert summary["fault"].startswith(boundary) and KEY not in summary["fault"]
        outage.clear()
        code, summary = synth(server, *words, auditor=Lenient)
    assert (code, summary["kept"], len(server.answered)) == (0, 1, 3)


def test_a_server_that_refuses_everything_ends_the_run_early(synth):
    with running_endpoint(lambda request: (404, "No such model.")) as server:
        code, summary = synth(server, "rollouts.concurrency=2", "--drafts", "500", auditor=Lenient)
    assert (code, summary["rejected"], summary["unfinished"]) == (1, [], 500)
    assert len(server.requests) < 20


def test_the_budget_holds_across_starts(synth, tmp_path):
    words = [*write_inputs(tmp_path, ["good", "escaping", "hinting"]), "sampling.max_tokens=9000"]
    with running_endpoint(Writer()) as server:
        code, summary = synth(server, *words, "--token-budget", "10200", auditor=Lenient)
        assert (code, summary["budget_spent"]) == (0, True)
        assert summary["unfinished"] and 0 < (asked := len(server.requests)) < 10
        synth(server, *words, "--token-budget", "10200", auditor=Lenient)
        assert len(server.requests) == asked
        summary = synth(server, *words, auditor=Lenient)[1]
    assert (summary["kept"], summary["budget_spent"], len(server.requests)) == (2, False, 10)


def test_a_small_budget_goes_to_finishing_drafts(synth, tmp_path):
    words = [*write_inputs(tmp_path, ["good", "hinting", "known"]), "sampling.max_tokens=9000"]
    with running_endpoint(Writer()) as server:
        synth(server, *words, "--token-budget", "20000", auditor=Lenient)
    steps = [request["messages"][0]["content"].split()[1] for request in server.requests]
    assert [turn for turn, _ in itertools.groupby(steps)].count("Write") >= 2


def test_tasks_that_were_kept_before_an_evaluation_set_was_named_are_pointed_out(synth, tmp_path, caplog):
    words = write_inputs(tmp_path, ["known"])
    with running_endpoint(Writer()) as server:
        assert synth(server, *words[:2], *words[4:], auditor=Lenient)[1]["kept"] == 1
        synth(server, *words, auditor=Lenient)
    assert "Remove persona-00000 of out" in caplog.text and "rent of heldout" in caplog.text


def test_a_judge_audits_the_rubric(synth, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAWTREE_JUDGE_KEY", JUDGE_KEY)
    monkeypatch.setattr(CASES["good"], "repairs", [{"rubric": []}])
    with running_endpoint(Writer()) as server, running_judge(lambda request: grades(bool(exhibits(request)))) as judge:
        summary = synth(server, f"judge={judge.url}", *write_inputs(tmp_path, ["good"]))[1]
    assert summary["kept_by_repairs"] == [0, 1, 0, 0]
    assert "through rubric/Plain" in server.requests[2]["messages"][0]["content"]


def test_no_rubric_is_written_for_scoring_by_code_alone(synth, tmp_path):
    with running_endpoint(Writer()) as server:
        synth(server, "verifier.rubrics=false", *write_inputs(tmp_path, ["good"]), auditor=Lenient)
    assert not load_tasks("out")[0].rubric


@pytest.mark.parametrize(
    "review",
    ['{"leak": "perhaps"}', {"choices": [{"message": {"content": json.dumps(SOUND)}, "finish_reason": "length"}]}],
    ids=["vague", "cut"],
)
def test_a_review_that_cannot_be_read_keeps_nothing(synth, tmp_path, review):
    with running_endpoint(Writer(lambda case, step: step == "review" and review)) as server:
        summary = synth(server, *write_inputs(tmp_path, ["good"]), auditor=Lenient)[1]
    assert fates(OUT, summary) == {"good": "review"}


def test_a_first_version_journal_resumes_under_another_seed(synth, tmp_path):
    """The fixture has a kept task, a rejection, a task not yet recorded, a begun draft and a torn line."""
    shutil.copytree(FIXTURE, OUT)
    words = write_inputs(tmp_path, ["good", "known", "escaping", "hinting"])
    with running_endpoint(Writer()) as server:
        summary = synth(server, *words, "seed=5", auditor=Lenient)[1]
    assert fates(OUT, summary) == {name: EXPECTED[name] for name in ("good", "known", "escaping", "hinting")}
    assert [each["messages"][0]["content"].split()[1] for each in server.requests] == ["Score", "Review"]
    assert (summary["kept_by_repairs"], summary["usage"]["requests"]) == ([1, 1, 0, 0], 11)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("endpoint=", "add endpoint=URL"),
        ("--drafts 0", "--drafts 0 is out of range"),
        ("--rpm nan", "--rpm nan is out of range"),
        ("--similarity 90", "--similarity 90.0 is out of range"),
        ("--personas missing.txt", "missing.txt is not a file"),
        ("--personas a --skills b", "separate generators"),
        ("--skills .", "holds no SKILL.md"),
        ("--avoid missing", "no tasks at missing"),
        ("--dynamic .", "name a folder beside it"),
        ("--dynamic shell:heldout", "no task that can get events"),
        ("sead=1", "did you mean `seed`"),
    ],
)
def test_wrong_input_is_refused_before_anything_starts(synth, words, message):
    with running_endpoint(Writer()) as server, pytest.raises(InputError, match=message):
        synth(server, *words.split(), auditor=None)
    assert not OUT.exists()
