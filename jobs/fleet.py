"""The actors of one run, and the order in which they start and stop."""

import itertools
import logging
import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import ray

from clawtree.actors import hosting
from clawtree.actors.buffer import RolloutBuffer
from clawtree.actors.cluster import ray_cluster
from clawtree.actors.engine.vllm.launch import Duty
from clawtree.actors.harness.runner import HarnessRunner, ModelLimits
from clawtree.actors.hosting import Actor
from clawtree.actors.models import Compute
from clawtree.actors.rollout_worker import RolloutRunner
from clawtree.core.errors import require
from clawtree.jobs import builders, gpus
from clawtree.jobs.monitor import Monitor
from clawtree.jobs.plan import Plan
from clawtree.proxy.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.deployment import Public, deploy_proxy, leaving_serve_as_found
from clawtree.proxy.endpoint_backend import EndpointBackend
from clawtree.proxy.session import Limits

if TYPE_CHECKING:
    from clawtree.actors.learner_worker import LearnerPlan

CLOSE_TIMEOUT_S = 30

log = logging.getLogger(__name__)


@contextmanager
def start_fleet(plan: Plan) -> Iterator["Fleet"]:
    monitor = Monitor()
    with ray_cluster(plan.settings.ray) as shared, monitor.deferring_interrupts(), ExitStack() as stack:
        name = f"clawtree-{secrets.token_hex(3)}"
        if shared:
            stack.enter_context(leaving_serve_as_found(name))
        yield Fleet(name, plan, monitor, stack)


