"""Keeping a library from importing a heavy module that it can do without."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hidden_module(name: str) -> Iterator[None]:
    """Have a module seem not to be installed within the context, unless it is imported already."""
    if name in sys.modules:
        yield
        return
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]


@contextmanager
def without_torch() -> Iterator[None]:
    """Have transformers, if it is first imported within this context, take PyTorch to be missing.

    It imports PyTorch wherever that is installed, even to load a tokenizer, which takes seconds and hundreds of MB.
    The process can import PyTorch afterwards, but can build no model of transformers.
    """
    if "torch" in sys.modules or "transformers" in sys.modules:
        yield
        return
    os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"
    with hidden_module("torch"):
        yield
