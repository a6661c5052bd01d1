"""Holding sandboxes to their number of cores by affinity, which needs no cgroup and which `nproc` reports."""

import math
import os
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Cores:
    """The node's cores, as one actor hands them out. Each sandbox gets those that the fewest others have."""

    def __init__(self) -> None:
        self._holders: Counter[int] = Counter()

    @contextmanager
    def taken(self, cpus: float | None) -> Iterator[list[int]]:
        """Yield a sandbox's cores, or none if it may use all."""
        available = list(os.sched_getaffinity(0))
        random.SystemRandom().shuffle(available)  # The node's other actors must not all begin with the same core.
        available.sort(key=self._holders.__getitem__)
        cores = available[: math.ceil(cpus)] if cpus else []
        self._holders.update(cores)
        try:
            yield cores
        finally:
            self._holders.subtract(cores)
