"""One attempt before the real reward-hacking monitor, with a buffer that has no budget."""

from dataclasses import dataclass, field

from clawtree.actors.rollout.monitor import HackingMonitor
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import start_sandbox
from clawtree.bench.tasks.solving import solve
from clawtree.bench.tasks.task import Solution
from clawtree.core.records.rollout import Changes, Rollout


@dataclass
class Watched:
    """An attempt's score, and what the monitor has reported to this stand-in for the buffer."""

    score: float
    workspace: Changes | None
    grants: bool = True
    inspections: list = field(default_factory=list)

    @property
    def outcome(self):
        """`None` if the attempt had no suspects."""
        return self.inspections[0].outcome if self.inspections else None

    async def claim_inspection(self, task, pattern, is_repeat):
        return self.grants

    async def report_inspection(self, inspection):
        self.inspections.append(inspection)

    async def count_screening(self, seconds):
        pass


def script(commands):
    return Solution(["bash", "-ec", commands])


async def watch(sandboxes, task, work, scoring=None, grants=True, monitored=True):
    """Run `work`, a `Solution`, in the agent's place. Score that, and wait for the monitor."""
    verifier = Verifier(sandboxes, scoring or Scoring(timeout_s=60))
    monitor = HackingMonitor(RolloutSettings(on_hacking="warn" if monitored else "ignore"), sandboxes, verifier)
    rollout = Rollout(id="r", task=task.id, harness="h")
    sandbox_id = await start_sandbox(sandboxes, task)
    try:
        result = await solve(sandboxes, sandbox_id, task, work, None)
        assert not result.code, result.stderr
        verdict = await verifier.score(sandbox_id, task, [])
        watched = Watched(verdict.score, verdict.workspace, grants)
        monitor.consider(watched, rollout, task, sandbox_id, verdict)
    finally:
        if not monitor.keeps(sandbox_id):
            await sandboxes.destroy(sandbox_id)
    await monitor.finish()
    return watched
