"""The `serve` job: the capturing proxy alone, on a port of the user's choice."""

import asyncio
import logging
import secrets
import socket
import time

import ray

from clawtree.actors.sandbox.relay import Relay
from clawtree.core.errors import Fault
from clawtree.jobs.launch.proxies import Proxies
from clawtree.jobs.launch.run_actors import start_run_actors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.supervision.supervisor import POLL_S, Supervisor
from clawtree.proxy.server.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.server.deployment import ServeAuth

IDLE_S = 600
"""How long a conversation may be silent before it goes to disk. If it goes on later, it is rendered anew."""
SWEEP_S = 10
MAX_CONNECTIONS = 4096

log = logging.getLogger(__name__)


def run_server(plan: Plan, listener: socket.socket, key: str, admin_key: str | None) -> None:
    """Serve until a signal comes. `listener` is bound, and starts to listen once the model is ready."""
    with start_run_actors(plan) as run_actors:
        engines = run_actors.start_engines()
        buffer = run_actors.start_buffer().remote
        proxies = run_actors.start_proxy(engines, ServeAuth(key, admin_key or secrets.token_hex(24), buffer))
        run_actors.wait_until_ready()
        asyncio.run(_serve(listener, proxies, proxies.address(), run_actors.supervisor))


async def _serve(listener: socket.socket, proxies: Proxies, proxy: ProxyAddress, supervisor: Supervisor) -> None:
    """Relay the user's port to a replica, follow that replica's replacements, and store idle conversations."""
    admin = ProxyAdmin(proxy)
    replica = proxy.replicas[0]
    swept = time.monotonic()
    here = ray.get_runtime_context().get_node_id()
    try:
        while not supervisor.stop.requested:
            target = replica
            log.debug("Relaying to the proxy replica %s", target)
            async with Relay(listener.dup(), target, MAX_CONNECTIONS):
                log.info("Serving on http://%s:%d (Ctrl-C stops it)", *listener.getsockname()[:2])
                while not supervisor.stop.requested and replica == target:
                    await asyncio.sleep(POLL_S)
                    await asyncio.to_thread(proxies.refresh)
                    replica = next(iter(proxies.of(here).replicas), replica)
                    if time.monotonic() - swept > SWEEP_S:
                        swept = time.monotonic()
                        await _store_idle(admin)
            if replica != target:
                log.warning("The proxy was replaced. The calls of the conversations that it held are not recorded.")
            admin.reroute([replica])
    finally:
        await admin.store_idle(0)
        await admin.disconnect()


async def _store_idle(admin: ProxyAdmin) -> None:
    try:
        await admin.store_idle(IDLE_S)
    except Fault as fault:
        log.warning("Idle conversations could not be stored. A replica that is lost takes its own with it. %s", fault)
