"""A family's prompt, for each difficulty.

A bullet or paragraph that starts with `[2]` appears from level 2 up, and with `[=2]` at that level alone. `[2 name]`
also makes it a rule: the generator plants its trap, and the reference solution can be told to ignore it. `$name` is one
of the family's options.
"""

from __future__ import annotations

import functools
import re
from string import Template

_TAG = re.compile(r"(- )?\[(=?[123])(?: (\w+))?\] ")


@functools.cache
def read_brief(brief: str, level: int) -> tuple[Template, dict[str, bool]]:
    """The prompt, and whether it states each of the rules."""
    rules = {}
    paragraphs = []
    for paragraph in brief.strip().split("\n\n"):
        items = []
        for item in re.split(r"\n(?=- )", paragraph):
            if tag := _TAG.match(item):
                stated = tag[2] == f"={level}" if "=" in tag[2] else int(tag[2]) <= level
                if tag[3]:
                    rules[tag[3]] = stated
                item = (tag[1] or "") + item[tag.end() :] if stated else ""
            items.append(re.sub(r"\n *", " ", item))
        paragraphs.append("\n".join(filter(None, items)))
    return Template("\n\n".join(filter(None, paragraphs))), rules