class Fleet:
    def __init__(self, name: str, plan: Plan, monitor: Monitor, stack: ExitStack) -> None:
        self.monitor = monitor
        self._plan = plan
        self._stack = stack
        self._name = name
        self._here = ray.get_runtime_context().get_node_id()
        self._bundles: Iterator[Any] = iter(())
        """Engines take theirs first."""
        self._starting: list[Actor] = []
        self._loading: list[ray.ObjectRef] = []

    def compute(self, learners: int = 0) -> Compute:
        """For the engines and `learners` ranks. Any GPUs are reserved until the run ends."""
        settings, engine, supply = self._plan.settings, self._plan.settings.engine, gpus.gpu_supply()
        usable = supply.free >= 1 and settings.device != "cpu" and (settings.ray.address or builders.cuda_works())
        require(usable or settings.device != "cuda", "device=cuda, but no GPU is free or usable; see `clawtree doctor`")
        dtype = settings.dtype if settings.dtype != "auto" else "bfloat16" if usable else "float32"
        wanted = engine.count * engine.tensor_parallel + learners
        if not usable:
            return Compute("cpu", dtype, 1 / wanted)
        bundles = gpus.plan_bundles(engine, learners, supply)
        group = self._stack.enter_context(gpus.reserved(bundles, self.monitor))
        self._bundles = itertools.cycle((group, index) for index in range(len(bundles)))
        return Compute("cuda", dtype, sum(bundles) / wanted)

    def start_engines(self, compute: Compute, trained: bool = False) -> list[Any]:
        """A lost vLLM engine is replaced. A lost embedded one stops the run."""
        plan, settings, learner = self._plan, self._plan.settings.engine, self._plan.settings.learner
        duty = Duty(plan.context, True, learner.lora_rank, learner.replay_experts) if trained else Duty(plan.context)
        build = partial(builders.engine, plan.model, settings, compute, duty)
        share, replaced = replace(compute, share=compute.share * settings.tensor_parallel), settings.name == "vllm"
        indices = range(settings.count) if settings.count > 1 else [None]
        engines = [self._start_model(hosting.Engine, build, share, index, replaced) for index in indices]
        for engine in engines if replaced else []:
            self._stack.callback(_close, engine)
        self._loading += [engine.submit("start") for engine in engines]
        return engines

    def start_learner(self, plan: "LearnerPlan", engines: list[Any]) -> Actor:
        """It stays with the run folder. Ranks that are several, or may lie elsewhere, are workers of their own."""
        from clawtree.actors.learner import CentralLearner

        elsewhere = plan.compute.device == "cuda" and sum(node["Alive"] for node in ray.nodes()) > 1
        ranks = range(plan.settings.workers) if plan.settings.workers > 1 or elsewhere else []
        workers: list[Any] = [
            self._start_model(hosting.LearnerWorker, partial(builders.learner_rank, plan, rank), plan.compute, rank)
            for rank in ranks
        ]
        compute = replace(plan.compute, device="cpu") if workers else plan.compute
        return self._start_model(hosting.Learner, partial(CentralLearner, plan, engines, workers), compute)

    def _start_model(
        self, kind: Any, build: Callable[[], Any], compute: Compute, index: int | None = None, restarts: bool = False
    ) -> Actor:
        on_gpu = compute.device == "cuda"
        placement = {"gpus": compute.share, "bundle": next(self._bundles)} if on_gpu else {"node": self._here}
        actor = self._start(kind, build, index=index, restarts=restarts, **placement)
        if not restarts:
            self.monitor.watched.append(actor.handle.watch.remote())
        return actor

    def start_proxy(
        self, engines: list[Any], public: Public | None = None, record_experts: bool = False
    ) -> ProxyAddress:
        plan, settings = self._plan, self._plan.settings
        backend: Any
        log.info("Starting the actors")
        if plan.endpoint:
            backend = partial(EndpointBackend, plan.endpoint, plan.model, settings.sampling, plan.context)
        else:
            backend = partial(
                builders.token_backend,
                plan.model,
                settings.proxy.renderer,
                engines,
                settings.sampling,
                plan.context,
                record_experts,
            )
        return self._stack.enter_context(
            deploy_proxy(self._name, backend, settings.proxy, plan.model, public, self.monitor.raise_if_stopping)
        )

    def start_buffer(self) -> Actor:
        plan, settings = self._plan, self._plan.settings
        shares = dict(zip(plan.harnesses, settings.harness.shares, strict=False))
        build = partial(RolloutBuffer, plan.folder.path, shares, settings.seed, settings.rollouts.retries)
        return self._start(hosting.Buffer, build, node=self._here)

    def start_rollouts(self, proxy: ProxyAddress) -> Actor:
        """Return the buffer. Each node gets workers, and each worker its own sandbox and harness actors."""
        plan, settings = self._plan, self._plan.settings
        buffer = self.start_buffer()
        alive = [node for node in ray.nodes() if node["Alive"]]
        nodes = [node["NodeID"] for node in alive if node["Resources"].get("CPU")] or [self._here]
        if len(alive) > 1:
            hosts = [node["NodeManagerAddress"] for node in alive if node["NodeID"] in nodes]
            log.info("Sandboxes run on %s", ", ".join(hosts))
        concurrency = settings.rollouts.concurrency
        count = min(concurrency, max(len(nodes), math.ceil(concurrency / settings.sandbox.slots)))
        limits = ModelLimits(plan.context, settings.sampling.max_tokens, settings.proxy.reply_timeout_s)
        per_rollout = Limits(settings.harness.max_turns, settings.harness.max_tokens)
        workers = []
        for index in range(count):
            start = partial(self._start, index=index, node=nodes[index % len(nodes)])
            sandbox: Any = start(hosting.Sandbox, partial(builders.sandboxes, settings.sandbox), restarts=True)
            self._stack.callback(_close, sandbox)
            runner = partial(HarnessRunner, plan.harnesses, settings.harness, limits, sandbox, ProxyAdmin(proxy))
            harness: Any = start(hosting.Harness, runner, restarts=True)
            worker = partial(RolloutRunner, settings.rollouts, per_rollout, sandbox, harness, ProxyAdmin(proxy))
            workers.append(start(hosting.RolloutWorker, worker))
        self.wait_until_ready()
        self.monitor.buffer = buffer
        for index, actor in enumerate(workers):
            self.monitor.watched.append(actor.submit("work", buffer, len(range(index, concurrency, count))))
        # First of all, so that rollouts which the stop cuts short are not recorded as faults or scores.
        self._stack.callback(_close, buffer)
        return buffer

    def wait_until_ready(self) -> None:
        while self._starting:
            actor = self._starting.pop()
            self.monitor.get(actor.handle.ready.remote(), f"starting the {actor.boundary}")
        while self._loading:
            self.monitor.get(self._loading.pop(), "starting the engine")

    def _start(self, kind: Any, build: Callable[[], Any], **placement: Any) -> Actor:
        actor = Actor(kind, self._name, build, **placement)
        self._stack.callback(ray.kill, actor.handle)
        self._starting.append(actor)
        return actor


def _close(actor: Actor) -> None:
    with suppress(ray.exceptions.RayError):
        ray.get(actor.submit("close"), timeout=CLOSE_TIMEOUT_S)
