"""The embedded engine as a contender's script (contenders.py): `embedded_script.py MODEL THREADS`.

Unlike its peers, it is told nothing of which requests belong together.
"""

import asyncio
import itertools
import json
import sys
from typing import Any

from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest


class Embedded:
    """The engine behind the interface that the proxy calls."""

    def __init__(self, model: str, threads: int) -> None:
        self._engine = EmbeddedEngine(model, EngineSettings(), threads=threads)
        self._seeds = itertools.count()

    async def clear(self) -> None:
        await self._engine.begin_sync(0, None)
        await self._engine.resume(0)

    async def first_turn(self, prompts: list[list[int]], group_size: int, reply_tokens: int) -> list[Any]:
        requests = [
            SampleRequest(ints(prompt), reply_tokens, 1.0, seed=next(self._seeds))
            for prompt in prompts
            for _ in range(group_size)
        ]
        samples = await asyncio.gather(*map(self._engine.sample, requests))
        return [(list(sample.tokens), list(sample.logprobs)) for sample in samples]

    async def next_turn(self, rollouts: list[int], prompts: list[list[int]], reply_tokens: int) -> list[Any]:
        return await self.first_turn(prompts, 1, reply_tokens)


def main() -> None:
    engine = Embedded(sys.argv[1], int(sys.argv[2]))
    for method, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(asyncio.run(getattr(engine, method)(*arguments))), flush=True)


if __name__ == "__main__":
    main()
