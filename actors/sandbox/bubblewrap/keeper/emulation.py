"""Users and owners where the kernel maps a single id, so that `apt-get`, `su` and PostgreSQL work as with many.

To the kernel, every process and file is root's. The keeper answers the system calls that would show that:

- `setuid` and its kin are remembered for the process and its children, and `getuid` and a socket's peer report them;
- `chown` is remembered in an extended attribute, which stays with the file through an image's layers;
- `stat` reports that owner. A file that has none belongs to whoever asks.

Answering only "success", as Charliecloud does, is not enough: apt checks that it has lost root, and PostgreSQL that
it owns its files. But nothing is enforced, so one user can read another's files. ACLs and the owners of links
are not kept. As on NFS, a signal can interrupt `stat`.
"""

# ruff: noqa: TID252

from __future__ import annotations

import _socket
import ctypes
import errno
import os
import select
import stat
import struct
import sys

from .credentials import GROUPS, LAST_GROUP_LIST, LAST_ID, UNCHANGED, USERS, Ids
from .linux import checked, libc
from .notifications import (
    NUMBERS,
    SO_PEERCRED,
    STAT_BYTES,
    STAT_OWNER_AT,
    Call,
    borrow_descriptor,
    listen_for,
)

OWNER = "user.clawtree.owner"
_WORKING_FOLDER = -100
_NO_FOLLOW = 0x100
_EMPTY_PATH = 0x1000
_NO_PROC_LINKS = 2
_MAX_GROUPS = 1024
_STATX_BYTES = 256
_STATX_OWNER_AT = 20


