"""Starting a task's sandbox, and keeping it for one piece of work."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from clawtree.bench import guard
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import MAIN, PYTHON, Command, Environment, Files, HealthCheck, Sandboxes

ROOT_USER = "0"
CHORE_TIMEOUT_S = 120
"""The time limit of a command that only prepares or looks."""
_LOG_FOLDERS = "/logs/agent /logs/artifacts /logs/verifier"
_MAKE_LOG_FOLDERS = f"mkdir -p {_LOG_FOLDERS} && chmod 777 {_LOG_FOLDERS}"


@asynccontextmanager
async def workspace_of(sandboxes: Sandboxes, task: Task, files: Files | None = None) -> AsyncIterator[str]:
    """Start a sandbox for the task, yield its id, and destroy it. Any `files` replace the task's own."""
    sandbox_id = await start_sandbox(sandboxes, task, files)
    try:
        yield sandbox_id
    finally:
        await sandboxes.destroy(sandbox_id)


async def start_sandbox(sandboxes: Sandboxes, task: Task, files: Files | None = None) -> str:
    """Create a sandbox for the task, and return its id once it is ready for an agent."""
    sandbox_id = await sandboxes.create(task.workdir, task.files if files is None else files, task.environment)
    try:
        if task.environment.whole_root:
            command = Command(["sh", "-c", _MAKE_LOG_FOLDERS], user=ROOT_USER, timeout_s=CHORE_TIMEOUT_S)
            await sandboxes.run(sandbox_id, command)
            await _settle(sandboxes, sandbox_id, task.environment)
        if task.health and not await is_healthy(sandboxes, sandbox_id, task.health):
            raise Fault("sandbox", f"the health check of task {task.id} does not pass: {task.health.argv[-1]}")
    except BaseException:
        await sandboxes.destroy(sandbox_id)
        raise
    return sandbox_id


async def is_healthy(sandboxes: Sandboxes, sandbox_id: str, check: HealthCheck, user: str | None = None) -> bool:
    """Return whether a health check passes in a sandbox before it is given up."""

    async def succeeds() -> bool:
        result = await sandboxes.run(sandbox_id, Command(check.argv, user=user, timeout_s=check.timeout_s))
        return not (result.code or result.limit)

    return await check.passes(succeeds)


async def _settle(sandboxes: Sandboxes, sandbox_id: str, environment: Environment) -> None:
    """Wait until each container that starts something, and states no health check, has come to rest."""
    for name, container in [*environment.services.items(), (MAIN, environment)]:
        if container.startup and not (container.startup.health and container.startup.health.argv):
            argv = [PYTHON, "-I", "-S", "-c", _settle_source()]
            await sandboxes.run(sandbox_id, Command(argv, user=ROOT_USER, service=name, timeout_s=CHORE_TIMEOUT_S))


@cache
def _settle_source() -> str:
    return Path(guard.__file__).with_name("settle.py").read_text()
