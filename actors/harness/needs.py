"""What one rollout takes of a node. docs/scaling.md says where the figures come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Resources:
    memory_mb: float
    cpus: float
    """Over a rollout's whole time, most of which is spent waiting for the model."""

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.memory_mb + other.memory_mb, self.cpus + other.cpus)

    def __mul__(self, factor: float) -> "Resources":
        return Resources(self.memory_mb * factor, self.cpus * factor)

    def room_for(self, need: "Resources") -> int:
        return int(min(self.memory_mb / need.memory_mb, self.cpus / need.cpus) + _ROUNDING)


NEEDS = {
    "shell": Resources(64, 0.025),
    "claude-code": Resources(128, 0.0625),
    "codex": Resources(128, 0.0625),
    "openclaw": Resources(1344, 0.3),
    "opencode": Resources(768, 0.2),
    "mini-swe-agent": Resources(384, 0.125),
    "gemini-cli": Resources(832, 0.125),
}
OWN_HARNESS = Resources(256, 0.0625)
GUI_AGENT = Resources(32, 0.025)
LOCAL_DEVICE = Resources(128, 0.1)
"""The agent with a browser or a desktop of its own."""


def need_of(harness: str, memory_mb: float | None, cpus: float | None, otherwise: Resources = OWN_HARNESS) -> Resources:
    """The user's figures, where given, replace the harness's."""
    usual = NEEDS.get(harness, otherwise)
    return Resources(memory_mb or usual.memory_mb, cpus or usual.cpus)


def mean_need(needs: Sequence[Resources], shares: Sequence[float]) -> Resources:
    return Resources(fmean([need.memory_mb for need in needs], shares), fmean([need.cpus for need in needs], shares))
