"""Counting what an engine of any kind samples."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from clawtree.actors.telemetry.metrics import Reading
from clawtree.core.sampling import Sample, SampleRequest

if TYPE_CHECKING:
    from clawtree.actors.engine.weights import TrainableEngine


class MeteredEngine:
    """It stands in for the engine that `build` makes."""

    def __init__(self, build: Callable[[], "TrainableEngine"]) -> None:
        self._engine = build()
        self._in_flight = self._prompt_tokens = self._sampled_tokens = self._version = 0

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
        return sample

    async def resume(self, version: int) -> None:
        await self._engine.resume(version)
        self._version = version

    def status_line(self) -> str:
        return f"policy {self._version} | {self._in_flight} requests | {self._sampled_tokens:,} tokens sampled"

    def readings(self) -> list[Reading]:
        return [Reading("sampled_tokens", self._sampled_tokens), Reading("prompt_tokens", self._prompt_tokens)]
