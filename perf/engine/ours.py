"""The embedded engine as a sampler. Unlike its peers, it is told nothing of which requests belong together."""

import asyncio
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import Sample, SampleRequest
from perf.engine.workload import GROUP_SIZE, Reply, Sampler, Tokens


class Embedded:
    """The engine behind the interface that the proxy calls."""

    def __init__(self, engine: EmbeddedEngine) -> None:
        self._engine = engine
        self._seeds = itertools.count()

    def clear(self) -> None:
        asyncio.run(self._engine.begin_sync(0, None))
        asyncio.run(self._engine.resume(0))

    def first_turn(self, prompts: Sequence[Tokens], reply_tokens: int) -> list[Reply]:
        return self._sample([prompt for prompt in prompts for _ in range(GROUP_SIZE)], reply_tokens)

    def next_turn(self, prompts: dict[int, Tokens], reply_tokens: int) -> list[Reply]:
        return self._sample(prompts.values(), reply_tokens)

    def _sample(self, prompts: Iterable[Tokens], reply_tokens: int) -> list[Reply]:
        requests = [SampleRequest(ints(prompt), reply_tokens, 1.0, seed=next(self._seeds)) for prompt in prompts]

        async def sample_all() -> list[Sample]:
            return await asyncio.gather(*map(self._engine.sample, requests))

        return [Reply(list(sample.tokens), list(sample.logprobs)) for sample in asyncio.run(sample_all())]


@contextmanager
def running_embedded(model: Path, threads: int) -> Iterator[Sampler]:
    engine = EmbeddedEngine(model, EngineSettings(), threads=threads)
    try:
        yield Embedded(engine)
    finally:
        asyncio.run(engine.close())
