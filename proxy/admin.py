"""The client of the proxy's admin routes."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from clawtree.core.errors import Fault
from clawtree.core.rollout_log import call_from, unpack
from clawtree.proxy.session import Capture, Limits

TIMEOUT_S = 300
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
    """Every failure is a `Fault`."""

    def __init__(self, address: ProxyAddress) -> None:
        self._address = address
        self._client: aiohttp.ClientSession | None = None
        self._load = Counter[Replica]()
        self._benched_until: dict[Replica, float] = {}

    async def open(self, seed: int, limits: Limits) -> Lease:
        now = time.monotonic()
        replica = min(self._address.replicas, key=lambda r: (self._benched_until.get(r, 0) > now, self._load[r]))
        self._load[replica] += 1
        try:
            key = await self._post(replica, "open", seed=seed, limits=vars(limits))
        except Fault:
            self._load[replica] -= 1
            raise
        return Lease(replica, self._address.prefix, key)

    async def waited_s(self, lease: Lease) -> float:
        return await self._post(lease.replica, "waited", key=lease.key)

    async def close(self, lease: Lease) -> Capture:
        self._load[lease.replica] -= 1
        fields = await self._post(lease.replica, "close", key=lease.key)
        return Capture([call_from(call) for call in fields["calls"]], fields["fault"], fields["refused"])

    async def store_idle(self, idle_s: float) -> None:
        for replica in self._address.replicas:
            await self._post(replica, "store_idle", idle_s=idle_s)

    async def disconnect(self) -> None:
        if self._client:
            await self._client.close()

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
