"""The choice of each training group's hint, and what is learned from its outcome.

A group's outcome counts once its step's batch is taken, and each step appends its outcomes to a journal. The estimated
needs depend on nothing else, so replaying the journal up to a checkpoint's step gives the state that the run had.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from clawtree.actors.buffer.hints.needs import Needs, Trial
from clawtree.actors.buffer.hints.successes import Successes
from clawtree.bench.tasks.task import Task
from clawtree.core.records.hint import Hint
from clawtree.core.records.outline import Outline
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.journal import Journal

HINTS_FILE = "rollouts/hints.jsonl"
VERSION = 1
UNHINTED_ONE_IN = 10
"""One group in this many has no hint whatever it needs, which shows what the model can do alone."""
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""The number whose multiples, less their whole parts, spread any run of groups most evenly between 0 and 1."""


@dataclass
class _OpenGroup:
    """A group that has begun, with the outcome of each rollout so far."""

    family: str
    task: str
    share: float
    lacks_source: bool
    solved: list[bool] = field(default_factory=list)


class Hints:
    """The hints of one run, from a checkpoint's `step` on."""

    def __init__(self, run_dir: Path, step: int, seed: int, successes: Successes) -> None:
        self._journal = Journal(run_dir / HINTS_FILE)
        self._seed = seed
        self._successes = successes
        self._needs = Needs()
        self._open: dict[int, _OpenGroup] = {}
        self._dropped: list[_OpenGroup] = []
        self._paused: set[str] = set()
        """The families that get no hint until the next step, because one left the model nothing to sample."""
        latest = dict(self._journal.read_records(VERSION, _read_step))  # A step may be trained again after a kill.
        for each in sorted(latest):
            if each <= step:
                self._needs.learn(latest[each])

    def open(self, number: int, task: Task, source: str, harness: str, stored: Sequence[Outline] = ()) -> Hint | None:
        """Return a new group's hint, if it gets one. A group with `stored` rollouts keeps their share."""
        family = "/".join(filter(None, [harness, source, str(task.metadata.get("category") or "")]))
        share = stored[0].hint if stored else self._share(number, family, task.id)
        hint = self._successes.hint(task, source, harness, share) if share else None
        self._open[number] = _OpenGroup(family, task.id, share if hint else 0.0, lacks_source=bool(share) and not hint)
        return hint

    def settle(self, rollout: Outline) -> None:
        """Take a member's last try. If its hint outlasted the rollout, the hint was too long, as with a success."""
        if rollout.score is None:
            return
        group = self._open[rollout.group]
        own = self._successes.own
        own.note(rollout)
        was_outlasted = bool(rollout.hint) and not rollout.labels
        if was_outlasted:
            self._paused.add(group.family)
        group.solved.append(was_outlasted or rollout.score >= own.least_score)

    def drop(self, number: int) -> None:
        """Note that a group has given way to a new one. Its outcome still counts, if it has any."""
        group = self._open.pop(number)
        if group.solved:
            self._dropped.append(group)

    def finish_step(self, step: int, taken: Sequence[int]) -> dict[str, float]:
        """Learn from the groups that a step has taken or replaced, and return counts for its line of metrics."""
        batch = [self._open.pop(number) for number in taken]
        ended = [*self._dropped, *batch]
        trials = [Trial(group.family, group.task, group.share, fmean(group.solved)) for group in ended]
        self._journal.append_record(VERSION, {"step": step, "trials": [asdict(trial) for trial in trials]})
        self._needs.learn(trials)
        self._dropped = []
        self._paused.clear()
        return {
            "hints/fraction": fmean(bool(group.share) for group in batch),
            "hints/no_source": sum(group.lacks_source for group in batch),
        }

    def _share(self, number: int, family: str, task: str) -> float:
        if family in self._paused or derive_seed(self._seed, "unhinted", number) % UNHINTED_ONE_IN == 0:
            return 0.0
        return self._needs.share(family, task, draw=number * _GOLDEN_RATIO % 1)


def _read_step(step: int, trials: list[dict[str, Any]]) -> tuple[int, list[Trial]]:
    return step, [Trial(**fields) for fields in trials]
