"""Getting a cgroup v2 folder in which each sandbox can have a cgroup of its own.

Two rules hold. Sandboxes stay under every limit that this process was started under, and processes are moved only
within a cgroup that was delegated to us. A cgroup that holds processes cannot limit its children, so they move into
a leaf. The processes that they start later are born there, and find the cgroup above them ready:

    ray.scope/            delegated
      clawtree-main/      the leaf: Ray and its actors
      clawtree-1f-42-a7/  a sandbox

Where Clawtree, or on a cluster `ray start`, was started decides where the sandboxes' cgroups are:

- in a systemd scope or service with `Delegate=yes`: in that unit;
- in a `--privileged` container, as root: in the container's cgroup;
- in a login session with no limits of its own: in a service of the user's slice, which systemd starts on request.
  A user other than root needs the package `dbus-user-session`, and systemd 252 for the `cpu` controller;
- in the machine's root cgroup, as root, with the controllers on: there;
- anywhere else, such as a Slurm job or an unprivileged pod: nowhere, and the watchdog takes over.
"""

import errno
import os
import re
import secrets
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from clawtree.actors.sandbox.limits.cgroups import UNIFIED, cgroups_of

LEAF = "clawtree-main"
MOVE_TIMEOUT_S = 10
SYSTEMD_TIMEOUT_S = 30
DEFAULT_WEIGHT = 100
MAX_WEIGHT = 10_000
_NEEDED = {"memory", "pids"}
_LIMITS = ("memory.max", "memory.high", "memory.swap.max", "pids.max", "cpu.max", "cpuset.cpus", "io.max")


@dataclass(frozen=True)
class Delegation:
    """A cgroup in which Clawtree may make and limit children."""

    folder: Path
    user_unit: str | None = None
    """The unit of the user's systemd that `folder` belongs to, if only systemd may move our children there."""


def delegated_cgroup() -> Delegation | None:
    """Return a cgroup whose children have the memory and pids controllers, if one can be had within the two rules."""
    own = cgroups_of().get(UNIFIED)
    if own is None:
        return None
    in_leaf = own.name == LEAF
    if in_leaf:
        own = own.parent
    with suppress(OSError, subprocess.SubprocessError):
        if not _controllers(own) >= _NEEDED:
            return None
        if not (own / "cgroup.type").exists():  # The machine's root cgroup may hold processes beside its children.
            return Delegation(own)
        if in_leaf or _is_delegated(own):
            _enable_controllers(own)
            return Delegation(own)
        if _is_unlimited_login(own):
            return _start_delegated_service(own.parent)
    return None


def _is_delegated(cgroup: Path) -> bool:
    if not all(os.access(cgroup / name, os.W_OK) for name in (".", "cgroup.procs", "cgroup.subtree_control")):
        return False
    if not (cgroup.parent / "cgroup.procs").exists():  # A container sees its own cgroup as the top.
        return True
    if any(parent.name == f"user@{os.geteuid()}.service" for parent in cgroup.parents):
        # All cgroups of a user's systemd belong to that user, also those that it manages itself.
        return _systemd("systemctl", "--user", "show", "--value", "--property=Delegate", cgroup.name) == "yes"
    if os.geteuid() != 0:
        return True
    # Root may write anywhere, so it goes by systemd's marks. A daemon such as slurmd has a delegation of its own.
    started_for_us = cgroup.suffix == ".scope" or _mark(cgroup, "invocation_id") == os.environ.get("INVOCATION_ID")
    return started_for_us and _mark(cgroup, "delegate") == "1"


def _mark(cgroup: Path, name: str) -> str:
    """Return one of the extended attributes that systemd puts on a cgroup, or the empty string."""
    for namespace in ("user", "trusted"):
        with suppress(OSError):
            return os.getxattr(cgroup, f"{namespace}.{name}").decode()
    return ""


def _enable_controllers(cgroup: Path) -> None:
    """Move the cgroup's processes into the leaf, and limit its children. Any number of callers may do so at once."""
    wanted = _controllers(cgroup) & {*_NEEDED, "cpu"}
    leaf = cgroup / LEAF
    leaf.mkdir(exist_ok=True)
    deadline = time.monotonic() + MOVE_TIMEOUT_S
    while True:
        members = (cgroup / "cgroup.procs").read_text().split()
        if "0" in members:
            raise PermissionError(f"{cgroup} holds processes of another namespace")
        for pid in members:
            with suppress(ProcessLookupError):
                (leaf / "cgroup.procs").write_text(pid)
        try:
            (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in wanted))
            break
        except OSError as error:  # It is busy if a process forked before it was moved, or is still exiting.
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
    if "cpu" in wanted:  # The learner, the engines and the proxy share this weight: one process's for each core.
        (leaf / "cpu.weight").write_text(str(min(DEFAULT_WEIGHT * (os.cpu_count() or 1), MAX_WEIGHT)))


def _is_unlimited_login(cgroup: Path) -> bool:
    """Whether this is a login session with no limits but those of its user's slice."""
    login = re.fullmatch(r"user-(\d+)\.slice/session-\w+\.scope", f"{cgroup.parent.name}/{cgroup.name}")
    if not login or os.geteuid() not in (0, int(login[1])):
        return False
    files = [cgroup / name for name in _LIMITS]
    limits = [file.read_text().split() for file in files if file.exists()]
    return all(not words or words[0] == "max" for words in limits)


def _start_delegated_service(user_slice: Path) -> Delegation:
    """Ask systemd for a cgroup in the user's slice. It ends with this process, and so does all that is in it.

    This process stays in its session, which keeps the user's systemd running after a logout.
    """
    unit = f"clawtree-{secrets.token_hex(8)}.service"
    as_root = os.geteuid() == 0
    manager = "--system" if as_root else "--user"
    properties = ["Delegate=yes", "TasksMax=infinity", "KillSignal=SIGKILL", "Type=exec"]
    if as_root:
        properties.append(f"Slice={user_slice.name}")
    options = [manager, f"--unit={unit}", "--collect", *(f"--property={text}" for text in properties)]
    _systemd("systemd-run", *options, "tail", f"--pid={os.getpid()}", "--follow", "/dev/null")
    main_pid = _systemd("systemctl", manager, "show", "--value", "--property=MainPID", unit)
    folder = cgroups_of(main_pid)[UNIFIED]
    _enable_controllers(folder)
    return Delegation(folder, None if as_root else unit)


def attach_command(user_unit: str, child: str) -> list[str]:
    """Return the command that has the user's systemd move a process into a child of the unit, without the pid."""
    address = f"--address=unix:path={_runtime_folder()}/bus"
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    return ["busctl", address, "call", *manager, "AttachProcessesToUnit", "ssau", user_unit, f"/{child}", "1"]


def _systemd(*argv: str) -> str:
    env = {"PATH": os.defpath, "XDG_RUNTIME_DIR": _runtime_folder()}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=SYSTEMD_TIMEOUT_S, check=True)
    return done.stdout.strip()


def _runtime_folder() -> str:
    return f"/run/user/{os.geteuid()}"


def _controllers(cgroup: Path) -> set[str]:
    return set((cgroup / "cgroup.controllers").read_text().split())
