"""`sandbox=docker`: its entry in the table of kinds, and the check that it works on this machine."""

import os
from collections.abc import Iterable
from pathlib import Path

from clawtree.actors.sandbox.kinds import SandboxKind
from clawtree.actors.sandbox.requirements import require_linux_node
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault, InputError
from clawtree.core.sandboxing import PYTHON, Command, Environment, File, Sandboxes

_EMPTY_IMAGE = {"Dockerfile": File(b"FROM scratch\nCOPY Dockerfile /\n")}
"""An image that takes no download. Its containers run the node's Python, as all of them do."""
_working_hosts: set[str | None] = set()
"""The values of `DOCKER_HOST` that this process has seen work. A failure is not remembered."""


def open_docker(settings: SandboxSettings, hidden: Iterable[Path] = ()) -> Sandboxes:
    """Return sandboxes on the node's engine. Docker's SDK is slow to import, so only a run that uses it does so."""
    from clawtree.actors.sandbox.docker.sandboxes import Docker

    return Docker(settings, hidden)


async def check() -> None:
    """Raise `InputError` unless a container starts here."""
    host = os.environ.get("DOCKER_HOST")
    if host in _working_hosts:
        return
    require_linux_node()
    sandboxes = open_docker(SandboxSettings())
    try:
        sandbox_id = await sandboxes.create("/workspace", {}, Environment(build=_EMPTY_IMAGE))
        await sandboxes.run(sandbox_id, Command([PYTHON, "-I", "-S", "-c", ""], timeout_s=60))
    except Fault as fault:
        raise InputError(
            f"Docker answers, but cannot start a sandbox ({fault.detail}). The engine must see this node's {PYTHON} "
            "with its libraries, and its TMPDIR, at the same paths. A snap does not, nor does an engine outside the "
            "container that Clawtree runs in; install Docker from its own packages, and run Clawtree beside it"
        ) from None
    finally:
        await sandboxes.close()
    _working_hosts.add(host)


KIND = SandboxKind(
    open=open_docker,
    check=check,
    check_passed="a container ran, so tasks may have images",
    images=True,
    persistent_root=True,
    services=True,
    network=True,
    cpu_limit=True,
    identifies_callers=True,
    automatic=True,
)
