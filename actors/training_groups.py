"""The buffer's training groups, from the choice of their task and harness until a step takes them."""

import functools
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from clawtree.actors.assignment import Assignment
from clawtree.actors.gui.screens import join_lookalikes
from clawtree.actors.schedule import Schedule
from clawtree.bench.task import TaskSet
from clawtree.core.checkpoints import DataPosition
from clawtree.core.records import Group, Rollout, sampled_versions
from clawtree.core.seeds import derive_seed
from clawtree.trainer.settings import AlgorithmSettings


@dataclass(frozen=True)
class TrainingBatch:
    groups: list[Group]
    position: DataPosition
    """Where the data stands once these groups are trained."""


@dataclass
class _OpenGroup:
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
        leftovers: Sequence[Rollout],
    ) -> None:
        self.schedule = schedule
        self.algorithm = algorithm
        self.leftovers: defaultdict[int, Group] = defaultdict(list)
        """By group, until that is opened."""
        self._tasks = tasks
        self._harnesses = harnesses
        self._seed = seed
        self._open: dict[int, _OpenGroup] = {}
        self._replaced = 0
        """Groups with equal scores, since the last step."""
        for rollout in leftovers:
            self.leftovers[rollout.group].append(rollout)

    @property
    def ready_rollouts(self) -> int:
        return sum(len(group.rollouts) for group in list(self._open.values()))

    def open(self, number: int) -> tuple[list[Assignment], list[Rollout]]:
        """For a group that the schedule has admitted: the members to be made, and the leftovers that are the rest."""
        task = self._tasks[task_index(number, len(self._tasks), self._seed)]
        draws = random.Random(derive_seed(self._seed, "harness", number))
        (harness,) = draws.choices(list(self._harnesses), list(self._harnesses.values()))
        self._open[number] = _OpenGroup(self.algorithm.group_size)
        done = {r.member: r for r in self.leftovers.pop(number, []) if (r.task, r.harness) == (task.id, harness)}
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
        join_lookalikes(group.rollouts)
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


def task_index(group: int, count: int, seed: int) -> int:
    """Which of `count` tasks a training group gets. Each is used once before any is used again."""
    epoch, offset = divmod(group, count)
    return _task_order(count, derive_seed(seed, epoch))[offset]


@functools.lru_cache(maxsize=2)
def _task_order(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
