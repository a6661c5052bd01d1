"""Keeping an agent's program that the checker runs away from the checker's processes and results, with Landlock."""

import ctypes
import os
import struct

from .facts import Facts

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_FOR_VERSION = 1
_PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = 0b1_1111_1111_0000
_MAKE_BLOCK_DEVICE = 1 << 11
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_FIRST_WITH_TRUNCATE = 3
_SET_NO_NEW_PRIVILEGES = 38


def confine(facts: Facts, command: "list[str]") -> None:
    """Stop this process and its children from tracing any other process, or opening its descriptors.

    Nor can they write to the checker's output folders, unless the checker's `command` tells them to.
    Nothing happens on a kernel without a recent Landlock. Nor does it in a live container where a user may need
    `sudo`, since Landlock confines only a process that can gain no privileges.
    """
    libc = ctypes.CDLL(None)
    syscall = libc.syscall
    version = syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_FOR_VERSION)
    if version < _FIRST_WITH_TRUNCATE:
        return
    closed = [folder for folder in facts.writable if not (facts.writes_to_top or folder in " ".join(command))]
    rights = _MOVE | _MAKE_BLOCK_DEVICE
    if closed:
        rights |= _WRITE_FILE | _REMOVE_AND_MAKE | _TRUNCATE
    attributes = struct.pack("Q", rights)
    ruleset = syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    own_streams = filter(os.path.isfile, ("/proc/self/fd/1", "/proc/self/fd/2"))  # For `echo > /dev/stderr`.
    for path in [*_all_but("/", closed), *own_streams]:
        descriptor = os.open(path, os.O_PATH)
        allowed = rights if os.path.isdir(path) else rights & (_WRITE_FILE | _TRUNCATE)
        syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    if os.geteuid() == 0 or not os.path.exists("/usr/bin/sudo"):
        libc.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _all_but(path: str, closed: "list[str]") -> "list[str]":
    """Return the fewest paths that cover all under `path` but the `closed` folders. Landlock can only allow."""
    if path in closed or os.path.islink(path):
        return []
    if not any(folder.startswith(path.rstrip("/") + "/") for folder in closed):
        return [path]
    return [each for name in os.listdir(path) for each in _all_but(os.path.join(path, name), closed)]
