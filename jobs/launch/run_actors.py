"""The actors of one run, and the order in which they start and stop."""

import itertools
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ray

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.engine.colocation import Colocation
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.engine.vllm.attached import KEY_VARIABLE
from clawtree.actors.engine.vllm.launch import EngineRole
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import fetch_model
from clawtree.actors.rollout.gui.model import ScriptedReplayBackend
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.hosting import Actor, Host, submit
from clawtree.actors.runtime.telemetry.status import show_status
from clawtree.actors.runtime.telemetry.sweeping import sweeping_old_titles
from clawtree.core.chat.keys import read_key
from clawtree.core.errors import Fault
from clawtree.core.sampling import Sampler
from clawtree.jobs.launch import builders
from clawtree.jobs.launch.autoscaler import Autoscaler, running_nodes
from clawtree.jobs.launch.hardware import Hardware, on_loopback
from clawtree.jobs.launch.proxies import Proxies
from clawtree.jobs.launch.rollout_capacity import RolloutCapacity
from clawtree.jobs.launch.worker_pool import RolloutWorkerPool
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.supervision.supervisor import ActorDied, Supervisor, fetch
from clawtree.jobs.supervision.watchdog import Watchdog
from clawtree.proxy.backends.endpoint import EndpointBackend
from clawtree.proxy.backends.replay import ReplayBackend
from clawtree.proxy.server.deployment import ProxyConfig, ServeAuth, leaving_serve_as_found

if TYPE_CHECKING:
    from clawtree.actors.engine.weights import ReplaceableEngine
    from clawtree.actors.learner.learner import Learner
    from clawtree.actors.learner.worker import LearnerPlan, LearnerWorker

T = TypeVar("T")
START_TIMEOUT_S = 4 * 3600
"""For an actor, which may have to wait for a node and then download the model."""
MAX_TURN_S = 24 * 3600
"""The longest that a request waits while the learner has the GPUs."""

log = logging.getLogger(__name__)


@contextmanager
def start_run_actors(plan: Plan) -> Iterator["RunActors"]:
    supervisor = Supervisor(plan.stop)
    with ray_cluster(plan.settings.ray) as shared, plan.stop.deferred(), ExitStack() as stack:
        name = f"clawtree-{secrets.token_hex(3)}"
        watchdog = Watchdog(name, plan.settings.run.hang_timeout_s, plan.stop, owns_serve=not shared)
        stack.enter_context(watchdog.watching())
        stack.enter_context(sweeping_old_titles())
        if shared:
            stack.enter_context(leaving_serve_as_found(name))
        try:
            yield RunActors(name, plan, Autoscaler.of_cluster(shared), supervisor, stack)
        except (ActorDied, Fault) as error:
            if not plan.stop.requested:
                raise
            log.warning("A part failed while the run was stopping: %s", error)
            raise KeyboardInterrupt from None


