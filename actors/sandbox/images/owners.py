"""Which of the node's users own the files of an unpacked image."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

IDS = 65536
_FIRST_FOR_ROOT = 0x7000_0000
"""The start of a range that neither systemd nor /etc/subuid hands out."""


@dataclass(frozen=True)
class Owners:
    """The map of a user namespace: an image's users and groups 0 to `count` - 1 are the node's from these on."""

    first_uid: int
    first_gid: int
    count: int


@functools.cache
def owners() -> Owners:
    """Return a whole range of unprivileged ids for root. Anyone else has one id, which owns every file."""
    if os.geteuid() == 0 and all(map(_has_range, ("uid_map", "gid_map"))):
        return Owners(_FIRST_FOR_ROOT, _FIRST_FOR_ROOT, IDS)
    return Owners(os.geteuid(), os.getegid(), 1)


def _has_range(map_name: str) -> bool:
    ranges = (map(int, line.split()) for line in Path("/proc/self", map_name).read_text().splitlines())
    return any(first <= _FIRST_FOR_ROOT <= first + count - IDS for first, _, count in ranges)
