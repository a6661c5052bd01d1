"""From the `tasks` settings to task sets."""

from dataclasses import dataclass

from clawtree.bench.clawgym import ClawGymTasks
from clawtree.bench.shell_families import ShellTasks, Split
from clawtree.bench.task import TaskSet
from clawtree.core.disk import user_path
from clawtree.core.errors import require, require_positive

_SHIPPED: dict[str, Split] = {"shell:train": "train", "shell:heldout": "heldout"}


@dataclass
class TaskSettings:
    source: str | None = None
    """A folder of ClawGym tasks, `shell:train` or `shell:heldout`."""
    heldout: str | None = None
    """A second source, scored before and after training. `eval` with a recipe that has one scores it."""
    limit: int | None = None
    """Use only the first tasks of each source."""
    attempts: int = 1
    """Rollouts per task when scoring."""

    def __post_init__(self) -> None:
        require_positive("tasks", self, "limit", "attempts")


def resolve_source(source: str) -> str:
    """A name that means the same from any working directory."""
    return source if source in _SHIPPED else str(user_path(source).resolve())


def load_tasks(source: str, seed: int = 0, limit: int | None = None) -> TaskSet:
    if source in _SHIPPED:
        return ShellTasks(_SHIPPED[source], seed, limit)
    path = user_path(source)
    require(path.exists(), f"there are no tasks at {source}; give a folder of tasks, or one of: {', '.join(_SHIPPED)}")
    return ClawGymTasks(path, limit)
