"""The buffer's training groups, from the choice of their task and harness until a step takes them."""

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.hints.hints import Hints
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.task_draws import TaskDraws
from clawtree.actors.buffer.task_order import GroupResult, Order, TaskOrder
from clawtree.bench.tasks.choosing import unreadable_row
from clawtree.bench.tasks.mixture import Mixture, locate, source_name, sources_of
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.errors import InputError
from clawtree.core.records.outline import Outline
from clawtree.core.records.rollout import Group
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.rollout_log import read_rollout
from clawtree.gui_agent.anchors import merge_perceptual_matches
from clawtree.trainer.algorithms.algorithm import has_equal_rewards
from clawtree.trainer.settings import AlgorithmSettings

MAX_REFUSED_IN_A_ROW = 5000
"""A run stops once this many draws in a row are set aside, and does not go through the rest of a large table."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingBatch:
    """The groups that one step trains on, as outlines. Their tokens are in the run folder."""

    groups: list[list[Outline]]
    position: DataPosition
    """Where the data stands once these groups are trained."""
    metrics: dict[str, float] = field(default_factory=dict)
    """What the step's line of metrics.jsonl says of the tasks that were drawn."""


@dataclass
class _OpenGroup:
    """An admitted group, with its usable rollouts so far."""

    task: str
    waiting_for: int
    rollouts: list[Outline] = field(default_factory=list)
    has_gradient: bool = False
    """Whether it gives a gradient, which is known once it has finished."""


class TrainingGroups:
    """The groups that the schedule has admitted, and that no step has taken yet.

    A group's number and `order` decide its task, harness and seeds, so a resumed run draws the same ones. Without
    `draws`, no task is set aside.
    """

    def __init__(
        self,
        run_dir: Path,
        tasks: TaskSet,
        harnesses: Mapping[str, float],
        seed: int,
        schedule: Schedule,
        algorithm: AlgorithmSettings,
        reusable: Sequence[Outline],
        order: Order | None = None,
        draws: TaskDraws | None = None,
        hints: Hints | None = None,
    ) -> None:
        self.draws = draws
        self.schedule = schedule
        self.algorithm = algorithm
        self.reusable: defaultdict[int, list[Outline]] = defaultdict(list)
        """An earlier launch's stored rollouts, by group, until that group is opened."""
        self._run_dir = run_dir
        self._tasks = tasks
        self._order = order or TaskOrder(len(tasks), seed)
        self._hints = hints
        self._harnesses = harnesses
        self._seed = seed
        self._open: dict[int, _OpenGroup] = {}
        self._replaced = 0
        """The zero-variance groups that dynamic sampling has replaced since the last step."""
        self._refused_in_a_row = 0
        for rollout in reusable:
            self.reusable[rollout.group].append(rollout)

    @property
    def ready_rollouts(self) -> int:
        return sum(len(group.rollouts) for group in list(self._open.values()))

    def explain_no_tasks(self) -> str | None:
        """Return why the run must stop, if all of a source's tasks are set aside."""
        if self.draws is None or not self.draws.refused:
            return None
        for source in sources_of(self._tasks):
            if self.draws.has_refused_all(source):
                return self.draws.explain_all_refused(source.name, f"{source.name} training tasks".strip())
        if self._refused_in_a_row >= MAX_REFUSED_IN_A_ROW:
            return self.draws.explain_all_refused("", "of the latest training tasks")
        return None

    def coming(self, count: int) -> list[tuple[TaskSet, int]]:
        """Return the likely tasks of the next groups, each as its set and index, without drawing them."""
        indices = map(self._order.peek, self.schedule.coming(count))
        return [(self._tasks, index) for index in indices if index is not None]

    def is_open(self, number: int) -> bool:
        return number in self._open

    def open(self, number: int) -> tuple[list[Assignment], list[Outline]]:
        """Return an admitted group's members that are to be made, and the stored ones that are the rest.

        A group whose task is gone or set aside has none, and gives way to a new one.
        """
        index = self._order.index(number)
        task = None if index is None else self._draw(index)
        if index is None or task is None:
            self._refused_in_a_row += 1
            self.reusable.pop(number, None)
            self.schedule.drop(number)
            self._order.observe(number, GroupResult())
            return [], []
        if not (self.draws and self.draws.needs_probes(task.id)):
            self._refused_in_a_row = 0
        source = locate(self._tasks, index)[0]
        shares = source.harnesses or self._harnesses
        generator = random.Random(derive_seed(self._seed, "harness", number))
        (harness,) = generator.choices(list(shares), list(shares.values()))
        self._open[number] = _OpenGroup(task.id, self.algorithm.group_size)
        stored = [each for each in self.reusable.pop(number, []) if (each.task, each.harness) == (task.id, harness)]
        hint = self._hints.open(number, task, source.name, harness, stored) if self._hints else None
        start = (hint.share, hint.source) if hint else (0.0, "")
        done = {each.member: each for each in stored if (each.hint, each.hint_source) == start}
        wanted = []
        reused = []
        for member in range(self.algorithm.group_size):
            if member in done and self.schedule.backdate(number, min(done[member].sampled_versions)):
                reused.append(done[member])
            else:
                seed = derive_seed(self._seed, "train", number, member)
                version = self.schedule.version
                wanted.append(Assignment(task, harness, "train", number, member, version, seed, hint=hint))
        log.debug("Group %d is task %s through %s, with %d stored rollouts", number, task.id, harness, len(reused))
        return wanted, reused

    def settle(self, rollout: Outline, usable: bool) -> Literal["too small", "zero variance"] | None:
        """Take a member's last try. If its group then gives way to a new one, return why."""
        group = self._open[rollout.group]
        group.waiting_for -= 1
        self._refused_in_a_row = 0
        if self._hints:
            self._hints.settle(rollout)
        if usable:
            # They arrive as views of Ray's object store, which has no room to pin the waiting batches too.
            rollout.experts = [experts[:] for experts in rollout.experts]
            group.rollouts.append(rollout)
        if group.waiting_for:
            return None
        group.rollouts.sort(key=lambda rollout: rollout.member)
        if len(group.rollouts) < self.algorithm.min_group:
            self._drop(rollout.group)
            return "too small"
        group.has_gradient = not self._has_zero_variance(group.rollouts)
        if self._replaced < self.algorithm.replace_flat and not group.has_gradient:
            self._replaced += 1
            self._drop(rollout.group, _scores(group.rollouts))
            return "zero variance"
        self.schedule.finish(rollout.group)
        return None

    def take(self) -> TrainingBatch | None:
        """Return the next step's batch, or nothing while the step must wait."""
        numbers = self.schedule.take()
        if numbers is None:
            return None
        log.debug("The next batch is groups %s", numbers)
        self._replaced = 0
        signals = [self._open[number].has_gradient for number in numbers]
        groups = [self._open.pop(number).rollouts for number in numbers]
        for number, group, has_gradient in zip(numbers, groups, signals, strict=True):
            self._order.observe(number, GroupResult(_scores(group), has_gradient))
        metrics = self._order.finish_step(self.schedule.step)
        if self._hints:
            metrics |= self._hints.finish_step(self.schedule.step, numbers)
        if isinstance(self._tasks, Mixture):
            metrics |= _describe_sources(groups, signals)
        return TrainingBatch(groups, self.schedule.position, metrics)

    def withdraw(self, task: str) -> None:
        """Let the task's unfinished groups give way to new ones."""
        for number, group in list(self._open.items()):
            if group.task == task and group.waiting_for:
                self._refused_in_a_row += 1
                self._drop(number)

    def _has_zero_variance(self, group: list[Outline]) -> bool:
        """Ask the algorithm. It gets whole rollouts only if it may look at them: at GUI steps, or by a user's test."""
        algorithm = self.algorithm
        has_shipped_test = algorithm.is_shipped or algorithm.load().has_zero_variance is has_equal_rewards
        if has_shipped_test and not any(rollout.has_steps for rollout in group):
            return algorithm.has_zero_variance([rollout.stand_in() for rollout in group])
        rollouts = [read_rollout(self._run_dir, outline) for outline in group]
        complete_group(rollouts, group)
        return algorithm.has_zero_variance(rollouts)

    def _draw(self, index: int) -> Task | None:
        """Return a task, unless it is set aside. That is also the lot of a table's row that cannot be read."""
        if self.draws is None:
            return self._tasks[index]
        try:
            if self.draws.refused and self.draws.is_refused(self._tasks.about(index).id):
                return None
            task = self._tasks[index]
        except InputError as error:
            source, offset = locate(self._tasks, index)
            row = unreadable_row(source.tasks, offset, error)
            self.draws.refuse_unreadable(source.full_id(row.id), row.detail)
            return None
        return task if self.draws.admit(task) else None

    def _drop(self, number: int, scores: Sequence[float] = ()) -> None:
        log.debug("Group %d gives way to a new one", number)
        self.schedule.drop(number)
        self._order.observe(number, GroupResult(scores))
        if self._hints:
            self._hints.drop(number)
        del self._open[number]


