"""The pools that a rollout worker can lease from."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from clawtree.core.devices import Devices
from clawtree.core.errors import Fault

ANSWER_S = 5


class Pools:
    """By back end. Only emulators have several, one on each of their nodes."""

    def __init__(self, pools: Mapping[str, Sequence[Devices]], holder: str) -> None:
        self._pools = pools
        self._holder = holder
        self._held = Counter[tuple[str, int]]()

    async def check(self) -> None:
        """Raises `Fault` while a back end has no pool in reach."""
        for kind in self._pools:
            await self._in_reach(kind)

    @asynccontextmanager
    async def lease(self, kind: str) -> AsyncIterator[tuple[Devices, str]]:
        if kind not in self._pools:
            raise Fault("device", f"the task needs the back end `{kind}`, unlike the first of its set")
        reached = await self._in_reach(kind) if len(self._pools[kind]) > 1 else [0]
        place = min(((kind, index) for index in reached), key=self._held.__getitem__)
        pool = self._pools[kind][place[1]]
        self._held[place] += 1
        try:
            lease = await pool.lease(kind, self._holder)
            try:
                yield pool, lease
            finally:
                with suppress(Fault):
                    await pool.release(lease)
        finally:
            self._held[place] -= 1

    async def _in_reach(self, kind: str) -> list[int]:
        """The least used first. Once one has answered, the others have a short while."""
        asked = [asyncio.ensure_future(pool.counts()) for pool in self._pools[kind]]
        try:
            for answer in asyncio.as_completed(asked):
                with suppress(Fault):
                    await answer
                    break
            else:
                raise Fault("device", f"no pool answers: {asked[0].exception()}")
            await asyncio.wait(asked, timeout=ANSWER_S)
            reached = [index for index, each in enumerate(asked) if each.done() and not each.exception()]
            return sorted(reached, key=lambda index: asked[index].result()["leased"])
        finally:
            for each in asked:
                each.cancel()