class RunActors:
    def __init__(self, name: str, plan: Plan, autoscaler: Autoscaler, supervisor: Supervisor, stack: ExitStack) -> None:
        self.supervisor = supervisor
        engine = plan.settings.engine if plan.samples else None
        learners = plan.settings.learner.workers if plan.folder.job in ("train", "sft") else 0
        self.hardware = Hardware(
            plan.settings, engine, learners, autoscaler, supervisor, stack.enter_context(ExitStack())
        )
        self._autoscaler = autoscaler
        supervisor.callbacks.append(autoscaler.report_failed_launches)
        self._plan = plan
        self._stack = stack.enter_context(ExitStack())
        self._names = (f"{name}-{number}" for number in itertools.count(2))
        self._name = name
        self._has_other_nodes = False
        self._buffer: Actor[RolloutBuffer] | None = None
        self._capacity: RolloutCapacity | None = None
        self._starting: list[Actor[object]] = []
        self._loading: list[ray.ObjectRef] = []

    @cached_property
    def _model(self) -> ModelSource:
        return ModelSource.of(self._plan.model, self.hardware.here)

    def shutdown(self) -> None:
        """End all actors, so that new ones can start. The GPUs stay reserved."""
        self._stack.close()
        self.supervisor.forget_actors()
        self.supervisor.callbacks.append(self._autoscaler.report_failed_launches)
        self.hardware.forget_placements()
        self._capacity = None
        self._name, self._buffer, self._starting, self._loading = next(self._names), None, [], []

    def start_engines(self, trained: bool = False) -> list["ReplaceableEngine"]:
        """It starts none where the replies come from elsewhere. One that is lost is replaced."""
        plan = self._plan
        settings = plan.settings.engine
        if not plan.samples:
            return []
        if plan.tasks:
            self._request_nodes()
        compute = self.hardware.compute
        role = self._training_duty() if trained else EngineRole(plan.context)
        places = self.hardware.engine_placements()
        engines: list[ReplaceableEngine] = []
        for number, url in enumerate(settings.urls or [None] * settings.count):
            key = read_key(KEY_VARIABLE) if url else ""
            plain = partial(builders.engine, self._model, settings, compute, role, url, key)
            build = partial(MeteredEngine, plain)
            index = number if settings.count > 1 else None
            place = {"node": self.hardware.node_of(url)} if url else places[number]
            actor = self._start(hosting.Engine, build, index=index, restarts=True, **place)
            engines.append(cast("ReplaceableEngine", actor.remote))  # The meter passes on what it lacks.
        for engine in engines if settings.name == "vllm" else []:
            self._stack.callback(hosting.close_quietly, engine.close)
        self._loading += [submit(engine.start) for engine in engines]
        return engines

    def start_learner(self, plan: "LearnerPlan", engines: list["ReplaceableEngine"]) -> Actor["Learner"]:
        """It stays with the run folder. Ranks that are several, or may lie elsewhere, are workers of their own."""
        from clawtree.actors.learner.learner import Learner

        places = self.hardware.learner_placements()
        self._has_other_nodes |= len(running_nodes()) > 1  # A lost one may be on its way back.
        elsewhere = plan.compute.device == "cuda" and self._has_other_nodes
        ranks = range(plan.settings.workers) if plan.settings.workers > 1 or elsewhere else []
        workers: list[LearnerWorker] = []
        for rank in ranks:
            build = partial(builders.learner_worker, self._model, plan, rank)
            workers.append(self._start(hosting.LearnerWorker, build, index=rank, **places[rank]).remote)
        place = {"node": self.hardware.here} if workers else places[0]
        return self._start(hosting.Learner, partial(Learner, plan, engines, workers), **place)

    def start_proxy(
        self, engines: Sequence[Sampler], public: ServeAuth | None = None, record_experts: bool = False
    ) -> Proxies:
        plan, settings = self._plan, self._plan.settings
        backend: Any
        log.info("Starting the actors")
        if plan.replays:
            backend = ScriptedReplayBackend if plan.back_ends else ReplayBackend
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
        proxy = settings.proxy
        if plan.folder.job == "train" and self.hardware.colocated:  # The engines keep the user's limit.
            proxy = replace(proxy, reply_timeout_s=proxy.reply_timeout_s + MAX_TURN_S)
        config = ProxyConfig(backend, proxy, plan.model, admin_key, owner, show_status, public)
        return Proxies(self._name, config, settings.rollouts.concurrency, self.supervisor, self._stack)

    def start_buffer(self) -> Actor[RolloutBuffer]:
        """Start the rollout buffer, if it is not running."""
        if self._buffer is None:
            plan, settings, rollouts = self._plan, self._plan.settings, self._plan.settings.rollouts
            shares = dict(zip(plan.harnesses, settings.harness.shares, strict=False))
            rates = {"max_fault_rate": rollouts.max_fault_rate, "max_crash_rate": rollouts.max_crash_rate}
            build = partial(RolloutBuffer, plan.folder.path, shares, settings.seed, rollouts.retries, **rates)
            only_stores = plan.folder.job == "serve"  # So Ray can restart it, since it holds nothing.
            self._buffer = self._start(hosting.Buffer, build, restarts=only_stores, node=self.hardware.here)
        return self._buffer

    def start_rollouts(self, proxies: Proxies) -> Actor[RolloutBuffer]:
        """Return the buffer. Sandbox nodes that start later get their workers while the monitor waits."""
        buffer = self.start_buffer()
        pool = RolloutWorkerPool(self._name, self._plan, self._request_nodes(), proxies, buffer, self._stack)

        def scale_up() -> None:
            self._starting += pool.scale_up()

        scale_up()
        self.supervisor.callbacks.append(scale_up)  # Nodes install their harnesses while the engines load the model.
        self.wait_until_ready()
        self.supervisor.callbacks.remove(scale_up)
        self.supervisor.buffer = buffer
        self.supervisor.callbacks.append(partial(pool.health_check, self.supervisor))
        # First of all, so that rollouts which the stop cuts short are not recorded as faults or scores.
        self._stack.callback(hosting.close_quietly, buffer.remote.close)
        proxies.wait_until_up()
        pool.health_check(self.supervisor)
        return buffer

    def wait_until_ready(self) -> None:
        while self._starting:
            actor = self._starting.pop()
            ready = actor.ready()
            self.supervisor.wait(ready, f"starting the {actor.boundary}", timeout_s=START_TIMEOUT_S)
            fetch(ready)
        while self._loading:
            self.supervisor.get(self._loading.pop(), "starting the engine")

    def _request_nodes(self) -> RolloutCapacity:
        """Ask for GPU nodes and sandbox nodes together, so that neither is paid for while the other boots."""
        if self._capacity is None:
            gpu_nodes = self.hardware.request_gpus() if self._plan.samples else 0
            self._capacity = RolloutCapacity(self._name, self._plan, self._autoscaler, gpu_nodes, self._stack)
        return self._capacity

    def _training_duty(self) -> EngineRole:
        plan = self._plan
        learner = plan.settings.learner
        nccl = self.hardware.transfer() != "ray"
        role = EngineRole(plan.context, True, learner.lora_rank, learner.replay_experts, nccl, on_loopback())
        if not self.hardware.colocated:
            return role
        from clawtree.jobs.plan.estimate import estimate

        needs = estimate(fetch_model(plan.model), plan.settings, plan.context, self.hardware.compute.dtype)
        return replace(role, colocation=Colocation(needs.learner_idle_gb, plan.settings.proxy.reply_timeout_s))

    def _start(self, kind: type[Host], build: Callable[[], T], restarts: bool = False, **options: Any) -> Actor[T]:
        """The death of one that Ray does not restart ends the monitor's wait."""
        actor = Actor(kind, self._name, build, restarts=restarts, run_name=self._plan.folder.path.name, **options)
        self._stack.callback(actor.kill)
        self._starting.append(actor)
        if not restarts:
            self.supervisor.watched.append(actor.watch())
        return actor
