"""Settings of the rollouts."""

import math
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from clawtree.core.errors import chosen, require, require_positive
from clawtree.core.settings import OnResume, setting

FIRST_WRITER_AT = 1000
ROLLOUTS_PER_WRITER = 2500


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
    writers: int | None = None
    """The processes that write rollouts to disk beside the buffer. The default is none below a `concurrency` of 1,000,
    and then one for every 2,500."""
    retries: int = 2
    """How many more times a rollout is tried after a fault."""
    resume: str = "auto"
    """Whether a rollout that was cut off [goes on from its last turn](replay.md): `on`, `off`, or `auto`, which leaves
    out tasks that have a network."""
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
    on_hacking: str = "set_aside"
    """What training does with a task in which [the monitor](tasks.md#the-reward-hacking-monitor) finds unearned
    reward: `set_aside` or `warn`. `ignore` turns the monitor off."""
    trusted_tasks: list[str] = field(default_factory=list)
    """The ids, or shell-style patterns, of tasks that the monitor leaves alone. A resume takes them back."""
    train_on_heldout: bool = False
    """Train on tasks that are also held out, with a warning. The default sets them aside."""
    hints: bool = False
    """A task on which a whole group fails [starts part-way through a known success](replay.md#hints)."""
    hints_from: list[str] = field(default_factory=list)
    """Other runs whose successes serve as hints, such as a teacher's `collect`. Several are `[a,b]`."""
    hint_column: str | None = None
    """A table's column of worked replies, which serve as hints for `harness=chat`."""
    hint_score: float = 0.5
    """The least score that hints take for a success."""

    def __post_init__(self) -> None:
        self.resume = chosen("rollouts.resume", self.resume, ["auto", "on", "off"])
        self.on_hacking = chosen("rollouts.on_hacking", self.on_hacking, ["set_aside", "warn", "ignore"])
        require_positive("rollouts", self, "concurrency", "memory_mb", "cpus", "checker_timeout_s", "workspace_mb")
        require(math.inf not in (self.memory_mb, self.cpus), "rollouts.memory_mb and rollouts.cpus must be finite")
        for name in ("max_fault_rate", "max_crash_rate"):
            share = getattr(self, name)
            require(0 < share <= 1, f"rollouts.{name}={share} is out of range; give a share above 0, up to 1")
        require(self.retries >= 0, f"rollouts.retries={self.retries} is negative; give 0 or more")
        require(math.isfinite(self.hint_score), f"rollouts.hint_score={self.hint_score} is no score; give a number")
        require((self.writers or 0) >= 0, f"rollouts.writers={self.writers} is negative; give 0 or more")

    @property
    def writer_count(self) -> int:
        if self.writers is not None:
            return self.writers
        return math.ceil(self.concurrency / ROLLOUTS_PER_WRITER) if self.concurrency >= FIRST_WRITER_AT else 0

    def watches(self, task: str) -> bool:
        """Return whether the reward-hacking monitor looks at a task's rollouts."""
        is_trusted = any(task == pattern or fnmatchcase(task, pattern) for pattern in self.trusted_tasks)
        return self.on_hacking != "ignore" and not is_trusted

    def sets_aside_hacked(self, task: str) -> bool:
        return self.on_hacking == "set_aside" and self.watches(task)
