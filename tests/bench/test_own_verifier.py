import pytest

from clawtree.bench.task import Checker, Task
from clawtree.bench.verifier import Scoring, Verifier
from clawtree.core.errors import Fault
from clawtree.core.messages import Message
from clawtree.core.plugins import Plugin
from clawtree.core.sandboxing import File

TASK = Task("t", "Do it.", "/workspace", {"in": File(b"1")}, None, {"level": 4})
PRELUDE = "import asyncio, sys, time, numpy\nfrom clawtree.core.errors import ClawtreeError\n"


async def score(sandboxes, source, task=TASK, timeout_s=30):
    box = await sandboxes.create(
        task.workdir, {**task.files, "out": File(b"2"), "link": File(b"/etc/passwd", link=True)}
    )
    verifier = Verifier(
        sandboxes, Scoring(timeout_s=timeout_s, plugin=Plugin("/absent/mine.py", "f", PRELUDE + source))
    )
    return await verifier.score(box, task, [Message("assistant", "Done.")])


async def test_it_sees_the_attempt_and_the_tasks_own_verdict(sandboxes):
    checker = Checker(["sh", "-c", """touch by-checker; echo '{"a": 0.5}'"""], "/checker", {})
    source = """async def f(a):
    seen = (a.task_id, a.prompt, a.metadata, a.files, a.final_message, len(a.transcript), a.checks)
    right = seen == ("t", "Do it.", {"level": 4}, {"in": b"1", "out": b"2"}, "Done.", 1, {"a": 0.5})
    return {"reward": a.score / 2, "right": numpy.bool_(right)}"""
    verdict = await score(sandboxes, source, Task(**vars(TASK) | {"checker": checker}))
    assert (verdict.score, verdict.checks) == (0.25, {"a": 0.5, "reward": 0.25, "right": 1})


@pytest.mark.parametrize(
    ("failure", "problem"),
    [
        ("1 / 0", "mine.py, line 3: ZeroDivisionError"),
        ("sys.exit(1)", "SystemExit"),
        ("next(iter([]))", "StopIteration"),
        ("None", "returned None"),
        ("float('nan')", "returned nan"),
        ("time.sleep(60)", "time limit"),
        ("asyncio.sleep(60)", "time limit"),
    ],
)
async def test_a_failure_scores_zero_unless_it_also_fails_untouched(sandboxes, failure, problem):
    timeout_s = 2 if "sleep" in failure else 30
    verdict = await score(sandboxes, f"def f(a): return {failure} if 'out' in a.files else 1", timeout_s=timeout_s)
    assert verdict.score == 0 and problem in verdict.problem
    with pytest.raises(Fault, match="fails even untouched"):
        await score(sandboxes, f"def f(a): return {failure}", timeout_s=timeout_s)


async def test_it_can_declare_a_fault(sandboxes):
    with pytest.raises(Fault, match="verifier: the grader is down"):
        await score(sandboxes, "def f(a):\n if 'out' in a.files: raise ClawtreeError('the grader is down')\n return 0")
