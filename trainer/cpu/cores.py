"""The cores that this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""Where versions 2 and 1 of cgroups keep a quota and its period."""


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def cpu_quota() -> float:
    """Return a container's limit in cores, as `docker run --cpus` and Kubernetes set it, or infinity.

    Such a container still sees all of its host's cores, but its threads are stopped once they have used the quota.
    """
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # Version 2 spells no limit as `max`.
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf
