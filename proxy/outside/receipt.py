"""The answer to a reward."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Receipt:
    """The outcome of a rollout that is on disk."""

    id: str
    calls: int
    score: float | None
    fault: str | None
    end: str
    detail: str
