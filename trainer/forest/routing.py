"""Which of the engine's recorded expert choices each row of a forest replays.

A shared row is computed once, but the calls that share it may disagree, by rounding or by a push between them. A
row takes the choices of the first call that sampled from it, or else of the first call that holds it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clawtree.core.records.rollout import Call, Rollout


@dataclass(frozen=True)
class Routing:
    choices: np.ndarray
    """[rows, bytes]."""
    known: np.ndarray
    """The other rows are routed by the learner."""

    def of(self, rows: np.ndarray) -> "Routing":
        return Routing(self.choices[rows], self.known[rows])


def choose_routing(rollouts: Sequence[Rollout], last_rows: Callable[[int, int], np.ndarray], rows: int) -> Routing:
    """`last_rows(n, count)` gives the rows that lead up to the last token of the n-th call that has a reply."""
    width = next(len(call.experts[0]) for rollout in rollouts for call in rollout.calls if call.experts)
    choices, claims = np.zeros((rows, width), np.uint8), np.zeros(rows, np.uint8)
    for index, (recorded, sampled) in enumerate(each for rollout in rollouts for each in _recorded(rollout.calls)):
        at = last_rows(index, len(recorded))
        claim = np.array([bool(entry) for entry in recorded], np.uint8)
        claim[-sampled:] *= 2
        new = np.flatnonzero(claim > claims[at])
        choices[at[new]] = np.frombuffer(b"".join(recorded[n] for n in new.tolist()), np.uint8).reshape(-1, width)
        claims[at[new]] = claim[new]
    return Routing(choices, claims > 0)


def _recorded(calls: Sequence[Call]) -> Iterator[tuple[list[bytes], int]]:
    """For each call with a reply: the choices that lead up to its last token, and how many tokens it sampled.

    A call without a reply is not in the forest, so it hands its choices on. An empty entry is not known.
    """
    unplaced: list[list[bytes]] = []
    for call in calls:
        inherited = []
        if call.parent is not None:
            inherited = unplaced[call.parent]
            inherited = inherited[: max(len(inherited) - (calls[call.parent].length - call.shared), 0)]
        recorded = inherited + [b""] * (call.length - call.shared)
        recorded[-1 - len(call.experts) :] = [*call.experts, b""]
        unplaced.append([] if call.reply else recorded)
        if call.reply:
            yield recorded[:-1], len(call.reply)
