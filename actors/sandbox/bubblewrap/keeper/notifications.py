"""Seccomp notifications, by which one process answers the system calls of others. They need Linux 5.6."""

# ruff: noqa: TID252

from __future__ import annotations

import ctypes
import fcntl
import os
import struct

from .linux import checked, libc, open_process

_NUMBERS = {  # On x86-64, and on ARM64.
    "chown": (92, None),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fstat": (5, 80),
    "getegid": (108, 177),
    "geteuid": (107, 175),
    "getgid": (104, 176),
    "getgroups": (115, 158),
    "getresgid": (120, 150),
    "getresuid": (118, 148),
    "getsockopt": (55, 209),
    "getuid": (102, 174),
    "lchown": (94, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "openat2": (437, 437),
    "pidfd_getfd": (438, 438),
    "seccomp": (317, 277),
    "setgid": (106, 144),
    "setgroups": (116, 159),
    "setregid": (114, 143),
    "setresgid": (119, 149),
    "setresuid": (117, 147),
    "setreuid": (113, 145),
    "setuid": (105, 146),
    "stat": (4, None),
    "statx": (332, 291),
}
_MACHINES = {"x86_64": (0, 0xC000003E, 144, 28), "aarch64": (1, 0xC00000B7, 128, 24)}
"""Each processor's column above, its name in a filter, the size of its `struct stat`, and the owner's place in it."""
_COLUMN, _ARCHITECTURE, STAT_BYTES, STAT_OWNER_AT = _MACHINES[os.uname().machine]
NUMBERS = {name: numbers[_COLUMN] for name, numbers in _NUMBERS.items()}

SO_PEERCRED = 17
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_SET_FILTER = 1
_WITH_LISTENER = 8 | 4  # The 4 spares the process the mitigations that older kernels impose with any filter.
_UNINTERRUPTED = 32
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_SET_FLAGS = 0x40082104
_SAME_CORE = 1
_CONTINUE = 1
_PATH_BYTES = 4096
_CALL = struct.Struct("QIIiIQ6Q")


class Call:
    """A system call that waits for its answer."""

    def __init__(self, listener: int) -> None:
        """Receive the next call."""
        received = bytearray(_CALL.size)
        fcntl.ioctl(listener, _RECEIVE, received)
        self._listener = listener
        self._id, self.pid, _, self.number, _, _, *self.arguments = _CALL.unpack(received)

    def answer(self, result: int | None) -> None:
        """Give the call its result, or a negated error number. With `None`, the kernel carries it out."""
        if result is None:
            reply = (0, 0, _CONTINUE)
        elif result < 0:
            reply = (0, result, 0)
        else:
            reply = (result, 0, 0)
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, *reply))

    def read_path(self, address: int) -> bytes:
        """Return a string from the caller's memory."""
        return self.read(address, _PATH_BYTES).partition(b"\0")[0] if address else b""

    def read(self, address: int, size: int) -> bytes:
        """Return bytes from the caller's memory, with zeros for those past the end of what it has mapped."""
        buffer = ctypes.create_string_buffer(size)
        self._copy(libc.process_vm_readv, buffer, address)
        return buffer.raw

    def write(self, address: int, data: bytes) -> None:
        """Write into the caller's memory."""
        self._copy(libc.process_vm_writev, ctypes.create_string_buffer(data, len(data)), address)

    def _copy(self, function: ctypes._NamedFuncPointer, buffer: ctypes.Array[ctypes.c_char], address: int) -> None:
        here = struct.pack("PN", ctypes.addressof(buffer), len(buffer))
        there = struct.pack("QN", address, len(buffer))
        one = ctypes.c_ulong(1)
        checked(function(self.pid, here, one, there, one, ctypes.c_ulong(0)), "its memory is out of reach")


def listen_for(names: list[str]) -> int:
    """Have these calls of this process and of all its descendants wait for answers, and return their listener.

    Of `getsockopt`, only the question for a peer's ids waits. The calls of 32-bit programs never do.
    """
    numbers = [NUMBERS[name] for name in names if name != "getsockopt" and NUMBERS[name] is not None]
    count = len(numbers)
    steps = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, count + 4, _ARCHITECTURE),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, count - index + 3, 0, number) for index, number in enumerate(numbers)),
        (_JUMP_IF_EQUAL, 0, 2, NUMBERS["getsockopt"]),
        (_LOAD, 0, 0, 32),
        (_JUMP_IF_EQUAL, 1, 0, SO_PEERCRED),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    listener = libc.syscall(NUMBERS["seccomp"], _SET_FILTER, _WITH_LISTENER | _UNINTERRUPTED, program)
    if listener < 0:  # Linux before 5.19.
        listener = libc.syscall(NUMBERS["seccomp"], _SET_FILTER, _WITH_LISTENER, program)
    checked(listener, "seccomp notifications are refused")
    libc.ioctl(listener, ctypes.c_ulong(_SET_FLAGS), _SAME_CORE)  # From Linux 6.6, this halves a call's time.
    return int(listener)


def borrow_descriptor(pid: int, descriptor: int) -> int:
    """Return a copy of another process's descriptor."""
    process = open_process(pid)
    try:
        return checked(libc.syscall(NUMBERS["pidfd_getfd"], process, descriptor, 0), "its file is out of reach")
    finally:
        os.close(process)
