"""`sandbox=bubblewrap`: its entry in the table of kinds, and the check that it works on this machine."""

import os
import shutil

from clawtree.actors.sandbox.bubblewrap.ids import id_map
from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.kinds import SandboxKind
from clawtree.actors.sandbox.requirements import install_command, require_linux_node
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault, InputError, require
from clawtree.core.sandboxing import Command, Environment

_SET_SYSCTL = "echo {} | sudo tee -a /etc/sysctl.d/99-clawtree.conf && sudo sysctl --system"
_WAYS_OUT = (
    "in Docker, start the container with --privileged; "
    f"on Ubuntu 24.04 or later, run `{_SET_SYSCTL.format('kernel.apparmor_restrict_unprivileged_userns=0')}`; "
    f"elsewhere, allow user namespaces with `{_SET_SYSCTL.format('user.max_user_namespaces=15000')}`, "
    "or use a virtual machine"
)
_TUNNELS = "/dev/net/tun"
_working_programs: set[str | None] = set()
"""The `bwrap` programs that this process has seen work. A failure is not remembered."""


async def check() -> None:
    """Raise `InputError` unless a sandbox starts here."""
    program = shutil.which("bwrap")
    if program in _working_programs:
        return
    require_linux_node()
    require(program, f"no sandbox can run here: bubblewrap is missing; run `{install_command('bubblewrap')}`")
    await _start_one()
    _working_programs.add(program)


async def _start_one() -> None:
    sandboxes = Bubblewrap(SandboxSettings())
    try:
        sandbox_id = await sandboxes.create("/workspace", {})
        await sandboxes.run(sandbox_id, Command(["true"], timeout_s=60))
    except Fault as fault:
        raise InputError(f"no sandbox can run here ({fault.detail}). Ways out: {_WAYS_OUT}") from None
    finally:
        await sandboxes.close()


async def check_live() -> list[str]:
    """Raise `InputError` unless a live container starts here. Return its drawbacks, each with its remedy."""
    sandboxes = Bubblewrap(SandboxSettings())
    try:
        sandbox_id = await sandboxes.create("/workspace", {}, Environment(whole_root=True))
        overlay = await sandboxes.run(
            sandbox_id, Command(["grep", "^overlay / .*volatile", "/proc/mounts"], timeout_s=60)
        )
    except Fault as fault:
        raise InputError(
            f"bubblewrap cannot run images or live containers here ({fault.detail}). They need Linux 5.11 and user "
            f"namespaces. Ways out: use sandbox=docker; {_WAYS_OUT}"
        ) from None
    finally:
        await sandboxes.close()
    drawbacks = []
    if id_map().emulated:
        drawbacks.append(
            "An image's users are emulated, since this user has no subordinate ids, so a task that tests permissions "
            "between users is a fault; for real ones, install `newuidmap` "
            "(Debian's package uidmap), and give the user 65,536 ids in /etc/subuid and /etc/subgid"
        )
    if not overlay.stdout:
        drawbacks.append("Each sandbox copies its image, which is slow; set TMPDIR to a folder on ext4 or XFS")
    if not os.access(_TUNNELS, os.R_OK | os.W_OK):
        drawbacks.append(f"Networks and side services need {_TUNNELS}, which this user may not open")
    return drawbacks


KIND = SandboxKind(
    open=Bubblewrap,
    check=check,
    check_passed="bubblewrap works",
    check_live=check_live,
    images=True,
    persistent_root=True,
    services=True,
    network=True,
    cpu_limit=True,
    identifies_callers=True,
    node_cgroups=True,
    automatic=True,
)
