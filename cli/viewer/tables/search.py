"""A search for words in a run's rollouts."""

import re
from collections.abc import Mapping
from contextlib import suppress

from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.errors import InputError, chosen
from clawtree.core.storage.index.rows import RolloutSummary
from clawtree.core.storage.index.texts import KINDS, match_pattern, match_query, texts_of

_CHARS_BEFORE = 60
_CHARS_AFTER = 120
_SPACE = re.compile(r"\s+")


class Search:
    """The rollouts that hold the words `search` of a query, in the kind of text that its `within` names."""

    def __init__(self, run: ViewedRun, query: Mapping[str, str]) -> None:
        self._run = run
        self._kind = chosen("within", query["within"], KINDS) if "within" in query else None
        self._pattern = match_pattern(query["search"])
        before = run.search.covered()
        self._found = run.search.matches(match_query(query["search"], self._kind))
        self._covered = {segment: min(end, before.get(segment, 0)) for segment, end in run.search.covered().items()}

    def finds(self, row: RolloutSummary) -> bool:
        return (row.segment, row.offset) in self._found

    def among_indexed(self, rows: list[RolloutSummary]) -> list[RolloutSummary]:
        """Return the rows that were searched. Others are still being indexed, and must not count as misses."""
        return [row for row in rows if row.offset < self._covered.get(row.segment, 0)]

    def passage(self, row: RolloutSummary) -> dict[str, str] | None:
        """Return the first place in a rollout that matches, with the text around it."""
        with suppress(InputError):
            for kind, text in texts_of(self._run.index.read(row)):
                if self._kind in (None, kind) and (match := self._pattern.search(text)):
                    parts = {
                        "before": text[max(match.start() - _CHARS_BEFORE, 0) : match.start()],
                        "match": match[0],
                        "after": text[match.end() : match.end() + _CHARS_AFTER],
                    }
                    return {"kind": kind} | {name: _SPACE.sub(" ", part) for name, part in parts.items()}
        return None
