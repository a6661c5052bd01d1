"""The masks under which a constrained reply was sampled, for the learner to apply again."""

import zlib
from dataclasses import dataclass

import numpy as np

from clawtree.core.records.tokens import Ints

FORCED = -1
"""Stands for a mask that allowed one token alone. Such a token says nothing about the policy, and has no loss."""


@dataclass(frozen=True)
class TokenMasks:
    """A reply's distinct masks, and the one that each of its tokens was sampled under."""

    table: list[bytes]
    """Bit sets over the vocabulary, as `compress_mask` writes them."""
    indices: Ints
    """One entry per reply token: an index into `table`, or `FORCED`."""

    def first(self, count: int) -> "TokenMasks":
        """Return the masks of the first `count` tokens."""
        indices = self.indices[:count]
        return TokenMasks(self.table[: max(indices, default=FORCED) + 1], indices)


def compress_mask(bits: bytes) -> bytes:
    """Compress a bit set in which token 0 is the lowest bit of the first byte."""
    return zlib.compress(bits, 1)


def allowed_tokens(mask: bytes, vocabulary: int) -> np.ndarray:
    """Expand a compressed mask to one boolean per token."""
    bits = np.frombuffer(zlib.decompress(mask), np.uint8)
    return np.unpackbits(bits, count=vocabulary, bitorder="little").view(bool)
