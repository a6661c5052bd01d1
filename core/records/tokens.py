"""Token sequences, held at four bytes a token."""

from array import array
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

Ints: TypeAlias = "array[int]"
Floats: TypeAlias = "array[float]"


def ints(values: Iterable[int] = ()) -> Ints:
    return array("i", values)


def floats(values: Iterable[float] = ()) -> Floats:
    return array("f", values)


def common_prefix(a: "Ints | np.ndarray", b: "Ints | np.ndarray") -> int:
    """The number of leading elements (or rows) that `a` and `b` share."""
    length = min(len(a), len(b))
    if length == 0:
        return 0
    differs = (np.asarray(a[:length]) != np.asarray(b[:length])).reshape(length, -1).any(axis=1)
    return int(differs.argmax()) if differs.any() else length
