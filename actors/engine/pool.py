"""Several engines as one sampler. Each proxy replica has its own pool."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from typing import cast

import ray
from cachetools import LRUCache

from clawtree.actors.engine.channel import SampleChannel
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.runtime.hosting import is_remote
from clawtree.core.errors import EngineLost, EngineNotReady
from clawtree.core.sampling import Sample, Sampler, SampleRequest

MAX_CONVERSATIONS = 100_000
MAX_LOSSES = 3
"""The most engines that may die under one request, which might be what kills them."""

log = logging.getLogger(__name__)


class EnginePool:
    """A load balancer over engines.

    A conversation stays with one engine, for its prefix cache, and a new one goes to the least busy. When an engine is
    lost, its requests move to another or wait for the replacement.
    """

    def __init__(self, engines: Sequence[Sampler], rest_s: float = 2.0) -> None:
        self._engines = [_direct(engine) for engine in engines]
        self._rest_s = rest_s
        self._in_flight = [0] * len(engines)
        self._down_until = [0.0] * len(engines)
        self._homes: LRUCache[int, int] = LRUCache(MAX_CONVERSATIONS)
        """The index of each conversation's engine."""

    async def sample(self, request: SampleRequest) -> Sample:
        losses = 0
        while True:
            index = await self._choose(request.conversation)
            self._in_flight[index] += 1
            try:
                return await self._engines[index].sample(request)
            except EngineLost as error:
                self._down_until[index] = time.monotonic() + self._rest_s
                log.debug("Engine %d gets no requests for %g s: %s", index, self._rest_s, error)
                if not isinstance(error, EngineNotReady):
                    losses += 1
                if losses >= MAX_LOSSES:
                    raise
            finally:
                self._in_flight[index] -= 1

    async def _choose(self, conversation: int) -> int:
        """Return the index of the engine for a conversation, once any engine is up."""
        while not (up := self._up()):
            await asyncio.sleep(min(self._down_until) - time.monotonic())
        home = self._homes.get(conversation)
        if home is None or home not in up:
            home = min(up, key=lambda index: (self._in_flight[index], random.random()))
            self._homes[conversation] = home
        return home

    def _up(self) -> list[int]:
        now = time.monotonic()
        return [index for index, until in enumerate(self._down_until) if until <= now]


def _direct(engine: Sampler) -> Sampler:
    """Return a sampler that reaches an engine's actor over a socket of its own, in place of Ray's calls."""
    if not is_remote(engine):
        return engine
    return SampleChannel(cast(MeteredEngine, engine).serve_channel, ray.util.get_node_ip_address())
