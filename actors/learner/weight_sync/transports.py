"""How a version's tensors travel from the learner to the engines."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import ray

from clawtree.actors.engine.protocol import Engine, Member, NcclEngine
from clawtree.actors.engine.weights import Bucket, Checksums, Manifest, checksum
from clawtree.actors.runtime.hosting import by_reference, is_remote
from clawtree.core.errors import EngineLost, Fault, WeightSyncError

log = logging.getLogger(__name__)

T = TypeVar("T")
MAX_FAILURES = 3


class Transport(Protocol):
    async def send(self, version: int, live: list[Engine], /) -> Checksums:
        """Load a version into the engines, and return the checksums of what was sent. Lost engines leave the list."""


class BucketSource(Protocol):
    async def bucket(self, index: int) -> Bucket | None: ...


class Sender(Protocol):
    """The learner's first rank, as a member of an NCCL group."""

    async def new_group(self) -> bytes: ...

    async def join_group(self, size: int) -> None: ...

    async def leave_group(self) -> None: ...

    async def broadcast(self, index: int) -> Checksums: ...


class RayTransport:
    """Sends the weights through Ray's object store, one bucket at a time."""

    def __init__(self, source: BucketSource, adapter_config: str | None = None) -> None:
        self._source = source
        self._adapter_config = adapter_config

    async def send(self, version: int, live: list[Engine]) -> Checksums:
        async def load(index: int, bucket: Bucket) -> Checksums:
            # As one object, a bucket reaches each node once, however many engines lie there.
            shared = by_reference(ray.put(bucket)) if len(live) > 1 and is_remote(live[0]) else bucket
            await on_each(live, partial(_load, bucket=shared))
            return {name: checksum(data) for name, data in bucket.items()}

        begin = partial(on_each, live, lambda engine: engine.begin_sync(version, self._adapter_config))
        return await _send_while_staging(self._source.bucket, begin, load)


class NcclTransport:
    """Broadcasts the weights over NCCL.

    One group holds the learner's first rank and the workers of all engines, and is made anew when those change. When
    one member fails in a broadcast, the others may wait in NCCL for ever, so all are replaced.
    """

    def __init__(self, sender: Sender, stage: Callable[[int], Awaitable[Manifest | None]]) -> None:
        self._sender = sender
        self._stage = stage
        self._members: list[Member] = []
        self._has_worked = False
        self._failed_sizes: list[int] = []
        """The number of engines in each broadcast that has failed. An entry goes once one as large has worked."""

    async def send(self, version: int, engines: list[Engine], /) -> Checksums:
        live = cast(list[NcclEngine], engines)
        members = await on_each(live, lambda engine: engine.member())
        if not live:
            return {}
        try:
            if members != self._members:
                await self._form_group(live, members)
            sent = await self._broadcast(live)
        except BaseException as error:
            self._members = []
            with suppress(Fault):
                await self._sender.leave_group()
            if not isinstance(error, Fault) or error.boundary != "engine":
                raise
            log.debug("The broadcast of version %d to %d engines failed: %s", version, len(live), error)
            self._failed_sizes.append(len(live))
            if not self._has_worked or len(self._failed_sizes) >= MAX_FAILURES:
                raise WeightSyncError(f"NCCL broadcasts fail ({error}); engine.transfer=ray avoids them") from None
            await on_each(live, lambda engine: engine.abandon())
            live.clear()
            return {}
        self._has_worked = True
        self._failed_sizes = [size for size in self._failed_sizes if size > len(live)]
        return sent

    async def _form_group(self, engines: Sequence[NcclEngine], members: list[Member]) -> None:
        await _together(self._sender.leave_group(), *(engine.leave_group() for engine in engines))
        unique_id = await self._sender.new_group()
        *first_ranks, size = itertools.accumulate((member.workers for member in members), initial=1)
        log.debug("Forming an NCCL group of %d ranks with %s", size, members)
        joins = (engine.join_group(unique_id, rank, size) for engine, rank in zip(engines, first_ranks, strict=True))
        await _together(self._sender.join_group(size), *joins)
        self._members = members

    async def _broadcast(self, engines: Sequence[NcclEngine]) -> Checksums:
        async def send(index: int, manifest: Manifest) -> Checksums:
            loading = (engine.load(manifest) for engine in engines)
            try:
                checksums, *_ = await _together(self._sender.broadcast(index), *loading)
            except Fault:
                # The next bucket is being gathered, which may wait for the whole GPU, and so for this broadcast.
                await self._sender.leave_group()
                raise
            return checksums

        async def begin() -> None:
            await _together(*(engine.begin_broadcast() for engine in engines))

        return await _send_while_staging(self._stage, begin, send)


async def _send_while_staging(
    stage: Callable[[int], Awaitable[T | None]],
    begin: Callable[[], Awaitable[object]],
    send: Callable[[int, T], Awaitable[Checksums]],
) -> Checksums:
    """Send each bucket while the next is gathered. The engines pause, in `begin`, only once the first is ready."""
    bucket = await stage(0)
    await begin()
    sent: Checksums = {}
    index = 0
    while bucket is not None:
        # A gather runs to its end even if the sending fails, or the ranks would be out of step.
        outcomes = await asyncio.gather(send(index, bucket), stage(index + 1), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        checksums, bucket = cast(tuple[Checksums, T | None], outcomes)
        sent |= checksums
        index += 1
    return sent


async def _load(engine: Engine, bucket: Bucket) -> None:
    await engine.load(bucket)


async def on_each(engines: list[T], action: Callable[[T], Awaitable[Any]]) -> list[Any]:
    """Run an action on all engines at once, and return the results. Lost engines are removed from the list."""
    results = []
    outcomes = await asyncio.gather(*map(action, engines), return_exceptions=True)
    for engine, outcome in zip(list(engines), outcomes, strict=True):
        if isinstance(outcome, EngineLost):
            log.debug("An engine is left out: %s", outcome)
            engines.remove(engine)
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            results.append(outcome)
    return results


async def _together(*calls: Awaitable[Any]) -> list[Any]:
    """Run calls at once, and return their results. The first failure cancels the others."""
    tasks = list(map(asyncio.ensure_future, calls))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
