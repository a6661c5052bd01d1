"""The system calls that Python's `os` lacks, and entering a user namespace."""

from __future__ import annotations

import ctypes
import os

NEW_MOUNTS = 0x20000
NEW_CGROUPS = 0x2000000
NEW_HOST_NAME = 0x4000000
NEW_IPC = 0x8000000
NEW_USERS = 0x10000000
NEW_PIDS = 0x20000000
NEW_NETWORK = 0x40000000
SIGKILL = 9
NO_OVERLAY = 3
"""The exit code with which a keeper asks for a copy of the image, in place of an overlay."""
_PR_SET_PDEATHSIG = 1
_PIDFD_OPEN = 434

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: str) -> int:
    """Return a call's result, or raise its error. `what` says what was tried."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result


def unshare(namespaces: int) -> None:
    checked(libc.unshare(namespaces), "new namespaces are refused")


def join(pid: int, namespaces: tuple[str, ...]) -> None:
    """Enter some of another process's namespaces, by their names in /proc."""
    for descriptor in [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in namespaces]:
        checked(libc.setns(descriptor, 0), "another container's namespaces cannot be entered")
        os.close(descriptor)


def open_process(pid: int) -> int:
    """Return a descriptor of a process, which becomes readable when that ends."""
    return checked(libc.syscall(_PIDFD_OPEN, pid, 0), "a process cannot be watched")


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends. A change of user undoes this."""
    libc.prctl(_PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)


def write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def is_single(users: str) -> bool:
    """Whether the text of a `uid_map` has only one id."""
    return users.split()[2:] == ["1"]


def enter_user_namespace(users: str, groups: str, programs: list[str]) -> None:
    """Enter a new user namespace with these maps. `programs` are `newuidmap` and `newgidmap`, if it takes them."""
    if is_single(users):
        unshare(NEW_USERS)
        write("/proc/self/setgroups", "deny")
        write("/proc/self/uid_map", users)
        write("/proc/self/gid_map", groups)
        return
    # Only a process that has stayed outside may map further ids.
    pid = os.getpid()
    waiting, entered = os.pipe()
    helper = os.fork()
    if not helper:
        try:
            os.close(entered)
            os._exit(_write_maps(pid, users, groups, programs) if os.read(waiting, 1) else 1)
        finally:
            os._exit(1)
    unshare(NEW_USERS)
    os.write(entered, b".")
    os.close(entered)
    os.close(waiting)
    if os.waitpid(helper, 0)[1]:
        raise OSError("the ids of its user namespace could not be mapped")


def become_root() -> None:
    """Take the ids of the user namespace's root."""
    libc.setgroups(0, None)  # With a single id this is refused, and the user's groups stay.
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)


def exit_code(status: int) -> int:
    """Return what a shell would make of the status that `waitpid` gives."""
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _write_maps(pid: int, users: str, groups: str, programs: list[str]) -> int:
    """Write a process's maps, and return an exit code."""
    if not programs:
        write(f"/proc/{pid}/uid_map", users)
        write(f"/proc/{pid}/gid_map", groups)
        return 0
    for index, ranges in enumerate((users, groups)):
        if os.spawnv(os.P_WAIT, programs[index], [programs[index], str(pid), *ranges.split()]):
            return 1
    return 0
