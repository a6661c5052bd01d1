"""Sentence encoders, loaded at their first use and once in a process, so that importing this needs no PyTorch."""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
Encoder = Callable[[Sequence[str]], np.ndarray]
_lock = threading.Lock()


def encoder(name: str = DEFAULT_ENCODER) -> Encoder:
    """Return a function from texts to unit vectors. Threads take turns at it, since a tokenizer cannot be shared."""

    def encode(texts: Sequence[str]) -> np.ndarray:
        with _lock:
            return _load(name)(texts)

    return encode


@functools.cache
def _load(name: str) -> Encoder:
    from clawtree.core.embedding import Embedder

    return Embedder(name)
