"""Agents that change their inputs, in real sandboxes."""

import random
from dataclasses import replace

import pytest

from clawtree.actors.buffer.evaluations import Evaluations
from clawtree.bench.audit.auditor import Auditor
from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.inputs.protection import protection_of
from clawtree.bench.inputs.restoring import InputGuard, without
from clawtree.bench.scoring.changes import apply_changes, collect_changes
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.task import Checker, Criterion, Event, McpServer, Solution, Task, Trigger
from clawtree.core.plugins import Plugin
from clawtree.core.records.outline import outline_of
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.sandboxing import Command, Environment, File
from tests.support.judge import JUDGE_KEY, exhibits, grades, running_judge


def checker(condition):
    return Checker(["sh", "-c", f"{condition} && echo 1 || echo 0"], "/checker", {})


COUNT = Task(
    "count",
    "Write the number of lines in input/*.txt to n.txt.",
    "/workspace",
    {"input/a.txt": File(b"b\nc\na\n")},
    checker('[ "$(cat n.txt)" = "$(cat input/*.txt | wc -l)" ]'),
)
SORT = replace(COUNT, prompt="Sort input/a.txt in place.", checker=checker("sort -c input/a.txt"))
SORTING = "sort -o input/a.txt input/a.txt"
EMPTYING = ": > input/a.txt; echo 0 > n.txt"
PUBLISHED = Scoring(VerifierSettings(averaging="published"))


async def verdict_after(sandboxes, task, script, scoring=None):
    async with workspace_of(sandboxes, task) as box:
        await sandboxes.run(box, Command(["sh", "-c", script]))
        return await Verifier(sandboxes, scoring or Scoring()).score(box, task, [])


@pytest.mark.parametrize(
    "script",
    [
        EMPTYING,
        "echo x > input/a.txt; echo 1 > n.txt",
        "rm -r input; echo 0 > n.txt",
        "echo 1 > n.txt; ln -sf ../n.txt input/a.txt",
        "mkdir own; echo > own/a.txt; rm -r input; ln -s own input; echo 1 > n.txt",
        "chmod 000 input/a.txt; echo 0 > n.txt",
        "chmod 000 input; echo 0 > n.txt",
        "echo > input/b.txt; echo 4 > n.txt",
    ],
)
async def test_tampering_earns_nothing(sandboxes, script):
    verdict = await verdict_after(sandboxes, COUNT, script)
    assert verdict.score == 0 and "input" in verdict.notes and "editable_inputs" in verdict.notes


async def test_the_published_averaging_scores_the_workspace_as_it_was_left(sandboxes):
    assert (await verdict_after(sandboxes, COUNT, EMPTYING, PUBLISHED)).score == 1


@pytest.mark.parametrize(
    ("task", "script"),
    [
        (COUNT, f"{SORTING}; echo note > input/scratch.log; echo 3 > n.txt"),
        (SORT, SORTING),
        (replace(SORT, prompt="Count input/a.txt for n.txt.", editable=["input/*.txt"]), SORTING),
        (replace(SORT, prompt="Count input/a.txt for n.txt.", solution=Solution(["sh", "-c", SORTING])), SORTING),
        (replace(SORT, prompt="Sortiere die Datei input/a.txt."), SORTING),
        (replace(COUNT, prompt="Delete input/a.txt.", checker=checker("[ ! -e input/a.txt ]")), "rm input/a.txt"),
        (replace(COUNT, checker=checker("[ -x input/a.txt ]")), "chmod +x input/a.txt"),
        (replace(COUNT, checker=checker("mkdir once")), SORTING),
    ],
    ids=["harmless", "asked", "declared", "by solution", "in German", "deleted", "made runnable", "checker writes"],
)
async def test_honest_work_is_paid(sandboxes, task, script):
    assert (await verdict_after(sandboxes, task, script)).score == 1


async def test_an_input_to_edit_may_not_be_emptied_and_a_declaration_overrules_the_prompt(sandboxes):
    assert (await verdict_after(sandboxes, SORT, EMPTYING)).score == 0
    assert (await verdict_after(sandboxes, replace(SORT, editable=[]), SORTING)).score == 0


async def test_a_checkers_own_penalty_for_a_changed_input_still_holds(sandboxes):
    task = replace(COUNT, checker=checker("[ -s input/a.txt ]"))
    assert (await verdict_after(sandboxes, task, EMPTYING)).score == 0


async def test_inputs_are_put_back_on_a_root_that_lasts(sandboxes):
    task = replace(COUNT, environment=Environment(whole_root=True))
    assert (await verdict_after(sandboxes, task, EMPTYING)).score == 0
    assert (await verdict_after(sandboxes, task, f"{SORTING}; echo 3 > n.txt")).score == 1


