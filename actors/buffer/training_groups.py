"""The buffer's training groups, from the choice of their task and harness until a step takes them."""

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.task_draws import TaskDraws
from clawtree.actors.buffer.task_order import TaskOrder
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.records.rollout import Group, Rollout, sampled_versions
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.gui_agent.anchors import merge_perceptual_matches
from clawtree.trainer.settings import AlgorithmSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingBatch:
    """The groups that one step trains on."""

    groups: list[Group]
    position: DataPosition
    """Where the data stands once these groups are trained."""


@dataclass
class _OpenGroup:
    task: str
    waiting_for: int
    rollouts: Group = field(default_factory=list)


class TrainingGroups:
    """The groups that the schedule has admitted, and that no step has taken yet.

    A group's number alone decides its task, harness and seeds, so a resumed run draws the same ones. Without `draws`,
    no task is set aside.
    """

    def __init__(
        self,
        tasks: TaskSet,
        harnesses: Mapping[str, float],
        seed: int,
        schedule: Schedule,
        algorithm: AlgorithmSettings,
        reusable: Sequence[Rollout],
        order: TaskOrder | None = None,
        draws: TaskDraws | None = None,
    ) -> None:
        self.draws = draws
        self.schedule = schedule
        self.algorithm = algorithm
        self.reusable: defaultdict[int, Group] = defaultdict(list)
        """An earlier launch's stored rollouts, by group, until that group is opened."""
        self._tasks = tasks
        self._order = order or TaskOrder(len(tasks), seed)
        self._harnesses = harnesses
        self._seed = seed
        self._open: dict[int, _OpenGroup] = {}
        self._replaced = 0
        """The zero-variance groups that dynamic sampling has replaced since the last step."""
        for rollout in reusable:
            self.reusable[rollout.group].append(rollout)

    @property
    def ready_rollouts(self) -> int:
        return sum(len(group.rollouts) for group in list(self._open.values()))

    @property
    def all_set_aside(self) -> bool:
        return self.draws is not None and self.draws.refused >= len(self._tasks)

    def is_open(self, number: int) -> bool:
        return number in self._open

    def open(self, number: int) -> tuple[list[Assignment], list[Rollout]]:
        """Return an admitted group's members that are to be made, and the stored ones that are the rest.

        A group whose task is gone or set aside has none, and gives way to a new one.
        """
        task = self._draw(number)
        if task is None:
            self.reusable.pop(number, None)
            self.schedule.drop(number)
            return [], []
        generator = random.Random(derive_seed(self._seed, "harness", number))
        (harness,) = generator.choices(list(self._harnesses), list(self._harnesses.values()))
        self._open[number] = _OpenGroup(task.id, self.algorithm.group_size)
        done = {r.member: r for r in self.reusable.pop(number, []) if (r.task, r.harness) == (task.id, harness)}
        wanted = []
        reused = []
        for member in range(self.algorithm.group_size):
            if member in done and self.schedule.backdate(number, min(sampled_versions(done[member]))):
                reused.append(done[member])
            else:
                seed = derive_seed(self._seed, "train", number, member)
                wanted.append(Assignment(task, harness, "train", number, member, self.schedule.version, seed))
        log.debug("Group %d is task %s through %s, with %d stored rollouts", number, task.id, harness, len(reused))
        return wanted, reused

    def settle(self, rollout: Rollout, usable: bool) -> Literal["too small", "zero variance"] | None:
        """Take a member's last try. If its group then gives way to a new one, return why."""
        group = self._open[rollout.group]
        group.waiting_for -= 1
        if usable:
            for call in rollout.calls:
                # They arrive as views of Ray's object store, which has no room to pin the waiting batches too.
                call.experts = call.experts[:]
            group.rollouts.append(rollout)
        if group.waiting_for:
            return None
        merge_perceptual_matches(group.rollouts)
        if len(group.rollouts) < self.algorithm.min_group:
            self._drop(rollout.group)
            return "too small"
        if self._replaced < self.algorithm.replace_flat and self.algorithm.has_zero_variance(group.rollouts):
            self._replaced += 1
            self._drop(rollout.group)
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
        groups = [sorted(self._open.pop(number).rollouts, key=lambda rollout: rollout.member) for number in numbers]
        return TrainingBatch(groups, self.schedule.position)

    def withdraw(self, task: str) -> None:
        """Let the task's unfinished groups give way to new ones."""
        for number, group in list(self._open.items()):
            if group.task == task and group.waiting_for:
                self._drop(number)

    def _draw(self, number: int) -> Task | None:
        """Return a group's task, unless that has been removed or is set aside."""
        index = self._order.index(number)
        if index is None:
            return None
        if self.draws is None:
            return self._tasks[index]
        if self.draws.refused and self.draws.is_refused(self._tasks.about(index).id):
            return None
        task = self._tasks[index]
        return task if self.draws.admit(task) else None

    def _drop(self, number: int) -> None:
        log.debug("Group %d gives way to a new one", number)
        self.schedule.drop(number)
        del self._open[number]
