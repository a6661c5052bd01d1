"""Finding the JSON object in a model's reply, among its prose and reasoning."""

import json
import re
from collections.abc import Collection

from clawtree.core.errors import InputError
from clawtree.core.reading.fields import Fields, table

_START = re.compile(r'\{\s*"')
_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_OPENED_BY_THE_TEMPLATE = re.compile(r"\A.*?</think>(?=\s*\n|\s*[{`])", re.DOTALL)
_MAX_STARTS = 2000


def find_object(reply: str, keys: Collection[str]) -> Fields:
    """Return the object with the most of `keys`, and of equals the last. The error is worded for the model."""
    reply, thought = _THINKING.subn("", reply)
    if not thought:
        reply = _OPENED_BY_THE_TEMPLATE.sub("", reply)
    decoder = json.JSONDecoder(strict=False)
    best: Fields = {}
    position = 0
    cause = ""
    for _ in range(_MAX_STARTS):
        start = _START.search(reply, position)
        if not start:
            break
        try:
            found, position = decoder.raw_decode(reply, start.start())
        except json.JSONDecodeError as error:
            cause = cause or f" ({error.msg}: {reply[max(error.pos - 40, 0) : error.pos + 20]!r})"
            position = max(error.pos, start.end())
        except (ValueError, RecursionError):
            break
        else:
            fields = {key: value for key, value in table("", "", found).items() if key in keys}
            best = max(fields, best, key=len)
    if not best:
        raise InputError(f"it holds no valid JSON object with {', '.join(f'`{key}`' for key in keys)}{cause}")
    return best


def flag(fields: Fields, key: str) -> bool:
    answer = str(fields.get(key)).strip().lower()
    if answer not in ("true", "false", "yes", "no"):
        raise InputError(f"`{key}` must be true or false")
    return answer in ("true", "yes")
