import random

import pytest

from clawtree.bench.scoring.evidence.diffs import MAX_CHARS, MAX_FILES, summarize_changes
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.tasks.shell_families import CHORES, ShellTasks
from clawtree.bench.tasks.task import Checker, Task
from clawtree.core.records import excerpts
from clawtree.core.records.file_changes import FileChange
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Command, File
from clawtree.jobs.plan.digests import digest, task_digest

LONG = b"".join(b"line %d\n" % number for number in range(5000))


async def scored(sandboxes, task, script):
    box = await sandboxes.create(task.workdir, task.files)
    await sandboxes.run(box, Command(["bash", "-c", script]))
    return await Verifier(sandboxes, Scoring()).score(box, task, [])


async def test_a_verdict_has_the_checkers_output_and_the_changes_from_before_it_ran(sandboxes):
    checker = Checker(["sh", "-c", "touch by-checker; seq 9999; echo 0.5; echo late >&2"], "/checker", {})
    task = Task("t", "Do it.", "/workspace", {"a": File(b"1\n2\n"), "b": File(b"old\n")}, checker, editable=["*"])
    verdict = await scored(sandboxes, task, "echo 3 >> a; rm b; mkdir c d; printf '\\0' > d/e; ln -s a f")
    assert verdict.changes == [
        FileChange("a", "changed", " 1\n 2\n+3"),
        FileChange("b", "removed", "-old"),
        FileChange("c/", "added"),
        FileChange("f", "added", "a link to a"),
        FileChange("d/e", "added", "binary, 1 bytes"),
    ]
    assert verdict.output.startswith("1\n2\n") and verdict.output.endswith("9999\n0.5\nlate")
    assert len(verdict.output) < excerpts.MAX_CHARS + 50


@pytest.mark.parametrize(
    ("new", "diff"),
    [
        (LONG.replace(b"line 4000\n", b"mine\n"), " line 3998\n line 3999\n-line 4000\n+mine\n line 4001\n line 4002"),
        (LONG.replace(b"line 4000\n", b""), " line 3998\n line 3999\n-line 4000\n line 4001\n line 4002"),
        (LONG.replace(b"\n", b"\r\n"), "only its line ends changed"),
    ],
    ids=["changed", "removed", "line-ends"],
)
def test_a_change_far_into_a_file_is_found(new, diff):
    assert summarize_changes({"a": File(LONG)}, Changes({"a": File(new)})) == [FileChange("a", "changed", diff)]


def test_the_summary_is_bounded_and_says_what_it_leaves_out():
    written = {f"{number:03}" + "x" * 999: File(LONG) for number in range(100)}
    *listed, rest = summarize_changes({}, Changes(written))
    assert len(listed) == MAX_FILES and rest.diff == "60 other paths"
    assert all(each.diff.endswith("left out]") for each in listed)
    assert sum(len(each.diff + each.path) for each in listed) < MAX_CHARS + 220 * MAX_FILES


@pytest.mark.slow
async def test_a_shell_tasks_named_checks_all_pass_exactly_when_its_checker_does(sandboxes):
    draws = random.Random(0)
    for index in range(len(CHORES)):
        task = ShellTasks("heldout", name="chores")[index]
        solution = task.solution.argv[-1]
        path = draws.choice(list(task.expected))
        slip = draws.choice(["touch .stray", f"rm -r {path}; echo no > {path}", f"rm -r {path}"])
        for script, score in [(solution, 1), (f"{solution}\n{slip}", 0)]:
            verdict = await scored(sandboxes, task, script)
            named = [value for name, value in verdict.checks.items() if name != "reward"]
            assert (verdict.score, min(named), len(named)) == (score, score, len(task.expected) + 1), script


def test_the_shell_tasks_have_their_released_digests():
    tasks = ShellTasks("heldout", name="chores")
    assert digest([task_digest(tasks[index]) for index in range(20)]) == "3f2e7feea220e5358cc080aa38e0ba2d"


def test_the_last_results_are_what_follows_the_last_reply():
    results = [Message("tool", "x" * 9000, tool_call_id="a", images=["data:"]), Message("user", "Go on.")]
    first, second = excerpts.last_results([Message("user", "Do it."), Message("assistant", "ls"), *results])
    assert (first.tool_call_id, first.images, second) == ("a", [], results[1])
    assert "[5,000 characters left out]" in first.content
    assert excerpts.last_results([Message("user", "Do it.")]) == []
