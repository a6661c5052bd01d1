"""A sequence's states in the recurrent layers of a hybrid model.

Keys and values can be cut to any prefix, but a state cannot be taken back to an earlier token. So a sequence keeps
*snapshots* of its state where other requests are likely to part from it.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

MAX_SNAPSHOTS = 4

State = Mapping[Hashable, Tensor]
"""The tensors of all recurrent layers behind one token. They are never changed in place, so sequences share them."""


@dataclass(eq=False)
class States:
    """A sequence's present state and its snapshots."""

    present: State = field(default_factory=dict)
    snapshots: dict[int, State] = field(default_factory=dict)
    """The earlier states, by the number of tokens before each."""
    stops: set[int] = field(default_factory=set)
    """The lengths at which a snapshot is still to be taken."""

    def snapshot(self, length: int) -> None:
        """Keep the present state. The first snapshots outlast later ones, since most requests share those."""
        self.stops.discard(length)
        # A decoding step's states are views of one tensor for the whole batch, which a snapshot must not keep alive.
        self.present = {key: tensor.clone() for key, tensor in self.present.items()}
        self.snapshots[length] = self.present
        if len(self.snapshots) > MAX_SNAPSHOTS:
            del self.snapshots[sorted(self.snapshots)[MAX_SNAPSHOTS // 2]]

    def latest(self, length: int) -> int:
        """Return the longest prefix of at most `length` tokens that has a snapshot, or else 0."""
        return max((each for each in self.snapshots if each <= length), default=0)

    def prefix(self, length: int) -> "States":
        """Return the states of a sequence that goes on from the snapshot at `length`."""
        earlier = {each: state for each, state in self.snapshots.items() if each <= length}
        return States(self.snapshots[length], earlier)
