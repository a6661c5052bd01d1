"""Which groups may start, and which train next, so that no trained token is older than `max_staleness`.

Steps count from 0 here, one below the numbers that a user sees, so that step s trains policy version s.

A group admitted at version v is due by step v + max_staleness. Admission keeps no
more groups in flight than those steps can take, and a step leaves a group behind only if it can still be met.

With 2 groups per step and `max_staleness=1`, at step 0:

    admit   groups 0, 1, 2 and 3, all due by step 1; a fifth must wait
    take    once 0 and 2 have finished, [0, 2]; 1 and 3 can still train in step 1
    admit   at version 1, groups 4 and 5, due by step 2
    take    waits for 1 and 3, even if 4 and 5 finish first
"""

from clawtree.core.storage.checkpoints import DataPosition


class Schedule:
    """The bound on how far off-policy training may run. It knows groups only by their numbers."""

    def __init__(self, groups_per_step: int, max_staleness: int, step: int, steps: int, position: DataPosition) -> None:
        self.version = step
        """The version that the engine samples from."""
        self._size = groups_per_step
        self._max_staleness = max_staleness
        self._step = step
        self._steps = steps
        self._admitted = position.admitted
        self._to_repeat = list(position.untrained)
        self._due: dict[int, int] = {}
        """The last step for each group in flight, earliest first."""
        self._finished: set[int] = set()
        self._must_wait = False
        """Whether `take` has found no batch, and no group has finished, been dropped or moved since."""

    @property
    def step(self) -> int:
        """The number of steps whose batches are taken."""
        return self._step

    @property
    def position(self) -> DataPosition:
        """The position in the data, as a checkpoint stores it."""
        return DataPosition(self._admitted, sorted([*self._due, *self._to_repeat]))

    def coming(self, count: int) -> list[int]:
        """Return the numbers of the next groups to be admitted, as far as the remaining steps need them."""
        count = max(min(count, (self._steps - self._step) * self._size - len(self._due)), 0)
        return [*self._to_repeat, *range(self._admitted, self._admitted + count)][:count]

    def admit(self) -> int | None:
        """Return the number of a group that may start now."""
        due = min(self.version + self._max_staleness, self._steps - 1)
        if len(self._due) >= (due + 1 - self._step) * self._size:
            return None
        if self._to_repeat:
            group = self._to_repeat.pop(0)
        else:
            group = self._admitted
            self._admitted += 1
        self._due[group] = due
        return group

    def backdate(self, group: int, version: int) -> bool:
        """Make an admitted group due as if it began at `version`, unless it could then not be met."""
        if version + self._max_staleness >= self._due[group]:
            return True
        dues = self._due | {group: version + self._max_staleness}
        ordered = dict(sorted(dues.items(), key=lambda item: item[1]))
        if any(rank >= (due + 1 - self._step) * self._size for rank, due in enumerate(ordered.values())):
            return False
        self._due = ordered
        self._must_wait = False
        return True

    def finish(self, group: int) -> None:
        self._finished.add(group)
        self._must_wait = False

    def drop(self, group: int) -> None:
        """Give up a group, so that its place goes to a new one."""
        del self._due[group]
        self._must_wait = False

    def take(self) -> list[int] | None:
        """Return the next step's groups, or nothing while the step must wait."""
        if self._must_wait or len(self._finished) < self._size:
            return None
        batch = [group for group in self._due if group in self._finished][: self._size]
        chosen = set(batch)
        left = [due for group, due in self._due.items() if group not in chosen]
        if any(rank >= (due - self._step) * self._size for rank, due in enumerate(left)):
            self._must_wait = True
            return None
        for group in batch:
            del self._due[group]
            self._finished.remove(group)
        self._step += 1
        return batch
