"""The learning rate over a run: a linear warm-up, and then one of the schedules."""

import math
from collections.abc import Callable

LAST_SHARE = 0.1
"""The share of the peak rate at which a decay ends."""

SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}
"""How much of the way from the last rate to the peak is left, at a progress from 0 to 1."""


def share_of_peak(step: int, steps: int, warmup: int, schedule: str) -> float:
    """Return a step's learning rate over the peak rate. Steps count from 1."""
    if step <= warmup:
        return step / warmup
    progress = min((step - warmup - 1) / max(steps - warmup - 1, 1), 1)
    return LAST_SHARE + (1 - LAST_SHARE) * SCHEDULES[schedule](progress)
