"""The `compare` job for any number of runs."""

import os
from typing import Any

from clawtree.jobs.evaluate import comparison


def compare(a: str | os.PathLike[str], b: str | os.PathLike[str], *others: str | os.PathLike[str]) -> dict[str, Any]:
    """Return how `b` differs from `a`. With `others`, return each run's such result in a list, under `comparisons`."""
    comparisons = [comparison.compare(a, run) for run in (b, *others)]
    return {"comparisons": comparisons} if others else comparisons[0]
