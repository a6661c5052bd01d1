"""The experts that a mixture of experts chose for a run of tokens, for the learner to replay."""

from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np


class RoutedExperts(Sequence[bytes]):
    """One row of bytes per token, all in one array.

    They are most of a batch: 384 bytes a token in Qwen3-30B-A3B. Ray hands a NumPy array from its object store to
    each process of a node without copying it.
    """

    def __init__(self, choices: np.ndarray) -> None:
        """Wrap an array of shape [tokens, bytes]."""
        self._choices = choices

    @classmethod
    def of(cls, rows: Sequence[bytes]) -> "RoutedExperts":
        return cls.from_bytes(len(rows), b"".join(rows))

    @classmethod
    def from_bytes(cls, tokens: int, data: bytes) -> "RoutedExperts":
        if not tokens:
            return NO_EXPERTS
        return cls(np.frombuffer(data, np.uint8).reshape(tokens, -1))

    def tobytes(self) -> bytes:
        return self._choices.tobytes()

    def __len__(self) -> int:
        return len(self._choices)

    def __iter__(self) -> Iterator[bytes]:
        return map(np.ndarray.tobytes, self._choices)

    @overload
    def __getitem__(self, index: int) -> bytes: ...

    @overload
    def __getitem__(self, index: slice) -> "RoutedExperts": ...

    def __getitem__(self, index: int | slice) -> "bytes | RoutedExperts":
        """A slice is a copy, which keeps nothing else alive."""
        chosen = self._choices[index]
        if isinstance(index, int):
            return chosen.tobytes()
        return RoutedExperts(chosen.copy()) if len(chosen) else NO_EXPERTS

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RoutedExperts) and np.array_equal(self._choices, other._choices)

    def __hash__(self) -> int:
        return hash(self.tobytes())

    def __repr__(self) -> str:
        return f"RoutedExperts({len(self)} tokens)"


NO_EXPERTS = RoutedExperts(np.empty((0, 0), np.uint8))
