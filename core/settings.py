"""What a resume does with a changed setting, marked on the setting's own field.

    name: str = setting("grpo", OnResume.FIXED)

A mark on a section's field holds for every setting of the section that has none of its own.
"""

import copy
import enum
from collections.abc import Iterator
from dataclasses import field, fields, is_dataclass
from typing import Any, TypeVar

T = TypeVar("T")


class OnResume(enum.Enum):
    """What a resume does when a setting differs from the run's stored value."""

    CHANGES = enum.auto()
    """The default: the new value holds from here on. A finished run refuses it, since it would have no effect."""
    FIXED = enum.auto()
    """Refused: the run would mix scores, weights or data positions that do not belong together."""
    RESAMPLES = enum.auto()
    """The new value holds, and stored rollouts are not trained on: their log-probabilities would no longer match."""
    FREE = enum.auto()
    """Taken even by a finished run: the setting says where the run is, or which stored rollouts it reports."""


def setting(default: T, on_resume: OnResume) -> T:
    """Declare a dataclass field with its default, and with what a resume does when its value has changed."""
    metadata = {OnResume: on_resume}
    if isinstance(default, list) or is_dataclass(default):
        return field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def resume_rules(section: Any, inherited: OnResume = OnResume.CHANGES) -> Iterator[tuple[str, OnResume]]:
    """Yield the dotted key of each setting under a dataclass, with its mark."""
    for each in fields(section):
        rule = each.metadata.get(OnResume, inherited)
        value = getattr(section, each.name)
        if is_dataclass(value):
            for key, own_rule in resume_rules(value, rule):
                yield f"{each.name}.{key}", own_rule
        else:
            yield each.name, rule
