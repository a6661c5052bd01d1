"""The curriculum: drawing the tasks that still give a gradient more often, by spaced repetition.

A group whose scores are all equal teaches nothing, because its task is hopeless or solved. Each task has a *weight*:
the estimated chance that its next group gives a gradient, lowered as its scores near the top. It is due again after
1/weight on a clock, and each draw takes the task that is due first. So every task comes back, and none at once.

Three rules keep the model from collapsing onto the first few tasks that it gets right:

- New tasks come first. A task is repeated sooner only in a large set, and only if it beats a new one's chance.
- A task that has given a gradient, and now fails throughout, loses little weight. It is unlucky, and not hopeless.
- A task that is mostly solved weighs less than one that is mostly failed.

Results count only once their step's batch is taken, and each step appends its draws and results to a journal. A draw
depends on nothing else, so replaying the journal up to a checkpoint's step gives the very state that the run had.
"""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

from clawtree.actors.buffer.task_order import GroupResult, Order, RowOrder
from clawtree.core.storage.journal import Journal

VERSION = 1
NEW_PER_TICK = 128
"""How many new tasks of a large set are drawn while the clock advances by 1, the shortest wait of any task."""
PRIOR = 0.2
"""The chance of a gradient before any group is seen. It counts as much as one group."""
MEMORY = 0.9
"""How much of a task's evidence is left after each further group."""
SOLVED_EVIDENCE = 3.0
UNLUCKY_EVIDENCE = 0.1
"""How many groups without a gradient a solved group, and a failed group of a task that has given one, count as."""
TOP_DISCOUNT = 0.75
"""The share of its weight that a task has lost when its mean score is the best seen."""


@dataclass(frozen=True)
class StepRecord:
    """What happened to a curriculum since the step before."""

    step: int
    draws: list[tuple[int, str | int]] = field(default_factory=list)
    """The tasks that were drawn, as a group's number and its task's id, or its index if it has no id."""
    results: list[tuple[int, bool, list[float]]] = field(default_factory=list)
    """The groups that ended, as a group's number, whether it gave a gradient, and its scores."""


@dataclass
class _Evidence:
    """The fading counts of one task's groups."""

    gradients: float = 0.0
    groups: float = 0.0


@dataclass(frozen=True)
class _OpenDraw:
    """A draw whose group has no result yet. A task that has since been removed has no index."""

    index: int | None
    clock: float
    is_new: bool


def read_history(path: Path, step: int) -> list[StepRecord]:
    """Return the records up to a step. Of a step that was trained again after a kill, the last record counts."""
    latest = {record.step: record for record in Journal(path).read_records(VERSION, StepRecord)}
    return [latest[each] for each in sorted(latest) if each <= step]


