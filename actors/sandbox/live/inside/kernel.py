"""The system calls that Python's standard library lacks."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Collection

BIND = 0x1000 | 0x4000
"""The flags of a recursive bind mount."""
READ_ONLY = 1
PRIVATE = 0x40000 | 0x4000
_NEW_MOUNT_NAMESPACE = 0x20000
_PR_SET_DUMPABLE = 4
_PR_SET_KEEPCAPS = 8
_PR_SET_SECCOMP = 22
_PR_CAPBSET_READ = 23
_PR_CAPBSET_DROP = 24
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    _check("mount", _libc.mount(*names, ctypes.c_ulong(flags), options.encode() or None))


def unmount(target: str) -> None:
    _check("umount", _libc.umount(os.fsencode(target)))


def unshare_mounts() -> None:
    _check("unshare", _libc.unshare(_NEW_MOUNT_NAMESPACE))
    mount("", "/", flags=PRIVATE)


def forbid_tracing() -> None:
    _check("prctl", _prctl(_PR_SET_DUMPABLE, 0))


def load_filter(program: bytes) -> None:
    steps = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(steps)))
    _check("seccomp", _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(header)))


def bound_capabilities(kept: Collection[int]) -> list[int]:
    """Give up all other capabilities for every later program, and return those that are left.

    This process keeps its own across a change of user, until `set_capabilities`.
    """
    held = [number for number in range(64) if _prctl(_PR_CAPBSET_READ, number) == 1]
    for number in set(held) - set(kept):
        _check("prctl", _prctl(_PR_CAPBSET_DROP, number))
    _check("prctl", _prctl(_PR_SET_KEEPCAPS, 1))
    return [number for number in held if number in kept]


def set_capabilities(effective: Collection[int], ambient: Collection[int]) -> None:
    """Set this process's capabilities, all below 32. The ambient ones pass to the programs of any user."""
    inheritable = sum(1 << number for number in ambient)
    permitted = inheritable | sum(1 << number for number in effective)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    _check("capset", _libc.capset(header, struct.pack("3I12x", permitted, permitted, inheritable)))
    for number in ambient:
        _check("prctl", _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number))


def _prctl(option: int, first: int, second: int = 0) -> int:
    return int(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(call: str, result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")