class Emulation:
    """The answers to one process tree's calls. Make it before the fork: the child is covered, and the parent serves."""

    def __init__(self) -> None:
        self._proc = os.open("/proc", os.O_PATH)
        self._indifferent = 0
        self._group_lists = [b""]
        """Each list of supplementary groups that a process has set."""
        self._childs_end, self._parents_end = _socket.socketpair()
        self._answers = {
            "getuid": lambda call: self._ids(call.pid, USERS).real,
            "geteuid": lambda call: self._ids(call.pid, USERS).effective,
            "getgid": lambda call: self._ids(call.pid, GROUPS).real,
            "getegid": lambda call: self._ids(call.pid, GROUPS).effective,
            "getresuid": lambda call: self._get_three(call, USERS),
            "getresgid": lambda call: self._get_three(call, GROUPS),
            "setuid": lambda call: self._set(call, USERS, 1),
            "setreuid": lambda call: self._set(call, USERS, 2),
            "setresuid": lambda call: self._set(call, USERS, 3),
            "setgid": lambda call: self._set(call, GROUPS, 1),
            "setregid": lambda call: self._set(call, GROUPS, 2),
            "setresgid": lambda call: self._set(call, GROUPS, 3),
            "getgroups": self._get_groups,
            "setgroups": self._set_groups,
            "getsockopt": self._peer,
            "chown": lambda call: self._chown_path(call, 0),
            "lchown": lambda call: self._chown_path(call, _NO_FOLLOW),
            "fchown": self._chown_descriptor,
            "fchownat": lambda call: self._chown(call, *call.arguments[:5]),
            "stat": lambda call: self._stat_path(call, 0),
            "lstat": lambda call: self._stat_path(call, _NO_FOLLOW),
            "fstat": lambda call: self._stat(call, call.arguments[0], 0, call.arguments[1], _EMPTY_PATH),
            "newfstatat": lambda call: self._stat(call, *call.arguments[:4]),
            "statx": self._statx,
        }

    def cover_this_process(self) -> None:
        listener = listen_for(list(self._answers))
        attached = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
        self._childs_end.sendmsg([b"."], [attached])
        os.close(listener)

    def serve(self, endings: select.poll, indifferent: int = 0) -> None:
        """Answer until one of the descriptors in `endings` is ready. The process `indifferent` needs no owners."""
        self._indifferent = indifferent
        self._childs_end.close()
        attached = self._parents_end.recvmsg(1, _socket.CMSG_SPACE(4))[1]
        if not attached:
            return
        listener = int.from_bytes(attached[0][2], sys.byteorder)
        os.fchdir(self._proc)  # All paths below are relative to this /proc, which a container's root does not hold.
        answers = {NUMBERS[name]: answer for name, answer in self._answers.items()}
        endings.register(listener, select.POLLIN)
        while endings.poll() == [(listener, select.POLLIN)]:
            try:
                call = Call(listener)
                try:
                    result = answers[call.number](call)
                except OSError as error:
                    result = -(error.errno or errno.EIO)
                except Exception:  # No caller may end the keeper, as by lowering a limit that holds its ids.
                    result = -errno.EINVAL
                call.answer(result)
            except OSError:  # The caller was interrupted, or killed.
                continue

    def _ids(self, pid: int, kind: int) -> Ids:
        """Return a process's ids, after any effect of its program's setuid bit."""
        ids = Ids(pid, kind)
        if kind == GROUPS or not (ids.real or ids.settled):
            return ids
        program = f"{pid}/exe"
        has_bit = bool(os.stat(program).st_mode & stat.S_ISUID)
        if has_bit != ids.settled:
            if has_bit:
                ids.effective = (_recorded_owner(program) or (0, 0))[0]
            ids.saved = ids.effective
            ids.settled = has_bit
            ids.store()
        return ids

    def _get_three(self, call: Call, kind: int) -> int:
        ids = self._ids(call.pid, kind)
        for index, value in enumerate((ids.real, ids.effective, ids.saved)):
            call.write(call.arguments[index], struct.pack("I", value))
        return 0

    def _set(self, call: Call, kind: int, count: int) -> int:
        """Carry out `setuid`, `setreuid` or `setresuid`, by the count of their arguments, or the same for groups."""
        privileged = self._ids(call.pid, USERS).effective == 0
        ids = Ids(call.pid, kind)
        if kind == GROUPS and ids.effective == 0:  # `setpriv` keeps its capabilities, and changes its group last.
            privileged = True
        ids.settled = bool(os.stat(f"{call.pid}/exe").st_mode & stat.S_ISUID)
        wanted = [argument & UNCHANGED for argument in call.arguments]
        if count == 1:
            ids.set_one(privileged, wanted[0])
        elif count == 2:
            ids.set_two(privileged, wanted[0], wanted[1])
        else:
            ids.set_three(privileged, wanted[0], wanted[1], wanted[2])
        return 0

    def _get_groups(self, call: Call) -> int:
        room, address = call.arguments[:2]
        groups = self._group_lists[Ids(call.pid, GROUPS).group_list]
        count = len(groups) // 4
        if 0 < _signed(room) < count:
            return -errno.EINVAL
        if _signed(room) and groups:
            call.write(address, groups)
        return count

    def _set_groups(self, call: Call) -> int:
        count, address = call.arguments[:2]
        groups = call.read(address, 4 * min(count, _MAX_GROUPS)) if count else b""
        if groups not in self._group_lists and len(self._group_lists) <= LAST_GROUP_LIST:
            self._group_lists.append(groups)
        ids = Ids(call.pid, GROUPS)
        ids.group_list = self._group_lists.index(groups) if groups in self._group_lists else 0
        ids.store()
        return 0

    def _peer(self, call: Call) -> int | None:
        """Report the emulated ids of a socket's peer, by which PostgreSQL and MariaDB admit local users."""
        descriptor, level, _, address, length_address = call.arguments[:5]
        if level & UNCHANGED != _socket.SOL_SOCKET:
            return None
        try:
            peer = _peer_of(_status(call.pid, "Tgid"), _signed(descriptor))
            answer = struct.pack("3I", _status(peer, "NSpid"), *self._effective(peer))
        except OSError:
            return None
        call.write(address, answer)
        call.write(length_address, struct.pack("I", len(answer)))
        return 0

    def _effective(self, pid: int) -> tuple[int, int]:
        return self._ids(pid, USERS).effective, self._ids(pid, GROUPS).effective

    def _chown_path(self, call: Call, flags: int) -> int:
        address, user, group = call.arguments[:3]
        return self._chown(call, _WORKING_FOLDER, address, user, group, flags)

    def _chown_descriptor(self, call: Call) -> int:
        descriptor, user, group = call.arguments[:3]
        return self._chown(call, descriptor, 0, user, group, _EMPTY_PATH)

    def _chown(self, call: Call, folder: int, address: int, user: int, group: int, flags: int) -> int:
        path = call.read_path(address)
        if path.startswith((b"/proc/", b"/dev/fd/", b"/dev/std")):  # These links lead nowhere for the keeper.
            return 0
        user &= UNCHANGED
        group &= UNCHANGED
        if max({user, group} - {UNCHANGED}, default=0) > LAST_ID:
            return -errno.EINVAL
        handle = _open(call.pid, folder, path, flags)
        try:
            file = f"self/fd/{handle}"
            old = _recorded_owner(file) or self._effective(call.pid)
            new = (old[0] if user == UNCHANGED else user, old[1] if group == UNCHANGED else group)
            _record_owner(file, new)
        finally:
            os.close(handle)
        return 0

    def _stat(
        self, call: Call, folder: int, address: int, result_address: int, flags: int, fields: int | None = None
    ) -> int | None:
        """Write a file's status with its emulated owner. The kernel answers if that is root, and for every error.

        `fields` are those that `statx` asks for, whose result has a form of its own.
        """
        if call.pid == self._indifferent:
            return None
        try:
            handle = _open(call.pid, folder, call.read_path(address), flags)
        except OSError:
            return None
        try:
            owner = _recorded_owner(f"self/fd/{handle}") or self._effective(call.pid)
            if owner == (0, 0):
                return None
            if fields is None:
                result = ctypes.create_string_buffer(STAT_BYTES)
                checked(libc.syscall(NUMBERS["fstat"], handle, result), "fstat")
                struct.pack_into("II", result, STAT_OWNER_AT, *owner)
            else:
                result = ctypes.create_string_buffer(_STATX_BYTES)
                checked(libc.syscall(NUMBERS["statx"], handle, b"", _EMPTY_PATH, fields & UNCHANGED, result), "statx")
                struct.pack_into("II", result, _STATX_OWNER_AT, *owner)
        finally:
            os.close(handle)
        call.write(result_address, result.raw)
        return 0

    def _stat_path(self, call: Call, flags: int) -> int | None:
        address, result_address = call.arguments[:2]
        return self._stat(call, _WORKING_FOLDER, address, result_address, flags)

    def _statx(self, call: Call) -> int | None:
        folder, address, flags, fields, result_address = call.arguments[:5]
        return self._stat(call, folder, address, result_address, flags, fields)


