"""Sharing items among workers. A worker that is lost leaves its items to the others."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from clawtree.core.errors import ClawtreeError, Fault
from clawtree.grounding.data.items import Answer, Item
from clawtree.grounding.inference.chat_model import REPLY_TIMEOUT_S

ITEM_TIMEOUT_S = 4 * REPLY_TIMEOUT_S
MAX_ERRORS_IN_A_ROW = 20
LOG_EVERY_S = 10
Job = tuple[Item, Path]
"""An item, and the folder of its screenshot."""

log = logging.getLogger(__name__)


class Worker(Protocol):
    async def answer(self, item: Item, screenshot: bytes) -> Answer: ...


class Dispatch:
    """A queue of items that workers take from. Each answer is passed to `keep` as it arrives."""

    def __init__(self, jobs: Sequence[Job], keep: Callable[[Job, Answer], None]) -> None:
        self._waiting = deque(jobs)
        self._keep = keep
        self._total = len(jobs)
        self._done = 0
        self._errors = 0
        self._errors_in_a_row = 0
        self._logged_at = time.monotonic()
        self._lost: dict[int, str] = {}

    async def run(self, workers: Sequence[Worker], concurrency: int) -> None:
        """Have every item answered, with `concurrency` requests in flight on each worker."""
        while self._waiting:
            living = [index for index in range(len(workers)) if index not in self._lost]
            if not living:
                cause = next(iter(self._lost.values()))
                raise ClawtreeError(f"every worker is lost ({cause}); the same command goes on from here")
            log.debug("Sharing %d items among the workers %s, %d at a time", len(self._waiting), living, concurrency)
            tasks = [asyncio.create_task(self._work(at, workers[at])) for _ in range(concurrency) for at in living]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

    async def _work(self, index: int, worker: Worker) -> None:
        """Give a worker one item after another, until none is left or the worker is lost."""
        while self._waiting and index not in self._lost:
            job = self._waiting.popleft()
            try:
                answer = await self._answer(worker, *job)
            except (Fault, TimeoutError) as error:
                self._waiting.append(job)
                if index not in self._lost:
                    self._lost[index] = str(error) or f"no answer within {ITEM_TIMEOUT_S} s"
                    log.warning("Worker %d is lost: %s", index, self._lost[index])
                self._keep(job, Answer(error=self._lost[index]))  # Until another worker answers it.
                return
            self._keep(job, answer)
            self._count(job[0], answer)

    async def _answer(self, worker: Worker, item: Item, folder: Path) -> Answer:
        try:
            screenshot = await asyncio.to_thread((folder / item.image).read_bytes)
        except OSError as error:
            return Answer(error=f"{folder / item.image} cannot be read: {error.strerror}")
        async with asyncio.timeout(ITEM_TIMEOUT_S):
            return await worker.answer(item, screenshot)

    def _count(self, item: Item, answer: Answer) -> None:
        self._done += 1
        if answer.error:
            self._errors += 1
            self._errors_in_a_row += 1
        else:
            self._errors_in_a_row = 0
        if answer.error and self._errors <= 3:
            log.warning("%s failed: %s", item.id, answer.error)
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW and self._waiting:
            raise ClawtreeError(
                f"{MAX_ERRORS_IN_A_ROW} items in a row failed ({answer.error}); the same command goes on from here"
            )
        if self._done == self._total or time.monotonic() - self._logged_at >= LOG_EVERY_S:
            self._logged_at = time.monotonic()
            log.info("%d of %d items, %d failed", self._done, self._total, self._errors)
