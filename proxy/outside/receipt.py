"""The answer to a reward."""

from dataclasses import dataclass
from typing import Self

from clawtree.core.records.rollout import Rollout


@dataclass(frozen=True, slots=True)
class Receipt:
    """The outcome of a rollout that is on disk."""

    id: str
    calls: int
    score: float | None
    fault: str | None
    end: str
    detail: str

    @classmethod
    def of(cls, rollout: Rollout) -> Self:
        return cls(rollout.id, len(rollout.calls), rollout.score, rollout.fault, rollout.end, rollout.detail)
