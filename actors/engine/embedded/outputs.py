"""The model's outputs behind token sequences that it has seen at this version, so that it computes none twice.

A group's rollouts often begin their replies alike. Say that A and B reply `cp a b` and `cp c d` to one prompt:

    A   runs the model on the prompt, on `cp` and on all that follows
    B   draws `cp` and `c` from A's outputs, with no keys of its own, and only then starts, on A's keys and values

Each draws with its own random numbers, so the replies are as independent as if both had run the model throughout.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence as Many

from torch import Tensor

from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest

MAX_OUTPUTS = 4096
MAX_REPLY_TOKENS = 64
"""Outputs are kept for only this much of a reply. By then nearly all replies have parted."""


def prompt_key(request: SampleRequest) -> bytes | None:
    """Return the key of a request's first output, or `None` if it needs more of the model than its outputs."""
    if request.grammar or request.experts_from is not None:
        return None
    tokens = hashlib.sha256(ints(request.prompt)).digest()
    return hashlib.sha256(tokens + repr(request.media).encode()).digest()


def next_key(key: bytes | None, token: int, reply_tokens: int) -> bytes | None:
    """Return the key of the output behind one more token, with which the reply has `reply_tokens`."""
    if key is None or reply_tokens >= MAX_REPLY_TOKENS:
        return None
    return hashlib.sha256(key + token.to_bytes(4)).digest()


class Outputs:
    """The latest last hidden states, each under a hash of all the tokens and images that gave it."""

    def __init__(self) -> None:
        self._hidden: OrderedDict[bytes | None, Tensor] = OrderedDict()

    def __contains__(self, key: bytes | None) -> bool:
        return key in self._hidden

    def __getitem__(self, key: bytes | None) -> Tensor:
        return self._hidden[key]

    def record(self, keys: Many[bytes | None], hidden: Tensor) -> list[Tensor]:
        """Keep the rows that have a key, and return all rows."""
        rows = list(hidden.unbind())
        kept = [row for row, key in enumerate(keys) if key]
        for row, copy in zip(kept, hidden[kept].unbind(), strict=True):  # A view would keep the other rows alive.
            rows[row] = copy
            self._hidden[keys[row]] = copy
        while len(self._hidden) > MAX_OUTPUTS:
            self._hidden.popitem(last=False)
        return rows
