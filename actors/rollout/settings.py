"""Settings of the rollouts."""

import math
from dataclasses import dataclass

from clawtree.core.errors import require, require_positive
from clawtree.core.settings import OnResume, setting


@dataclass
class RolloutSettings:
    kind: str = setting("auto", OnResume.FIXED)
    """Where agents work: `sandbox`, `device`, or [your own kind](scaling.md#rollout-kinds) as `FILE.py:NAME` or
    `MODULE:NAME`. `auto` follows the tasks."""
    concurrency: int = 32
    """The most rollouts in flight, over all nodes, as far as those [have room](scaling.md#admission)."""
    memory_mb: float | None = None
    """The memory that a rollout is taken to need. The default is its harness's."""
    cpus: float | None = None
    """The cores that a rollout is taken to need, averaged over its time. The default is its harness's."""
    retries: int = 2
    """How many more times a rollout is tried after a fault."""
    max_fault_rate: float = 0.5
    """Training stops when a larger share of the tries [keeps faulting](scaling.md#when-a-run-stops).
    1 turns that off."""
    max_crash_rate: float = 0.5
    """A run stops when its checkers or reward [keep crashing](scaling.md#when-a-run-stops) on a larger share of the
    rollouts. 1 turns that off."""
    checker_timeout_s: float = 120
    """The time limit of one run of a task's checker."""
    keep_workspaces: bool = False
    """Store what each agent changed, for [`tasks rescore`](tasks.md#scoring-again)."""
    workspace_mb: int = 16
    """The most that is kept of one workspace."""
    probe_tasks: bool = True
    """Training [sets aside](tasks.md#tasks-that-training-sets-aside) tasks that are open to reward hacking: those
    that reward doing nothing, junk or tampering."""
    train_on_heldout: bool = False
    """Train on tasks that are also held out, with a warning. The default sets them aside."""

    def __post_init__(self) -> None:
        require_positive("rollouts", self, "concurrency", "memory_mb", "cpus", "checker_timeout_s", "workspace_mb")
        require(math.inf not in (self.memory_mb, self.cpus), "rollouts.memory_mb and rollouts.cpus must be finite")
        for name in ("max_fault_rate", "max_crash_rate"):
            share = getattr(self, name)
            require(0 < share <= 1, f"rollouts.{name}={share} is out of range; give a share above 0, up to 1")
        require(self.retries >= 0, f"rollouts.retries={self.retries} is negative; give 0 or more")
