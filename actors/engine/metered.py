"""Counting what an engine of any kind samples."""

import logging
from collections.abc import Callable

from clawtree.actors.engine.channel import serve_channel
from clawtree.actors.engine.protocol import Engine
from clawtree.actors.engine.wrapper import EngineWrapper
from clawtree.actors.runtime.telemetry.metrics import Reading
from clawtree.core.sampling import Sample, SampleRequest

log = logging.getLogger(__name__)


class MeteredEngine(EngineWrapper):
    """What an `Engine` actor hosts: the engine that `build` makes, with its token counts and its status line."""

    def __init__(self, build: Callable[[], Engine]) -> None:
        super().__init__(build())
        self._in_flight = 0
        self._prompt_tokens = 0
        self._sampled_tokens = 0
        self._version = 0
        self._recent_prompt_tokens = 0
        self._recent_cached_tokens = 0
        self._asleep = False

    async def sample(self, request: SampleRequest) -> Sample:
        self._in_flight += 1
        try:
            sample = await self._engine.sample(request)
        finally:
            self._in_flight -= 1
        self._prompt_tokens += len(request.prompt)
        self._sampled_tokens += len(sample.tokens)
        self._recent_prompt_tokens += len(request.prompt)
        self._recent_cached_tokens += sample.cached_tokens
        return sample

    async def serve_channel(self, host: str, port: int, secret: bytes) -> None:
        """Connect to a proxy replica, and sample for it until the connection ends."""
        await serve_channel(self, host, port, secret)

    async def prompt_counts(self) -> tuple[int, int]:
        """Return the prompt tokens since the last call, and how many of them came from the prefix cache."""
        counts = self._recent_prompt_tokens, self._recent_cached_tokens
        self._recent_prompt_tokens = 0
        self._recent_cached_tokens = 0
        return counts

    async def sleep(self) -> None:
        await self._engine.sleep()
        self._asleep = True
        log.debug("Asleep, holding %d requests", self._in_flight)

    async def resume(self, version: int) -> None:
        await self._engine.resume(version)
        log.debug("Sampling from policy version %d, with %d requests in flight", version, self._in_flight)
        self._version = version
        self._asleep = False

    def status_line(self) -> str:
        held = " held while it sleeps" if self._asleep else ""
        return f"policy {self._version} | {self._in_flight} requests{held} | {self._sampled_tokens:,} tokens sampled"

    def readings(self) -> list[Reading]:
        return [Reading("sampled_tokens", self._sampled_tokens), Reading("prompt_tokens", self._prompt_tokens)]
