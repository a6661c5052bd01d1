"""The `serve` job: the capturing proxy alone, on a port of the user's choice."""

import asyncio
import logging
import secrets
import socket
import time
from typing import Any

import ray

from clawtree.actors.relay import Relay
from clawtree.jobs.fleet import start_fleet
from clawtree.jobs.monitor import POLL_S, Monitor, fetch
from clawtree.jobs.plan import Plan
from clawtree.proxy.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.deployment import Public

IDLE_S = 600
"""A conversation that is silent for this long goes to disk. If it goes on later, it is rendered anew."""
SWEEP_S = 10
MAX_CONNECTIONS = 4096

log = logging.getLogger(__name__)


def run_server(plan: Plan, listener: socket.socket, key: str, admin_key: str | None) -> None:
    """`listener` is bound, and starts to listen once the model is ready."""
    with start_fleet(plan) as fleet:
        engines = [] if plan.endpoint else fleet.start_engines(fleet.compute())
        buffer: Any = fleet.start_buffer()
        proxy = fleet.start_proxy(engines, Public(key, admin_key or secrets.token_hex(24), buffer))
        fleet.wait_until_ready()
        asyncio.run(_serve(listener, proxy, fleet.monitor))


async def _serve(listener: socket.socket, proxy: ProxyAddress, monitor: Monitor) -> None:
    admin = ProxyAdmin(proxy)
    try:
        async with Relay(listener, proxy.replicas[0], MAX_CONNECTIONS):
            log.info("Serving on http://%s:%d (Ctrl-C stops it)", *listener.getsockname()[:2])
            swept = time.monotonic()
            while not monitor.stop_requested:
                await asyncio.sleep(POLL_S)
                if time.monotonic() - swept > SWEEP_S:
                    swept = time.monotonic()
                    await admin.store_idle(IDLE_S)
                    fetch(ray.wait(monitor.watched, timeout=0)[0])
    finally:
        await admin.store_idle(0)
        await admin.disconnect()
