"""The device pools that a rollout worker can lease from."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from clawtree.core.devices import Devices
from clawtree.core.errors import Fault

ANSWER_TIMEOUT_S = 5


class DevicePools:
    """A worker's handles on the device pools, by back end. Only emulators have several pools, one on each node."""

    def __init__(self, pools: Mapping[str, Sequence[Devices]], holder: str) -> None:
        self._pools = pools
        self._holder = holder
        self._lease_counts = Counter[tuple[str, int]]()

    async def check(self) -> None:
        """Raise `Fault` if some back end has no pool that answers."""
        for kind in self._pools:
            await self._reachable(kind)

    @asynccontextmanager
    async def lease(self, kind: str) -> AsyncIterator[tuple[Devices, str]]:
        """Hold a lease, from the reachable pool in which this worker has the fewest. Yields the pool and the lease."""
        if kind not in self._pools:
            raise Fault("device", f"the task needs the back end `{kind}`, unlike the first of its set")
        reached = [0]
        if len(self._pools[kind]) > 1:
            reached = await self._reachable(kind)
        place = min(((kind, index) for index in reached), key=self._lease_counts.__getitem__)
        pool = self._pools[kind][place[1]]
        self._lease_counts[place] += 1
        try:
            lease = await pool.lease(kind, self._holder)
            try:
                yield pool, lease
            finally:
                with suppress(Fault):
                    await pool.release(lease)
        finally:
            self._lease_counts[place] -= 1

    async def _reachable(self, kind: str) -> list[int]:
        """Return the indices of the pools that answer, least used first.

        Once one has answered, the others have `ANSWER_TIMEOUT_S` more.
        """
        asked = [asyncio.ensure_future(pool.counts()) for pool in self._pools[kind]]
        try:
            for answer in asyncio.as_completed(asked):
                with suppress(Fault):
                    await answer
                    break
            else:
                raise Fault("device", f"no pool answers: {asked[0].exception()}")
            await asyncio.wait(asked, timeout=ANSWER_TIMEOUT_S)
            reached = [index for index, each in enumerate(asked) if each.done() and not each.exception()]
            return sorted(reached, key=lambda index: asked[index].result()["leased"])
        finally:
            for each in asked:
                each.cancel()
