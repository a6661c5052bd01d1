"""Constrained decoding: following a reply through its llguidance grammar, and keeping the masks that it gave.

Schemas are untrusted, so llguidance's own limits on the work for one mask apply. They allow about 500 optional
properties in one object. If another llguidance in vLLM gave other masks, the check of log-probabilities would stop the
run.
"""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from clawtree.core.records.token_masks import FORCED, TokenMasks, compress_mask
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import Sample

MAX_MASK_BYTES = 8 << 20
"""The most that one reply's distinct masks may take, compressed. An ordinary schema needs a few thousand bytes."""


class Constraint:
    """One reply's state in its grammar.

    `allowed` is the mask for the next token. Once `error` is set, the reply cannot go on.
    """

    def __init__(self, tokenizer: LLTokenizer, grammar: str, vocabulary: int) -> None:
        self.error = ""
        self.masks = TokenMasks([], ints())
        self._matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=LLParserLimits(verbose_errors=False))
        self._vocabulary = vocabulary
        self._known: dict[bytes, int] = {}
        self._mask_bytes = 0
        self._compute_mask()

    def record(self) -> None:
        """Note that a token has been sampled under the present mask."""
        self.masks.indices.append(self._index)

    def advance(self, token: int) -> None:
        """Consume a token, and compute the mask for the next."""
        self._matcher.consume_token(token)
        self._compute_mask()

    def _compute_mask(self) -> None:
        bits = self._matcher.compute_bitmask()
        unpacked = np.unpackbits(np.frombuffer(bits, np.uint8), count=self._vocabulary, bitorder="little")
        self.allowed = unpacked.view(bool)
        choices = np.count_nonzero(self.allowed)
        self._index = FORCED
        if self._matcher.is_error():
            self.error = self._matcher.get_error().partition("\n")[0]
        elif choices == 0:
            self.error = "no token of the model can continue the reply"
        elif choices > 1:
            self._index = self._index_of(compress_mask(bits))

    def _index_of(self, mask: bytes) -> int:
        if mask not in self._known:
            self._known[mask] = len(self.masks.table)
            self.masks.table.append(mask)
            self._mask_bytes += len(mask)
            if self._mask_bytes > MAX_MASK_BYTES:
                self.error = f"the reply's token masks take more than {MAX_MASK_BYTES >> 20} MB"
        return self._known[mask]


class Constraints:
    """The maker of one model's constraints. Its methods can take a second, so call them on a thread."""

    def __init__(self, model: Path, vocabulary: int | None = None) -> None:
        """Prepare masks that are `vocabulary` wide, or by default as wide as the tokenizer."""
        self._model = model
        self._loading = threading.Lock()
        self._tokenizer: LLTokenizer | None = None
        self._vocabulary = vocabulary

    def start(self, grammar: str) -> Constraint:
        """Return the constraint of a new reply."""
        with self._loading:
            if self._tokenizer is None:
                self._tokenizer = self._load_tokenizer()
        return Constraint(self._tokenizer, grammar, self._vocabulary or self._tokenizer.vocab_size)

    def _load_tokenizer(self) -> LLTokenizer:
        """Build the tokenizer as vLLM does, so that both compute the same masks."""
        from llguidance.hf import from_tokenizer
        from transformers import AutoTokenizer

        tokenizer: Any = AutoTokenizer.from_pretrained(self._model)
        return from_tokenizer(tokenizer)


def with_replayed_masks(sample: Sample, constraint: Constraint) -> Sample:
    """Add the masks to a reply from an engine that applied the grammar itself, and does not report them."""
    for place, token in enumerate(sample.tokens):
        if place:
            constraint.advance(sample.tokens[place - 1])
        if constraint.error:
            return Sample.refusal(constraint.error)
        if not constraint.allowed[token]:
            return Sample.refusal("the engine sampled a token that the grammar does not allow")
        constraint.record()
    return replace(sample, masks=constraint.masks)
