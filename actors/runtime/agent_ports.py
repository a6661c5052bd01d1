"""Choosing the ports of an embedded Ray's agents before they start.

A raylet that is given no ports waits 15 s for its agents to choose their own, and then crashes. No setting lengthens
that wait, and an agent's imports outlast it on a busy machine or a network disk. Ray's default for the HTTP port is no
use either: it is fixed, so a machine's second Ray could show no actor's log.
"""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")
"""The agents' ports, named as the options of Ray's `start_raylet`."""


@contextmanager
def reserved_port() -> Iterator[int]:
    """Yield a loopback port. Linux gives it to no other socket meanwhile, but a server can bind it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def reserved_agent_ports() -> Iterator[dict[str, int]]:
    """Yield a reserved port for each of `AGENT_PORTS`."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(reserved_port()) for name in AGENT_PORTS}
