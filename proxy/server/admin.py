"""The client of the proxy's admin routes."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import aiohttp

from clawtree.core.errors import Fault
from clawtree.core.scripts import Script
from clawtree.core.storage.packing import call_from, unpack
from clawtree.core.turn_hooks import TurnEnd, TurnResponse
from clawtree.proxy.sessions.session import Capture, Limits

TIMEOUT_S = 300
RETRY_S = 1
BENCH_S = 10
"""How long new rollouts avoid a replica that failed."""

Replica = tuple[str, int]


@dataclass(frozen=True)
class ProxyAddress:
    replicas: Sequence[Replica]
    prefix: str
    """Every route starts with it, so that runs can share a cluster."""
    admin_key: str = field(repr=False)


@dataclass(frozen=True)
class Lease:
    """A rollout's place in the proxy."""

    replica: Replica
    prefix: str
    key: str = field(repr=False)


class ProxyAdmin:
    """Every failure is a `Fault`. A new rollout waits up to `patience_s` for a replica that answers."""

    def __init__(self, address: ProxyAddress, owner: str = "", patience_s: float = 0) -> None:
        self._owner = owner
        self._address = address
        self._patience_s = patience_s
        self._client: aiohttp.ClientSession | None = None
        self._load = Counter[Replica]()
        self._benched_until: dict[Replica, float] = {}

    def reroute(self, replicas: Sequence[Replica]) -> None:
        """For new rollouts."""
        self._address = replace(self._address, replicas=replicas)

    async def open(self, seed: int, limits: Limits, script: Script | None = None, directed: bool = False) -> Lease:
        """A `directed` rollout waits between its turns for `direct`."""
        deadline = time.monotonic() + self._patience_s
        while True:
            try:
                return await self._open(
                    seed=seed, limits=vars(limits), script=script and asdict(script), directed=directed
                )
            except Fault:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(RETRY_S)

    async def waited_s(self, lease: Lease) -> float:
        return await self._post(lease.replica, "waited", key=lease.key)

    async def turn(self, lease: Lease) -> int:
        return await self._post(lease.replica, "turn", key=lease.key)

    async def direct(self, lease: Lease, direction: TurnResponse | None) -> TurnEnd | None:
        """Answer the last boundary, if there was one. Return the next, or `None` if that is long in coming."""
        fields = await self._post(lease.replica, "direct", key=lease.key, direction=direction and asdict(direction))
        return fields and TurnEnd(**fields)

    async def resume(self, lease: Lease) -> bool:
        """Whether a harness that has ended must start again, because the user has more to say."""
        return await self._post(lease.replica, "resume", key=lease.key)

    async def close(self, lease: Lease) -> Capture:
        self._load[lease.replica] -= 1
        fields = await self._post(lease.replica, "close", key=lease.key)
        return Capture(**fields | {"calls": [call_from(call) for call in fields["calls"]]})

    async def release(self) -> None:
        """End the sessions that this owner has left open. A replica that does not answer has lost them already."""
        for replica in self._address.replicas:
            with suppress(Fault):
                await self._post(replica, "release", owner=self._owner)
        await self.disconnect()

    async def store_idle(self, idle_s: float) -> None:
        for replica in self._address.replicas:
            await self._post(replica, "store_idle", idle_s=idle_s)

    async def disconnect(self) -> None:
        if self._client:
            await self._client.close()

    async def _open(self, **arguments: object) -> Lease:
        if not self._address.replicas:
            raise Fault("proxy", "no replica has started")
        now = time.monotonic()
        replica = min(self._address.replicas, key=lambda r: (self._benched_until.get(r, 0) > now, self._load[r]))
        self._load[replica] += 1
        try:
            key = await self._post(replica, "open", owner=self._owner, **arguments)
        except Fault:
            self._load[replica] -= 1
            self._benched_until[replica] = time.monotonic() + BENCH_S
            raise
        return Lease(replica, self._address.prefix, key)

    async def _post(self, replica: Replica, route: str, **arguments: object) -> Any:
        self._client = self._client or aiohttp.ClientSession(
            headers={"x-api-key": self._address.admin_key},
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
        )
        url = f"http://{replica[0]}:{replica[1]}{self._address.prefix}/admin/{route}"
        try:
            async with self._client.post(url, json=arguments) as response:
                data = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            self._benched_until[replica] = time.monotonic() + BENCH_S
            raise Fault("proxy", f"replica {replica[0]}:{replica[1]} does not answer: {error!r}") from None
        if response.status != 200:
            raise Fault("proxy", f"{route} was answered with {response.status}: {data.decode(errors='replace')[:200]}")
        return unpack(data)
