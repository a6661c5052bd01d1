"""A task's workspace that lasts for one piece of work."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from clawtree.bench.tasks.task import Task
from clawtree.core.sandboxing import Files, Sandboxes


@asynccontextmanager
async def workspace_of(sandboxes: Sandboxes, task: Task, files: Files | None = None) -> AsyncIterator[str]:
    """Yield its box, which holds `files` in place of the task's own if they are given."""
    box = await sandboxes.create(task.workdir, task.files if files is None else files, task.environment)
    try:
        yield box
    finally:
        await sandboxes.destroy(box)
