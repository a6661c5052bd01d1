"""The actors of one run, and the order in which they start and stop.

A job calls `start_engines`, then `start_learner` if it trains, `start_proxy` and `start_rollouts`. Only the last waits
for the actors, so that models load while nodes install their harnesses. The actors stop in the reverse order.
"""

import itertools
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import ray

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.writers import LogWriter
from clawtree.actors.engine.build import build_engine
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.engine.protocol import Address, Colocation, EngineRole
from clawtree.actors.engine.vllm.attached import KEY_VARIABLE
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import fetch_model
from clawtree.actors.rollout.external.served_buffer import ServedBuffer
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
from clawtree.jobs.launch.clients import clients_of
from clawtree.jobs.launch.external_rollouts import ExternalPort, external_access, external_buffer
from clawtree.jobs.launch.hardware import Hardware, on_loopback
from clawtree.jobs.launch.parts.plan_builders import backend_without_engines, buffer_builder
from clawtree.jobs.launch.parts.preloads import ROLLOUT_MODULES
from clawtree.jobs.launch.proxies import Proxies
from clawtree.jobs.launch.rollout_capacity import RolloutCapacity
from clawtree.jobs.launch.worker_pool import RolloutWorkerPool
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.terminal import progress
from clawtree.jobs.supervision.supervisor import ActorDied, Supervisor, fetch
from clawtree.jobs.supervision.watchdog import Watchdog
from clawtree.proxy.server.deployment import ProxyConfig, PublicAccess, leaving_serve_as_found

if TYPE_CHECKING:
    from clawtree.actors.learner.learner import Learner
    from clawtree.actors.learner.plan import LearnerPlan
    from clawtree.actors.learner.worker import LearnerWorker

T = TypeVar("T")
START_TIMEOUT_S = 4 * 3600
"""How long an actor may take to start. It may have to wait for a node and then download the model."""
MAX_TURN_S = 24 * 3600
"""The longest that a request waits while a colocated learner has the GPUs."""

log = logging.getLogger(__name__)


@contextmanager
def start_run_actors(plan: Plan) -> Iterator["RunActors"]:
    """Start or join Ray, with the watchdog running. All actors end with the context."""
    supervisor = Supervisor(plan.stop)
    with ExitStack() as stack:
        with progress("starting Ray"):
            preload = ROLLOUT_MODULES if plan.job.calls_model else ()
            is_shared = stack.enter_context(ray_cluster(plan.settings.ray, preload))
        stack.enter_context(plan.stop.deferred())
        name = f"clawtree-{secrets.token_hex(3)}"
        log.debug("The run's actors are named %s/... in Ray", name)
        watchdog = Watchdog(name, plan.settings.run.hang_timeout_s, plan.stop, owns_serve=not is_shared)
        stack.enter_context(watchdog.watching())
        stack.enter_context(sweeping_old_titles())
        if is_shared:
            stack.enter_context(leaving_serve_as_found(name))
        try:
            yield RunActors(name, plan, Autoscaler.of_cluster(is_shared), supervisor, stack)
        except (ActorDied, Fault) as error:
            if not plan.stop.requested:
                raise
            log.warning("A part failed while the run was stopping: %s", error)
            raise KeyboardInterrupt from None


