"""Pushing weights to an engine, and the two checks that it then samples from them."""

import asyncio
import itertools
import random
from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from clawtree.actors.engine.weights import Bucket, TrainableEngine, checksum
from clawtree.core.errors import WeightPushError
from clawtree.core.records import Call, Rollout
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.seeds import derive_seed
from clawtree.core.tokens import Ints, ints
from clawtree.trainer.forest import Forest, build_forest

DEFAULT_MAX_GAP = {"float32": 1e-3, "bfloat16": 0.25}
PROBE_PROMPT_TOKENS = 32
PROBE_SAMPLES = 4
PROBE_TOKENS = 4
TIMEOUT_S = 3600


class Policy(Protocol):
    async def bucket(self, index: int) -> Bucket | None: ...

    async def logprobs(self, forest: Forest) -> Tensor: ...


class WeightPusher:
    def __init__(
        self, policy: Policy, engine: TrainableEngine, vocabulary: int, temperature: float, max_gap: float
    ) -> None:
        self._policy = policy
        self._engine = engine
        self._vocabulary = vocabulary
        self._temperature = temperature
        self._max_gap = max_gap

    async def push(self, version: int) -> float:
        """Return the probe's mean log-probability gap. Call it before the next update."""
        # Random tokens, so that no rollout shares a prefix with the probe.
        draws = random.Random(derive_seed("probe", version))
        prompt = ints(draws.randrange(self._vocabulary) for _ in range(PROBE_PROMPT_TOKENS))
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await self._engine.sample(SampleRequest(prompt, 1, self._temperature))  # Cached at the old version.
                await self._transfer(version)
                requests = [
                    SampleRequest(prompt, PROBE_TOKENS, self._temperature, seed=n, experts_from=0)
                    for n in range(PROBE_SAMPLES)
                ]
                samples = await asyncio.gather(*map(self._engine.sample, requests))
        except TimeoutError:
            raise WeightPushError(f"the engine did not take version {version} within {TIMEOUT_S} s") from None
        return await self._check_probe(version, prompt, samples)

    def check_gap(self, gap: float, version: int) -> None:
        if not gap <= self._max_gap:
            raise WeightPushError(
                f"at version {version} the engine's log-probabilities are {gap:.2g} from the learner's, above "
                f"learner.max_logprob_gap={self._max_gap}: it computes with other weights, or with a stale cache"
            )

    async def _transfer(self, version: int) -> None:
        """Checksums catch a skipped tensor, however small the update. Log-probabilities would not."""
        await self._engine.pause()
        expected: dict[str, int] = {}
        for index in itertools.count():
            if (bucket := await self._policy.bucket(index)) is None:
                break
            expected |= {name: checksum(data) for name, data in bucket.items()}
            await self._engine.load(bucket)
        loaded = await self._engine.checksums()
        if wrong := sorted(name for name in {*expected, *loaded} if expected.get(name) != loaded.get(name)):
            raise WeightPushError(
                f"after the push of version {version}, {len(wrong)} of {len(expected)} tensors in the engine have "
                f"the wrong checksum, the first being {wrong[0]}"
            )
        await self._engine.resume(version)

    async def _check_probe(self, version: int, prompt: Ints, samples: Sequence[Sample]) -> float:
        """One sample has to compute the prompt again, and the others then sample from the new cache."""
        if stale := {found for sample in samples for found in sample.versions} - {version}:
            raise WeightPushError(f"after the push of version {version}, the engine samples at version {min(stale)}")
        calls = [
            Call(added=prompt, reply=s.tokens, logprobs=s.logprobs, versions=s.versions, experts=s.experts)
            for s in samples
        ]
        forest = build_forest([Rollout(id="probe", task="probe", harness="probe", calls=calls)])
        gap = float((await self._policy.logprobs(forest) - forest.targets.logprobs).abs().mean())
        self.check_gap(gap, version)
        if min(sample.cached_tokens for sample in samples) > PROBE_PROMPT_TOKENS // 2:
            raise WeightPushError(
                f"after the push of version {version}, the engine still uses an older version's cache"
            )
        return gap
