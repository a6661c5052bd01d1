"""Settings of the tasks."""

from dataclasses import dataclass

from clawtree.core.errors import require_positive
from clawtree.core.settings import OnResume, setting


@dataclass
class TaskSettings:
    source: str | None = None
    """A folder or file of [tasks](task-formats.md), `clawtree-bench`, `clawtree-bench:train`, or `shell`, `chores` or
    `notes` with `:train` or `:heldout`; or [GUI tasks](gui-training.md#tasks) such as `apps:train` and `miniwob`."""
    heldout: str | None = None
    """A second source, scored before and after training. `eval` with a recipe that has one scores it."""
    limit: int | None = None
    """Use only the first tasks of each source."""
    attempts: int = setting(1, OnResume.FREE)
    """Rollouts per task in an evaluation: the largest k of pass@k."""

    def __post_init__(self) -> None:
        require_positive("tasks", self, "limit", "attempts")
