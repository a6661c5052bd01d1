"""A small evaluation that needs no engine, in the driver's own process. Starting Ray would take longer than it does.

The buffer, the proxy and the rollout worker are those of a cluster, and so are the records. None is replaced if it
fails: the evaluation ends, and the same command resumes it.
"""

import asyncio
import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import ray
import uvicorn

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.harness.needs import Resources
from clawtree.actors.rollout.admission import ResourceBudget
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import submit
from clawtree.actors.runtime.in_process import LocalActor, SharedLoop
from clawtree.actors.runtime.ray_internals import machine_resources
from clawtree.core.open_files import allow_open_files
from clawtree.core.plugins import names_plugin
from clawtree.jobs.launch.autoscaler import Autoscaler
from clawtree.jobs.launch.parts.plan_builders import backend_without_engines, buffer_builder
from clawtree.jobs.launch.parts.worker_site import Site
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.supervision.stopping import Stop
from clawtree.jobs.supervision.supervisor import Supervisor
from clawtree.proxy.server.admin import ProxyAddress
from clawtree.proxy.server.admin_routes import AdminRoutes
from clawtree.proxy.server.app import ProxyApp
from clawtree.proxy.sessions.registry import Sessions

MAX_ROLLOUTS = 64
KEEP_ALIVE_S = 3600
_NAME = "0"

log = logging.getLogger(__name__)


def fits_one_process(plan: Plan) -> bool:
    """Return whether an evaluation is small, needs no engine, and asks for nothing that only Ray has."""
    settings = plan.settings
    asks_for_ray = settings.ray.address or settings.ray.metrics_port or settings.proxy.replicas or ray.is_initialized()
    # A user's own kind may count on Ray, also where it extends a shipped one.
    kind_allows = getattr(plan.rollouts, "runs_without_ray", False) and not names_plugin(settings.rollouts.kind)
    return kind_allows and not plan.samples and not asks_for_ray and _rollout_count(plan) <= MAX_ROLLOUTS


@contextmanager
def rollouts_in_process(plan: Plan) -> Iterator[tuple[Supervisor, RolloutBuffer]]:
    """Yield the supervisor and the buffer, from which a worker is pulling tasks. All end with the context."""
    assert plan.rollouts is not None
    log.debug("The rollouts run in this process, without Ray")
    allow_open_files()
    supervisor = Supervisor(plan.stop)
    with plan.stop.deferred(), SharedLoop() as loop, ExitStack() as stack:
        buffer = LocalActor(hosting.Buffer, loop, buffer_builder(plan))
        stack.callback(buffer.kill)
        address = stack.enter_context(_running_proxy(plan, loop))
        workers = plan.rollouts.reserve(_NAME, plan, Autoscaler(), stack)
        site = Site(
            plan,
            name=_NAME,
            node=socket.gethostname(),
            slots=min(workers.concurrency, _rollout_count(plan)),
            address=address,
            reply_timeout_s=plan.settings.proxy.reply_timeout_s,
            new_actor=lambda host, build, restarts: LocalActor(host, loop, build),
        )
        stack.callback(lambda: loop.submit(site.proxy.release()).result())
        stack.push(site.stack)
        worker = workers.start(site)
        # The buffer closes first, so that rollouts which the stop cuts short are not recorded as faults or scores.
        stack.callback(hosting.close_quietly, buffer.remote.close)
        budget = ResourceBudget(site.slots, Resources(*machine_resources()), workers.needs)
        for_worker = cast(RolloutBuffer, _UntilStopped(buffer.remote, plan.stop))
        supervisor.watched.append(submit(worker.work, for_worker, budget, site.name))
        supervisor.buffer = buffer
        yield supervisor, buffer.remote


class _UntilStopped:
    """The buffer as the worker has it, which takes no call once the run is told to stop.

    Ctrl-C also reaches this process's helpers, such as a verifier's, and their end must not become a score.
    """

    def __init__(self, buffer: RolloutBuffer, stop: Stop) -> None:
        self._buffer = buffer
        self._stop = stop

    def __getattr__(self, name: str) -> Any:
        async def call(*arguments: Any, **options: Any) -> Any:
            if self._stop.requested:
                await asyncio.Event().wait()
            return await getattr(self._buffer, name)(*arguments, **options)

        return call


@contextmanager
def _running_proxy(plan: Plan, loop: SharedLoop) -> Iterator[ProxyAddress]:
    """Serve the proxy on a loopback port within the context."""
    settings = plan.settings.proxy
    admin_key = secrets.token_hex(24)
    sessions = Sessions(backend_without_engines(plan)(), settings.reply_timeout_s, None)
    app = ProxyApp(sessions, AdminRoutes(sessions, admin_key, None), plan.model, settings.max_body_mb)
    config = uvicorn.Config(
        app, log_config=None, ws="none", lifespan="off", timeout_keep_alive=KEEP_ALIVE_S, timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = loop.submit(server.serve([listener]))
        try:
            yield ProxyAddress([listener.getsockname()], "", admin_key)
        finally:
            server.should_exit = True
            serving.result()


def _rollout_count(plan: Plan) -> int:
    assert plan.tasks is not None
    return len(plan.tasks) * len(plan.harnesses) * plan.settings.tasks.attempts
