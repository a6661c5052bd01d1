"""Which of the engine's recorded expert choices each row of a forest replays.

A shared row is computed once, but the calls that share it may disagree, by rounding or by a push between them. A
row takes the choices of the first call that sampled from it, or else of the first call that holds it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clawtree.core.records import Rollout


@dataclass(frozen=True)
class Routing:
    choices: np.ndarray
    """[rows, bytes]."""
    known: np.ndarray
    """The other rows are routed by the learner."""

    def of(self, rows: np.ndarray) -> "Routing":
        return Routing(self.choices[rows], self.known[rows])


def choose_routing(rollouts: Sequence[Rollout], call_rows: Sequence[np.ndarray], rows: int) -> Routing:
    """`call_rows` has the rows of each call with a reply, from its first token to the one before its last."""
    recorded: list[bytes] = []
    trained = []
    for rollout in rollouts:
        paths: list[np.ndarray] = []
        for call in rollout.calls:
            path = np.full(call.length, -1)
            if call.parent is not None:
                path[: call.shared] = paths[call.parent][: call.shared]
            path[call.length - 1 - len(call.experts) : -1] = len(recorded) + np.arange(len(call.experts))
            recorded += call.experts
            paths.append(path)
            if call.reply:
                trained.append((path[:-1], len(call.reply)))
    source = np.full(rows, -1)
    for sampled_only in (False, True):
        for own_rows, (path, sampled) in reversed(list(zip(call_rows, trained, strict=True))):
            first = len(path) - sampled if sampled_only else 0
            at = first + np.flatnonzero(path[first:] >= 0)
            source[own_rows[at]] = path[at]
    choices = np.frombuffer(b"".join(map(recorded.__getitem__, source.tolist())), np.uint8).reshape(rows, -1)
    return Routing(choices, source >= 0)
