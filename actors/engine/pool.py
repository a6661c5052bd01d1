"""Several engines as one sampler. Each proxy replica has its own pool."""

import asyncio
import random
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import cast

import ray

from clawtree.actors.engine.channel import SampleChannel
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.runtime.hosting import is_remote
from clawtree.core.errors import EngineLost, EngineNotReady
from clawtree.core.sampling import Sample, Sampler, SampleRequest

MAX_CONVERSATIONS = 100_000
MAX_LOSSES = 3
"""Engines that may die under one request, which might be what kills them."""


class EnginePool:
    """A conversation stays with one engine, for its prefix cache. A new one goes to the least busy.

    A request outlives its engine: it moves to another, or waits for the replacement.
    """

    def __init__(self, engines: Sequence[Sampler], rest_s: float = 2.0) -> None:
        self._engines = [_direct(engine) for engine in engines]
        self._rest_s = rest_s
        self._in_flight = [0] * len(engines)
        self._down_until = [0.0] * len(engines)
        self._homes: OrderedDict[int, int] = OrderedDict()

    async def sample(self, request: SampleRequest) -> Sample:
        losses = 0
        while True:
            index = await self._choose(request.conversation)
            self._in_flight[index] += 1
            try:
                return await self._engines[index].sample(request)
            except EngineLost as error:
                self._down_until[index] = time.monotonic() + self._rest_s
                losses += not isinstance(error, EngineNotReady)
                if losses >= MAX_LOSSES:
                    raise
            finally:
                self._in_flight[index] -= 1

    async def _choose(self, conversation: int) -> int:
        while not (up := [index for index, until in enumerate(self._down_until) if until <= time.monotonic()]):
            await asyncio.sleep(min(self._down_until) - time.monotonic())
        home = self._homes.pop(conversation, None)
        if home is None or home not in up:
            home = min(up, key=lambda index: (self._in_flight[index], random.random()))
        self._homes[conversation] = home
        if len(self._homes) > MAX_CONVERSATIONS:
            self._homes.popitem(last=False)
        return home


def _direct(engine: Sampler) -> Sampler:
    """Return a sampler that reaches an engine's actor over a socket of its own, in place of Ray's calls."""
    if not is_remote(engine):
        return engine
    return SampleChannel(cast(MeteredEngine, engine).serve_channel, ray.util.get_node_ip_address())
