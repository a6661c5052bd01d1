"""A reply's log-probabilities, as a client that asked for them gets them."""

import threading
from typing import Any

from clawtree.core.sampling import Sample
from clawtree.proxy.chat import TokenLogprob


class LogprobLister:
    """Lists tokens by their bytes, since one may hold only part of a character.

    The table of those takes a second to build, on first use. So call `entries` on a thread.
    """

    def __init__(self) -> None:
        self._loading = threading.Lock()
        self._vocabulary: Any = None

    def entries(self, tokenizer: Any, sample: Sample, length: int) -> list[TokenLogprob]:
        """Return an entry for each of the sample's first `length` tokens."""
        from llguidance.hf import from_tokenizer

        with self._loading:
            if self._vocabulary is None:
                self._vocabulary = from_tokenizer(tokenizer, slices=[])
        entries = []
        for place in range(length):
            top = sample.top_logprobs[place] if sample.top_logprobs else []
            alternatives = [(self._bytes(token), logprob) for token, logprob in top]
            entries.append(TokenLogprob(self._bytes(sample.tokens[place]), sample.logprobs[place], alternatives))
        return entries

    def _bytes(self, token: int) -> bytes:
        """Return a token's bytes. A model may have more rows than its tokenizer has tokens, and those spell nothing."""
        return self._vocabulary.decode_bytes([token]) if token < self._vocabulary.vocab_size else b""
