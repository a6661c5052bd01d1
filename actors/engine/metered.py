"""Counting what an engine of any kind samples."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from clawtree.actors.engine.channel import serve_channel
from clawtree.actors.runtime.telemetry.metrics import Reading
from clawtree.core.sampling import Sample, SampleRequest

if TYPE_CHECKING:
    from clawtree.actors.engine.weights import ReplaceableEngine


class MeteredEngine:
    """It stands in for the engine that `build` makes."""

    def __init__(self, build: Callable[[], "ReplaceableEngine"]) -> None:
        self._engine = build()
        self._in_flight = self._prompt_tokens = self._sampled_tokens = self._version = 0
        self._recent_prompt_tokens = self._recent_cached_tokens = 0
        self._asleep = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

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
        counts = self._recent_prompt_tokens, self._recent_cached_tokens
        self._recent_prompt_tokens = self._recent_cached_tokens = 0
        return counts

    async def sleep(self) -> None:
        await self._engine.sleep()
        self._asleep = True

    async def resume(self, version: int) -> None:
        await self._engine.resume(version)
        self._version = version
        self._asleep = False

    def status_line(self) -> str:
        held = " held while it sleeps" if self._asleep else ""
        return f"policy {self._version} | {self._in_flight} requests{held} | {self._sampled_tokens:,} tokens sampled"

    def readings(self) -> list[Reading]:
        return [Reading("sampled_tokens", self._sampled_tokens), Reading("prompt_tokens", self._prompt_tokens)]
