"""The embedded engine's tokens per second, for requests that share a harness's preamble."""

import asyncio
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.embedded.slots import held_tokens
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import Sample, SampleRequest
from perf.gpu.workload import Workload
from perf.tree.workload import PREAMBLE, TASK, VOCABULARY


def measure(workload: Workload) -> Iterator[dict]:
    yield asyncio.run(throughput(workload))


def start_engine(workload: Workload, dtype: str) -> EmbeddedEngine:
    return EmbeddedEngine(workload.folder, EngineSettings(cache_gb=workload.cache_gb), dtype, workload.device)


def make_requests(workload: Workload, count: int, seed: int = 0) -> list[SampleRequest]:
    """Return requests that share one preamble, and have a task each."""
    draws = random.Random(seed)

    def tokens(length: int) -> list[int]:
        return draws.choices(range(VOCABULARY), k=length * workload.scale)

    preamble = tokens(PREAMBLE)
    return [SampleRequest(ints(preamble + tokens(TASK)), workload.reply_tokens, 1.0, seed=n) for n in range(count)]


async def sample_all(engine: EmbeddedEngine, requests: Sequence[SampleRequest]) -> list[Sample]:
    return await asyncio.gather(*map(engine.sample, requests))


async def throughput(workload: Workload) -> dict:
    engine = start_engine(workload, workload.dtype)
    batcher = engine.batcher

    async def tokens_per_second(requests: Sequence[SampleRequest]) -> float:
        tokens_before = batcher.computed_tokens
        started = time.perf_counter()
        await sample_all(engine, requests)
        return (batcher.computed_tokens - tokens_before) / (time.perf_counter() - started)

    try:
        await sample_all(engine, [replace(each, max_tokens=4) for each in make_requests(workload, 2, seed=1)])
        await engine.begin_sync(0, None)  # Empties the KV cache.
        await engine.resume(0)
        requests = make_requests(workload, workload.requests)
        prefill = await tokens_per_second([replace(each, max_tokens=1) for each in requests])
        held = held_tokens(sequence.memory for sequence in batcher._retained)
        together = await tokens_per_second(requests)
        alone = await tokens_per_second([replace(requests[0], seed=len(requests))])
        kernel = batcher._kernels[0].__name__
    finally:
        await engine.close()
    return {
        "kernel": kernel,
        "requests": len(requests),
        "prefill_tokens_per_s": prefill,
        "decode_tokens_per_s": together,
        "one_request_tokens_per_s": alone,
        "batching_speedup": together / alone,
        "prompt_tokens": sum(len(request.prompt) for request in requests),
        "held_tokens": held,
    }
