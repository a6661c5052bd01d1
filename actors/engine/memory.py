"""A sequence's keys and values. A long prefix at which sequences part is held once, and read once for all of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

WORTH_SHARING = 256
"""Fewer tokens are copied: that costs less than one more attention call in every step."""
ALIGNMENT = 32
"""Sequences that part within a few tokens of each other then share the same span."""
MAX_SPANS = 4


@dataclass(frozen=True, eq=False)
class Block:
    pairs: Tensor
    """Keys and values, [layers, 2, heads, tokens, size]. They never change."""


@dataclass(frozen=True)
class Span:
    """The first `length` tokens of a block."""

    block: Block
    length: int


@dataclass(eq=False)
class Memory:
    own: Tensor = field(default_factory=lambda: torch.empty(0, 2, 0, 0, 0))
    """Shaped as a block, with room for the tokens that follow the spans."""
    spans: list[Span] = field(default_factory=list)

    @property
    def shared_tokens(self) -> int:
        return sum(span.length for span in self.spans)

    def offer(self, length: int) -> None:
        """Another sequence parts from this one after `length` tokens."""
        cut = _shareable(length - self.shared_tokens)
        if cut and len(self.spans) < MAX_SPANS:
            pairs, self.own = (part.clone() for part in self.own.tensor_split([cut], dim=3))
            self.spans.append(Span(Block(pairs), cut))

    def fork(self, length: int, capacity: int) -> "Memory":
        """A memory for `capacity` tokens, of which the first `length` are this one's."""
        spans, left, source = [], length, self.own
        for span in self.spans:
            if left < span.length:
                cut = _shareable(left)
                spans += [Span(span.block, cut)] if cut else []
                left, source = left - cut, span.block.pairs[:, :, :, cut:]
                break
            spans.append(span)
            left -= span.length
        layers, _, heads, _, size = source.shape
        own = source.new_empty(layers, 2, heads, capacity - length + left, size)
        own[:, :, :, :left] = source[:, :, :, :left]
        return Memory(own, spans)


def held_tokens(memories: Iterable[Memory]) -> int:
    own, blocks = 0, set[Block]()
    for memory in memories:
        own += memory.own.shape[3]
        blocks.update(span.block for span in memory.spans)
    return own + sum(block.pairs.shape[3] for block in blocks)


def _shareable(tokens: int) -> int:
    return tokens - tokens % ALIGNMENT if tokens >= WORTH_SHARING else 0
