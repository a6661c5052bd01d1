"""Turning a child of process 1 into a command."""

from __future__ import annotations

import os
import resource
import signal
from contextlib import suppress

from clawtree.actors.sandbox.live.inside import kernel

DOCKERS_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "NET_RAW": 13,
    "SYS_CHROOT": 18,
    "MKNOD": 27,
    "AUDIT_WRITE": 29,
    "SETFCAP": 31,
}
"""What Docker gives a container by default."""
_CAP_LEASE = 28


def become(
    streams: list[int],
    argv: list[str],
    env: dict[str, str],
    workdir: str,
    user: tuple[int, int, list[int]],
    rlimits: list[tuple[str, int]],
    seccomp: bytes,
    privileged: bool,
    shielded: bool,
) -> None:
    """Take on a command's streams, limits and user, and run it. If `privileged`, root has Docker's capabilities.

    A `shielded` command holds one harmless capability more. The kernel lets no process that lacks it trace the
    command, or reach its folders and descriptors through /proc.
    """
    # Short of memory, the kernel takes a command before process 1 or a learner.
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb") as adjustment:
        adjustment.write(b"1000")
    for name, limit in rlimits:
        ceiling = resource.getrlimit(getattr(resource, name))[1]
        if ceiling != resource.RLIM_INFINITY:
            limit = min(limit, ceiling)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for target, descriptor in enumerate(streams):
        os.dup2(descriptor, target)
    os.setsid()
    os.umask(0o022)
    kernel.load_filter(seccomp)

    shield = [_CAP_LEASE] if shielded else []
    capabilities = kernel.bound_capabilities([*DOCKERS_CAPABILITIES.values(), *shield] if privileged else [])
    uid, gid, groups = user
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)
    kernel.set_capabilities(capabilities if uid == 0 else [], ambient=shield)
    os.chdir(workdir)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise OSError(error.strerror) from None
