"""The node's user and group ids that stand behind those of an image.

    Clawtree runs as                the image's root is     its other users are
    root                            an id far up            the ids after that one
    a user with subordinate ids     that user               the subordinate ids
    a user with a single id         that user               emulated, by keeper/emulation.py

So an agent that is root inside never holds the node's root. An unpacked image's files have these owners, and only
a program under `as_image_root` can be sure to read or remove them.
"""

import functools
import os
import pwd
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from clawtree.core.sandboxing import PYTHON

USUAL_IDS = 65536
_SHIFT = 0x70000000
"""The start of a range that systemd and `useradd` leave unused."""
_SHIFTED_IDS = 0x0FF00000
_NODES_IDS_AT = 0x80000000

Ranges = tuple[tuple[int, int, int], ...]
"""The lines of a `uid_map`: the first id inside, the first id outside, and their count."""


@dataclass(frozen=True)
class IdMap:
    """How an image's ids are mapped to the node's."""

    name: str
    """A word that tells this map from others, for the names of folders whose files fit only one."""
    users: Ranges
    groups: Ranges
    programs: tuple[str, ...] = ()
    """The paths of `newuidmap` and `newgidmap`, where only they may write the map."""
    shifted: bool = False
    """Whether the image's root is another user than Clawtree's."""

    @property
    def emulated(self) -> bool:
        """Whether root is the only id that the kernel knows."""
        return sum(count for _, _, count in self.users) == 1

    @property
    def size(self) -> int:
        """The number of ids that an image may use, from 0."""
        mapped = min(sum(count for _, _, count in ranges) for ranges in (self.users, self.groups))
        return max(mapped, USUAL_IDS)

    def give_to_root(self, path: Path) -> None:
        """Make one of Clawtree's files that of the image's root."""
        if os.geteuid() == 0:
            os.chown(path, self.users[0][1], self.groups[0][1], follow_symlinks=False)


@functools.cache
def id_map() -> IdMap:
    """Return the widest map that this process can make."""
    if os.geteuid() == 0:
        if _is_mapped(_SHIFT, _SHIFTED_IDS):
            shifted = ((0, _SHIFT, _SHIFTED_IDS),)
            return IdMap("shifted", shifted, shifted, shifted=True)
        if _is_mapped(0, USUAL_IDS):  # Clawtree is itself in a user namespace, whose root is not the node's.
            return IdMap("nested", ((0, 0, USUAL_IDS),), ((0, 0, USUAL_IDS),))
    return _subordinate_map() or IdMap("single", ((0, os.geteuid(), 1),), ((0, os.getegid(), 1),))


def as_image_root(argv: Sequence[str]) -> list[str]:
    """Return the command that runs one of Clawtree's own programs on the node's files, with an image's ids.

    It is for unpacking, copying, measuring and removing an image's files. It isolates nothing.
    """
    return _entering(id_map(), argv)


def keeper_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs a module of keeper/ on the system's Python, which starts quickly."""
    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); from keeper.{module} import main; main()"
    return [PYTHON, "-I", "-S", "-c", code, *arguments]


def map_text(ranges: Ranges) -> str:
    return "".join(f"{inside} {outside} {count}\n" for inside, outside, count in ranges)


def _entering(ids: IdMap, argv: Sequence[str]) -> list[str]:
    # A capability counts only on files whose owners are mapped, and root must still reach all of the node's.
    nodes = ((_NODES_IDS_AT, 0, _SHIFT),) if ids.shifted else ()
    maps = [map_text(ranges + nodes) for ranges in (ids.users, ids.groups)]
    return keeper_command("tool", *maps, ":".join(ids.programs), *argv)


def _is_mapped(first: int, count: int) -> bool:
    """Whether this process's own user namespace has all of these user and group ids."""
    for name in ("uid_map", "gid_map"):
        ranges = (map(int, line.split()) for line in Path("/proc/self", name).read_text().splitlines())
        shared = sum(max(0, min(first + count, start + size) - max(first, start)) for start, _, size in ranges)
        if shared < count:
            return False
    return True


def _subordinate_map() -> IdMap | None:
    """Return the map of this user's subordinate ids, if there are enough and they prove to work."""
    programs = tuple(filter(None, map(shutil.which, ("newuidmap", "newgidmap"))))
    users = _subordinate_range("/etc/subuid")
    groups = _subordinate_range("/etc/subgid")
    if len(programs) < 2 or not users or not groups:
        return None
    own_user = (0, os.geteuid(), 1)
    own_group = (0, os.getegid(), 1)
    ids = IdMap(f"sub{users[0]}", (own_user, (1, *users)), (own_group, (1, *groups)), programs)
    trial = subprocess.run(_entering(ids, ["true"]), stderr=subprocess.DEVNULL, check=False)
    return None if trial.returncode else ids


def _subordinate_range(table: str) -> tuple[int, int] | None:
    """Return the start and the length of this user's first range that has room for an image's ids."""
    names = {str(os.geteuid())}
    with suppress(KeyError):
        names.add(pwd.getpwuid(os.geteuid()).pw_name)
    with suppress(OSError):
        for line in Path(table).read_text().splitlines():
            with suppress(ValueError):
                name, first, count = line.split(":")
                if name in names and int(count) >= USUAL_IDS - 1:
                    return int(first), int(count)
    return None
