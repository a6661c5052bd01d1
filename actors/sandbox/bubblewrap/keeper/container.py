"""The keeper of a live container: it makes the namespaces, and waits beside them until process 1 has ended.

    the owner ── keeper ── process 1 (live/init.py) ── commands
                   │
                   └ outside the container's process namespace, so that no agent can see or signal it

Its argument is the descriptor of a marshalled plan, which live_root.py writes. It prints the id that process 1 has on
the node. When the owner's end of its standard input closes, for whatever cause, it kills the container.
"""

# ruff: noqa: TID252

from __future__ import annotations

import _socket
import fcntl
import marshal
import os
import resource
import select
import struct
import sys

from . import linux
from .mounts import NoOverlay, Root, stage

_SET_INTERFACE_FLAGS = 0x8914
_UP = 1


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        plan = marshal.load(file)
    try:
        sys.exit(_keep(plan))
    except NoOverlay as error:
        print(error, file=sys.stderr)
        sys.exit(linux.NO_OVERLAY)
    except OSError as error:
        sys.exit(str(error))


def _keep(plan: dict) -> int:
    emulation = None
    if linux.is_single(plan["users"]):
        from .emulation import Emulation  # Nothing can be imported once the root has changed.

        emulation = Emulation()
    _enter_namespaces(plan)
    root = Root(plan["layers"])
    root.assemble(plan["mounts"], plan["runtime"])
    child = os.fork()
    if not child:
        linux.die_with_parent()
        root.enter(plan["sysctls"])
        _limit(plan["processes"], plan["cores"])
        if emulation:
            emulation.cover_this_process()
        os.dup2(2, 1)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        os.execve(plan["argv"][0], plan["argv"], {"LC_ALL": "C"})  # Any other locale would be the image's.
    for descriptor in plan["passed"]:
        os.close(descriptor)
    os.write(1, b"%d\n" % child)

    endings = select.poll()
    endings.register(sys.stdin, select.POLLIN)
    endings.register(linux.open_process(child), select.POLLIN)
    if emulation:
        emulation.serve(endings, indifferent=child)
    else:
        endings.poll()
    os.kill(child, linux.SIGKILL)
    status = os.waitpid(child, 0)[1]
    if plan["tidy"]:
        root.remove_mount_points()
    return linux.exit_code(status)


def _enter_namespaces(plan: dict) -> None:
    if plan["shifted"]:  # The node's root collects the mounts first: the image's root may not reach their folders.
        stage(plan["writable"], plan["readonly"])
    if neighbour := plan["neighbour"]:
        linux.join(neighbour, ("user", "net"))
    else:
        linux.enter_user_namespace(plan["users"], plan["groups"], plan["programs"])
        linux.unshare(linux.NEW_NETWORK)
        _raise_loopback()
    if not plan["shifted"]:
        stage(plan["writable"], plan["readonly"])
    linux.become_root()
    linux.unshare(linux.NEW_MOUNTS | linux.NEW_PIDS | linux.NEW_IPC | linux.NEW_HOST_NAME | linux.NEW_CGROUPS)
    _socket.sethostname(plan["hostname"])
    os.umask(0o022)


def _raise_loopback() -> None:
    control = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    control.close()


def _limit(processes: int | None, cores: list[int]) -> None:
    if processes:
        ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        if ceiling == resource.RLIM_INFINITY or processes < ceiling:
            resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    if cores:
        os.sched_setaffinity(0, cores)
