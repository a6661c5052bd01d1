"""The summaries of all of a run's rollouts, held in memory and kept up with a live log.

The log is the truth, and tables only save reading it. Take a segment with records at the offsets 35, 900, 2000 and
2600, and a table that has rows for 35 and 2000. The index takes the first row, whose `next_offset` is 900. It finds
no row there, so it reads that record from the log. It then takes the row for 2000, and reads on from 2600.

A run that came from a mirror or an older release has no table. What has to be read of such a run is kept in a second
table in the user's cache folder, because a reader never writes to a run folder.
"""

import hashlib
import logging
import os
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage import rollout_table
from clawtree.core.storage.disk import cache_folder
from clawtree.core.storage.rollout_log import FORMAT, VERSION, read_rollout_at
from clawtree.core.storage.rollout_table import RolloutSummary, RolloutTable, summarize
from clawtree.core.storage.segments import first_offset, list_segments, read_frames

BATCH_ROWS = 1000
"""The most rows that are read from the log before they are shown. Only full batches are worth caching."""
_FINGERPRINT_BYTES = 48
"""A frame begins with its checksum and its rollout's id, which tell it from any other."""

log = logging.getLogger(__name__)


class RolloutIndex:
    """The rollouts of one run folder, which it never writes to or locks.

    One thread calls `refresh`. Others may meanwhile read `rows`, which only grows or is replaced.
    """

    def __init__(self, run_dir: Path) -> None:
        self.rows: list[RolloutSummary] = []
        self.problems: dict[Path, str] = {}
        """The error of each segment that cannot be read to its end."""
        self.complete = False
        """Whether the log has been gone through once."""
        self._folder = run_dir / "rollouts"
        self._run_table = RolloutTable(run_dir / rollout_table.FILE)
        run_key = hashlib.sha256(os.fsencode(run_dir.resolve())).hexdigest()[:32]
        self._cached_table = RolloutTable(cache_folder() / "viewer" / f"{run_key}-{Path(rollout_table.FILE).name}")
        self._paths: dict[int, Path] = {}
        self._last_rows: dict[Path, tuple[RolloutSummary, bytes]] = {}
        """The last row taken from each segment, with its frame's fingerprint."""
        self._total_bytes = 0

    @property
    def progress(self) -> float:
        """The share of the log's bytes that the first refresh has covered."""
        if self.complete:
            return 1.0
        covered = sum(row.next_offset for row, _ in list(self._last_rows.values()))
        return min(covered / (self._total_bytes or 1), 0.99)

    def refresh(self) -> None:
        """Add the rollouts that were appended since the last call. If the folder now holds another run, start again."""
        if not all(_is_unchanged(path, row, fingerprint) for path, (row, fingerprint) in self._last_rows.items()):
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
        return read_rollout_at(self._paths[row.segment], row.offset)

    def _catch_up(self, path: Path) -> None:
        """Take a segment's new rows. The tables are asked only when the segment is first seen."""
        self._paths[int(path.stem)] = path
        if path in self._last_rows:
            offset = self._last_rows[path][0].next_offset
            saved = {}
        elif offset := first_offset(path, FORMAT, VERSION):
            saved = self._saved_rows(path)
        else:
            return
        while rows := _consecutive(saved, offset) or self._read_batch(path, offset, saved):
            self._last_rows[path] = (rows[-1], _fingerprint(path, rows[-1]))
            self.rows += rows
            offset = rows[-1].next_offset

    def _saved_rows(self, path: Path) -> dict[int, RolloutSummary]:
        """Return the tables' rows for a segment by offset. A table counts only if the log confirms its last row."""
        segment = int(path.stem)
        cached = self._cached_table.read(segment)
        if cached and not _is_in_log(path, cached[-1]):
            self._cached_table.forget(segment)
            cached = []
        own = self._run_table.read(segment)
        if own and not _is_in_log(path, own[-1]):
            own = []
        log.debug("%s has %d rows in the run's table and %d in the cache", path, len(own), len(cached))
        return {row.offset: row for row in cached + own}

    def _read_batch(self, path: Path, offset: int, saved: dict[int, RolloutSummary]) -> list[RolloutSummary]:
        """Read rows from the log, up to the next one that is saved."""
        frames = takewhile(lambda frame: frame.offset not in saved, read_frames(path, offset))
        rows = []
        try:
            for frame in islice(frames, BATCH_ROWS):
                rows.append(summarize(frame))
        except InputError:
            if not rows:  # Otherwise the next batch begins with the damage.
                raise
        if len(rows) == BATCH_ROWS:
            self._cached_table.add(rows)
        return rows


def _consecutive(saved: dict[int, RolloutSummary], offset: int) -> list[RolloutSummary]:
    """Take out of `saved` the rows that follow each other from `offset` on without a gap."""
    rows = []
    while row := saved.pop(offset, None):
        rows.append(row)
        offset = row.next_offset
    return rows


def _is_in_log(path: Path, row: RolloutSummary) -> bool:
    try:
        return summarize(next(read_frames(path, row.offset))) == row
    except (InputError, StopIteration, TypeError):
        return False


def _fingerprint(path: Path, row: RolloutSummary) -> bytes:
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), _FINGERPRINT_BYTES, row.offset)


def _is_unchanged(path: Path, row: RolloutSummary, fingerprint: bytes) -> bool:
    """Return whether the record from which `row` was taken is still there."""
    try:
        return _fingerprint(path, row) == fingerprint and path.stat().st_size >= row.next_offset
    except OSError:
        return False
