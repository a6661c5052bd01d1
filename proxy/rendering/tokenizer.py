"""Keeping PyTorch out of a process that only tokenises."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["torch"]
