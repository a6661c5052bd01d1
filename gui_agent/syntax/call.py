"""A call as a model wrote it, before a profile gives it a meaning."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from clawtree.gui_agent.coordinates import Spot

NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_THOUGHT = re.compile(r"\A(?:\s*<(?:grounding_)?think(?:ing)?>.*?|.*?\n)</(?:grounding_)?think(?:ing)?>", re.DOTALL)


class Unreadable(Exception):
    """The reply holds no action. The text says why, in words that the model can be shown."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


def after_thought(reply: str) -> str:
    """Return the reply without its thinking, so that a call which the model only considers is not made."""
    return _THOUGHT.sub("", reply, count=1)


def numbers_in(value: Any) -> list[float]:
    """Return the numbers in a text, or in a list that is nested at most two deep."""
    if isinstance(value, list | tuple):
        flat = [each for item in value for each in (item if isinstance(item, list) else [item])]
        return [number for each in flat if not isinstance(each, list) for number in numbers_in(each)]
    if isinstance(value, float):
        return [value]
    if isinstance(value, str | int):
        return [float(number) for number in NUMBER.findall(str(value))]
    return []


def spot_of(value: Any) -> Spot | None:
    """Return the point that two numbers give, or the centre of the box that four give. Otherwise return `None`."""
    numbers = numbers_in(value)
    if len(numbers) not in (2, 4) or not all(math.isfinite(number) and abs(number) < 1e9 for number in numbers):
        return None
    return (numbers[0] + numbers[-2]) / 2, (numbers[1] + numbers[-1]) / 2
