"""A request inside the engine."""

import random
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from clawtree.actors.engine.embedded.constraint import Constraint
from clawtree.actors.engine.embedded.slots import Memory
from clawtree.actors.engine.embedded.states import States
from clawtree.core.records.tokens import Floats, Ints, floats, ints
from clawtree.core.sampling import Sample, SampleRequest


@dataclass(eq=False)
class Sequence:
    """A request's tokens so far, and the state with which the batcher continues them."""

    request: SampleRequest
    future: Future[Sample]
    tokens: Ints
    """The prompt, then what has been sampled."""
    draws: random.Random
    room: int
    """The reply tokens that it has KV cache for."""
    constraint: Constraint | None = None
    output_key: bytes | None = None
    """The key under which another sequence may have left the output behind `tokens` (outputs.py)."""
    next_mask: Future[None] | None = None
    """Done once `constraint` has the mask for the next token."""
    top_logprobs: list[list[tuple[int, float]]] = field(default_factory=list)
    logprobs: Floats = field(default_factory=floats)
    versions: Ints = field(default_factory=ints)
    memory: Memory = field(default_factory=Memory)
    """Keys and values of the first `computed` tokens."""
    states: States = field(default_factory=States)
    """The states of a hybrid model's recurrent layers."""
    cache: Any = None
    """The KV cache of transformers, in place of `memory`, for a model that cannot be packed."""
    experts: list[bytes] = field(default_factory=list)
    """A mixture of experts' choices for the same tokens."""
    computed: int = 0
    cached_tokens: int = 0

    @property
    def capacity(self) -> int:
        """The slots of the KV cache that the sequence needs at present."""
        return len(self.request.prompt) + min(self.request.max_tokens, self.room)

    @property
    def awaits_mask(self) -> bool:
        return self.next_mask is not None and not self.next_mask.done()

    def release(self) -> None:
        """Give up the keys and values, so that all tokens are computed again."""
        self.memory = Memory()
        self.states = States()
        self.cache = None
        self.experts = []
        self.computed = 0
