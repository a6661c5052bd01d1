"""The `serve` job: the capturing proxy alone, on a port of the user's choice."""

import asyncio
import logging
import math
import secrets
import socket
import time
from functools import partial
from typing import cast

from clawtree.core.errors import Fault
from clawtree.jobs.launch.proxies import Proxies
from clawtree.jobs.launch.public_port import PublicPort
from clawtree.jobs.launch.run_actors import start_run_actors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.supervision.supervisor import POLL_S, Supervisor
from clawtree.proxy.outside.served import ServedRoutes, Store
from clawtree.proxy.server.admin import ProxyAdmin
from clawtree.proxy.server.deployment import PublicAccess

IDLE_S = 600
"""How long a conversation may be silent before it goes to the log. If it goes on later, it is rendered anew."""
SWEEP_S = 10

log = logging.getLogger(__name__)


def run_server(plan: Plan, listener: socket.socket, key: str, admin_key: str | None) -> None:
    """Serve until a signal comes. `listener` is bound, and starts to listen once the model is ready."""
    with start_run_actors(plan) as run_actors:
        engines = run_actors.start_engines()
        routes = partial(ServedRoutes, cast(Store, run_actors.start_buffer().remote))
        proxies = run_actors.start_proxy(engines, PublicAccess(admin_key or secrets.token_hex(24), routes, key))
        run_actors.wait_until_ready()
        proxy = proxies.address()
        with PublicPort(listener, proxy.replicas[0]) as port:
            log.info("Serving on %s (Ctrl-C stops it)", port.url)
            asyncio.run(_serve(port, proxies, ProxyAdmin(proxy), run_actors.supervisor))


async def _serve(port: PublicPort, proxies: Proxies, admin: ProxyAdmin, supervisor: Supervisor) -> None:
    """Follow the replica's replacements, and store idle conversations."""
    swept = -math.inf
    try:
        while not supervisor.stop.requested:
            replica = await asyncio.to_thread(proxies.public_replica)
            if replica and replica != port.replica:
                log.warning("The proxy was replaced. The rollouts that it held end with their last finished call.")
                port.replica = replica
                admin.reroute([replica])
            if time.monotonic() - swept > SWEEP_S:
                swept = time.monotonic()
                await _store_idle(admin)
            await asyncio.sleep(POLL_S)
    finally:
        await admin.store_idle(0)
        await admin.disconnect()


async def _store_idle(admin: ProxyAdmin) -> None:
    try:
        await admin.store_idle(IDLE_S)
    except Fault as fault:
        log.warning("Conversations could not be stored, and this is tried again. %s", fault)
