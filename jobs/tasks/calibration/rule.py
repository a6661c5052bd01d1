"""ClawGym's keep rule: a task stays if it is within a strong model's reach, and still has something to teach."""

from dataclasses import dataclass
from typing import Literal

from clawtree.bench.metrics import TOLERANCE
from clawtree.core.errors import require

Verdict = Literal["keep", "drop", "undecided"]


@dataclass(frozen=True)
class Rule:
    """The thresholds on a task's mean scores. The defaults are those with which ClawGym chose its benchmark."""

    min_strong: float = 0.2
    max_small: float = 0.6

    def __post_init__(self) -> None:
        for flag, value in (("--min-strong", self.min_strong), ("--max-small", self.max_small)):
            require(0 <= value <= 1, f"{flag} {value:g} is out of range; give a score from 0 to 1")

    def apply(self, strong: float | None, small: float | None) -> tuple[Verdict, str]:
        """Return the verdict on these mean scores, and its reason."""
        if strong is None or small is None:
            return "undecided", "a model has no score"
        objections = []
        if strong < self.min_strong - TOLERANCE:
            objections.append(f"too hard: strong {strong:g} < {self.min_strong:g}")
        if small > self.max_small + TOLERANCE:
            objections.append(f"too easy: small {small:g} > {self.max_small:g}")
        if strong <= small + TOLERANCE:
            objections.append(f"no lead: strong {strong:g} <= small {small:g}")
        if objections:
            return "drop", ", ".join(objections)
        return "keep", f"strong {strong:g} >= {self.min_strong:g}, small {small:g} <= {self.max_small:g}, strong leads"
