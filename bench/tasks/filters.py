"""`tasks.include` and `tasks.exclude`: shell-style patterns for a task's id or category, or `COLUMN=PATTERN`."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from clawtree.bench.tables.columns import cell
from clawtree.bench.tasks.task import About

log = logging.getLogger(__name__)


class TaskFilter:
    """The patterns of one source. `prefix` is its name and a slash, with which its ids may also be written."""

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = (), prefix: str = "") -> None:
        self.include = include
        self.exclude = exclude
        self.used: set[str] = set()
        """The patterns that have matched a task."""
        self._prefix = prefix
        self._includes_by_content = False

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def admits(self, about: About, metadata: Callable[[], Mapping[str, Any]]) -> bool:
        """Return whether a task is used. Its `metadata` is read only for a pattern that needs it."""
        by_id = self._matching_id(about.id)
        others = [pattern for pattern in (*self.include, *self.exclude) if pattern not in by_id]
        by_content = {pattern for pattern in others if _matches_content(pattern, about, metadata)}
        self._includes_by_content |= not by_content.isdisjoint(self.include)
        matching = by_id | by_content
        self.used |= matching
        return matching.isdisjoint(self.exclude) and not (self.include and matching.isdisjoint(self.include))

    def may_admit(self, task_id: str) -> bool:
        """Return whether an unreadable task might have been used. Ask only after `admits` has seen the others."""
        matching = self._matching_id(task_id)
        self.used |= matching
        may_be_included = not self.include or self._includes_by_content or not matching.isdisjoint(self.include)
        return may_be_included and matching.isdisjoint(self.exclude)

    def _matching_id(self, task_id: str) -> set[str]:
        names = {task_id, self._prefix + task_id}
        return {pattern for pattern in (*self.include, *self.exclude) if any(_matches(name, pattern) for name in names)}


def warn_of_unused_patterns(filters: Sequence[TaskFilter]) -> None:
    """Name each pattern that has matched no task under any of the filters."""
    used = {pattern for each in filters for pattern in each.used}
    for pattern in dict.fromkeys(p for each in filters for p in (*each.include, *each.exclude)):
        if pattern not in used:
            log.warning("The pattern `%s` of tasks.include or tasks.exclude matched no task", pattern)


def _matches_content(pattern: str, about: About, metadata: Callable[[], Mapping[str, Any]]) -> bool:
    column, equals, wanted = pattern.partition("=")
    if not equals:
        return bool(about.category) and _matches(about.category, pattern)
    value = cell(metadata(), column.strip())
    values = value if isinstance(value, list) else [value]
    texts = [json.dumps(each) if isinstance(each, bool) else str(each) for each in values if each is not None]
    return any(_matches(text, wanted.strip()) for text in texts)


def _matches(text: str, pattern: str) -> bool:
    return text == pattern or fnmatchcase(text, pattern)
