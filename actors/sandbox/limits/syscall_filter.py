"""The seccomp filter, which refuses the system calls that lead past a sandbox's limits. libseccomp compiles it.

- Reserving disk space without writing it can fill a disk at once, past the limit on a file's size. To a program the
  refusal looks like a file system that cannot preallocate, where `posix_fallocate` writes instead.
- In a user namespace of its own, an agent could mount a tmpfs, which the watchdog does not count, or its own cgroup,
  whose files belong to the agent unless Clawtree runs as root.
- With `pidfd_getfd` or `process_vm_writev`, a command could take over its harness's connection to the proxy.
- No namespace separates the kernel's keyrings, which hold the user's Kerberos tickets, or a virtual machine's sockets.
- In a live container, root could lower the limits of process 1. There it may use System V objects, as servers do.
- Without a cgroup, nothing counts System V objects, or the sockets of a nested network namespace.

The refusals hold for 32-bit programs too. The x32 ABI is refused whole, as by a kernel that is built without it,
since libseccomp would compare only half of its arguments. On processors other than x86-64 and ARM64, the filter
allows everything.
"""

import errno
import functools
import os
from dataclasses import dataclass

from clawtree.actors.sandbox.requirements import install_command
from clawtree.core.errors import InputError

_32_BIT_ABIS = {"x86_64": "X86", "aarch64": "ARM"}
_PUNCH_HOLE = 2
_INT = 0xFFFFFFFF
_VSOCK = 40
_NEW_USER_NAMESPACE = 0x10000000
_LARGE_SEGMENT_BYTES = 8 << 10  # PostgreSQL needs a segment of a few bytes.
_RESERVING_IOCTLS = [0x5828, 0x582A, 0x5839]  # RESVSP, RESVSP64 and ZERO_RANGE, without their size and direction.


@dataclass(frozen=True)
class _Refusal:
    """A system call that fails with an error, always or only for some values of one argument."""

    call: str | int
    error: int
    argument: int | None = None
    mask: int = 0
    equals: int = 0
    """The value that the argument has under `mask`."""
    at_least: int | None = None
    """The argument's lowest refused value, in place of `mask` and `equals`."""


_ALWAYS = [
    _Refusal("mount", errno.EPERM),
    _Refusal("fsopen", errno.EPERM),
    _Refusal("pidfd_getfd", errno.EPERM),
    _Refusal("process_vm_writev", errno.EPERM),
    *(_Refusal(call, errno.ENOSYS) for call in ("keyctl", "add_key", "request_key")),
    _Refusal("socket", errno.EAFNOSUPPORT, argument=0, mask=_INT, equals=_VSOCK),
    _Refusal("io_uring_setup", errno.ENOSYS),  # Its operations, which include fallocate, pass no filter.
    _Refusal("fallocate", errno.EOPNOTSUPP, argument=1, mask=_PUNCH_HOLE, equals=0),
    *(_Refusal("ioctl", errno.EOPNOTSUPP, argument=1, mask=0xFFFF, equals=request) for request in _RESERVING_IOCTLS),
]
_USER_NAMESPACES = [
    _Refusal("clone3", errno.ENOSYS),  # Its flags lie in memory, out of a filter's sight. libc falls back to clone.
    _Refusal("clone", errno.EPERM, argument=0, mask=_NEW_USER_NAMESPACE, equals=_NEW_USER_NAMESPACE),
    _Refusal("unshare", errno.EPERM, argument=0, mask=_NEW_USER_NAMESPACE, equals=_NEW_USER_NAMESPACE),
]
_SYSTEM_V = [
    _Refusal("ipc", errno.ENOSYS),
    _Refusal("semget", errno.ENOSYS),
    _Refusal("msgget", errno.ENOSYS),
    _Refusal("shmget", errno.EINVAL, argument=1, at_least=_LARGE_SEGMENT_BYTES),
]
_LIMITS_OF_PROCESS_1 = _Refusal("prlimit64", errno.EPERM, argument=0, mask=_INT, equals=1)
_ADMINISTRATION = [
    _Refusal(call, errno.EPERM)
    for call in ("bpf", "perf_event_open", "syslog", "fanotify_init", "setns", "quotactl", "open_tree", "fspick")
]
"""What Docker's own filter would refuse, if a live container's process 1 did not need to mount."""
_X32_NUMBERS = [_Refusal(514, errno.ENOSYS), _Refusal(540, errno.ENOSYS)]
"""The x32 ABI's ioctl and process_vm_writev, which Linux before 5.4 lets any x86-64 program call."""


@functools.cache
def syscall_filter(in_cgroup: bool = True, live: bool = False) -> bytes:
    """Return the filter as a BPF program. Raise `InputError` if this node's libseccomp cannot compile it."""
    refusals = _ALWAYS
    if live:
        refusals = [*_ALWAYS, *_USER_NAMESPACES, *_ADMINISTRATION, _LIMITS_OF_PROCESS_1]
    elif not in_cgroup:
        refusals = [*_ALWAYS, *_USER_NAMESPACES, *_SYSTEM_V]
    try:
        return _compile(refusals)
    except (ImportError, RuntimeError, OSError) as error:
        raise InputError(
            f"no sandbox can run here: it needs libseccomp 2.5 or later ({error}); "
            f"run `{install_command('libseccomp2')}`, or install your system's `libseccomp`"
        ) from None


def _compile(refusals: list[_Refusal]) -> bytes:
    import pyseccomp  # type: ignore[import-untyped]  # It looks for the library as it is imported.

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def refuse(refusal: _Refusal) -> None:
        conditions = []
        if refusal.at_least is not None:
            conditions.append(pyseccomp.Arg(refusal.argument, pyseccomp.GE, refusal.at_least))
        elif refusal.argument is not None:
            conditions.append(pyseccomp.Arg(refusal.argument, pyseccomp.MASKED_EQ, refusal.mask, refusal.equals))
        rules.add_rule(pyseccomp.ERRNO(refusal.error), refusal.call, *conditions)

    machine = os.uname().machine
    if machine == "x86_64":
        for refusal in _X32_NUMBERS:  # A rule holds only for the ABIs that the filter has so far.
            refuse(refusal)
    if machine in _32_BIT_ABIS:
        rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.ENOSYS))
        rules.add_arch(getattr(pyseccomp.Arch, _32_BIT_ABIS[machine]))
        for refusal in refusals:
            refuse(refusal)
    else:
        rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ALLOW)
    with open(os.memfd_create("clawtree"), "w+b") as program:
        rules.export_bpf(program)
        program.seek(0)
        return program.read()
