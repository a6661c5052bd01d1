"""A table of all of a run's rollouts, held in memory.

A scan of the log costs a read for each rollout, so a run saves its rows under `index/`, in stretches. Those files
are only a short cut: a stretch that is missing, damaged or another log's is scanned again.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgpack

from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.rollout_log import read_rollout_at
from clawtree.core.storage.rollout_rows import Row, first_offset, scan_rows
from clawtree.core.storage.segments import frame_of, list_segments, read_record_at

VERSION = 1
STRETCH = 1000
"""Rows in each saved file."""
_MARK_BYTES = 48
"""A frame begins with its checksum and its rollout's id, which tell it from any other."""


class _Stretch(NamedTuple):
    rows: list[Row]
    end: int
    """The offset of the record behind them."""
    is_saved: bool


class RolloutIndex:
    """One thread calls `refresh`, which writes nothing. Others may meanwhile read `rows`, which only grows or is
    replaced.
    """

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "rollouts"
        self.rows: list[Row] = []
        self.problems: dict[Path, str] = {}
        """Of segments that cannot be read to their end."""
        self.complete = False
        """Whether the log has been gone through once."""
        self._paths: dict[int, Path] = {}
        self._ends: dict[Path, int] = {}
        self._last_marks: dict[Path, tuple[int, bytes]] = {}
        self._total_bytes = 0

    @property
    def progress(self) -> float:
        return 1.0 if self.complete else min(sum(list(self._ends.values())) / (self._total_bytes or 1), 0.99)

    def refresh(self) -> None:
        """Add what was appended since. If the folder now holds another run, start again."""
        if not all(_still_holds(path, *self._last_marks[path], end) for path, end in self._ends.items()):
            self.rows, self._ends, self.complete = [], {}, False
        paths, problems = list_segments(self._folder), {}
        with suppress(OSError):
            self._total_bytes = sum(path.stat().st_size for path in paths)
        for path in paths:
            try:
                self._read_on(path)
            except InputError as error:
                problems[path] = str(error)
            except OSError as error:
                problems[path] = f"{path} cannot be read: {error.strerror}"
        self.problems, self.complete = problems, True

    def read(self, row: Row) -> Rollout:
        return read_rollout_at(self._paths[row.segment], row.offset)

    def _read_on(self, path: Path) -> None:
        self._paths[int(path.stem)] = path
        for rows, end, _ in _stretches(path, self._ends.get(path) or first_offset(path)):
            self._last_marks[path] = rows[-1].offset, _mark(path, rows[-1].offset)
            self.rows += rows
            self._ends[path] = end


def save_index(run_dir: Path) -> None:
    """Save the whole stretches that are new. It never fails, since a run does not depend on them."""
    for path in list_segments(run_dir / "rollouts"):
        with suppress(InputError, OSError):
            for rows, end, is_saved in _stretches(path, _last_saved(path) or first_offset(path)):
                if len(rows) == STRETCH and not is_saved:
                    file = _file(path, rows[0].offset)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(frame_of(msgpack.packb([VERSION, _mark(path, rows[-1].offset), end, rows])))


def _stretches(path: Path, offset: int) -> Iterator[_Stretch]:
    while offset and (stretch := _load(path, offset) or _scan(path, offset)).rows:
        yield stretch
        offset = stretch.end


def _scan(path: Path, offset: int) -> _Stretch:
    found: list[tuple[Row, int]] = []
    with path.open("rb", buffering=0) as file:
        try:
            for each in islice(scan_rows(path, file.fileno(), offset), STRETCH):
                found.append(each)
        except InputError:
            if not found:  # Otherwise the next stretch begins with the damage.
                raise
    return _Stretch([row for row, _ in found], found[-1][1] if found else offset, is_saved=False)


def _load(path: Path, offset: int) -> _Stretch | None:
    with suppress(InputError, OSError, ValueError, TypeError):
        version, mark, end, stored = msgpack.unpackb(read_record_at(_file(path, offset), 0), use_list=False)
        if version == VERSION and _still_holds(path, (rows := list(map(Row._make, stored)))[-1].offset, mark, end):
            return _Stretch(rows, end, is_saved=True)
    return None


def _last_saved(path: Path) -> int:
    """Where that stretch starts, or 0 if it is of no use."""
    last = max((int(file.stem) for file in list_segments(_file(path, 0).parent)), default=0)
    return last if _load(path, last) else 0


def _file(path: Path, offset: int) -> Path:
    return path.parents[1] / "index" / path.stem / f"{offset}.msgpack"


def _mark(path: Path, offset: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), _MARK_BYTES, offset)


def _still_holds(path: Path, offset: int, mark: bytes, end: int) -> bool:
    """Whether the record that lay from `offset` to `end` is there."""
    try:
        return _mark(path, offset) == mark and path.stat().st_size >= end
    except OSError:
        return False
