"""Syncing a policy version's weights to the engines, and verifying that they then sample from it.

Two checks are needed. Checksums of the engine's tensors catch a skipped tensor, however small the update was. A *probe*
catches a stale KV cache or a stale copy of a weight, which checksums cannot see:

1. Before the sync, each engine samples from a random prompt, and so caches it at the old version.
2. After it, the engine samples from the same prompt again.
3. The learner scores those tokens. Its log-probabilities must match the engine's, and at least one sample must have
   computed the prompt anew.
"""

import asyncio
import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from clawtree.actors.engine.protocol import Engine
from clawtree.actors.learner.weight_sync.transports import BucketSource, RayTransport, Transport, on_each
from clawtree.core.errors import WeightSyncError
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.records.tokens import Ints, ints
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.seeds import derive_seed
from clawtree.trainer.forest.forest import Forest, build_forest

log = logging.getLogger(__name__)

DEFAULT_MAX_GAP = {"float32": 1e-3, "bfloat16": 0.25}
PROBE_SAMPLES = 4
PROBE_TOKENS = 4
TIMEOUT_S = 3600


class Policy(BucketSource, Protocol):
    async def logprobs(self, forest: Forest) -> Tensor: ...


@dataclass(frozen=True)
class SyncPlan:
    """What a weight sync and its probe need to know of the run."""

    vocabulary: int
    temperature: float
    max_gap: float
    probe_tokens: int
    """The length of the probe's prompt, of which more than half must fill whole blocks of the engine's KV cache."""
    adapter_config: str | None = None


class WeightSync:
    """The learner's side of weight sync. It sends through Ray, unless it is given another transport."""

    def __init__(self, policy: Policy, plan: SyncPlan, transport: Transport | None = None) -> None:
        self._transport = transport or RayTransport(policy, plan.adapter_config)
        self._policy = policy
        self._plan = plan
        self.unchecked: set[Engine] = set()
        """The engines that dropped out of their last weight sync."""
        self._primed: int | None = None

    async def prime(self, version: int, engines: Sequence[Engine]) -> None:
        """Have the engines cache the probe's prompt at the old version.

        `sync_weights` does so itself, but cannot once the engines sleep.
        """
        request = SampleRequest(self._probe_prompt(version), 1, self._plan.temperature)
        await on_each(list(engines), lambda engine: engine.sample(request))
        self._primed = version

    async def sync_weights(self, version: int, engines: Sequence[Engine]) -> float:
        """Send and verify a version. Return the worst engine's mean log-probability gap on the probe.

        Call it before the next update. An engine that is lost on the way is left out: its replacement samples nothing
        until it is resynced.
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
            raise WeightSyncError(f"an engine did not take version {version} within {TIMEOUT_S} s") from None
        self.unchecked = (self.unchecked | set(engines)) - set(live)
        log.debug("Version %d reached %d of %d engines", version, len(live), len(engines))
        return max([await self._check_probe(version, prompt, samples) for samples in probes], default=0.0)

    def check_gap(self, gap: float, version: int) -> None:
        """Raise if the engine's and the learner's log-probabilities are too far apart, or their gap is NaN."""
        if not gap <= self._plan.max_gap:
            raise WeightSyncError(
                f"at version {version} the engine's log-probabilities are {gap:.2g} from the learner's, above "
                f"learner.max_logprob_gap={self._plan.max_gap}: it computes with other weights, or with a stale cache"
            )

    def _probe_prompt(self, version: int) -> Ints:
        """Return random tokens, so that no rollout shares a prefix with the probe."""
        draws = random.Random(derive_seed("probe", version))
        return ints(draws.randrange(self._plan.vocabulary) for _ in range(self._plan.probe_tokens))

    async def _transfer(self, version: int, live: list[Engine]) -> None:
        """Send the weights, compare the checksums, and let the engines resume."""
        expected = await self._transport.send(version, live)
        log.debug("Sent %d tensors of version %d", len(expected), version)
        for loaded in await on_each(live, lambda engine: engine.checksums()):
            wrong = sorted(name for name in {*expected, *loaded} if expected.get(name) != loaded.get(name))
            if wrong:
                raise WeightSyncError(
                    f"after the sync of version {version}, {len(wrong)} of {len(expected)} tensors in the engine have "
                    f"the wrong checksum, the first being {wrong[0]}"
                )
        await on_each(live, lambda engine: engine.resume(version))

    async def _check_probe(self, version: int, prompt: Ints, samples: Sequence[Sample]) -> float:
        """Check one engine's samples, and return their mean log-probability gap.

        One sample has to compute the prompt again, and the others then sample from the new cache.
        """
        stale = {found for sample in samples for found in sample.versions} - {version}
        if stale:
            raise WeightSyncError(f"after the sync of version {version}, the engine samples at version {min(stale)}")
        calls = [
            Call(added=prompt, reply=each.tokens, logprobs=each.logprobs, versions=each.versions, experts=each.experts)
            for each in samples
        ]
        forest = build_forest([Rollout(id="probe", task="probe", harness="probe", calls=calls)])
        gap = float((await self._policy.logprobs(forest) - forest.targets.logprobs).abs().mean())
        log.debug("The probe of version %d has a log-probability gap of %.2g", version, gap)
        self.check_gap(gap, version)
        if min(sample.cached_tokens for sample in samples) > len(prompt) // 2:
            raise WeightSyncError(
                f"after the sync of version {version}, the engine still uses an older version's cache"
            )
        return gap
