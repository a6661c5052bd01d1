"""The buffer's counts of a run's rollouts, which the progress line, the metrics and the summary show."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from clawtree.actors.buffer.fault_watch import describe_crash
from clawtree.core.records.outcomes import CRASHES
from clawtree.core.records.outline import Outline


@dataclass
class BufferStatus:
    """The counts so far. Those down to `set_aside`, but for `in_flight`, also cover earlier launches."""

    in_flight: int = 0
    scored: int = 0
    hinted: int = 0
    """The scored rollouts that had a hint."""
    resumed: int = 0
    """The scored rollouts that went on from the record of an attempt that was cut off."""
    mismatches: int = 0
    """The resumed rollouts whose replay differed from the record, so that later turns were sampled again."""
    score_sum: float = 0.0
    """The sum of the scores that were reached without a hint."""
    faults: Counter[str] = field(default_factory=Counter)
    """Faulted rollouts, by the part that failed."""
    last_fault: str = ""
    crashes: Counter[str] = field(default_factory=Counter)
    """Scored rollouts on which a part crashed, by their end."""
    last_crash: str = ""
    set_aside: Counter[str] = field(default_factory=Counter)
    """Training tasks that are set aside, by kind of reason."""
    last_set_aside: str = ""
    dropped_groups: int = 0
    """Groups that were replaced because too few of their rollouts could train."""
    flat_groups: int = 0
    """Groups with zero reward variance that dynamic sampling replaced."""
    left_out: int = 0
    """Scored rollouts with no call to train on, or with too many leaves."""
    reused: int = 0
    """Stored rollouts of an earlier launch that were trained on."""
    to_evaluate: int = 0

    @property
    def mean_score(self) -> float | None:
        """The mean of the scores that were reached without a hint."""
        unhinted = self.scored - self.hinted
        return self.score_sum / unhinted if unhinted else None

    def count(self, rollout: Outline) -> None:
        """Add a rollout that is on disk."""
        if rollout.fault:
            self.faults[rollout.fault] += 1
            self.last_fault = f"{rollout.fault}: {rollout.detail}"
        elif rollout.score is not None:
            self.scored += 1
            self.resumed += bool(rollout.replayed or rollout.mismatch)
            self.mismatches += bool(rollout.mismatch)
            if rollout.hint:
                self.hinted += 1
            else:
                self.score_sum += rollout.score
            if rollout.end in CRASHES:
                self.crashes[rollout.end] += 1
                self.last_crash = describe_crash(rollout)


class Stopwatch:
    """The total time spent within `running`. Another thread may read it meanwhile."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = (0.0, None)
        """The earlier seconds and the present start, as one value so that a reader never sees half an update."""

    @property
    def seconds(self) -> float:
        earlier_s, since = self._state
        return earlier_s if since is None else earlier_s + time.monotonic() - since

    @contextmanager
    def running(self) -> Iterator[None]:
        self._state = (self.seconds, time.monotonic())
        try:
            yield
        finally:
            self._state = (self.seconds, None)