class RunActors:
    """The starter and owner of a run's engines, learner, proxy, buffer and rollout workers."""

    def __init__(self, name: str, plan: Plan, autoscaler: Autoscaler, supervisor: Supervisor, stack: ExitStack) -> None:
        self.supervisor = supervisor
        self.hardware = Hardware(
            plan.settings,
            engine=plan.settings.engine if plan.samples else None,
            learners=plan.settings.learner.workers if plan.job.has_learner else 0,
            autoscaler=autoscaler,
            supervisor=supervisor,
            stack=stack.enter_context(ExitStack()),
        )
        self._autoscaler = autoscaler
        supervisor.callbacks.append(autoscaler.report_failed_launches)
        self._plan = plan
        self._clients = clients_of(plan)
        self._external_port: ExternalPort | None = None
        self._stack = stack.enter_context(ExitStack())
        self._name = name
        self._later_names = (f"{name}-{number}" for number in itertools.count(2))
        self._has_other_nodes = False
        self._buffer: Actor[RolloutBuffer] | None = None
        self._capacity: RolloutCapacity | None = None
        self._starting: list[Actor[object]] = []
        self._loading: list[ray.ObjectRef] = []

    @cached_property
    def _model(self) -> ModelSource:
        return ModelSource.of(self._plan.model, self.hardware.here)

    def shutdown(self) -> None:
        """End all actors, so that new ones can start under a new name. The GPUs stay reserved."""
        log.debug("Ending the actors of %s", self._name)
        self._stack.close()
        self.supervisor.forget_actors()
        self.supervisor.callbacks.append(self._autoscaler.report_failed_launches)
        self.hardware.forget_placements()
        self._name = next(self._later_names)
        self._capacity = None
        self._buffer = None
        self._starting = []
        self._loading = []

    def start_engines(self, trained: bool = False) -> list[MeteredEngine]:
        """Start the engines, or none if the replies come from elsewhere. Ray restarts one that is lost."""
        plan = self._plan
        settings = plan.settings.engine
        if not plan.samples:
            return []
        if plan.tasks and not self._clients:
            self._request_nodes()
        compute = self.hardware.compute
        role = self._training_role() if trained else EngineRole(plan.context)
        placements = self.hardware.engine_placements()
        engines = []
        for number, url in enumerate(settings.urls or [None] * settings.count):
            if url:
                address = Address(url, read_key(KEY_VARIABLE))
                placement = {"node": self.hardware.node_of(url)}
            else:
                address = None
                placement = placements[number]
            build = partial(build_engine, settings.entry, self._model, settings, compute, role, address)
            index = number if settings.count > 1 else None
            actor = self._start(hosting.Engine, partial(MeteredEngine, build), index=index, restarts=True, **placement)
            engines.append(actor.remote)
        if settings.kind.needs_close:
            for engine in engines:
                self._stack.callback(hosting.close_quietly, engine.close)
        self._loading += [submit(engine.start) for engine in engines]
        return engines

    def start_learner(self, plan: "LearnerPlan", engines: list[MeteredEngine]) -> Actor["Learner"]:
        """Start the learner on the run folder's node. Ranks that are several, or may lie elsewhere, get own actors."""
        placements = self.hardware.learner_placements()
        self._has_other_nodes |= len(running_nodes()) > 1  # A lost one may be on its way back.
        may_be_elsewhere = plan.compute.device == "cuda" and self._has_other_nodes
        workers: list[LearnerWorker] = []
        placement = placements[0]
        if plan.settings.workers > 1 or may_be_elsewhere:
            placement = self.hardware.placement_here
            for rank in range(plan.settings.workers):
                build = partial(builders.learner_worker, self._model, plan, rank)
                workers.append(self._start(hosting.LearnerWorker, build, index=rank, **placements[rank]).remote)
        return self._start(hosting.Learner, partial(builders.learner, plan, engines, workers), **placement)

    def start_proxy(
        self, engines: Sequence[Sampler], public: PublicAccess | None = None, record_experts: bool = False
    ) -> Proxies:
        """Start Ray Serve for the proxy, whose replicas follow the workers. `public` is given by `clawtree serve`."""
        plan = self._plan
        log.info("Starting the actors")
        backend = self._proxy_backend(engines, record_experts)
        buffer = self.start_buffer()
        if self._clients:
            public = external_access(plan, self._clients, buffer)
        admin_key = public.admin_key if public else secrets.token_hex(24)
        proxy = plan.settings.proxy
        if plan.job.is_rl and self.hardware.colocated:  # The engines keep the user's limit.
            proxy = replace(proxy, reply_timeout_s=proxy.reply_timeout_s + MAX_TURN_S)
        config = ProxyConfig(backend, proxy, plan.model, admin_key, buffer.address, show_status, public)
        with progress("starting Ray Serve"):
            return Proxies(self._name, config, plan.settings.rollouts.concurrency, self.supervisor, self._stack)

    def start_buffer(self) -> Actor[RolloutBuffer]:
        """Start the rollout buffer, if it is not running."""
        if self._buffer is None:
            build = buffer_builder(self._plan, partial(self._buffer_kind(), writers=self._start_log_writers()))
            is_stateless = not self._plan.job.runs_tasks  # It only writes to disk, so Ray can restart it.
            self._buffer = self._start(hosting.Buffer, build, restarts=is_stateless, node=self.hardware.here)
        return self._buffer

    def start_rollouts(self, proxies: Proxies) -> Actor[RolloutBuffer]:
        """Start the rollout workers, wait for all actors, and return the buffer, from which the workers pull tasks.

        Nodes that start later get their workers whenever the supervisor waits.
        """
        buffer = self.start_buffer()
        if self._clients:
            self._open_to_clients(proxies, buffer)
            return buffer
        pool = RolloutWorkerPool(self._name, self._plan, self._request_nodes(), proxies, buffer, self._stack)
        scale_up = partial(self._scale_up, pool)
        with progress("starting the rollout workers"):
            scale_up()
        self.supervisor.callbacks.append(scale_up)  # Nodes install their harnesses while the engines load the model.
        self.wait_until_ready()
        self.supervisor.callbacks.remove(scale_up)
        self.supervisor.buffer = buffer
        self.supervisor.callbacks.append(partial(pool.health_check, self.supervisor))
        # The buffer closes first, so that rollouts which the stop cuts short are not recorded as faults or scores.
        self._stack.callback(hosting.close_quietly, buffer.remote.close)
        proxies.wait_until_up()
        pool.health_check(self.supervisor)
        return buffer

    def finish(self) -> None:
        """Tell any agents outside that the job is done."""
        if self._external_port:
            self._external_port.dismiss_clients()

    def wait_until_ready(self) -> None:
        """Wait until every actor so far is built, and every engine has loaded its model."""
        while self._starting:
            actor = self._starting.pop()
            ready = actor.ready()
            self.supervisor.wait(ready, f"starting the {actor.boundary}", timeout_s=START_TIMEOUT_S)
            fetch(ready)
        while self._loading:
            self.supervisor.get(self._loading.pop(), "starting the engine")

    def _start_log_writers(self) -> list[LogWriter]:
        """Start the processes that write a large run's rollouts to its folder. Ray restarts one that is lost."""
        plan = self._plan
        count = plan.settings.rollouts.writer_count if plan.job.runs_tasks and not self._clients else 0
        build = partial(LogWriter, plan.folder.path)
        return [
            self._start(hosting.LogWriter, build, restarts=True, index=index, node=self.hardware.here).remote
            for index in range(count)
        ]

    def _buffer_kind(self) -> Callable[..., RolloutBuffer]:
        if self._clients:
            return external_buffer(self._plan, self._clients)
        return RolloutBuffer if self._plan.job.runs_tasks else ServedBuffer

    def _open_to_clients(self, proxies: Proxies, buffer: Actor[RolloutBuffer]) -> None:
        """Wait for all actors, and open the port. Agents outside take the place of rollout workers."""
        self.wait_until_ready()
        self.supervisor.buffer = buffer
        self._external_port = ExternalPort(self._plan.settings, proxies, buffer, self._stack)
        self.supervisor.callbacks.append(self._external_port.poll)
        self._stack.callback(hosting.close_quietly, buffer.remote.close)  # Before the port, as before any workers.

    def _scale_up(self, pool: RolloutWorkerPool) -> None:
        self._starting += pool.scale_up()

    def _proxy_backend(self, engines: Sequence[Sampler], record_experts: bool) -> Callable[[], Any]:
        """Return what each proxy replica calls to build the source of its replies."""
        plan = self._plan
        if not plan.samples:
            return backend_without_engines(plan)
        return partial(
            builders.token_backend,
            model=self._model,
            renderer=plan.settings.proxy.renderer,
            engines=engines,
            sampling=plan.settings.sampling,
            context=plan.context,
            record_experts=record_experts,
        )

    def _request_nodes(self) -> RolloutCapacity:
        """Ask for GPU nodes and sandbox nodes together, so that neither is paid for while the other boots."""
        if self._capacity is None:
            gpu_nodes = self.hardware.request_gpus() if self._plan.samples else 0
            self._capacity = RolloutCapacity(self._name, self._plan, self._autoscaler, gpu_nodes, self._stack)
        return self._capacity

    def _training_role(self) -> EngineRole:
        """Return what an engine must be ready for when its weights are trained."""
        plan = self._plan
        learner = plan.settings.learner
        nccl = self.hardware.transfer() != "ray"
        role = EngineRole(
            plan.context,
            trained=True,
            adapter_rank=learner.lora_rank,
            record_experts=learner.replay_experts,
            nccl=nccl,
            loopback=on_loopback(),
        )
        if not self.hardware.colocated:
            return role
        from clawtree.jobs.plan.estimate import estimate

        needs = estimate(fetch_model(plan.model), plan.settings, plan.context, self.hardware.compute.dtype)
        return replace(role, colocation=Colocation(needs.learner_idle_gb, plan.settings.proxy.reply_timeout_s))

    def _start(self, host: type[Host], build: Callable[[], T], restarts: bool = False, **options: Any) -> Actor[T]:
        """Start one actor. Unless Ray restarts it, its death ends the supervisor's wait."""
        actor = Actor(host, self._name, build, restarts=restarts, run_name=self._plan.folder.path.name, **options)
        log.debug("Starting %s at %s", actor.address[0], options)
        self._stack.callback(actor.kill)
        self._starting.append(actor)
        if not restarts:
            self.supervisor.watched.append(actor.watch())
        return actor
