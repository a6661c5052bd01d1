"""Where a sequence's keys and values lie in the KV cache. A long prefix at which sequences part is held once."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from clawtree.actors.engine.embedded.kv_cache import Extent

WORTH_SHARING = 256
"""Fewer tokens are copied: that costs less than one more attention call in every step."""
ALIGNMENT = 32
"""Sequences that part within a few tokens of each other then share the same span."""
MAX_SPANS = 4


@dataclass(frozen=True)
class Span:
    """The first `length` tokens of a shared extent, whose keys and values never change."""

    extent: Extent
    length: int


@dataclass(eq=False)
class Memory:
    own: Extent = field(default_factory=Extent)
    """The room for the tokens that follow the spans."""
    spans: list[Span] = field(default_factory=list)

    @property
    def shared_tokens(self) -> int:
        return sum(span.length for span in self.spans)

    def offer(self, length: int) -> None:
        """Make the first `length` tokens shareable, since another sequence parts from this one after them."""
        cut = _shareable(length - self.shared_tokens)
        if cut and len(self.spans) < MAX_SPANS:
            self.spans.append(Span(Extent(self.own.start, cut), cut))
            self.own = Extent(self.own.start + cut, self.own.length - cut)

    def prefix(self, length: int) -> tuple[list[Span], Extent]:
        """Return the first `length` tokens, as spans that another sequence can share and a rest that it must copy."""
        spans: list[Span] = []
        left = length
        for span in self.spans:
            if left < span.length:
                if cut := _shareable(left):
                    spans.append(Span(span.extent, cut))
                return spans, Extent(span.extent.start + cut, left - cut)
            spans.append(span)
            left -= span.length
        return spans, Extent(self.own.start, left)


def extents_of(memories: Iterable[Memory]) -> set[Extent]:
    extents = set()
    for memory in memories:
        extents.add(memory.own)
        extents.update(span.extent for span in memory.spans)
    return {extent for extent in extents if extent.length}


def held_tokens(memories: Iterable[Memory]) -> int:
    return sum(extent.length for extent in extents_of(memories))


def _shareable(tokens: int) -> int:
    return tokens - tokens % ALIGNMENT if tokens >= WORTH_SHARING else 0
