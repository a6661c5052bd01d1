"""How a version's tensors travel from the learner to the engines."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar, cast

import ray

from clawtree.actors.engine.weights import (
    Bucket,
    Checksums,
    Manifest,
    Member,
    NcclEngine,
    TrainableEngine,
    checksum,
)
from clawtree.actors.runtime.hosting import by_reference, is_remote
from clawtree.core.errors import EngineLost, Fault, WeightPushError

T = TypeVar("T")
MAX_FAILURES = 3


class Transport(Protocol):
    async def send(self, version: int, live: list[TrainableEngine], /) -> Checksums:
        """Return the checksums of what was sent. Engines that are lost leave the list."""


class BucketSource(Protocol):
    async def bucket(self, index: int) -> Bucket | None: ...


class Sender(Protocol):
    async def new_group(self) -> bytes: ...

    async def join_group(self, size: int) -> None: ...

    async def leave_group(self) -> None: ...

    async def broadcast(self) -> Checksums: ...


class RayTransport:
    def __init__(self, source: BucketSource, adapter_config: str | None = None) -> None:
        self._source = source
        self._adapter_config = adapter_config

    async def send(self, version: int, live: list[TrainableEngine]) -> Checksums:
        await on_each(live, lambda engine: engine.begin_push(version, self._adapter_config))
        sent: Checksums = {}
        for index in itertools.count():
            if (bucket := await self._source.bucket(index)) is None:
                break
            sent |= {name: checksum(data) for name, data in bucket.items()}
            # As one object, a bucket reaches each node once, however many engines lie there.
            shared = by_reference(ray.put(bucket)) if len(live) > 1 and is_remote(live[0]) else bucket
            await on_each(live, partial(_load, bucket=shared))
        return sent


class NcclTransport:
    """One group holds the learner's first rank and the workers of all engines, and is made anew when those change.

    When one member fails in a broadcast, the others may wait in NCCL for ever. So all are replaced.
    """

    def __init__(self, sender: Sender, stage: Callable[[int], Awaitable[Manifest | None]]) -> None:
        self._sender = sender
        self._stage = stage
        self._members: list[Member] = []
        self._has_worked = False
        self._failed: list[int] = []
        """The sizes of the pushes that have failed, since one as large has worked."""

    async def send(self, version: int, engines: list[TrainableEngine], /) -> Checksums:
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
            self._failed.append(len(live))
            if not self._has_worked or len(self._failed) >= MAX_FAILURES:
                raise WeightPushError(f"NCCL pushes fail ({error}); engine.transfer=ray avoids them") from None
            await on_each(live, lambda engine: engine.abandon())
            live.clear()
            return {}
        self._has_worked, self._failed = True, [engines for engines in self._failed if engines > len(live)]
        return sent

    async def _form_group(self, engines: Sequence[NcclEngine], members: list[Member]) -> None:
        await _together(self._sender.leave_group(), *(engine.leave_group() for engine in engines))
        unique_id = await self._sender.new_group()
        *offsets, size = itertools.accumulate((member.workers for member in members), initial=1)
        joins = (engine.join_group(unique_id, at, size) for engine, at in zip(engines, offsets, strict=True))
        await _together(self._sender.join_group(size), *joins)
        self._members = members

    async def _broadcast(self, engines: Sequence[NcclEngine]) -> Checksums:
        await _together(*(engine.begin_broadcast() for engine in engines))
        sent: Checksums = {}
        for index in itertools.count():
            if (manifest := await self._stage(index)) is None:
                break
            sent |= (await _together(self._sender.broadcast(), *(engine.load(manifest) for engine in engines)))[0]
        return sent


async def _load(engine: TrainableEngine, bucket: Bucket) -> None:
    await engine.load(bucket)


async def on_each(engines: list[T], action: Callable[[T], Awaitable[Any]]) -> list[Any]:
    """Those that are lost leave the list."""
    results = []
    outcomes = await asyncio.gather(*map(action, engines), return_exceptions=True)
    for engine, outcome in zip(list(engines), outcomes, strict=True):
        if isinstance(outcome, EngineLost):
            engines.remove(engine)
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            results.append(outcome)
    return results


async def _together(*calls: Awaitable[Any]) -> list[Any]:
    """The first failure ends the wait for the others."""
    tasks = list(map(asyncio.ensure_future, calls))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
