"""Where a sequence's keys and values lie in the KV cache. A long prefix at which sequences part is held once.

For example, A holds 1,000 tokens, and B arrives with the same first 300. `offer(300)` makes A's first 288 tokens a
span, since spans end at multiples of `ALIGNMENT`. `prefix(300)` then gives B that span to share, and 12 tokens to copy:

    A   [span: 288] [own: 712 tokens, and room]
    B   [the same ] [own: 12 copied, and room]
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from clawtree.actors.engine.embedded.kv_cache import Extent

WORTH_SHARING = 256
"""The shortest span. Fewer tokens are copied, which costs less than one more attention call in every step."""
ALIGNMENT = 32
"""The unit of a span's length, so that sequences which part within a few tokens of each other share one span."""
MAX_SPANS = 4


@dataclass(frozen=True)
class Span:
    """The first `length` tokens of a shared extent, whose keys and values never change."""

    extent: Extent
    length: int


@dataclass(eq=False)
class Memory:
    """A sequence's slots in the KV cache: the spans that it shares, followed by an extent of its own."""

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
    """Return the slots that these sequences take together, with each shared extent counted once."""
    return sum(extent.length for extent in extents_of(memories))


def _shareable(tokens: int) -> int:
    return tokens - tokens % ALIGNMENT if tokens >= WORTH_SHARING else 0
