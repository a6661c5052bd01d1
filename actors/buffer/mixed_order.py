"""The order of several sources' tasks. The sources take turns, so that each has its share of the groups."""

from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from clawtree.actors.buffer.task_order import GroupResult, Order


class SourceTurns:
    """Which source each training group gets. With weights of 3 and 1, the turns are 0, 0, 1, 0, 0, 0, 1, 0..."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._weights = weights
        self._counts = [0] * len(weights)
        self._sources = array("i")
        self._numbers = array("q")

    def turn(self, group: int) -> tuple[int, int]:
        """Return a group's source, and its number among that source's groups."""
        while len(self._sources) <= group:
            source = min(range(len(self._weights)), key=lambda each: (self._counts[each] + 0.5) / self._weights[each])
            self._sources.append(source)
            self._numbers.append(self._counts[source])
            self._counts[source] += 1
        return self._sources[group], self._numbers[group]

    def count(self, source: int, groups: int) -> int:
        """Return how many of the first `groups` are a source's."""
        self.turn(groups)
        return self._sources[:groups].count(source)


class MixedOrder(Order):
    """The `Order` of a `Mixture`. Each source has an order of its own, and so its own epochs."""

    def __init__(self, turns: SourceTurns, orders: Sequence[Order], sizes: Sequence[int]) -> None:
        self._turns = turns
        self._orders = orders
        self._starts = [0, *accumulate(sizes)]

    def index(self, group: int) -> int | None:
        source, number = self._turns.turn(group)
        index = self._orders[source].index(number)
        return None if index is None else self._starts[source] + index

    def peek(self, group: int) -> int | None:
        source, number = self._turns.turn(group)
        index = self._orders[source].peek(number)
        return None if index is None else self._starts[source] + index

    def observe(self, group: int, result: GroupResult) -> None:
        source, number = self._turns.turn(group)
        self._orders[source].observe(number, result)

    def finish_step(self, step: int) -> dict[str, float]:
        metrics = Counter[str]()
        for order in self._orders:
            metrics.update(order.finish_step(step))
        return dict(metrics)
