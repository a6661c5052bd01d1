"""The emulated user and group ids of processes, with the kernel's rules for changing them.

A process's ids are kept in two resource limits that have no effect here, so that the kernel itself hands them down
through `fork` and `exec`. No limit means root.
"""

from __future__ import annotations

import errno
import resource

USERS = 10
"""RLIMIT_LOCKS, which Linux has ignored since 2.4."""
GROUPS = 15
"""RLIMIT_RTTIME, which concerns only real-time processes."""
UNCHANGED = 0xFFFFFFFF
LAST_ID = 0xFFFF
LAST_GROUP_LIST = 0x7FF
_MARK = 1 << 60
"""The bit that tells stored ids from a limit that a program has set. It also keeps the limit out of reach."""
_SETTLED = 1 << 48


class Ids:
    """The real, effective and saved id of one process, as a user or as a group."""

    def __init__(self, pid: int, kind: int) -> None:
        """`kind` is `USERS` or `GROUPS`."""
        self._pid = pid
        self._kind = kind
        stored, self._ceiling = resource.prlimit(pid, kind)
        if stored < _MARK:
            stored = 0
        self.real = stored & LAST_ID
        self.effective = stored >> 16 & LAST_ID
        self.saved = stored >> 32 & LAST_ID
        self.settled = bool(stored & _SETTLED)
        """Whether the running program's setuid bit has had its effect."""
        self.group_list = stored >> 49 & LAST_GROUP_LIST
        """The number of its list of supplementary groups."""

    def store(self) -> None:
        stored = _MARK | self.real | self.effective << 16 | self.saved << 32
        stored |= _SETTLED * self.settled | self.group_list << 49
        resource.prlimit(self._pid, self._kind, (stored, self._ceiling))

    def set_one(self, privileged: bool, wanted: int) -> None:
        """Do as `setuid` does."""
        if privileged:
            self.set_three(privileged, wanted, wanted, wanted)
        else:
            self.set_three(privileged, UNCHANGED, wanted, UNCHANGED)

    def set_two(self, privileged: bool, real: int, effective: int) -> None:
        """Do as `setreuid` does."""
        saved = UNCHANGED
        if real != UNCHANGED or effective not in (UNCHANGED, self.real):
            saved = self.effective if effective == UNCHANGED else effective
        self.set_three(privileged, real, effective, saved)

    def set_three(self, privileged: bool, real: int, effective: int, saved: int) -> None:
        """Do as `setresuid` does."""
        wanted = {real, effective, saved} - {UNCHANGED}
        if max(wanted, default=0) > LAST_ID:
            raise OSError(errno.EINVAL, "no such id")
        if not privileged and not wanted <= {self.real, self.effective, self.saved}:
            raise OSError(errno.EPERM, "not one of its ids")
        if real != UNCHANGED:
            self.real = real
        if effective != UNCHANGED:
            self.effective = effective
        if saved != UNCHANGED:
            self.saved = saved
        self.store()
