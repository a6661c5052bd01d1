"""Finding any of many spellings in text."""

import re
from collections.abc import Collection
from itertools import groupby


def longest_of(words: Collection[str]) -> str:
    """Return a pattern for the longest of the words, shaped as a trie: a vocabulary can have thousands of added tokens.

    Without any words, it matches nothing.
    """
    if not words:
        return "(?!)"
    branches = []
    for _, group in groupby(sorted(filter(None, words)), key=lambda word: word[0]):
        alike = list(group)
        prefix = alike[0][: shared_length(alike[0], alike[-1])]
        rest = longest_of([word[len(prefix) :] for word in alike]) if len(alike) > 1 else ""
        branches.append(re.escape(prefix) + rest)
    optional = "?" if "" in words else ""
    return f"(?:{'|'.join(branches)}){optional}"


def shared_length(first: str, second: str) -> int:
    """Return the number of characters with which both texts begin."""
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
