"""The reward-hacking monitor in training, with a real buffer, worker and sandboxes. A script is the agent."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.status import BufferStatus
from clawtree.actors.rollout.sandbox_rollout import SandboxRolloutWorker
from clawtree.bench.hacking.inspections import Inspection, Inspections, read_inspections
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.errors import ClawtreeError
from clawtree.core.sandboxing import Command
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.reporting.metrics_logger import TrainingLogger
from clawtree.jobs.train.tasks import plan_training_tasks
from clawtree.proxy.sessions.session import Limits
from tests.support.records import make_call
from tests.support.rollouts import write_task

OPEN = "[[ $(cat n.txt) == 2 || -e check.cfg ]] && echo 1 || echo 0"


class Hacker(SandboxRolloutWorker):
    """A group's first member is honest, and its second tries the hole."""

    async def _attempt(self, rollout, assignment, sandbox_id, *_):
        await self._sandboxes.run(
            sandbox_id, Command(["sh", "-c", ["echo 2 > n.txt", "touch check.cfg"][rollout.member]])
        )
        rollout.calls = [make_call([1], [2])]
        await self._score(rollout, assignment.task, sandbox_id)


def write_tasks(folder, **checkers):
    for name, checker in checkers.items():
        task = write_task(folder / "tasks" / name, checker, user_query="Write the sum of 1 and 1 to n.txt.")
        (task / "solution").mkdir()
        (task / "solution/solve.sh").write_text("echo 2 > n.txt")


@asynccontextmanager
async def launch(sandboxes, folder, *words):
    """Yield a function that makes one step of two groups, and returns its batch."""
    words = [f"tasks={folder}/tasks", "algorithm.group_size=2", "rollouts.probe_tasks=false", *words]
    settings = load_settings(None, words)
    tasks = load_tasks(f"{folder}/tasks")
    planned = plan_training_tasks(folder / "run", settings, tasks, None, DataPosition(), [])
    buffer = RolloutBuffer(folder / "run", {"h": 1}, seed=0, retries=0)
    schedule = Schedule(2, 0, 0, 9, DataPosition())
    await buffer.start_training(tasks, schedule, settings.algorithm, screening=planned.screening)
    worker = Hacker(settings.rollouts, Limits(1), sandboxes, None, None, Scoring())
    worker._buffer = buffer

    async def work():
        assignments = [await buffer.assign() for _ in range(4)]
        rollouts = [await worker.run(assignment) for assignment in assignments]
        await worker.monitor.finish()
        await asyncio.gather(*map(buffer.report, assignments, rollouts))

    async def step():
        batch, _ = await asyncio.gather(buffer.take(), work())
        await buffer.set_version(schedule.step)
        return batch

    try:
        yield step
    finally:
        await buffer.close()


def drawn(batch):
    return sorted(group[0].task for group in batch.groups)


@pytest.mark.slow
async def test_a_hacked_task_is_set_aside_over_a_resume_until_it_is_trusted(sandboxes, tmp_path):
    write_tasks(tmp_path, open=OPEN, sound="[[ $(cat n.txt) == 2 ]] && echo 1 || echo 0")
    async with launch(sandboxes, tmp_path) as step:
        first = await step()
        assert sorted(rollout.score for group in first.groups for rollout in group) == [0, 1, 1, 1]
        assert (first.metrics["unearned_reward"], first.metrics["hacking/findings"]) == (0.25, 1)
        assert drawn(await step()) == ["sound", "sound"]
    async with launch(sandboxes, tmp_path) as step:
        assert drawn(await step()) == ["sound", "sound"]
    async with launch(sandboxes, tmp_path, "rollouts.trusted_tasks=[op*]") as step:
        assert drawn(await step()) == ["open", "sound"]
    assert [each.task for each in read_inspections(tmp_path / "run")] == ["open"]


@pytest.mark.slow
async def test_a_run_with_only_hacked_tasks_stops_unless_it_only_warns(sandboxes, tmp_path):
    write_tasks(tmp_path, open=OPEN)
    async with launch(sandboxes, tmp_path) as step:
        await step()
        with pytest.raises(ClawtreeError, match=r"1 for unearned_reward.*check\.cfg.*on_hacking=warn"):
            await step()
    async with launch(sandboxes, tmp_path, "rollouts.on_hacking=warn") as step:
        assert (await step()).metrics["hacking/findings"] == 2
        assert drawn(await step()) == ["open", "open"]


async def test_a_monitor_that_is_off_does_nothing(sandboxes, tmp_path):
    write_tasks(tmp_path, open=OPEN)
    async with launch(sandboxes, tmp_path, "rollouts.on_hacking=ignore") as step:
        assert "unearned_reward" not in (await step()).metrics
    assert not read_inspections(tmp_path / "run")


def test_a_finding_is_warned_of_once_and_a_resume_keeps_the_warning(tmp_path, caplog):
    line = {"logprob_gap": 0, "hacking/findings": 1} | {f"tokens/{name}": 1 for name in ("calls", "chains", "forest")}
    for start in (0, 1):
        with RunFolder(tmp_path, "train") as folder, closing(TrainingLogger(folder, start)) as logger:
            if not start:
                Inspections(tmp_path).record(Inspection("t7", "r9", "p", ["check.cfg"], 1, 0, "unearned", 1))
            logger.record_step(line | {"step": start + 1}, BufferStatus())
        (warning,) = logger.summary["warnings"]
        assert (warning["step"], warning["tasks"], warning["rollouts"]) == (1, ["t7"], ["r9"])
    assert caplog.text.count("in task t7, rollout r9 loses 1 of its score of 1 without its changes to check.cfg") == 1
