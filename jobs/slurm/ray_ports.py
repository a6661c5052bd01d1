"""The hook by which `ray start` gives up its fixed ports, which another job on the node may hold."""

from contextlib import ExitStack

from clawtree.actors.runtime.agent_ports import reserved_agent_ports
from clawtree.actors.runtime.ray_internals import RayParams, passed_to_ray_init

_until_exit = ExitStack()


def use_free_ports(parameters: RayParams, head: bool) -> None:
    """Make this node's Ray take free ports. `ray start` calls this through `RAY_START_HOOK`."""
    parameters.min_worker_port = 0
    parameters.max_worker_port = 0
    parameters.ray_client_server_port = None  # No option of `ray start` leaves that server out.
    ports = _until_exit.enter_context(reserved_agent_ports())
    _until_exit.enter_context(passed_to_ray_init(ports))
