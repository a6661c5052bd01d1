"""The actors of one run, and the order in which they start and stop."""

import itertools
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import ray

from clawtree.actors import hosting
from clawtree.actors.buffer import RolloutBuffer
from clawtree.actors.cluster import ray_cluster
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.engine.vllm.attached import KEY_VARIABLE
from clawtree.actors.engine.vllm.launch import Duty
from clawtree.actors.gui.model import DictatedBackend
from clawtree.actors.hosting import Actor
from clawtree.actors.model_delivery import ModelSource
from clawtree.actors.telemetry.status import show_status
from clawtree.actors.telemetry.sweeping import sweeping_old_titles
from clawtree.core.errors import listed
from clawtree.core.keys import read_key
from clawtree.jobs import builders
from clawtree.jobs.crews import Crews
from clawtree.jobs.hardware import Hardware, on_loopback
from clawtree.jobs.monitor import Monitor, fetch
from clawtree.jobs.plan import Plan
from clawtree.jobs.proxies import Proxies
from clawtree.proxy.deployment import Blueprint, Public, leaving_serve_as_found
from clawtree.proxy.endpoint_backend import EndpointBackend
from clawtree.proxy.replay_backend import ReplayBackend

if TYPE_CHECKING:
    from clawtree.actors.learner_worker import LearnerPlan

START_TIMEOUT_S = 4 * 3600
"""For an actor, which may have to wait for a node and then download the model."""

log = logging.getLogger(__name__)


@contextmanager
def start_fleet(plan: Plan) -> Iterator["Fleet"]:
    monitor = Monitor()
    with ray_cluster(plan.settings.ray) as shared, monitor.deferring_interrupts(), ExitStack() as stack:
        name = f"clawtree-{secrets.token_hex(3)}"
        stack.enter_context(sweeping_old_titles())
        if shared:
            stack.enter_context(leaving_serve_as_found(name))
        yield Fleet(name, plan, monitor, stack)


