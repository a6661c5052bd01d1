"""A seccomp program that refuses the calls that lead past a sandbox's limits.

Reserving disk space without writing it can fill a disk at once, past the limit on a file's size. To a program the
refusal looks like a file system that cannot preallocate, where `posix_fallocate` writes instead.

In a user namespace of its own, an agent could mount a tmpfs, which the watchdog does not count, or its own cgroup,
whose files belong to the agent unless Clawtree runs as root.

With `pidfd_getfd` or `process_vm_writev`, a command could take over its harness's connection to the proxy.

Without a cgroup, nothing counts System V objects, or the sockets of a nested network namespace.
"""

import errno
import functools
import os
import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class _Calls:
    """The numbers of system calls on one architecture."""

    fallocate: int
    ioctl: list[int]
    mount: int
    process_vm_writev: list[int]
    clone_and_unshare: list[int]
    shmget: int
    other_system_v: list[int]


_CALLS = {
    "x86_64": {
        0xC000003E: _Calls(285, [16, 514], 165, [311, 540], [56, 272], 29, [64, 68]),
        0x40000003: _Calls(324, [54], 21, [348], [120, 310], 395, [117, 393, 399]),
    },
    "aarch64": {
        0xC00000B7: _Calls(47, [29], 40, [271], [220, 97], 194, [186, 190]),
        0x40000028: _Calls(352, [54], 21, [377], [120, 337], 307, [299, 303]),
    },
}
"""By machine, and then by audit architecture."""
_IO_URING_SETUP = 425  # Its operations, which include fallocate, pass no filter.
_FSOPEN = 430
_CLONE3 = 435  # Its flags lie in memory, out of a filter's sight. libc falls back to clone.
_PIDFD_GETFD = 438
_X32_BIT = 0x40000000
_PUNCH_HOLE = 2
_NEW_USER_NAMESPACE = 0x10000000
_LARGE_SEGMENT = 0xFFFFE000  # 8 kB or more. PostgreSQL needs one of a few bytes.
_RESERVING_IOCTLS = [0x5828, 0x582A, 0x5839]  # RESVSP, RESVSP64 and ZERO_RANGE, without their size and direction.

_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_NUMBER = 0
_ARCHITECTURE = 4
_FIRST_ARGUMENT = 16
_SECOND_ARGUMENT = 24
_ALLOW = 0x7FFF0000
_ERRNO = 0x50000


@functools.cache
def syscall_filter(in_cgroup: bool = True) -> bytes:
    program = _step(_LOAD, _ARCHITECTURE)
    for architecture, calls in _CALLS.get(os.uname().machine, {}).items():
        steps = _step(_LOAD, _NUMBER) + _step(_AND, 0xFFFFFFFF ^ _X32_BIT)
        steps += _refuse([calls.mount, _FSOPEN, _PIDFD_GETFD, *calls.process_vm_writev], errno.EPERM)
        steps += _against_preallocation(calls)
        if not in_cgroup:
            steps += _against_uncounted_memory(calls)
        program += _when(_IF_EQUAL, architecture, steps + _allow())
    return program + _allow()


def _against_preallocation(calls: _Calls) -> bytes:
    argument = _step(_LOAD, _SECOND_ARGUMENT)
    on_fallocate = argument + _when(_IF_ANY_BIT, _PUNCH_HOLE, _allow()) + _fail(errno.EOPNOTSUPP)
    on_ioctl = argument + _step(_AND, 0xFFFF) + _refuse(_RESERVING_IOCTLS, errno.EOPNOTSUPP) + _allow()
    steps = _refuse([_IO_URING_SETUP], errno.ENOSYS) + _when(_IF_EQUAL, calls.fallocate, on_fallocate)
    return steps + b"".join(_when(_IF_EQUAL, call, on_ioctl) for call in calls.ioctl)


def _against_uncounted_memory(calls: _Calls) -> bytes:
    on_clone = _step(_LOAD, _FIRST_ARGUMENT) + _when(_IF_ANY_BIT, _NEW_USER_NAMESPACE, _fail(errno.EPERM)) + _allow()
    on_shmget = _step(_LOAD, _SECOND_ARGUMENT) + _when(_IF_ANY_BIT, _LARGE_SEGMENT, _fail(errno.EINVAL))
    on_shmget += _step(_LOAD, _SECOND_ARGUMENT + 4) + _when(_IF_ANY_BIT, 0xFFFFFFFF, _fail(errno.EINVAL)) + _allow()
    steps = _refuse([_CLONE3, *calls.other_system_v], errno.ENOSYS) + _when(_IF_EQUAL, calls.shmget, on_shmget)
    return steps + b"".join(_when(_IF_EQUAL, call, on_clone) for call in calls.clone_and_unshare)


def _refuse(values: list[int], error: int) -> bytes:
    return b"".join(_when(_IF_EQUAL, value, _fail(error)) for value in values)


def _allow() -> bytes:
    return _step(_RETURN, _ALLOW)


def _fail(error: int) -> bytes:
    return _step(_RETURN, _ERRNO | error)


def _step(code: int, value: int, skipped_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skipped_if_false, value)


def _when(test: int, value: int, steps: bytes) -> bytes:
    return _step(test, value, len(steps) // 8) + steps
