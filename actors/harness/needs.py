"""What one rollout takes of its node. Each harness states its own figures, as `NEEDS` in its module.

`python -m perf.harnesses` measures them. The figures here are for rollouts that have no such module.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Resources:
    """An amount of memory and cores."""

    memory_mb: float
    cpus: float
    """The average over a rollout's whole time, most of which is spent waiting for the model."""

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.memory_mb + other.memory_mb, self.cpus + other.cpus)

    def __mul__(self, factor: float) -> "Resources":
        return Resources(self.memory_mb * factor, self.cpus * factor)

    def with_overrides(self, memory_mb: float | None, cpus: float | None) -> "Resources":
        """Return these figures, with the user's in their place where given."""
        return Resources(memory_mb or self.memory_mb, cpus or self.cpus)

    def room_for(self, need: "Resources") -> int:
        """Return how many rollouts with this need fit."""
        return int(min(self.memory_mb / need.memory_mb, self.cpus / need.cpus) + _ROUNDING)


OWN_HARNESS = Resources(memory_mb=256, cpus=0.0625)
"""A user's harness, from a YAML file."""
GUI_AGENT = Resources(memory_mb=32, cpus=0.025)
"""The GUI agent, whose device runs elsewhere."""
LOCAL_DEVICE = Resources(memory_mb=128, cpus=0.1)
"""The GUI agent with a browser or a desktop of its own."""


def mean_need(needs: Sequence[Resources], shares: Sequence[float]) -> Resources:
    """Return the mean of several harnesses' needs, weighted by their shares of the rollouts."""
    return Resources(fmean([need.memory_mb for need in needs], shares), fmean([need.cpus for need in needs], shares))