def _open(pid: int, folder: int, path: bytes, flags: int) -> int:
    """Return a handle of the file that another process means by a folder's descriptor and a path."""
    folder = _signed(folder)
    start = f"{pid}/cwd" if folder == _WORKING_FOLDER else f"{pid}/fd/{folder}"
    if not path:
        if not flags & _EMPTY_PATH:
            raise OSError(errno.ENOENT, "an empty path")
        return os.open(start, os.O_PATH)
    os.chroot(f"{pid}/root")  # Links lead where they do for that process.
    base = os.open("/" if path.startswith(b"/") else start, os.O_PATH)
    # Through the links in /proc, the keeper would reach a checker's private folders on an agent's behalf.
    how = struct.pack("3Q", os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0), 0, _NO_PROC_LINKS)
    handle = libc.syscall(NUMBERS["openat2"], base, path, how, ctypes.c_size_t(len(how)))
    os.close(base)
    return checked(handle, "no such file")


def _peer_of(pid: int, descriptor: int) -> int:
    """Return the process at the other end of another's socket."""
    borrowed = borrow_descriptor(pid, descriptor)
    credentials = (ctypes.c_int * 3)()
    length = ctypes.c_int(ctypes.sizeof(credentials))
    result = libc.getsockopt(borrowed, _socket.SOL_SOCKET, SO_PEERCRED, credentials, ctypes.byref(length))
    os.close(borrowed)
    checked(result, "it has no peer")
    return int(credentials[0])


def _recorded_owner(path: str) -> tuple[int, int] | None:
    try:
        user, group = os.getxattr(path, OWNER).split(b":")
        return int(user) & LAST_ID, int(group) & LAST_ID
    except (OSError, ValueError):
        return None


def _record_owner(path: str, owner: tuple[int, int]) -> None:
    try:
        if owner != (0, 0):
            os.setxattr(path, OWNER, b"%d:%d" % owner)
        elif _recorded_owner(path):
            os.removexattr(path, OWNER)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):  # Links, devices and some file systems keep none.
            raise


def _status(pid: int, name: str) -> int:
    """Return the last number in a line of a process's status."""
    with open(f"{pid}/status", "rb") as file:
        return int(file.read().partition(b"\n%s:" % name.encode())[2].partition(b"\n")[0].split()[-1])


def _signed(argument: int) -> int:
    return ctypes.c_int(argument).value
