"""Prompt texts with `{{name}}` in them. What is filled in is never read as a template again."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields
from clawtree.core.strings import closest_match

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_IMAGE = re.compile(r"\{\{\s*image\s*\}\}")


def names_in(template: str) -> list[str]:
    return _PLACEHOLDER.findall(template)


def read_template(where: object, given: Fields, key: str, names: Collection[str], default: str = "") -> str:
    """Return the template under `key`, after checking that it uses only the placeholders in `names`."""
    template = given.get(key, default)
    require(isinstance(template, str), f"{where}: `{key}` must be text; put it in quotes")
    for name in names_in(template):
        if name not in names:
            raise InputError(
                f"{where}: `{key}` has the unknown {{{{{name}}}}}; did you mean {closest_match(name, names)}?"
            )
    if "image" in names:
        require(names_in(template).count("image") == 1, f"{where}: `{key}` must hold {{{{image}}}} once; correct it")
    return template


def fill(template: str, values: Mapping[str, object]) -> str:
    return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), template)


def user_parts(template: str, values: Mapping[str, object], image_url: str | None) -> list[dict[str, Any]]:
    """Return the content of an OpenAI user message, with the image at `{{image}}` if there is one."""
    before, after = (fill(half, values) for half in _IMAGE.split(template))
    image = [{"type": "image_url", "image_url": {"url": image_url}}] if image_url else []
    return [*_text(before), *image, *_text(after)]


def _text(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text.strip() else []
