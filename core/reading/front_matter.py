"""Markdown files that start with YAML settings between two `---` lines."""

from typing import Any

import yaml
from frontmatter.default_handlers import YAMLHandler

from clawtree.core.errors import InputError
from clawtree.core.reading.fields import Fields, table

_HANDLER = YAMLHandler()


def split_front_matter(text: str) -> tuple[str, str] | None:
    """Return the unparsed front matter and the body, or `None` for a text that has no front matter."""
    text = text.lstrip()
    if not _HANDLER.detect(text):
        return None
    try:
        return _HANDLER.split(text)
    except ValueError:  # The closing line is missing.
        return None


def parse_front_matter(where: object, text: str, expected: str, *, as_text: bool = False) -> tuple[Fields, str]:
    """Return the front matter's fields, with keys in lower case, and the body.

    `expected` says what the front matter should hold, for the error about a missing one. With `as_text`, values
    stay as they are written, so that `no` is a word and `1.10` keeps its zero.
    """
    parts = split_front_matter(text)
    if parts is None:
        raise InputError(f"{where} has no front matter; start it with {expected}, between two `---` lines")
    head, body = parts
    # Blank lines in front make YAML's line numbers those of the file.
    padding = "\n" * text.count("\n", 0, text.index(head))
    loader: Any = yaml.BaseLoader if as_text else yaml.SafeLoader
    try:
        fields = _HANDLER.load(padding + head, Loader=loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", "an unreadable value")
        location = f"{where}, line {mark.line + 1}" if mark else where
        raise InputError(f"{location}: not YAML ({problem}); put values that have a colon in quotes") from None
    return table(where, "the front matter", fields), body
