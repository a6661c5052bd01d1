"""The buffer of `harness=external` without `tasks=`, where clients name their own tasks.

The schedule admits groups as ever, and each gets its name from the first rollout that is opened in it. A client may
never fill a group, and the learner waits for every admitted one. So a group that has stalled is closed as it is:

    group_size=4, and room for 2 groups

    open a, a, a   group 0 is a's
    open b         group 1 is b's
    open c         waits. Group 0 then trains with 3 rollouts. Group 1 has too few, and gives way to c.
    open b         begins a new group, which b's earlier rollout joins if it is still fresh enough
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.training_groups import TrainingBatch
from clawtree.actors.harness.settings import EXTERNAL
from clawtree.actors.rollout.external.buffer import ExternalBuffer, GroupName
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.records.outline import Outline, outline_of
from clawtree.core.storage.rollout_log import PackedRollout
from clawtree.trainer.selection import is_trainable
from clawtree.trainer.settings import AlgorithmSettings

STALL_S = 15.0
"""How long nobody may work on a group while both the learner and a client wait."""
ABSENCE_S = 900.0
"""How long nobody may work on a group that could train, while the learner alone waits."""
POLL_S = 0.25
MAX_WAITING_NAMES = 10_000


@dataclass
class _NamedGroup:
    """An admitted group that has got its name."""

    name: GroupName
    active_at: float = field(default_factory=time.monotonic)
    """When one of its rollouts last began or ended."""
    usable: list[Outline] = field(default_factory=list)


class NamedGroupsBuffer(ExternalBuffer):
    """An `ExternalBuffer` whose task set is one placeholder, which the clients' names replace."""

    def __init__(self, *arguments: Any, stall_s: float = STALL_S, absence_s: float = ABSENCE_S, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._stall_s = stall_s
        self._absence_s = absence_s
        self._named: dict[int, _NamedGroup] = {}
        self._left_over: dict[GroupName, list[Outline]] = {}
        """The rollouts of closed groups that were too small, which wait for another group of their name."""
        self._waiting_clients = 0
        self._has_warned = False

    async def start_training(  # type: ignore[override]
        self,
        tasks: TaskSet,
        schedule: Schedule,
        algorithm: AlgorithmSettings,
        *,
        reusable: list[Outline],
        **options: Any,
    ) -> None:
        """Begin to admit groups. A group with `reusable` rollouts has their name again."""
        placeholder = tasks.about(0).id
        kept = []
        for rollout in reusable:
            name = GroupName(rollout.task, rollout.harness)
            if self._named.setdefault(rollout.group, _NamedGroup(name)).name == name:
                kept.append(replace(rollout, task=placeholder, harness=EXTERNAL))
        await super().start_training(tasks, schedule, algorithm, reusable=kept, **options)

    async def hand_out(
        self, worker: str, name: GroupName | None, wait_s: float
    ) -> Assignment | Literal["ended"] | None:
        self._waiting_clients += 1
        try:
            return await super().hand_out(worker, name, wait_s)
        finally:
            self._waiting_clients -= 1

    async def accept(self, ticket: str, rollout: Outline, packed: PackedRollout | None = None) -> Sequence[str]:
        if ticket in self._held:
            self._named[rollout.group].active_at = time.monotonic()
        return await super().accept(ticket, rollout, packed)

    async def take(self) -> TrainingBatch:
        """Wait for the next step's groups, and meanwhile close those that have stalled."""
        taking = asyncio.create_task(super().take())
        try:
            while not (await asyncio.wait([taking], timeout=POLL_S))[0]:
                if self._close_stalled_groups():
                    await self._notify()
        finally:
            taking.cancel()
        self._forget_what_is_over()
        return taking.result()

    def _next_for(self, name: GroupName | None) -> Assignment | None:
        assert name is not None
        while self._training:
            seat = self._free_seat(name)
            if seat:
                self._queue.remove(seat)
                self._named[seat.group].active_at = time.monotonic()
                return replace(seat, task=replace(seat.task, id=name.task), harness=name.harness)
            unnamed = next((each.group for each in self._queue if each.group not in self._named), None)
            if unnamed is not None:
                self._give_name(unnamed, name)
            elif not self._open_next_group():
                break
        return None

    def _free_seat(self, name: GroupName) -> Assignment | None:
        groups = {number for number, group in self._named.items() if group.name == name}
        return next((each for each in self._queue if each.group in groups), None) if groups else None

    def _give_name(self, number: int, name: GroupName) -> None:
        """Name a group, and seat the rollouts that are left over under that name."""
        self._named[number] = _NamedGroup(name)
        seats = [each for each in self._queue if each.group == number]
        left_over = self._left_over.pop(name, [])
        if len(left_over) > len(seats):
            self._left_over[name] = left_over[len(seats) :]
        for seat, rollout in zip(seats, left_over, strict=False):
            if self._groups.schedule.backdate(number, min(rollout.sampled_versions)):
                self._queue.remove(seat)
                self._settle(replace(rollout, group=number, member=seat.member))
                self._changed.notify_all()

    def _settle(self, rollout: Outline) -> None:
        group = self._named[rollout.group]
        rollout = replace(rollout, task=group.name.task, harness=group.name.harness)
        if not rollout.fault and is_trainable(rollout, self._groups.algorithm):
            group.usable.append(rollout)
        super()._settle(rollout)
        if not self._groups.is_open(rollout.group):
            self._give_up(rollout.group)

    def _close_stalled_groups(self) -> bool:
        """Close the groups that have free seats and no work for too long. Return whether there were any."""
        running = {assignment.group for _, assignment in self._held.values()}
        closed = False
        for number in sorted(({each.group for each in self._queue} - running) & self._named.keys()):
            group = self._named[number]
            idle_s = time.monotonic() - group.active_at
            is_in_the_way = self._waiting_clients and idle_s >= self._stall_s
            is_abandoned = len(group.usable) >= self._groups.algorithm.min_group and idle_s >= self._absence_s
            if is_in_the_way or is_abandoned:
                self._close_group(number, group)
                closed = True
        return closed

    def _close_group(self, number: int, group: _NamedGroup) -> None:
        algorithm = self._groups.algorithm
        why_replaced = None
        for seat in [each for each in self._queue if each.group == number]:
            self._queue.remove(seat)
            why_replaced = self._groups.settle(outline_of(seat.new_rollout()), usable=False)
        if why_replaced:
            self._give_up(number)
        if why_replaced == "zero variance":
            self._status.flat_groups += 1
        elif why_replaced == "too small":
            self._status.dropped_groups += 1
        if group.usable and not self._has_warned:
            self._has_warned = True
            self._warnings.append(
                f"The group of task {group.name.task[:100]!r} stalled at {len(group.usable)} of "
                f"algorithm.group_size={algorithm.group_size} rollouts, and was closed. Training is faster if that "
                "many are opened under each task in a row."
            )

    def _give_up(self, number: int) -> None:
        """Forget a group that has given way. If it was too small, its rollouts wait for another."""
        group = self._named.pop(number)
        if 0 < len(group.usable) < self._groups.algorithm.min_group:
            self._left_over[group.name] = [*self._left_over.get(group.name, []), *group.usable]
        if len(self._left_over) >= MAX_WAITING_NAMES:
            self._stop_for(
                f"{len(self._left_over):,} tasks have too few rollouts to form a group; open algorithm.group_size "
                "rollouts under one `task`, or use algorithm=ppo, which needs no groups"
            )

    def _forget_what_is_over(self) -> None:
        """Free the groups that a step has taken, and the left-over rollouts that no later step could train on."""
        groups = self._groups
        self._named = {
            number: group
            for number, group in self._named.items()
            if groups.is_open(number) or number in groups.reusable
        }
        oldest = groups.schedule.version + 1 - groups.algorithm.max_staleness
        self._left_over = {
            name: rollouts
            for name, rollouts in self._left_over.items()
            if any(min(rollout.sampled_versions) >= oldest for rollout in rollouts)
        }
