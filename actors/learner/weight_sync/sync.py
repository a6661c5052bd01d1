"""Pushing weights to an engine, and the two checks that it then samples from them."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from clawtree.actors.engine.weights import TrainableEngine
from clawtree.actors.learner.weight_sync.transports import BucketSource, RayTransport, Transport, on_each
from clawtree.core.errors import WeightPushError
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.records.tokens import Ints, ints
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.seeds import derive_seed
from clawtree.trainer.forest.forest import Forest, build_forest

DEFAULT_MAX_GAP = {"float32": 1e-3, "bfloat16": 0.25}
PROBE_PROMPT_TOKENS = {"embedded": 32, "vllm": 160}
PROBE_SAMPLES = 4
PROBE_TOKENS = 4
TIMEOUT_S = 3600


class Policy(BucketSource, Protocol):
    async def logprobs(self, forest: Forest) -> Tensor: ...


@dataclass(frozen=True)
class PushPlan:
    vocabulary: int
    temperature: float
    max_gap: float
    probe_tokens: int
    """The probe's prompt, of which more than half must fill whole blocks of the engine's cache."""
    adapter_config: str | None = None


class WeightSync:
    def __init__(self, policy: Policy, plan: PushPlan, transport: Transport | None = None) -> None:
        self._transport = transport or RayTransport(policy, plan.adapter_config)
        self._policy = policy
        self._plan = plan
        self.unchecked: set[TrainableEngine] = set()
        """The engines that dropped out of their last push."""
        self._primed: int | None = None

    async def prime(self, version: int, engines: Sequence[TrainableEngine]) -> None:
        """Cache the probe's prompt at the old version. `push` does so itself, but cannot once the engines sleep."""
        request = SampleRequest(self._probe_prompt(version), 1, self._plan.temperature)
        await on_each(list(engines), lambda engine: engine.sample(request))
        self._primed = version

    async def push(self, version: int, engines: Sequence[TrainableEngine]) -> float:
        """Return the worst engine's mean log-probability gap on the probe. Call it before the next update.

        An engine that is lost on the way is left out: its replacement samples nothing until it gets its own push.
        """
        plan = self._plan
        prompt = self._probe_prompt(version)
        requests = [
            SampleRequest(prompt, PROBE_TOKENS, plan.temperature, seed=n, experts_from=0) for n in range(PROBE_SAMPLES)
        ]
        live = list(engines)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                if self._primed != version:
                    await self.prime(version, live)
                self._primed = None
                await self._transfer(version, live)
                probes = await on_each(live, lambda engine: asyncio.gather(*map(engine.sample, requests)))
        except TimeoutError:
            raise WeightPushError(f"an engine did not take version {version} within {TIMEOUT_S} s") from None
        self.unchecked = (self.unchecked | set(engines)) - set(live)
        return max([await self._check_probe(version, prompt, samples) for samples in probes], default=0.0)

    def check_gap(self, gap: float, version: int) -> None:
        if not gap <= self._plan.max_gap:
            raise WeightPushError(
                f"at version {version} the engine's log-probabilities are {gap:.2g} from the learner's, above "
                f"learner.max_logprob_gap={self._plan.max_gap}: it computes with other weights, or with a stale cache"
            )

    def _probe_prompt(self, version: int) -> Ints:
        """Random tokens, so that no rollout shares a prefix with the probe."""
        draws = random.Random(derive_seed("probe", version))
        return ints(draws.randrange(self._plan.vocabulary) for _ in range(self._plan.probe_tokens))

    async def _transfer(self, version: int, live: list[TrainableEngine]) -> None:
        """Checksums catch a skipped tensor, however small the update. Log-probabilities would not."""
        expected = await self._transport.send(version, live)
        for loaded in await on_each(live, lambda engine: engine.checksums()):
            if wrong := sorted(name for name in {*expected, *loaded} if expected.get(name) != loaded.get(name)):
                raise WeightPushError(
                    f"after the push of version {version}, {len(wrong)} of {len(expected)} tensors in the engine have "
                    f"the wrong checksum, the first being {wrong[0]}"
                )
        await on_each(live, lambda engine: engine.resume(version))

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
        if min(sample.cached_tokens for sample in samples) > len(prompt) // 2:
            raise WeightPushError(
                f"after the push of version {version}, the engine still uses an older version's cache"
            )
        return gap
