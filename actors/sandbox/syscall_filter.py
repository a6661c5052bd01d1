"""A seccomp program that refuses the calls that lead past a sandbox's limits.

Reserving disk space without writing it can fill a disk at once, past the limit on a file's size. To a program the
refusal looks like a file system that cannot preallocate, where `posix_fallocate` writes instead.

In a user namespace of its own, an agent could mount a tmpfs, which the watchdog does not count, or its own cgroup,
whose files belong to the agent unless Clawtree runs as root.
"""

import errno
import functools
import os
import struct

# By machine and then by audit architecture: the numbers of fallocate, ioctl and mount.
_CALLS = {
    "x86_64": {0xC000003E: (285, [16, 514], 165), 0x40000003: (324, [54], 21)},
    "aarch64": {0xC00000B7: (47, [29], 40), 0x40000028: (352, [54], 21)},
}
_IO_URING_SETUP = 425  # Its operations, which include fallocate, pass no filter.
_FSOPEN = 430
_X32_BIT = 0x40000000
_PUNCH_HOLE = 2
_RESERVING_IOCTLS = [0x5828, 0x582A, 0x5839]  # RESVSP, RESVSP64 and ZERO_RANGE, without their size and direction.

_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _SECOND_ARGUMENT = 0, 4, 24
_ALLOW, _ERRNO = 0x7FFF0000, 0x50000


@functools.cache
def syscall_filter() -> bytes:
    allow, refuse = _step(_RETURN, _ALLOW), _step(_RETURN, _ERRNO | errno.EOPNOTSUPP)
    argument = _step(_LOAD, _SECOND_ARGUMENT)
    on_fallocate = argument + _when(_IF_ANY_BIT, _PUNCH_HOLE, allow) + refuse
    refusals = b"".join(_when(_IF_EQUAL, request, refuse) for request in _RESERVING_IOCTLS)
    on_ioctl = argument + _step(_AND, 0xFFFF) + refusals + allow
    program = _step(_LOAD, _ARCHITECTURE)
    for architecture, (fallocate, ioctls, mount) in _CALLS.get(os.uname().machine, {}).items():
        steps = _step(_LOAD, _NUMBER) + _step(_AND, 0xFFFFFFFF ^ _X32_BIT)
        steps += _when(_IF_EQUAL, _IO_URING_SETUP, _step(_RETURN, _ERRNO | errno.ENOSYS))
        steps += b"".join(_when(_IF_EQUAL, call, _step(_RETURN, _ERRNO | errno.EPERM)) for call in (mount, _FSOPEN))
        steps += _when(_IF_EQUAL, fallocate, on_fallocate)
        steps += b"".join(_when(_IF_EQUAL, ioctl, on_ioctl) for ioctl in ioctls)
        program += _when(_IF_EQUAL, architecture, steps + allow)
    return program + allow


def _step(code: int, value: int, skipped_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skipped_if_false, value)


def _when(test: int, value: int, steps: bytes) -> bytes:
    return _step(test, value, len(steps) // 8) + steps
