"""The options of a multiple-choice question, as the lines that follow it in the prompt: `A. …`, `B. …`."""

import re
from string import ascii_uppercase
from typing import Any

from clawtree.jobs.sft.chat_columns import ColumnError, leave_out

_OWN_LABEL = re.compile(r"\(?([A-Za-z])[.):]")


def choice_lines(column: str, value: Any) -> str:
    """Write one option on each line. Those of a list get letters, unless each begins with a label of its own."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and value.keys() == {"label", "text"} and all(map(_are_options, value.values())):
        if len(value["label"]) == len(value["text"]):
            return _labelled(value["label"], value["text"])
    elif isinstance(value, dict) and _are_options(list(value.values())):
        return _labelled(list(value), list(value.values()))
    elif _are_options(value) and len(value) <= len(ascii_uppercase):
        if _have_labels(value):
            return "\n".join(value)
        return _labelled(list(ascii_uppercase[: len(value)]), value)
    raise ColumnError(f"`{column}` is no list of up to 26 options; write it as one text, or {leave_out(column)}")


def is_bare_position(answer: str, choices: Any) -> bool:
    """Tell whether an answer counts the options of a list. Some sets count from 0 and others from 1."""
    return isinstance(choices, list) and answer.isdecimal() and answer not in map(str, choices)


def _are_options(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(option, str | int | float) for option in value)


def _have_labels(options: list[Any]) -> bool:
    matches = [_OWN_LABEL.match(str(option)) for option in options]
    labels = [match[1].upper() for match in matches if match]
    letters = list(ascii_uppercase[: len(options)])
    return labels == letters


def _labelled(labels: list[Any], options: list[Any]) -> str:
    return "\n".join(f"{label}. {option}" for label, option in zip(labels, options, strict=True))
