"""Telling a part that hangs from one that is busy.

Silence alone proves nothing: a learner answers no call during a step. So a silent part's processes are inspected.
With T for `run.hang_timeout_s`, and for a part that has been silent for T:

    its processes   engine or learner                  any other part
    are frozen      replaced                           replaced
    are idle        logged, replaced after 12 T idle   replaced
    work            left alone                         logged, replaced after 12 T

An idle learner may be waiting for a service that a user's algorithm calls. A part that is still starting may be
waiting for another's download, so it is replaced only if it is frozen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.actors.runtime.vitals import Vitals

PATIENCE = 12
"""The multiple of `run.hang_timeout_s` after which a part that may be busy is replaced."""
IDLE_CPU_SHARE = 0.03
"""The share of a core below which a part is idle. Ray's own threads use 0.8%."""
IDLE_CPU_BURST_S = 0.3
IDLE_IO_BYTES = 1 << 20
"""The most that an idle part reads and writes between two inspections."""


@dataclass(frozen=True)
class Verdict:
    """What is wrong with a silent part, and whether to replace it now."""

    symptom: str
    replace: bool


class Silence:
    """The time since a part last answered, and what its processes have done meanwhile."""

    def __init__(self, computes: bool, starting: bool = False) -> None:
        self.computes = computes
        self.starting = starting
        self.silent_s = 0.0
        self.frozen_s = 0.0
        self.idle_s = 0.0
        self._excess_cpu_s = 0.0
        self._last: Vitals | None = None

    def note(self, vitals: Vitals, longest_gap_s: float) -> None:
        """Add an inspection. A gap counts as `longest_gap_s` at most, since the machine may have been suspended."""
        last = self._last or vitals
        self._last = vitals
        gap_s = min(vitals.time - last.time, longest_gap_s)
        self.frozen_s = self.frozen_s + gap_s if vitals.stopped & last.stopped else 0.0
        self._excess_cpu_s = max(self._excess_cpu_s + vitals.cpu_s - last.cpu_s - IDLE_CPU_SHARE * gap_s, 0.0)
        has_computed = self._excess_cpu_s > IDLE_CPU_BURST_S
        has_moved_data = vitals.io_bytes - last.io_bytes > IDLE_IO_BYTES
        if has_computed or has_moved_data or vitals.runnable & last.runnable:
            self.idle_s = 0.0
            self._excess_cpu_s = 0.0
        else:
            self.idle_s += gap_s

    def verdict(self, timeout_s: float, ranks: Sequence["Silence"] = ()) -> Verdict | None:
        """Apply the module's table. `ranks` are the silent ranks of its learner, which wait for each other."""
        if self.silent_s < timeout_s or not self._last or self._last.has_ended:  # Ray reports a death itself.
            return None
        if self.frozen_s >= timeout_s / 2:
            return Verdict("is frozen", replace=True)
        if self.starting or self.frozen_s:
            return None
        if self.computes:
            idle_s = min(member.idle_s for member in (self, *ranks))
            if idle_s < timeout_s:
                return None
            return Verdict("does no work", replace=idle_s >= PATIENCE * timeout_s)
        if self.idle_s >= timeout_s / 2:
            return Verdict("does no work", replace=True)
        return Verdict("may be busy", replace=self.silent_s >= PATIENCE * timeout_s)
