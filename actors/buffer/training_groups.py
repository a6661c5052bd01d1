"""The buffer's training groups, from the choice of their task and harness until a step takes them."""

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


@dataclass(frozen=True)
class TrainingBatch:
    groups: list[Group]
    position: DataPosition
    """Where the data stands once these groups are trained."""


@dataclass
class _OpenGroup:
    task: str
    waiting_for: int
    rollouts: Group = field(default_factory=list)


class TrainingGroups:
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
        """Without `draws`, no task is set aside."""
        self.draws = draws
        self.schedule = schedule
        self.algorithm = algorithm
        self.reusable: defaultdict[int, Group] = defaultdict(list)
        """By group, until that is opened."""
        self._tasks = tasks
        self._order = order or TaskOrder(len(tasks), seed)
        self._harnesses = harnesses
        self._seed = seed
        self._open: dict[int, _OpenGroup] = {}
        self._replaced = 0
        """Groups with equal scores, since the last step."""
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
        """Return an admitted group's members that are to be made, and the leftovers that are the rest.

        A group whose task is gone or set aside has none, and gives way to a new one.
        """
        task = self._draw(number)
        if task is None:
            self.reusable.pop(number, None)
            self.schedule.drop(number)
            return [], []
        draws = random.Random(derive_seed(self._seed, "harness", number))
        (harness,) = draws.choices(list(self._harnesses), list(self._harnesses.values()))
        self._open[number] = _OpenGroup(task.id, self.algorithm.group_size)
        done = {r.member: r for r in self.reusable.pop(number, []) if (r.task, r.harness) == (task.id, harness)}
        wanted, reused = [], []
        for member in range(self.algorithm.group_size):
            if member in done and self.schedule.backdate(number, min(sampled_versions(done[member]))):
                reused.append(done[member])
            else:
                seed = derive_seed(self._seed, "train", number, member)
                wanted.append(Assignment(task, harness, "train", number, member, self.schedule.version, seed))
        return wanted, reused

    def settle(self, rollout: Rollout, usable: bool) -> Literal["small", "flat"] | None:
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
            return "small"
        if self._replaced < self.algorithm.replace_flat and is_flat(group.rollouts, self.algorithm):
            self._replaced += 1
            self._drop(rollout.group)
            return "flat"
        self.schedule.finish(rollout.group)
        return None

    def take(self) -> TrainingBatch | None:
        """The next step's, or nothing while the step must wait."""
        if (numbers := self.schedule.take()) is None:
            return None
        self._replaced = 0
        groups = [sorted(self._open.pop(number).rollouts, key=lambda rollout: rollout.member) for number in numbers]
        return TrainingBatch(groups, self.schedule.position)

    def withdraw(self, task: str) -> None:
        """Let the task's unfinished groups give way to new ones."""
        for number, group in list(self._open.items()):
            if group.task == task and group.waiting_for:
                self._drop(number)

    def _draw(self, number: int) -> Task | None:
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
        self.schedule.drop(number)
        del self._open[number]


def is_flat(group: Group, algorithm: AlgorithmSettings) -> bool:
    """Whether it may be replaced. Equal scores still give a gradient where a GUI agent's steps count."""
    if len({each.score for each in group}) > 1:
        return False
    steps = [call.step for each in group for call in each.calls if call.step]
    if steps and algorithm.name == "gigpo":
        from clawtree.trainer.algorithms.gigpo import advantages  # Few buffers need PyTorch.

        return not advantages(group, algorithm).any()
    return all(step.reward is None for step in steps)
