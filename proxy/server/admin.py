"""The client of the proxy's admin routes."""

import asyncio
import base64
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import aiohttp

from clawtree.core.errors import Fault
from clawtree.core.records.hint import Hint
from clawtree.core.records.messages import Message
from clawtree.core.records.script import Script
from clawtree.core.storage.packing import call_from, pack, unpack
from clawtree.core.turn_hooks import TurnEnd, TurnResponse
from clawtree.proxy.sessions.saved_calls import PackedCall, Progress
from clawtree.proxy.sessions.session import Capture, Limits

TIMEOUT_S = 300
RETRY_S = 1
AVOID_S = 10
"""How long new rollouts avoid a replica that failed."""
RECORD_PIECE_BYTES = 700_000
"""A record travels in pieces, each of which fits the least `proxy.max_body_mb` as base64."""

Replica = tuple[str, int]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProxyAddress:
    """The addresses of a run's proxy replicas, and the key of their admin routes."""

    replicas: Sequence[Replica]
    prefix: str
    """The start of every route, so that runs can share a cluster."""
    admin_key: str = field(repr=False)


@dataclass(frozen=True)
class Lease:
    """A rollout's session in the proxy: the replica that holds it, and the API key that opens it."""

    replica: Replica
    prefix: str
    key: str = field(repr=False)


class ProxyAdmin:
    """Opens, watches and closes the proxy sessions of one rollout worker, which is their `owner`.

    Every failure is a `Fault`. A new rollout goes to the least loaded replica, and waits up to `open_timeout_s` for one
    that answers.
    """

    def __init__(self, address: ProxyAddress, owner: str = "", open_timeout_s: float = 0) -> None:
        self._owner = owner
        self._address = address
        self._open_timeout_s = open_timeout_s
        self._client: aiohttp.ClientSession | None = None
        self._load = Counter[Replica]()
        self._avoid_until: dict[Replica, float] = {}

    def reroute(self, replicas: Sequence[Replica]) -> None:
        """Send new rollouts to these replicas. Open ones stay where they are."""
        self._address = replace(self._address, replicas=replicas)

    async def open(
        self,
        seed: int,
        limits: Limits,
        script: Script | None = None,
        hooked: bool = False,
        hint: Hint | None = None,
        saves: bool = False,
    ) -> Lease:
        """Open a session.

        With `script` it plays that, and with `hooked` it waits between turns for the turn hook. With `saves`, it keeps
        what `progress` needs.
        """
        options = {"script": script and asdict(script), "hooked": hooked, "hint": hint and asdict(hint), "saves": saves}
        deadline = time.monotonic() + self._open_timeout_s
        while True:
            try:
                return await self._open(seed=seed, limits=vars(limits), **options)
            except Fault:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(RETRY_S)

    async def waited_s(self, lease: Lease) -> float:
        """Return how long the rollout has waited for the model."""
        return await self._post(lease.replica, "waited", key=lease.key)

    async def turn(self, lease: Lease) -> int:
        """Return how many model calls the rollout has begun."""
        return await self._post(lease.replica, "turn", key=lease.key)

    async def answer_turn_end(self, lease: Lease, response: TurnResponse | None) -> TurnEnd | None:
        """Answer the last `TurnEnd`, if there was one, and return the next. `None` means that it is slow to come."""
        fields = await self._post(lease.replica, "turn_hook", key=lease.key, response=response and asdict(response))
        return fields and TurnEnd(**fields)

    async def resume(self, lease: Lease) -> bool:
        """Return whether a harness that has ended must start again, because the user has more to say."""
        return await self._post(lease.replica, "resume", key=lease.key)

    async def replay(self, lease: Lease, record: Sequence[bytes]) -> None:
        """Have a session that has had no request answer its first ones from these packed calls."""
        data = pack(list(record))
        for start in range(0, len(data), RECORD_PIECE_BYTES):
            end = start + RECORD_PIECE_BYTES
            piece = base64.b64encode(data[start:end]).decode()
            await self._post(lease.replica, "record", key=lease.key, piece=piece, is_last=end >= len(data))

    async def exchange_digest(self, lease: Lease, digest: str | None) -> bool | None:
        """Send the workspace's digest, if the replay wanted one. Return whether it wants another, or `None` for now."""
        return await self._post(lease.replica, "digest", key=lease.key, digest=digest)

    async def progress(self, starts: Mapping[Lease, int]) -> dict[Lease, Progress]:
        """Return each session's calls from an index on. All must be sessions of one replica."""
        replica = next(iter(starts)).replica
        found = await self._post(replica, "progress", starts={lease.key: start for lease, start in starts.items()})
        return {lease: _progress_from(found[lease.key]) for lease in starts if lease.key in found}

    async def note_workspace(self, lease: Lease, call: int, digest: str) -> None:
        """Give the session a digest of the workspace, which was taken while it sampled the call of that index."""
        await self._post(lease.replica, "workspace", key=lease.key, call=call, digest=digest)

    async def close(self, lease: Lease, saved: int | None = None) -> Capture:
        """End the session, and return its calls. Given how many of them are `saved`, the others also come packed."""
        self._load[lease.replica] -= 1
        fields = await self._post(lease.replica, "close", key=lease.key, saved=saved)
        fields["calls"] = [call_from(call) for call in fields["calls"]]
        fields["last_messages"] = [Message(**message) for message in fields["last_messages"]]
        fields["progress"] = fields["progress"] and _progress_from(fields["progress"])
        return Capture(**fields)

    async def release(self) -> None:
        """End the sessions that this owner has left open. A replica that does not answer has lost them already."""
        for replica in self._address.replicas:
            with suppress(Fault):
                await self._post(replica, "release", owner=self._owner)
        await self.disconnect()

    async def store_idle(self, idle_s: float) -> None:
        """Have every replica log the served conversations that were unused for `idle_s`, and any left unfinished."""
        for replica in self._address.replicas:
            await self._post(replica, "store_idle", idle_s=idle_s)

    async def disconnect(self) -> None:
        if self._client:
            await self._client.close()

    async def _open(self, **arguments: object) -> Lease:
        if not self._address.replicas:
            raise Fault("proxy", "no replica has started")
        now = time.monotonic()
        replica = min(self._address.replicas, key=lambda each: (self._avoid_until.get(each, 0) > now, self._load[each]))
        self._load[replica] += 1
        try:
            key = await self._post(replica, "open", owner=self._owner, **arguments)
        except Fault:
            self._load[replica] -= 1
            self._avoid_until[replica] = time.monotonic() + AVOID_S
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
            self._avoid_until[replica] = time.monotonic() + AVOID_S
            log.debug(
                "Replica %s failed on %s, and is avoided for %d s: %s", replica, route, AVOID_S, type(error).__name__
            )
            raise Fault("proxy", f"replica {replica[0]}:{replica[1]} does not answer: {error!r}") from None
        if response.status != 200:
            raise Fault("proxy", f"{route} was answered with {response.status}: {data.decode(errors='replace')[:200]}")
        return unpack(data)


def _progress_from(fields: dict[str, Any]) -> Progress:
    return Progress(fields["start"], [PackedCall(*call) for call in fields["calls"]], fields["waits_for"])
