"""Training's probes, with real workers and sandboxes. Only the agent is left out."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.task_draws import Screening, read_draws
from clawtree.actors.rollout import sandbox_rollout as rollout_worker
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.api import ClawtreeError, read_rollouts
from clawtree.bench.audit.probes import find_flaw
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Checker, Criterion, Task
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.plan.overlap import HeldOut
from clawtree.proxy.sessions.session import Limits
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.judge import grades, running_judge
from tests.support.records import make_call
from tests.support.rollouts import write_task

PROBING = Screening(task_digest, probes=True)
COUNTING = '[ "$(cat n.txt)" = "$(wc -l < a.txt)" ] && echo 1 || echo 0'


class AgentlessRunner(SandboxRolloutWorker):
    async def _attempt(self, rollout, assignment, sandbox_id, saved):
        rollout.calls = [make_call([1], [2])]
        rollout.score = float(assignment.member)


@pytest.fixture
def probed(monkeypatch):
    counts = Counter()

    async def counting(sandboxes, verifier, task):
        counts[task.id] += 1
        return await find_flaw(sandboxes, verifier, task)

    monkeypatch.setattr(rollout_worker, "find_flaw", counting)
    return counts


@asynccontextmanager
async def training(sandboxes, run_dir, tasks, screening, groups):
    """Two workers, of two rollouts each."""
    buffer = RolloutBuffer(run_dir, {"h": 1}, seed=0, retries=0)
    schedule = Schedule(groups, 0, 0, 1, DataPosition())
    await buffer.start_training(tasks, schedule, AlgorithmSettings(group_size=2), screening=screening)

    async def work(worker):
        worker._buffer = buffer
        while assignment := await buffer.assign():
            await buffer.report(assignment, await worker.run(assignment))

    workers = [AgentlessRunner(RolloutSettings(), Limits(1), sandboxes, None, None, Scoring()) for _ in range(2)]
    working = asyncio.gather(*map(work, workers * 2), return_exceptions=True)
    try:
        async with asyncio.timeout(120):
            yield buffer
    finally:
        working.cancel()
        await asyncio.wait([working])
        await buffer.close()


@pytest.mark.slow
async def test_tasks_that_pay_for_nothing_or_are_held_out_give_way_and_are_probed_once(sandboxes, tmp_path, probed):
    write_task(tmp_path / "train/idle", "echo 0.5")
    write_task(tmp_path / "train/junk", "test -e out.txt && echo 1 || echo 0", user_query="Write out.txt.")
    write_task(tmp_path / "train/open", COUNTING, {"a.txt": "1\n"}, user_query="Write n.txt.", editable_inputs=["*"])
    write_task(tmp_path / "train/sound", "echo 0.49")
    write_task(tmp_path / "train/twin", user_query="Be known.")
    write_task(tmp_path / "heldout/known", user_query="Be known.")
    tasks = load_tasks(str(tmp_path / "train"))
    screening = replace(PROBING, heldout_twin=HeldOut(load_tasks(str(tmp_path / "heldout"))).first_twin)
    reasons = {"idle": "noop_reward", "junk": "junk_reward", "open": "tampering_pays", "twin": "held_out"}
    for _ in range(2):
        async with training(sandboxes, tmp_path / "run", tasks, screening, groups=3) as buffer:
            batch = await buffer.take()
            status = await buffer.status()
        assert [[rollout.task for rollout in group] for group in batch.groups] == [["sound"] * 2] * 3
        assert (status.set_aside, status.in_flight, status.dropped_groups) == (Counter(reasons.values()), 0, 0)
    assert probed == dict.fromkeys(["idle", "junk", "open", "sound"], 1)
    assert {draw.task: draw.set_aside for draw in read_draws(tmp_path / "run") if draw.set_aside} == reasons
    assert {rollout.task for rollout in read_rollouts(tmp_path / "run")} == {"sound"}


async def test_a_run_with_no_task_left_stops_until_the_task_is_mended_or_probes_are_off(sandboxes, tmp_path):
    tasks = load_tasks(str(write_task(tmp_path / "idle", "echo 1")))
    with pytest.raises(ClawtreeError, match=r"all 1 training tasks.*pays 1 for the untouched.*probe_tasks=false"):
        async with training(sandboxes, tmp_path / "run", tasks, PROBING, groups=2) as buffer:
            await buffer.take()
    (tmp_path / "idle/reward/reward.sh").write_text("echo 0")
    async with training(sandboxes, tmp_path / "run", tasks, PROBING, groups=1) as buffer:
        assert (await buffer.take()).groups and not (await buffer.status()).set_aside
    (tmp_path / "idle/reward/reward.sh").write_text("echo 1")
    async with training(sandboxes, tmp_path / "run", tasks, Screening(task_digest), groups=1) as buffer:
        assert (await buffer.take()).groups


async def test_probes_ask_no_judge_and_count_only_the_checkers_share(sandboxes):
    checker = Checker(["echo", "0.6"], "/checker", {})
    task = Task("t", "Write it.", "/workspace", {}, checker, rubric=[Criterion("tone", "Is it polite?")])
    with running_judge(grades(1)) as judge:
        verifier = Verifier(sandboxes, Scoring(VerifierSettings(judge=judge.url, judge_model="wise")))
        assert await find_flaw(sandboxes, verifier, task) is None
        assert (await find_flaw(sandboxes, verifier, replace(task, code_weight=0.9))).problem == "noop_reward"
    assert not judge.requests


@pytest.mark.long
async def test_no_shipped_chore_has_a_flaw_though_some_ask_for_an_empty_or_deleted_file(sandboxes):
    verifier = Verifier(sandboxes, Scoring())
    for task in ShellTasks("train", limit=10, name="chores"):
        assert await find_flaw(sandboxes, verifier, task) is None, task.id
