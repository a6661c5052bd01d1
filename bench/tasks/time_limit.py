"""How long an agent, or a reference solution, may work on a task."""

from clawtree.bench.tasks.task import Task

DEFAULT_TIMEOUT_S = 900


def time_limit_s(task: Task, timeout_s: float | None, default_s: float = DEFAULT_TIMEOUT_S) -> float:
    """Return the run's time limit if it sets one, then the task's own, then the default."""
    return timeout_s or task.timeout_s or default_s
