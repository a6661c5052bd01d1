"""The time that a rollout has spent waiting for the model, which its agent's clock leaves out."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from clawtree.proxy.chat import ApiError


class WaitingTime:
    """The time during which at least one call waited.

    A refused call does not count. It uses no turn, so a loop of them would stop the agent's clock for ever.
    """

    def __init__(self) -> None:
        self._starts: list[float] = []
        """The start of each wait that goes on."""
        self._spans: list[tuple[float, float]] = []
        """The start and end of each finished wait."""

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count the time within this context as waiting."""
        start = time.monotonic()
        self._starts.append(start)
        refused = False
        try:
            yield
        except ApiError:
            refused = True
            raise
        finally:
            self._starts.remove(start)
            if not refused:
                self._spans.append((start, time.monotonic()))

    def seconds(self) -> float:
        now = time.monotonic()
        total = 0.0
        counted_until = 0.0
        for start, end in sorted([*self._spans, *((start, now) for start in self._starts)]):
            total += max(end - max(start, counted_until), 0)
            counted_until = max(counted_until, end)
        return total