class Curriculum(Order):
    """The curriculum of one source of `count` tasks.

    `ids` are the tasks' ids, for a set that may be edited between launches. Without them, an index stands for a task.
    """

    def __init__(
        self, count: int, seed: int, path: Path, history: Sequence[StepRecord] = (), ids: Sequence[str] = ()
    ) -> None:
        self._count = count
        self._plain = RowOrder(count, seed)
        self._journal = Journal(path)
        self._ids = ids
        self._tick = 1 / min(count, NEW_PER_TICK)
        self._clock = 0.0
        self._next_group = 0
        self._place = 0
        """The place in the plain order before which every task has been drawn."""
        self._evidence: dict[int, _Evidence] = {}
        self._open: dict[int, _OpenDraw] = {}
        self._due: dict[int, float] = {}
        self._queue: list[tuple[float, int]] = []
        """A heap of `_due`, which may also hold outdated times."""
        self._live: set[int] = set()
        """The tasks whose last group gave a gradient."""
        self._new_results: deque[bool] = deque(maxlen=NEW_PER_TICK)
        self._lowest = math.inf
        self._highest = -math.inf
        self._record = StepRecord(0)
        indices = {name: index for index, name in enumerate(ids)}
        for record in history:
            for group, task in record.draws:
                index = indices.get(task, count) if isinstance(task, str) else task
                self._note_draw(group, index if index < count else None)
            self._learn(record.results)

    def index(self, group: int) -> int | None:
        while self._next_group <= group:
            index = self._choose()
            self._record.draws.append((self._next_group, self._ids[index] if self._ids else index))
            self._note_draw(self._next_group, index)
        return self._open[group].index

    def peek(self, group: int) -> int | None:
        """Return the task of a group that is drawn, or else the one that it gets if all draws until then are new."""
        if group < self._next_group:
            return self._open[group].index if group in self._open else None
        place = len(self._evidence) + group - self._next_group
        return self._plain.index(place) if place < self._count else None

    def observe(self, group: int, result: GroupResult) -> None:
        self._record.results.append((group, result.has_gradient, list(result.scores)))

    def finish_step(self, step: int) -> dict[str, float]:
        record = StepRecord(step, self._record.draws, sorted(self._record.results))
        self._journal.append_record(VERSION, asdict(record))
        self._record = StepRecord(0)
        repeats = sum(not self._open[group].is_new for group, _, scores in record.results if scores)
        self._learn(record.results)
        return {"curriculum/live_tasks": len(self._live), "curriculum/repeats": repeats}

    def _choose(self) -> int:
        """Return the task that is due first. If all are being worked on, the plain order chooses."""
        while self._queue and self._due.get(self._queue[0][1]) != self._queue[0][0]:
            heapq.heappop(self._queue)
        has_new = len(self._evidence) < self._count
        if self._queue and not (has_new and self._queue[0][0] > self._clock + self._tick):
            return self._queue[0][1]
        if not has_new:
            return self._plain.index(self._next_group)
        while self._plain.index(self._place) in self._evidence:
            self._place += 1
        return self._plain.index(self._place)

    def _note_draw(self, group: int, index: int | None) -> None:
        is_new = index is not None and index not in self._evidence
        if index is not None:
            self._evidence.setdefault(index, _Evidence())
            self._clock = max(self._clock + self._tick * is_new, self._due.pop(index, 0.0))
        self._open[group] = _OpenDraw(index, self._clock, is_new)
        self._next_group = group + 1

    def _learn(self, results: Sequence[tuple[int, bool, list[float]]]) -> None:
        """Take in a step's results, and make their tasks due again."""
        for group, has_gradient, scores in results:
            self._lowest = min([self._lowest, *scores])
            self._highest = max([self._highest, *scores])
            if scores and self._open[group].is_new:
                self._new_results.append(has_gradient)
        for group, has_gradient, scores in results:
            draw = self._open.pop(group)
            if draw.index is None:
                continue
            self._live.discard(draw.index)
            if has_gradient:
                self._live.add(draw.index)
            weight = self._weigh(self._evidence[draw.index], has_gradient, scores)
            self._due[draw.index] = draw.clock + self._wait(weight)
            heapq.heappush(self._queue, (self._due[draw.index], draw.index))

    def _weigh(self, evidence: _Evidence, has_gradient: bool, scores: Sequence[float]) -> float:
        """Add a group to a task's evidence, and return the task's weight."""
        level = 0.0
        if scores and self._highest > self._lowest:
            level = (fmean(scores) - self._lowest) / (self._highest - self._lowest)
        counts_as = 1.0
        if not has_gradient and math.isclose(level, 1):
            counts_as = SOLVED_EVIDENCE
        elif not has_gradient and scores and evidence.gradients:
            counts_as = UNLUCKY_EVIDENCE
        evidence.gradients = MEMORY * evidence.gradients + has_gradient
        evidence.groups = MEMORY * evidence.groups + counts_as
        return (evidence.gradients + PRIOR) / (evidence.groups + 1) * (1 - TOP_DISCOUNT * level)

    def _wait(self, weight: float) -> float:
        """Return how long a task waits. While new ones are left, only what it has over those brings it back sooner."""
        new_left = self._count - len(self._evidence)
        after_the_new = new_left * self._tick + 1 / weight
        advantage = weight - max(fmean(self._new_results or [1]), PRIOR)
        return min(1 / advantage, after_the_new) if advantage > 0 else after_the_new
