"""Work on tasks that needs no model: sandboxes in this process, without Ray."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from clawtree.actors.sandbox.selection import choose_kind, open_sandboxes
from clawtree.bench.tasks.task import Task, needs_of
from clawtree.core.errors import ClawtreeError, Fault, InputError
from clawtree.core.sandboxing import Sandboxes
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.reporting.terminal import progress

T = TypeVar("T")
MAX_FAULTS_IN_A_ROW = 16

log = logging.getLogger(__name__)


class Unavailable(InputError):
    """One task needs an image or a network that these settings or this machine do not give."""


class LocalSandboxes:
    """Sandboxes in this process. A task gets the kind that it needs, so one that needs Docker holds up no others."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kinds: dict[frozenset[str], str] = {}
        self._open: dict[str, Sandboxes] = {}
        self._opening = asyncio.Lock()
        self._faults_in_a_row = 0

    async def for_task(self, task: Task) -> Sandboxes:
        """Return the sandboxes that suit a task, opening that kind on first use."""
        needs = needs_of(task, task.id)
        settings = self._settings.sandbox
        special = frozenset(needs.keys() - {"mcp", "judge", "user"})
        async with self._opening:
            try:
                if special not in self._kinds:
                    self._kinds[special] = await choose_kind(settings, needs)
                kind = self._kinds[special]
                if kind not in self._open:
                    log.debug("Opening %s sandboxes for %s", kind, task.id)
                    self._open[kind] = await open_sandboxes(replace(settings, name=kind))
            except InputError as error:
                if special:
                    raise Unavailable(str(error)) from None
                raise
        return self._open[kind]

    async def attempt(self, task: Task, work: Callable[[Sandboxes], Awaitable[T]]) -> T:
        """Run `work` on the sandboxes that suit a task, with retries."""
        return await self.retried(partial(work, await self.for_task(task)))

    async def retried(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work`, and try again after a fault, as a rollout does. Many faulted tasks in a row end the command."""
        for retry in range(self._settings.rollouts.retries + 1):
            await asyncio.sleep(retry)
            try:
                result = await work()
            except Fault as fault:
                log.debug("Try %d faulted: %s", retry + 1, fault)
                last = fault
            else:
                self._faults_in_a_row = 0
                return result
        if last.boundary != "checker":  # A broken checker is one task's own problem.
            self._faults_in_a_row += 1
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            raise ClawtreeError(f"{self._faults_in_a_row} tasks in a row faulted; {last}")
        raise last

    async def each(self, items: Iterable[T], work: Callable[[T], Awaitable[None]], doing: str, total: int) -> None:
        """Run `work` on all items, few enough at once that checkers do not time out while waiting for a core."""
        waiting = iter(items)
        done = 0
        concurrency = 2 * len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1

        async def worker() -> None:
            nonlocal done
            for item in waiting:
                await work(item)
                done += 1
                show(f"{doing}: {done} of {total}")

        log.info("%s: %d in all", doing, total)
        try:
            with progress() as show:
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(concurrency, self._settings.rollouts.concurrency)):
                        group.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def close(self) -> None:
        for sandboxes in self._open.values():
            await sandboxes.close()


@asynccontextmanager
async def local_sandboxes(settings: Settings) -> AsyncIterator[LocalSandboxes]:
    sandboxes = LocalSandboxes(settings)
    try:
        yield sandboxes
    finally:
        await sandboxes.close()


def run_interruptibly(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, and let SIGTERM clean up as Ctrl-C does."""

    async def main() -> T:
        task = asyncio.current_task()
        if task and threading.current_thread() is threading.main_thread():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await coroutine

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
