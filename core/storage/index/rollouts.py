"""The summaries of all of a run's rollouts, held in memory and kept up with a live log.

The log is the truth. Stored chunks only save reading it, as far as they follow each other from a segment's start.
"""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.index.chunks import find_chunk
from clawtree.core.storage.index.rows import RolloutSummary, is_in_log, summarize
from clawtree.core.storage.rollout_log import FORMAT, VERSION, read_rollout_at
from clawtree.core.storage.segments import first_offset, list_segments, read_frames, segment_path

BATCH_ROWS = 1000
"""The most rows that are read from the log before they are shown."""

log = logging.getLogger(__name__)


class RolloutIndex:
    """The rollouts of one run folder, which it never writes to or locks. It looks for chunks in `folders`.

    One thread calls `refresh`. Others may meanwhile read `rows`, which only grows or is replaced.
    """

    def __init__(self, run_dir: Path, folders: Sequence[Path] = ()) -> None:
        self.rows: list[RolloutSummary] = []
        self.problems: dict[Path, str] = {}
        """The error of each segment that cannot be read to its end."""
        self.complete = False
        """Whether the log has been gone through once."""
        self._folder = run_dir / "rollouts"
        self._chunk_folders = folders
        self._last_rows: dict[Path, RolloutSummary] = {}
        self._total_bytes = 0

    @property
    def progress(self) -> float:
        """The share of the log's bytes that the first refresh has covered."""
        if self.complete:
            return 1.0
        covered = sum(row.next_offset for row in list(self._last_rows.values()))
        return min(covered / (self._total_bytes or 1), 0.99)

    def refresh(self) -> None:
        """Add the rollouts that were appended since the last call. If the folder now holds another run, start again."""
        if not all(is_in_log(path, row) for path, row in self._last_rows.items()):
            log.debug("%s holds other rollouts than before, and is read again", self._folder)
            self.rows = []
            self._last_rows = {}
            self.complete = False
        paths = list_segments(self._folder)
        with suppress(OSError):
            self._total_bytes = sum(path.stat().st_size for path in paths)
        problems = {}
        for path in paths:
            try:
                self._catch_up(path)
            except InputError as error:
                problems[path] = str(error)
            except OSError as error:
                problems[path] = f"{path} cannot be read: {error.strerror}"
        self.problems = problems
        self.complete = True

    def read(self, row: RolloutSummary) -> Rollout:
        """Read a whole rollout from the log, and verify its checksum."""
        return read_rollout_at(segment_path(self._folder, row.segment), row.offset)

    def _catch_up(self, path: Path) -> None:
        """Take a segment's new rows."""
        last = self._last_rows.get(path)
        offset = last.next_offset if last else first_offset(path, FORMAT, VERSION)
        while offset and (rows := self._stored_rows(path, offset) or _read_batch(path, offset)):
            self._last_rows[path] = rows[-1]
            self.rows += rows
            offset = rows[-1].next_offset

    def _stored_rows(self, path: Path, offset: int) -> list[RolloutSummary]:
        with suppress(sqlite3.Error):
            if chunk := find_chunk(self._chunk_folders, path, offset):
                return chunk.rows()
        return []


def _read_batch(path: Path, offset: int) -> list[RolloutSummary]:
    rows = []
    try:
        for frame in islice(read_frames(path, offset), BATCH_ROWS):
            rows.append(summarize(frame))
    except InputError:
        if not rows:  # Otherwise the next batch begins with the damage.
            raise
    return rows
