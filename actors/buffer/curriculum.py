"""The curriculum: drawing the tasks that still give a gradient more often, as in prioritised level replay.

A group whose scores are all equal teaches nothing, because its task is hopeless or solved. So each draw is one of:

- a *sweep*, the next task of the plain order. It finds new tasks that give a gradient, and tries the others again
  once in each epoch, since the model changes.
- a *repeat*, one of the *live* tasks, whose recent groups gave a gradient.

The sweeps' share is the share of them that have lately given a gradient, and at least `MIN_SWEEP_SHARE`. So a set in
which every task teaches is drawn in its plain order.

Results count only once their step's batch is taken, and each step appends its draws and results to a journal. A draw
depends on nothing else, so replaying the journal up to a checkpoint's step gives the very state that the run had.
"""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from clawtree.actors.buffer.task_order import Order
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.journal import Journal

VERSION = 1
MIN_SWEEP_SHARE = 0.2
RECENT_SWEEPS = 64
MIN_PRIORITY = 0.3
"""A task's priority is the running mean of whether its groups gave a gradient. Below this, it is no longer live."""


@dataclass(frozen=True)
class StepRecord:
    """What happened to a curriculum since the step before."""

    step: int
    draws: list[tuple[int, str | int | None, bool]] = field(default_factory=list)
    """Each draw's group, its task's id or else index, and whether it was a sweep."""
    results: list[tuple[int, bool | None]] = field(default_factory=list)
    """Each ended group, and whether it gave a gradient. `None` is for one that had no scores."""


def read_history(path: Path, step: int) -> list[StepRecord]:
    """Return the records up to a step. Of a step that was trained again after a kill, the last record counts."""
    latest = {record.step: record for record in Journal(path).read_records(VERSION, StepRecord)}
    return [latest[each] for each in sorted(latest) if each <= step]


def count_sweeps(history: Sequence[StepRecord]) -> int:
    return sum(is_sweep for record in history for _, _, is_sweep in record.draws)


class Curriculum(Order):
    """The curriculum of one source of `count` tasks, whose plain order is `sweep`.

    `ids` are the tasks' ids, for a set that may be edited between launches. Without them, an index stands for a task.
    """

    def __init__(
        self, sweep: Order, count: int, seed: int, path: Path, history: Sequence[StepRecord], ids: Sequence[str] = ()
    ) -> None:
        self._sweep = sweep
        self._seed = seed
        self._journal = Journal(path)
        self._ids = ids
        self._next_group = 0
        self._sweeps = 0
        self._open: dict[int, tuple[int | None, bool]] = {}
        """The task of each group that has no result yet, and whether it was a sweep."""
        self._priorities: dict[int, float] = {}
        """The live tasks."""
        self._last_group: dict[int, int] = {}
        self._recent_sweeps: deque[bool] = deque(maxlen=RECENT_SWEEPS)
        self._record = StepRecord(0)
        indices = {name: index for index, name in enumerate(ids)}
        for record in history:
            for group, task, is_sweep in record.draws:
                index = indices.get(task) if isinstance(task, str) else task
                self._note_draw(group, index if index is not None and index < count else None, is_sweep)
            self._learn(record.results)

    def index(self, group: int) -> int | None:
        while self._next_group <= group:
            index, is_sweep = self._choose(self._next_group)
            task = self._ids[index] if self._ids and index is not None else index
            self._record.draws.append((self._next_group, task, is_sweep))
            self._note_draw(self._next_group, index, is_sweep)
        return self._open[group][0]

    def peek(self, group: int) -> int | None:
        """Return the task of a group that is drawn, or else the one that it gets if all draws until then are sweeps."""
        if group < self._next_group:
            return self._open[group][0] if group in self._open else None
        return self._sweep.index(self._sweeps + group - self._next_group)

    def observe(self, group: int, has_gradient: bool | None) -> None:
        self._record.results.append((group, has_gradient))

    def finish_step(self, step: int) -> dict[str, float]:
        record = StepRecord(step, self._record.draws, sorted(self._record.results))
        self._journal.append_record(VERSION, asdict(record))
        self._record = StepRecord(0)
        repeats = sum(not self._open[group][1] for group, _ in record.results)
        self._learn(record.results)
        return {"curriculum/live_tasks": len(self._priorities), "curriculum/repeats": repeats}

    def _choose(self, group: int) -> tuple[int | None, bool]:
        """Return a group's task, and whether it is a sweep. No task is repeated while a group of it is open."""
        draws = random.Random(derive_seed(self._seed, "curriculum", group))
        sweep_share = (sum(self._recent_sweeps) + 1) / (len(self._recent_sweeps) + 1)
        if draws.random() >= max(sweep_share, MIN_SWEEP_SHARE):
            busy = {index for index, _ in self._open.values()}
            idle = [index for index in self._priorities if index not in busy]
            if idle:
                weights = [self._priorities[index] * (group - self._last_group[index]) for index in idle]
                return draws.choices(idle, weights)[0], False
        return self._sweep.index(self._sweeps), True

    def _note_draw(self, group: int, index: int | None, is_sweep: bool) -> None:
        self._next_group = group + 1
        self._sweeps += is_sweep
        self._open[group] = (index, is_sweep)
        if index is not None:
            self._last_group[index] = group

    def _learn(self, results: Sequence[tuple[int, bool | None]]) -> None:
        for group, has_gradient in results:
            index, is_sweep = self._open.pop(group)
            if index is None:
                continue
            if has_gradient is None:
                self._priorities.pop(index, None)
                continue
            if is_sweep:
                self._recent_sweeps.append(has_gradient)
            priority = (self._priorities.get(index, 0.0) + has_gradient) / 2
            if priority >= MIN_PRIORITY:
                self._priorities[index] = priority
            else:
                self._priorities.pop(index, None)
