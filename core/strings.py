"""Small string helpers for settings and messages."""

import difflib
from collections.abc import Collection


def split_list(value: str) -> list[str]:
    """Return the items of a list that is written as `a`, `a,b` or `[a, b]`."""
    return [item.strip(" '\"") for item in value.strip().removeprefix("[").removesuffix("]").split(",") if item.strip()]


def abbreviate(names: Collection[str], count: int = 3) -> str:
    """Join the first `count` names for a message, and say how many more there are."""
    return ", ".join(list(names)[:count]) + (f" and {len(names) - count} more" if len(names) > count else "")


def closest_match(word: str, known: Collection[str]) -> str:
    """Return the known name that is most like `word`, to suggest in its place."""
    return difflib.get_close_matches(word, list(known), n=1, cutoff=0)[0]
