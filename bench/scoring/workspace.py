"""A task's workspace that lasts for one piece of work."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from clawtree.bench.tasks.task import Task
from clawtree.core.sandboxing import Files, Sandboxes


@asynccontextmanager
async def workspace_of(sandboxes: Sandboxes, task: Task, files: Files | None = None) -> AsyncIterator[str]:
    """Create a sandbox for the task, yield its id, and destroy it. Any `files` replace the task's own."""
    sandbox_id = await sandboxes.create(task.workdir, task.files if files is None else files, task.environment)
    try:
        yield sandbox_id
    finally:
        await sandboxes.destroy(sandbox_id)
