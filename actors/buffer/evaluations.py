"""The buffer's evaluations: which attempts are still to be made, and the scores of those that were."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from clawtree.actors.buffer.assignment import Assignment
from clawtree.bench.inputs.restoring import LOWERED
from clawtree.bench.metrics import Scores
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.records.rollout import Rollout
from clawtree.core.seeds import derive_seed


@dataclass(frozen=True)
class Endings:
    """How the scored attempts of an evaluation ended."""

    ends: dict[str, int]
    cut: int
    """The attempts in which a reply reached its token limit."""
    lowered: dict[str, int]
    """The attempts whose score input protection lowered, by task."""


class Evaluations:
    """One runs at a time. Every harness attempts every task, but for the attempts that have a score already."""

    def __init__(self, harnesses: Collection[str], seed: int, void: Collection[str]) -> None:
        """`void` has the ids of stored rollouts whose scores no longer count."""
        self._harnesses = harnesses
        self._seed = seed
        self._void = void
        self._scores: dict[tuple[int, str, str, int], float] = {}
        """By version, harness, task and member."""
        self._endings: dict[tuple[int, str, str, int], tuple[str, bool, bool]] = {}
        """By the same keys: the end, whether a reply was cut, and whether input protection lowered the score."""
        self._task_ids: list[str] = []
        self._attempts = self._version = 0
        self.assignments: Iterator[Assignment] = iter(())
        self.left = 0
        """The attempts that are not yet settled."""
        self.has_scored = False
        self.last_faults: dict[tuple[str, str], str] = {}

    def begin(self, tasks: TaskSet, attempts: int, version: int) -> None:
        self._scores = {key: score for key, score in self._scores.items() if key[0] >= version}
        self._endings = {key: self._endings[key] for key in self._scores}
        self._task_ids, self._attempts, self._version = [], attempts, version
        self.left, self.assignments = len(tasks) * len(self._harnesses) * attempts, self._unscored(tasks)

    def note(self, rollout: Rollout) -> None:
        """One that is on disk, from this start of the run or an earlier one."""
        if rollout.fault:
            self.last_faults[rollout.harness, rollout.task] = f"{rollout.fault}: {rollout.detail}"
        elif rollout.score is not None and rollout.id not in self._void:
            self.has_scored = True
            key = rollout.version, rollout.harness, rollout.task, rollout.member
            self._scores[key] = rollout.score
            is_cut = any(call.finish == "length" for call in rollout.calls)
            self._endings[key] = rollout.end, is_cut, rollout.notes.startswith(LOWERED)

    def scores(self) -> Scores:
        def of(harness: str, task: str) -> list[float]:
            keys = ((self._version, harness, task, member) for member in range(self._attempts))
            return [self._scores[key] for key in keys if key in self._scores]

        return {harness: {task: of(harness, task) for task in self._task_ids} for harness in self._harnesses}

    def endings(self) -> Endings:
        keys = itertools.product([self._version], self._harnesses, self._task_ids, range(self._attempts))
        found = [(key[2], *self._endings[key]) for key in keys if key in self._endings]
        return Endings(
            ends=dict(Counter(end for _, end, _, _ in found).most_common()),
            cut=sum(is_cut for _, _, is_cut, _ in found),
            lowered=dict(Counter(task for task, _, _, is_lowered in found if is_lowered).most_common()),
        )

    def _unscored(self, tasks: TaskSet) -> Iterator[Assignment]:
        groups = itertools.count()
        for index in range(len(tasks)):
            task = tasks[index]
            self._task_ids.append(task.id)
            for harness, group in zip(self._harnesses, groups, strict=False):
                for member in range(self._attempts):
                    if (self._version, harness, task.id, member) in self._scores:
                        self.left -= 1
                    else:
                        seed = derive_seed(self._seed, "eval", group, member)
                        yield Assignment(task, harness, "eval", group, member, self._version, seed)
