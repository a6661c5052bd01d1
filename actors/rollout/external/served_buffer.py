"""The buffer of `clawtree serve`, which only writes to disk. All its state is there, so Ray can restart it."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from clawtree.actors.rollout.external.receipts import ReceiptBuffer
from clawtree.core.errors import Fault
from clawtree.core.records.outline import outline_of
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.rollout_log import pack_rollout
from clawtree.proxy.outside import unfinished
from clawtree.proxy.outside.receipt import Receipt


class ServedBuffer(ReceiptBuffer):
    """The `Store` of proxy/outside/served.py. A rollout's calls are removed only once the log has the rollout."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """A lock for each rollout that is being written."""

    async def save_calls(self, writer: str, rollout: Rollout, calls: Mapping[int, Call]) -> None:
        async with self._locks.setdefault(rollout.id, asyncio.Lock()):
            if rollout.id not in self._receipts:
                with _faulting():
                    await asyncio.to_thread(unfinished.save_calls, self._run_dir, writer, rollout, calls)

    async def finish(self, writer: str, rollout: Rollout) -> Receipt:
        async with self._locks.setdefault(rollout.id, asyncio.Lock()):
            if rollout.id not in self._receipts:
                with _faulting():
                    await self.store(outline_of(rollout), pack_rollout(rollout))
            await asyncio.to_thread(unfinished.forget_calls, self._run_dir, writer, rollout.id)
            return self._receipts[rollout.id]

    async def recover(self, writer: str) -> None:
        for lost in set(unfinished.list_writers(self._run_dir)) - {writer}:
            for rollout in await asyncio.to_thread(list, unfinished.read_unfinished(self._run_dir, lost)):
                await self.finish(lost, rollout)
            await asyncio.to_thread(unfinished.forget_calls, self._run_dir, lost)


@contextmanager
def _faulting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Fault("buffer", f"the run folder cannot be written: {error}") from None
