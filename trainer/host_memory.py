"""The host memory that this process can still take. Slurm and Kubernetes set their limits on a cgroup."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ACCOUNTS = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}
"""The file with the limit, and the counters of what cannot be reclaimed, by controller. Version 2 names none."""


def available_bytes(memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the least that the host, this process's cgroup or any cgroup above it has left."""
    return min([psutil.virtual_memory().available, *_left_in_cgroups(memberships, root)])


def _left_in_cgroups(memberships: Path, root: Path) -> Iterator[int]:
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _ACCOUNTS:
            continue
        limit_file, held = _ACCOUNTS[controller]
        own = Path(path.lstrip("/"))
        for cgroup in (own, *own.parents):
            folder = root / controller / cgroup
            with suppress(OSError, ValueError):  # A container hides the cgroups above it, and no limit reads `max`.
                counters = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int((folder / limit_file).read_text()) - sum(int(counters.get(name, 0)) for name in held)
