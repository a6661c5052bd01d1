"""Starting `harness=external`: its buffer, its routes in the proxy, and its port."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import cast

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.rollout.external.buffer import ExternalBuffer
from clawtree.actors.rollout.external.named_groups import NamedGroupsBuffer
from clawtree.actors.rollout.external.routes import ExternalPlan, ExternalRoutes
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.actors.runtime.listening import bind
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.launch.clients import Clients
from clawtree.jobs.launch.proxies import ROLLOUTS_PER_REPLICA, Proxies
from clawtree.jobs.launch.public_port import PublicPort
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.supervision.supervisor import fetch
from clawtree.proxy.server.deployment import PublicAccess
from clawtree.proxy.sessions.session import Limits

CONNECTIONS_PER_ROLLOUT = 8
"""Room for a rollout's own connection, its model calls and its reward, and for one that waits to open."""
LINGER_S = 3
"""How long the port stays open after the run, so that a client between two rollouts hears of the end."""

log = logging.getLogger(__name__)


def external_buffer(plan: Plan, clients: Clients) -> Callable[..., RolloutBuffer]:
    """Return the buffer's class, with the arguments that a `RolloutBuffer` lacks."""
    most_open = _most_open(plan.settings)
    return partial(NamedGroupsBuffer if clients.name_tasks else ExternalBuffer, most_open=most_open)


def external_access(plan: Plan, clients: Clients, buffer: Actor[RolloutBuffer]) -> PublicAccess:
    """Return the admin key and the routes of the proxy."""
    harness = plan.settings.harness
    external_plan = ExternalPlan(
        limits=Limits(harness.max_turns, harness.max_tokens, keep_requests=plan.job.collects),
        timeout_s=harness.timeout_s,
        scoring=plan.scoring,
        clients_name_tasks=clients.name_tasks,
        most_waiting=_most_open(plan.settings),
    )
    return PublicAccess(clients.admin_key, partial(ExternalRoutes, external_plan, cast(ExternalBuffer, buffer.remote)))


class ExternalPort:
    """The driver's end of `harness=external`. The port is open until `stack` closes."""

    def __init__(self, settings: Settings, proxies: Proxies, buffer: Actor[RolloutBuffer], stack: ExitStack) -> None:
        self._proxies = proxies
        self._buffer = cast(ExternalBuffer, buffer.remote)
        replica = proxies.address().replicas[0]
        listener = stack.enter_context(bind(settings.host, settings.port))
        self._port = stack.enter_context(PublicPort(listener, replica, CONNECTIONS_PER_ROLLOUT * _most_open(settings)))
        log.info("Agents can connect to %s", self._port.url)

    def poll(self) -> None:
        """Follow the replica's replacements, and show what the buffer has to say of the clients."""
        self._port.replica = self._proxies.public_replica() or self._port.replica
        for warning in fetch(submit(self._buffer.take_warnings)):
            log.warning("%s", warning)

    def dismiss_clients(self) -> None:
        hosting.close_quietly(self._buffer.end)
        time.sleep(LINGER_S)


def _most_open(settings: Settings) -> int:
    """Return the most rollouts that may be open. The clients choose their concurrency, up to what a replica holds."""
    return max(settings.rollouts.concurrency, ROLLOUTS_PER_REPLICA)