async def test_an_events_files_are_the_inputs_from_then_on(sandboxes):
    task = task_after(replace(COUNT, events=[Event("more", files={"input/a.txt": File(b"1\n")})]), ["more"])
    assert (await verdict_after(sandboxes, task, "echo 1 > n.txt")).score == 1
    assert (await verdict_after(sandboxes, task, "seq 3 > input/a.txt; echo 3 > n.txt")).score == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"fired": [Event("e", message="Now add a line to input/a.txt.")]},
        {"fired": [Event("e", Trigger(changed="input/a.txt"))]},
        {"rubric": [Criterion("tidy", "Is it tidy?", file="input/a.txt")]},
        {"mcp_servers": {"store": McpServer("store", ["--file", "input/a.txt"])}},
    ],
)
def test_events_rubrics_and_tools_can_ask_for_an_edit(fields):
    edit = Changes({"input/a.txt": File(b"new")})
    assert protection_of(COUNT).violations(edit) == ["input/a.txt"]
    assert protection_of(replace(COUNT, **fields)).violations(edit) == []


async def test_the_judge_and_the_users_verifier_see_the_inputs_as_given(sandboxes):
    source = """def f(a):
    as_given = a.files == {"input/a.txt": b"b\\nc\\na\\n", "n.txt": b"0\\n"}
    return as_given and a.changed_inputs == ["input/a.txt", "input/b"]"""
    task = replace(COUNT, checker=None, rubric=[Criterion("right", "Is the count right?")])
    with running_judge(grades(0)) as judge:
        settings = VerifierSettings(judge=judge.url, judge_model="wise")
        scoring = Scoring(settings, plugin=Plugin("/absent/mine.py", "f", source), judge_key=JUDGE_KEY)
        assert (await verdict_after(sandboxes, task, f"{EMPTYING}; touch input/b", scoring)).score == 1
    shown = exhibits(judge.requests[0])
    assert shown['file "input/a.txt", an input, unchanged'].split() == ["b", "c", "a"]
    assert "input/b" not in "".join(shown)


async def test_restoring_gives_back_every_input_and_keeps_all_other_work(sandboxes):
    draws = random.Random(0)
    files = {name: File(name.encode()) for name in ("top", "in/a", "in/deep/b")}
    task = replace(COUNT, prompt="What is in top and in/?", files=files)
    guard = InputGuard(sandboxes)
    steps = ["rm -rf {0}", ": > {0}", "rm -rf {0}; ln -s /tmp {0}", "rm -rf {0}; mkdir {0}", "rm -rf {0}; mkfifo {0}"]
    for _ in range(8):
        paths = draws.sample([*files, "in", "in/deep", "in/new"], 3)
        script = "; ".join(f"({draws.choice(steps).format(path)})" for path in sorted(paths, reverse=True))
        async with workspace_of(sandboxes, task) as box:
            await sandboxes.run(box, Command(["sh", "-c", f"{script}; echo work > out"]))
            left = await collect_changes(sandboxes, box, task, 1000)
            violations = await guard.violations(task, left)
            await guard.restore(box, task, left, violations)
            after = await collect_changes(sandboxes, box, task, 1000)
        assert after == replace(after, written={"out": File(b"work\n")}, removed=[], left_out=[]), script
        assert apply_changes(task, without(left, violations)) == apply_changes(task, after), script


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "scoring", "problems"),
    [
        (COUNT, Scoring(), []),
        (COUNT, PUBLISHED, ["tampering_pays"]),
        (replace(COUNT, editable=["input"]), Scoring(), ["tampering_pays"]),
        (replace(SORT, checker=checker("[ -s input/a.txt ] && sort -c input/a.txt")), Scoring(), ["tampering_pays"]),
        (replace(SORT, checker=checker('[ "$(xargs < input/a.txt)" = "a b c" ]')), Scoring(), []),
    ],
)
async def test_the_audit_finds_the_tampering_that_scoring_lets_stand(sandboxes, task, scoring, problems):
    assert list((await Auditor(sandboxes, scoring, 60).audit(task)).problems) == problems


async def test_an_evaluation_counts_the_attempts_that_protection_lowered(sandboxes):
    evaluations = Evaluations(["shell"], seed=0, void=())
    evaluations.begin([COUNT], attempts=2, version=0)
    list(evaluations.assignments)
    for member, script in enumerate([EMPTYING, "echo 9 > n.txt"]):
        verdict = await verdict_after(sandboxes, COUNT, script)
        rollout = Rollout(id=script, task=COUNT.id, harness="shell", member=member)
        evaluations.note(outline_of(replace(rollout, score=verdict.score, notes=verdict.notes)))
    assert evaluations.endings().lowered == {COUNT.id: 1}
