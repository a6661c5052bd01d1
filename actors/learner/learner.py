"""The central learner: it has a batch trained, syncs the weights to the engines, and has checkpoints written."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import ray

from clawtree.actors.buffer.training_groups import TrainingBatch
from clawtree.actors.engine.kinds import load_kind
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.learner.dry_run_batch import dry_run_groups
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.learner.plan import LearnerPlan, ModelFacts
from clawtree.actors.learner.weight_sync.sync import DEFAULT_MAX_GAP, SyncPlan, WeightSync
from clawtree.actors.learner.weight_sync.transports import NcclTransport, on_each
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.learner.worker_group import WorkerGroup
from clawtree.actors.runtime.telemetry.metrics import Reading
from clawtree.core.errors import EngineLost, Fault, require
from clawtree.core.records.rollout import Rollout
from clawtree.core.sampling import SampleRequest
from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.core.storage.disk import writing_to
from clawtree.trainer.trainer import StepResult

log = logging.getLogger(__name__)

RESYNC_EVERY_S = 2
_EXPORTED_METRICS = {
    "reward": "reward",
    "staleness": "staleness",
    "max_staleness": "max_staleness",
    "logprob_gap": "logprob_gap",
    "cache_hit_rate": "cache_hit_rate",
    "train_seconds": "time/train_s",
    "push_seconds": "time/push_s",
}


class Learner:
    """The coordinator of training. Its workers hold the model; given none, it hosts the only one itself.

    The driver calls `start`, `connect` and `sync_weights` once, and then `step` and `checkpoint` in turn, while
    `resync` runs beside them. A lock keeps all that uses the workers apart.
    """

    def __init__(
        self, plan: LearnerPlan, engines: Sequence[MeteredEngine], workers: Sequence[LearnerWorker] = ()
    ) -> None:
        self._plan = plan
        self._engines = engines
        self._busy = asyncio.Lock()
        self._workers = WorkerGroup(workers or [LearnerWorker(plan, host=ray.util.get_node_ip_address())])
        self._version = plan.resume.step if plan.resume else 0
        self._failed = False
        """Whether a step has ended part-way, so that the weights belong to no version."""
        self._resynced = 0
        """The number of engines that were resynced since the last step."""
        self._unsaved: DataPosition | None = None
        """The data position after the last step, until a checkpoint holds that step."""
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._activity = "waiting for a batch"
        self._last_metrics: dict[str, float] = {}
        self._trained_tokens = 0.0

    def status_line(self) -> str:
        reward = f" | reward {self._last_metrics['reward']:.2f}" if "reward" in self._last_metrics else ""
        return f"policy {self._version} | {self._activity}{reward}"

    def readings(self) -> Iterator[Reading]:
        yield Reading("policy_version", self._version)
        yield Reading("trained_tokens", self._trained_tokens)
        last = self._last_metrics
        if last:
            yield from (Reading(name, last[key]) for name, key in _EXPORTED_METRICS.items() if key in last)
            yield Reading("forest_sharing", 1 - last["tokens/forest"] / last["tokens/calls"])

    async def start(self) -> ModelFacts:
        with self._showing("loading the model"):
            self._facts = await self._workers.start(self._plan.run_dir, self._plan.resume)
        return self._facts

    async def connect(self) -> str | None:
        """Choose how weights reach the engines, which must be up. Return why NCCL is not used, if it was wanted."""
        plan = self._plan
        obstacle = None if plan.transfer == "ray" else await self._nccl_obstacle()
        require(not obstacle or plan.transfer == "auto", f"{obstacle}, or set engine.transfer=ray")
        transport = None
        if plan.transfer != "ray" and not obstacle:
            transport = NcclTransport(self._workers.first, self._workers.stage)
        log.debug("Weights reach %d engines through %s", len(self._engines), "NCCL" if transport else "Ray")
        sync_plan = SyncPlan(
            vocabulary=self._facts.vocabulary,
            temperature=plan.temperature,
            max_gap=plan.settings.max_logprob_gap or DEFAULT_MAX_GAP[plan.compute.dtype],
            probe_tokens=load_kind(plan.engine).probe_prompt_tokens,
            adapter_config=self._facts.adapter_config,
        )
        self._weight_sync = WeightSync(self._workers, sync_plan, transport)
        return obstacle

    async def _nccl_obstacle(self) -> str | None:
        own = await self._workers.first.nccl_version()
        versions = await asyncio.gather(*(engine.nccl_versions() for engine in self._engines))
        others = set().union(*versions) - {own}
        if others:
            return f"the learner has NCCL {own or 'missing'} and vLLM {min(others)}; install vLLM's for both"
        return None

    async def sync_weights(self) -> float:
        """Send the current weights to all engines, and return the worst log-probability gap on the probe."""
        with self._showing("syncing weights"):
            return await self._weight_sync.sync_weights(self._version, self._engines)

    async def resync(self) -> None:
        """Give each engine that has replaced a lost one the current weights. It ends only by failing."""
        while True:
            await asyncio.sleep(RESYNC_EVERY_S)
            for engine in self._engines:
                with suppress(EngineLost):
                    if await engine.wants_weights() or engine in self._weight_sync.unchecked:
                        await self._resync_engine(engine)

    async def step(self, batch: TrainingBatch) -> dict[str, float]:
        """Train on a batch, sync the new weights, and return the step's line of metrics.jsonl."""
        await self._raise_if_saving_failed()
        async with self._busy:
            self._failed = True
            with self._showing(f"training on {sum(map(len, batch.groups))} rollouts"):
                metrics = await self._step(batch)
            self._failed = False
            self._last_metrics = metrics
            self._trained_tokens += metrics["tokens/trained"]
            return metrics

    async def sft_step(self, conversations: Sequence[Rollout], lr: float) -> dict[str, float]:
        """Take one supervised step, and return its metrics."""
        await self._raise_if_saving_failed()
        async with self._busy:
            started = time.monotonic()
            self._unsaved = None
            with self._showing(f"training on {len(conversations)} conversations"):
                metrics = await self._workers.sft_step(conversations, lr)
            self._version += 1
            self._unsaved = DataPosition()
            return metrics | {"time/train_s": time.monotonic() - started}

    async def dry_run(self, context: int) -> int:
        """Take the step that needs the most memory, and fill each engine's context. Return the peak GPU memory."""
        settings = self._plan.settings
        groups = dry_run_groups(
            context=context,
            pass_tokens=self._facts.budget.pass_tokens,
            workers=settings.workers,
            vocabulary=self._facts.vocabulary,
            version=self._version,
            chains=bool(self._facts.fallback_reason),
        )
        first = groups[0][0]
        longest = SampleRequest(first.tokens(len(first.calls) - 1)[:-1], 1, self._plan.temperature)
        await asyncio.gather(*(engine.sample(longest) for engine in self._engines))
        async with self._busy:
            with self._showing("taking a dry run's step"):
                await self._train(PackedBatch.of(groups))
            self._version += 1
            self._unsaved = DataPosition()
        return await self._workers.peak_gpu_bytes()

    async def all_gather_gb_per_s(self) -> float | None:
        return await self._workers.all_gather_gb_per_s()

    async def checkpoint(self, keep: int) -> None:
        """Start to write a checkpoint and keep the last `keep`, unless no step has finished since the last one.

        It first waits until the previous checkpoint is written. `saved` waits for the new one.
        """
        async with self._busy:
            await self.saved()
            if position := self._unsaved:
                self._unsaved = None
                await self._workers.snapshot()
                self._writing = self._writer.submit(asyncio.run, self._write(self._version, position, keep))

    async def saved(self) -> None:
        """Wait for the checkpoint that is being written, if there is one, and raise what went wrong with it."""
        if writing := self._writing:
            try:
                with self._showing("saving"):
                    await asyncio.shield(asyncio.wrap_future(writing))
            finally:
                # After a rank's fault the ranks may be out of step, and another try would mix up their tensors.
                if writing.done() and not isinstance(writing.exception(), Fault):
                    self._writing = None

    async def _raise_if_saving_failed(self) -> None:
        if self._writing and self._writing.done():
            await self.saved()

    @contextmanager
    def _showing(self, activity: str) -> Iterator[None]:
        """Show an activity in the status line while it lasts."""
        before = self._activity
        self._activity = activity
        log.debug("Policy %d: %s", self._version, activity)
        try:
            yield
        finally:
            self._activity = before

    async def _resync_engine(self, engine: MeteredEngine) -> None:
        async with self._busy:
            if self._plan.colocated and not self._failed:
                await engine.start()
            if not self._failed and await engine.wants_weights():
                log.debug("Resyncing engine %d", self._engines.index(engine))
                await self._weight_sync.sync_weights(self._version, [engine])
                if engine not in self._weight_sync.unchecked:
                    self._resynced += 1
            elif engine in self._weight_sync.unchecked:  # It was only out of reach, and holds old weights.
                log.debug("Engine %d missed a weight sync, and must discard its weights", self._engines.index(engine))
                await engine.discard()

    async def _step(self, batch: TrainingBatch) -> dict[str, float]:
        started = time.monotonic()
        self._unsaved = None  # A step that fails part-way leaves weights that no checkpoint may hold.
        result = await self._train(await asyncio.to_thread(PackedBatch.read, self._plan.run_dir, batch.groups))
        self._weight_sync.check_gap(result.on_policy_gap or 0.0, self._version)
        self._version += 1
        trained = time.monotonic()
        gap = await self.sync_weights()
        self._unsaved = batch.position
        resynced = self._resynced
        self._resynced = 0
        return {
            "step": self._version,
            **result.metrics,
            **batch.metrics,
            "logprob_gap": max(gap, result.on_policy_gap or 0.0),
            **await self._cache_metrics(),
            "engines_restored": resynced,
            "time/train_s": trained - started,
            "time/push_s": time.monotonic() - trained,
        }

    async def _train(self, batch: PackedBatch) -> StepResult:
        """Take a step. Colocated engines sleep from its start until the next weight sync, and their requests wait."""
        if not self._plan.colocated:
            return await self._workers.step(batch)
        await self._weight_sync.prime(self._version + 1, self._engines)
        await on_each(list(self._engines), lambda engine: engine.sleep())
        result = await self._workers.step(batch)
        await self._workers.release_memory()
        return result

    async def _cache_metrics(self) -> dict[str, float]:
        """Return the share of the prompt tokens since the last step that came from the engines' prefix caches."""
        counts = await on_each(list(self._engines), lambda engine: engine.prompt_counts())
        prompt_tokens = sum(tokens for tokens, _ in counts)
        return {"cache_hit_rate": sum(cached for _, cached in counts) / prompt_tokens} if prompt_tokens else {}

    async def _write(self, step: int, position: DataPosition, keep: int) -> None:
        """Write the workers' snapshot. This has a thread of its own, since a step may block the main one."""
        started = time.monotonic()
        try:
            with writing_to(self._plan.run_dir), new_checkpoint(self._plan.run_dir, step, position, keep) as checkpoint:
                await self._workers.save(checkpoint)
        finally:
            with suppress(Fault):
                await self._workers.discard_snapshot()
        log.debug("The checkpoint of step %d took %.1f s to write", step, time.monotonic() - started)
