"""The summaries of all of a run's rollouts, held in memory and kept up with a live log."""

import logging
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.rollout_log import FORMAT, VERSION, read_rollout_at
from clawtree.core.storage.rollout_table import RolloutSummary, summarize
from clawtree.core.storage.segments import first_offset, list_segments, read_frames

BATCH_ROWS = 1000
"""The most rows that are read from the log before they are shown."""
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
        """Take a segment's new rows."""
        self._paths[int(path.stem)] = path
        if path in self._last_rows:
            offset = self._last_rows[path][0].next_offset
        elif not (offset := first_offset(path, FORMAT, VERSION)):
            return
        while rows := _read_batch(path, offset):
            self._last_rows[path] = (rows[-1], _fingerprint(path, rows[-1]))
            self.rows += rows
            offset = rows[-1].next_offset


def _read_batch(path: Path, offset: int) -> list[RolloutSummary]:
    rows = []
    try:
        for frame in islice(read_frames(path, offset), BATCH_ROWS):
            rows.append(summarize(frame))
    except InputError:
        if not rows:  # Otherwise the next batch begins with the damage.
            raise
    return rows


def _fingerprint(path: Path, row: RolloutSummary) -> bytes:
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), _FINGERPRINT_BYTES, row.offset)


def _is_unchanged(path: Path, row: RolloutSummary, fingerprint: bytes) -> bool:
    """Return whether the record from which `row` was taken is still there."""
    try:
        return _fingerprint(path, row) == fingerprint and path.stat().st_size >= row.next_offset
    except OSError:
        return False
