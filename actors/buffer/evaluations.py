"""The buffer's evaluations: which attempts are still to be made, and the scores of those that were."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from clawtree.actors.buffer.assignment import Assignment
from clawtree.bench.inputs.restoring import LOWERED
from clawtree.bench.metrics import Scores
from clawtree.bench.tasks.mixture import Source, locate, sources_of
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.records.outline import Outline
from clawtree.core.seeds import derive_seed


@dataclass(frozen=True)
class Endings:
    """How the scored attempts of an evaluation ended."""

    ends: dict[str, int]
    cut: int
    """The attempts in which a reply reached its token limit."""
    lowered: dict[str, int]
    """The attempts whose score input protection lowered, by task."""


class _AttemptKey(NamedTuple):
    """One attempt of one evaluation."""

    version: int
    harness: str
    task: str
    member: int


@dataclass(frozen=True, slots=True)
class _ScoredAttempt:
    """What the report needs of a scored rollout."""

    score: float
    end: str
    is_cut: bool
    """Whether a reply reached its token limit."""
    is_lowered: bool
    """Whether input protection lowered the score."""


class Evaluations:
    """The evaluation that is running, and the stored scores that it need not sample again.

    `void` has the ids of stored rollouts whose scores no longer count.
    """

    def __init__(self, harnesses: Collection[str], seed: int, void: Collection[str]) -> None:
        self._harnesses = harnesses
        self._seed = seed
        self._invalidated = void
        self._scored: dict[_AttemptKey, _ScoredAttempt] = {}
        self._task_ids: dict[str, list[str]] = {}
        """The tasks of the present evaluation that have had their turn, by harness."""
        self._tasks: TaskSet | None = None
        self._next_index = 0
        self._attempts = 0
        self._version = 0
        self.assignments: Iterator[Assignment] = iter(())
        """The attempts that are still to be handed out."""
        self.left = 0
        """The number of attempts that are not yet settled."""
        self.has_scored = False
        self.last_faults: dict[tuple[str, str], str] = {}
        """The last fault of each harness and task."""

    def begin(self, tasks: TaskSet, attempts: int, version: int, temperature: float | None = None) -> None:
        """Start an evaluation of a policy version, and forget the scores of earlier versions."""
        self._scored = {key: attempt for key, attempt in self._scored.items() if key.version >= version}
        sources = sources_of(tasks)
        self._task_ids = {harness: [] for source in sources for harness in self._harnesses_of(source)}
        self._tasks = tasks
        self._next_index = 0
        self._attempts = attempts
        self._version = version
        self.left = sum(len(source.tasks) * len(self._harnesses_of(source)) for source in sources) * attempts
        self.assignments = self._unscored(tasks, temperature)

    def coming(self, count: int) -> list[tuple[TaskSet, int]]:
        """Return the next tasks whose turn has not come, each as its set and index."""
        if self._tasks is None:
            return []
        return [(self._tasks, index) for index in range(self._next_index, len(self._tasks))[:count]]

    def note(self, rollout: Outline) -> None:
        """Take in an evaluation rollout that is on disk, from this launch or an earlier one."""
        if rollout.fault:
            self.last_faults[rollout.harness, rollout.task] = f"{rollout.fault}: {rollout.detail}"
        elif rollout.score is not None and rollout.id not in self._invalidated:
            self.has_scored = True
            key = _AttemptKey(rollout.version, rollout.harness, rollout.task, rollout.member)
            self._scored[key] = _ScoredAttempt(
                score=rollout.score,
                end=rollout.end,
                is_cut=rollout.is_cut,
                is_lowered=rollout.notes.startswith(LOWERED),
            )

    def scores(self) -> Scores:
        """Return the present evaluation's scores, by harness and task."""
        return {
            harness: {task: [each.score for each in self._attempts_at(harness, task)] for task in task_ids}
            for harness, task_ids in self._task_ids.items()
        }

    def endings(self) -> Endings:
        """Return how the present evaluation's scored attempts ended."""
        found = [
            (task, attempt)
            for harness, task_ids in self._task_ids.items()
            for task in task_ids
            for attempt in self._attempts_at(harness, task)
        ]
        return Endings(
            ends=dict(Counter(attempt.end for _, attempt in found).most_common()),
            cut=sum(attempt.is_cut for _, attempt in found),
            lowered=dict(Counter(task for task, attempt in found if attempt.is_lowered).most_common()),
        )

    def _attempts_at(self, harness: str, task: str) -> list[_ScoredAttempt]:
        keys = (_AttemptKey(self._version, harness, task, member) for member in range(self._attempts))
        return [self._scored[key] for key in keys if key in self._scored]

    def _harnesses_of(self, source: Source) -> Collection[str]:
        return source.harnesses or self._harnesses

    def _unscored(self, tasks: TaskSet, temperature: float | None) -> Iterator[Assignment]:
        """Yield the attempts that have no score yet. Each task is read only when its turn comes."""
        groups = itertools.count()
        for index in range(len(tasks)):
            task = tasks[index]
            self._next_index = index + 1
            source, _ = locate(tasks, index)
            for harness, group in zip(self._harnesses_of(source), groups, strict=False):
                self._task_ids[harness].append(task.id)
                for member in range(self._attempts):
                    if _AttemptKey(self._version, harness, task.id, member) in self._scored:
                        self.left -= 1
                    else:
                        seed = derive_seed(self._seed, "eval", group, member)
                        yield Assignment(
                            task, harness, "eval", group, member, self._version, seed, temperature=temperature
                        )
