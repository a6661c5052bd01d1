"""The central learner: it has a batch trained, pushes checked weights, and has checkpoints written."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import cast

import ray

from clawtree.actors.buffer.training_groups import TrainingBatch
from clawtree.actors.engine.weights import NcclEngine, ReplaceableEngine
from clawtree.actors.learner.batch_metrics import describe_batch
from clawtree.actors.learner.dry_run_batch import dry_run_groups
from clawtree.actors.learner.weight_sync.sync import DEFAULT_MAX_GAP, PROBE_PROMPT_TOKENS, PushPlan, WeightSync
from clawtree.actors.learner.weight_sync.transports import NcclTransport, on_each
from clawtree.actors.learner.worker import LearnerPlan, LearnerWorker, ModelFacts
from clawtree.actors.learner.worker_group import WorkerGroup
from clawtree.actors.runtime.telemetry.metrics import Reading
from clawtree.core.errors import EngineLost, Fault, require
from clawtree.core.records.rollout import Group, Rollout
from clawtree.core.sampling import SampleRequest
from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.core.storage.disk import writing_to
from clawtree.core.storage.images import read_image
from clawtree.trainer.memory import pass_tokens
from clawtree.trainer.trainer import StepResult

HEAL_EVERY_S = 2
_EXPORTED = {
    "reward": "reward",
    "staleness": "staleness",
    "max_staleness": "max_staleness",
    "logprob_gap": "logprob_gap",
    "cache_hit_rate": "cache_hit_rate",
    "train_seconds": "time/train_s",
    "push_seconds": "time/push_s",
}


class Learner:
    """Without `workers`, it is the only rank itself."""

    def __init__(
        self, plan: LearnerPlan, engines: Sequence[ReplaceableEngine], workers: Sequence[LearnerWorker] = ()
    ) -> None:
        self._plan = plan
        self._engines = engines
        self._busy = asyncio.Lock()
        self._team = WorkerGroup(workers or [LearnerWorker(plan, host=ray.util.get_node_ip_address())])
        self._version = plan.resume.step if plan.resume else 0
        self._failed = False
        self._restored = 0
        self._unsaved: DataPosition | None = None
        self._doing = "waiting for a batch"
        self._last: dict[str, float] = {}
        self._trained_tokens = 0.0

    def status_line(self) -> str:
        reward = f" | reward {self._last['reward']:.2f}" if self._last else ""
        return f"policy {self._version} | {self._doing}{reward}"

    def readings(self) -> Iterator[Reading]:
        yield Reading("policy_version", self._version)
        yield Reading("trained_tokens", self._trained_tokens)
        if last := self._last:
            yield from (Reading(name, last[key]) for name, key in _EXPORTED.items() if key in last)
            yield Reading("forest_sharing", 1 - last["tokens/forest"] / last["tokens/calls"])

    async def start(self) -> ModelFacts:
        with self._showing("loading the model"):
            self._facts = await self._team.start(self._plan.run_dir, self._plan.resume)
        return self._facts

    async def connect(self) -> str | None:
        """Call it once the engines are up. Return why NCCL is not used, where it was wanted."""
        plan, facts, obstacle = self._plan, self._facts, None
        if plan.transfer != "ray":
            own, engines = await self._team.first.nccl_version(), cast(Sequence[NcclEngine], self._engines)
            if others := set().union(*await asyncio.gather(*(each.nccl_versions() for each in engines))) - {own}:
                obstacle = f"the learner has NCCL {own or 'missing'} and vLLM {min(others)}; install vLLM's for both"
        require(not obstacle or plan.transfer == "auto", f"{obstacle}, or set engine.transfer=ray")
        max_gap = plan.settings.max_logprob_gap or DEFAULT_MAX_GAP[plan.compute.dtype]
        probe_tokens = PROBE_PROMPT_TOKENS[plan.engine]
        self._pusher = WeightSync(
            self._team,
            PushPlan(facts.vocabulary, plan.temperature, max_gap, probe_tokens, facts.adapter_config),
            None if obstacle or plan.transfer == "ray" else NcclTransport(self._team.first, self._team.stage),
        )
        return obstacle

    async def push(self) -> float:
        with self._showing("pushing weights"):
            return await self._pusher.push(self._version, self._engines)

    async def resync(self) -> None:
        """Give each engine that has replaced a lost one the current weights. It ends only by failing."""
        while True:
            await asyncio.sleep(HEAL_EVERY_S)
            for engine in self._engines:
                with suppress(EngineLost):
                    if await engine.wants_weights() or engine in self._pusher.unchecked:
                        await self._restore(engine)

    async def step(self, batch: TrainingBatch) -> dict[str, float]:
        async with self._busy:
            self._failed = True
            with self._showing(f"training on {sum(map(len, batch.groups))} rollouts"):
                metrics = await self._step(batch)
            self._failed, self._last = False, metrics
            self._trained_tokens += metrics["tokens/trained"]
            return metrics

    async def sft_step(self, conversations: Sequence[Rollout], lr: float) -> dict[str, float]:
        async with self._busy:
            started, self._unsaved = time.monotonic(), None
            with self._showing(f"training on {len(conversations)} conversations"):
                metrics = await self._team.sft_step(conversations, lr)
            self._version, self._unsaved = self._version + 1, DataPosition()
            return metrics | {"time/train_s": time.monotonic() - started}

    async def dry_run(self, context: int) -> int:
        """Take the step that needs the most memory, and fill each engine's context. Return the peak GPU memory."""
        settings = self._plan.settings
        groups = dry_run_groups(
            context,
            pass_tokens(settings, self._plan.compute.device),
            settings.workers,
            self._facts.vocabulary,
            self._version,
            chains=bool(self._facts.fallback_reason),
        )
        first = groups[0][0]
        longest = SampleRequest(first.tokens(len(first.calls) - 1)[:-1], 1, self._plan.temperature)
        await asyncio.gather(*(engine.sample(longest) for engine in self._engines))
        async with self._busy:
            with self._showing("rehearsing a step"):
                await self._train(groups)
            self._version += 1
            self._unsaved = DataPosition()
        return await self._team.peak_gpu_bytes()

    async def all_gather_gb_per_s(self) -> float | None:
        return await self._team.all_gather_gb_per_s()

    async def checkpoint(self, keep: int) -> None:
        """Does nothing if no step has finished since the last one."""
        async with self._busy:
            with self._showing("saving"), writing_to(self._plan.run_dir):
                await self._checkpoint(keep)

    @contextmanager
    def _showing(self, doing: str) -> Iterator[None]:
        before, self._doing = self._doing, doing
        try:
            yield
        finally:
            self._doing = before

    async def _restore(self, engine: ReplaceableEngine) -> None:
        async with self._busy:
            if self._plan.colocated and not self._failed:
                await engine.start()
            if not self._failed and await engine.wants_weights():
                await self._pusher.push(self._version, [engine])
                self._restored += engine not in self._pusher.unchecked
            elif engine in self._pusher.unchecked:  # It was only out of reach, and holds old weights.
                await engine.discard()

    async def _step(self, batch: TrainingBatch) -> dict[str, float]:
        started = time.monotonic()
        self._unsaved = None  # A step that fails part-way leaves weights that no checkpoint may hold.
        await asyncio.to_thread(self._attach_images, batch.groups)
        result = await self._train(batch.groups)
        self._pusher.check_gap(result.fresh_gap or 0.0, self._version)
        self._version += 1
        trained = time.monotonic()
        gap = await self.push()
        self._unsaved = batch.position
        restored, self._restored = self._restored, 0
        return {
            "step": self._version,
            **describe_batch(batch.groups, self._plan.algorithm),
            **result.metrics,
            "logprob_gap": max(gap, result.fresh_gap or 0.0),
            **await self._cache_metrics(),
            "engines_restored": restored,
            "time/train_s": trained - started,
            "time/push_s": time.monotonic() - trained,
        }

    async def _train(self, groups: Sequence[Group]) -> StepResult:
        """Take a step. Colocated engines sleep from its start until the next push, and their requests wait."""
        if not self._plan.colocated:
            return await self._team.step(groups)
        await self._pusher.prime(self._version + 1, self._engines)
        await on_each(list(self._engines), lambda engine: engine.sleep())
        result = await self._team.step(groups)
        await self._team.release_memory()
        return result

    async def _cache_metrics(self) -> dict[str, float]:
        """The share of the prompt tokens since the last step that came from the engines' prefix caches."""
        counts = await on_each(list(self._engines), lambda engine: engine.prompt_counts())
        prompt_tokens = sum(tokens for tokens, _ in counts)
        return {"cache_hit_rate": sum(cached for _, cached in counts) / prompt_tokens} if prompt_tokens else {}

    def _attach_images(self, groups: Sequence[Group]) -> None:
        """They come from the run folder, so that the buffer need not hold them."""
        read = cache(partial(read_image, self._plan.run_dir))
        for rollout in (rollout for group in groups for rollout in group):
            rollout.images = {media.hash: read(media.hash) for call in rollout.calls for media in call.media}

    async def _checkpoint(self, keep: int) -> None:
        if self._unsaved:
            with new_checkpoint(self._plan.run_dir, self._version, self._unsaved, keep) as checkpoint:
                try:
                    await self._team.save(checkpoint)
                except Fault:
                    self._unsaved = None  # The ranks are out of step, so another try would wait for ever.
                    raise
            self._unsaved = None