def complete_group(group: Group, outlines: Sequence[Outline]) -> None:
    """Give a group that was read from the log what the log lacks: its routed experts, and its merged anchors.

    A rollout that was left over from another group takes the seat that its outline has.
    """
    for rollout, outline in zip(group, outlines, strict=True):
        rollout.group = outline.group
        rollout.member = outline.member
        for call, experts in zip(rollout.calls, outline.experts, strict=False):
            call.experts = experts
    merge_perceptual_matches(group)


def _scores(group: list[Outline]) -> list[float]:
    """Return the scores that the model earned alone, which a hinted rollout's is not."""
    return [rollout.score or 0.0 for rollout in group if not rollout.hint]


def _describe_sources(groups: Sequence[list[Outline]], signals: Sequence[bool]) -> dict[str, float]:
    """Return the metrics of each source that has groups in a batch. `signals` say which groups give a gradient."""
    metrics: dict[str, float] = {}
    for name in sorted({source_name(group[0].task) for group in groups}):
        own = [number for number, group in enumerate(groups) if source_name(group[0].task) == name]
        rollouts = [rollout for number in own for rollout in groups[number]]
        calls = sum(rollout.call_count for rollout in rollouts)
        if scores := _scores(rollouts):
            metrics[f"source/{name}/reward"] = fmean(scores)
        metrics |= {
            f"source/{name}/rollouts": len(rollouts),
            f"source/{name}/reply_length": sum(rollout.reply_tokens for rollout in rollouts) / calls,
            f"source/{name}/signal_fraction": fmean(signals[number] for number in own),
        }
    return metrics