class Fleet:
    def __init__(self, name: str, plan: Plan, monitor: Monitor, stack: ExitStack) -> None:
        self.monitor = monitor
        engine, reservations = plan.settings.engine if plan.samples else None, stack.enter_context(ExitStack())
        self.hardware = Hardware(plan.settings, engine, monitor, reservations)
        self._plan = plan
        self._stack = stack.enter_context(ExitStack())
        self._names = (f"{name}-{number}" for number in itertools.count(2))
        self._name = name
        self._has_other_nodes = False
        self._buffer: Actor | None = None
        self._starting: list[Actor] = []
        self._loading: list[ray.ObjectRef] = []

    @cached_property
    def _model(self) -> ModelSource:
        return ModelSource.of(self._plan.model, self.hardware.here)

    def dismiss(self) -> None:
        """End all actors, so that new ones can start. The GPUs stay reserved."""
        self._stack.close()
        self.monitor.forget_actors()
        self.hardware.vacate()
        self._name, self._buffer, self._starting, self._loading = next(self._names), None, [], []

    def start_engines(self, trained: bool = False) -> list[Any]:
        """It starts none where the replies come from elsewhere. One that is lost is replaced."""
        plan, settings, learner = self._plan, self._plan.settings.engine, self._plan.settings.learner
        if not plan.samples:
            return []
        compute, duty = self.hardware.compute(learner.workers if trained else 0), Duty(plan.context)
        if trained:
            nccl, loopback = self.hardware.transfer(compute) != "ray", on_loopback()
            duty = Duty(plan.context, True, learner.lora_rank, learner.replay_experts, nccl, loopback)
        share = replace(compute, share=compute.share * settings.tensor_parallel)
        engines = []
        for number, url in enumerate(listed(settings.urls or "") or [None] * settings.count):
            key = read_key(KEY_VARIABLE) if url else ""
            plain = partial(builders.engine, self._model, settings, compute, duty, url, key)
            build = partial(MeteredEngine, plain)
            index = number if settings.count > 1 else None
            place = {"node": self.hardware.node_of(url)} if url else self.hardware.take(share)
            engines.append(self._start(hosting.Engine, build, index=index, restarts=True, **place))
        for engine in engines if settings.name == "vllm" else []:
            self._stack.callback(hosting.close, engine)
        self._loading += [engine.submit("start") for engine in engines]
        return engines

    def start_learner(self, plan: "LearnerPlan", engines: list[Any]) -> Actor:
        """It stays with the run folder. Ranks that are several, or may lie elsewhere, are workers of their own."""
        from clawtree.actors.learner import CentralLearner

        self._has_other_nodes |= sum(node["Alive"] for node in ray.nodes()) > 1  # A lost one may be on its way back.
        elsewhere = plan.compute.device == "cuda" and self._has_other_nodes
        ranks = range(plan.settings.workers) if plan.settings.workers > 1 or elsewhere else []
        workers: list[Any] = []
        for rank in ranks:
            build, place = partial(builders.learner_rank, self._model, plan, rank), self.hardware.take(plan.compute)
            workers.append(self._start(hosting.LearnerWorker, build, index=rank, **place))
        place = {"node": self.hardware.here} if workers else self.hardware.take(plan.compute)
        return self._start(hosting.Learner, partial(CentralLearner, plan, engines, workers), **place)

    def start_proxy(self, engines: list[Any], public: Public | None = None, record_experts: bool = False) -> Proxies:
        plan, settings = self._plan, self._plan.settings
        backend: Any
        log.info("Starting the actors")
        if plan.replays:
            backend = DictatedBackend if plan.back_ends else ReplayBackend
        elif plan.endpoint:
            backend = partial(EndpointBackend, plan.endpoint, plan.model, settings.sampling, plan.context)
        else:
            backend = partial(
                builders.token_backend,
                self._model,
                settings.proxy.renderer,
                engines,
                settings.sampling,
                plan.context,
                record_experts,
            )
        admin_key = public.admin_key if public else secrets.token_hex(24)
        owner = self.start_buffer().address
        blueprint = Blueprint(backend, settings.proxy, plan.model, admin_key, owner, show_status, public)
        return Proxies(self._name, blueprint, settings.rollouts.concurrency, self.monitor, self._stack)

    def start_buffer(self) -> Actor:
        """Unless it runs already."""
        if self._buffer is None:
            plan, settings, rollouts = self._plan, self._plan.settings, self._plan.settings.rollouts
            shares = dict(zip(plan.harnesses, settings.harness.shares, strict=False))
            build = partial(
                RolloutBuffer, plan.folder.path, shares, settings.seed, rollouts.retries, rollouts.max_fault_rate
            )
            self._buffer = self._start(hosting.Buffer, build, node=self.hardware.here)
        return self._buffer

    def start_rollouts(self, proxies: Proxies) -> Actor:
        """Return the buffer. Sandbox nodes that start later get their workers while the monitor waits."""
        buffer = self.start_buffer()
        crews = Crews(self._name, self._plan, proxies, buffer, self._stack)
        self._starting += crews.hire()
        self.wait_until_ready()
        self.monitor.buffer = buffer
        self.monitor.chores.append(partial(crews.tend, self.monitor))
        # First of all, so that rollouts which the stop cuts short are not recorded as faults or scores.
        self._stack.callback(hosting.close, buffer)
        proxies.wait_until_up()
        crews.tend(self.monitor)
        return buffer

    def wait_until_ready(self) -> None:
        while self._starting:
            actor = self._starting.pop()
            ready = actor.handle.ready.remote()
            self.monitor.wait(ready, f"starting the {actor.boundary}", timeout_s=START_TIMEOUT_S)
            fetch(ready)
        while self._loading:
            self.monitor.get(self._loading.pop(), "starting the engine")

    def _start(self, kind: Any, build: Callable[[], Any], restarts: bool = False, **options: Any) -> Actor:
        """The death of one that Ray does not restart ends the monitor's wait."""
        actor = Actor(kind, self._name, build, restarts=restarts, run_name=self._plan.folder.path.name, **options)
        self._stack.callback(ray.kill, actor.handle)
        self._starting.append(actor)
        if not restarts:
            self.monitor.watched.append(actor.handle.watch.remote())
        return actor
