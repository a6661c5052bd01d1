"""Which of the engine's recorded expert choices each row of a forest replays.

A shared row is computed once, but the calls that share it may disagree, by rounding or by a weight sync between
them. A row takes the choices of the first call that sampled from it, or else of the first call that holds it. A
request that was in flight during a weight sync reports the choices of the new weights.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clawtree.core.records.rollout import Call, Rollout


@dataclass(frozen=True)
class Routing:
    """The experts that some rows are sent to."""

    choices: np.ndarray
    """The chosen experts of all layers, shaped [rows, bytes]."""
    known: np.ndarray
    """Whether each row has recorded choices. The learner routes the others itself."""

    def of(self, rows: np.ndarray) -> "Routing":
        return Routing(self.choices[rows], self.known[rows])


def choose_routing(rollouts: Sequence[Rollout], last_rows: Callable[[int, int], np.ndarray], rows: int) -> Routing:
    """Pick the recorded choices of each of a forest's rows.

    `last_rows(n, count)` gives the rows that lead up to the last token of the n-th call that has a reply.
    """
    width = next(len(call.experts[0]) for rollout in rollouts for call in rollout.calls if call.experts)
    choices = np.zeros((rows, width), np.uint8)
    claims = np.zeros(rows, np.uint8)  # 0: no record. 1: that of a call which holds the row. 2: which sampled from it.
    records = (record for rollout in rollouts for record in _recorded(rollout.calls))
    for index, (recorded, sampled) in enumerate(records):
        call_rows = last_rows(index, len(recorded))
        claim = np.array([bool(entry) for entry in recorded], np.uint8)
        claim[-sampled:] *= 2
        stronger = np.flatnonzero(claim > claims[call_rows])
        packed = b"".join(recorded[place] for place in stronger.tolist())
        choices[call_rows[stronger]] = np.frombuffer(packed, np.uint8).reshape(-1, width)
        claims[call_rows[stronger]] = claim[stronger]
    return Routing(choices, claims > 0)


def _recorded(calls: Sequence[Call]) -> Iterator[tuple[list[bytes], int]]:
    """Yield, for each call with a reply, the choices that lead up to its last token and the reply's length.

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
