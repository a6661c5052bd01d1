"""A table of a run's rollouts, made from the log itself and held in memory. Nothing is written.

Nearly all of a record is its `calls`. What a table shows lies before and behind them, so the scan reads only the
bytes around each boundary between two records. A checksum is verified when its rollout is read whole.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from clawtree.core.errors import InputError
from clawtree.core.records import Rollout
from clawtree.core.rollout_log import (
    FORMAT,
    VERSION,
    check_header,
    list_segments,
    read_rollout_at,
    require_blank_from,
)

_HEAD_BYTES = 512
_TAIL_BYTES = 1024
_LONG_TAIL_BYTES = 8192
"""For a judge's notes."""
_FRAME = re.compile(
    rb"\x92(?:\xce....|\xcd..|\xcc.|[\x00-\x7f])(?:\xc4(.)|\xc5(..)|\xc6(....))(?:([\x80-\x8f])|\xde\x00(.))", re.DOTALL
)
"""A pair's start, its checksum, its record's length, and that record's number of fields."""
_LONGEST_FRAME_START = 14
_CALLS = re.compile(rb"\xa5calls(?:([\x90-\x9f])|\xdc(..)|\xdd(....))", re.DOTALL)
_SCORE = b"\xa5score"
_FIELDS_BEFORE_CALLS = 7
_MAP = [bytes([0x80 | count]) for count in range(16)]


class Row(NamedTuple):
    id: str
    task: str
    harness: str
    phase: str
    group: int
    member: int
    version: int
    calls: int
    score: float | None
    fault: str | None
    end: str
    wall_s: float
    segment: int
    offset: int


class RolloutIndex:
    """One thread calls `refresh`. Others may meanwhile read `rows`, which only grows or is replaced."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "rollouts"
        self.rows: list[Row] = []
        self.kinds: set[tuple[str, str, str]] = set()
        """Each (harness, phase, end) among the rows."""
        self.problems: dict[Path, str] = {}
        """Of segments that cannot be read to their end."""
        self.complete = False
        """Whether the log has been gone through once."""
        self._paths: dict[int, Path] = {}
        self._scanned: dict[Path, int] = {}
        self._beginnings: dict[Path, bytes] = {}
        self._total_bytes = 0

    @property
    def progress(self) -> float:
        return 1.0 if self.complete else min(sum(list(self._scanned.values())) / (self._total_bytes or 1), 0.99)

    def refresh(self) -> None:
        """Add what was appended since. If the folder now holds another run, start again."""
        if not all(map(self._is_unchanged, self._scanned)):
            self.rows, self.kinds, self._scanned, self._beginnings, self.complete = [], set(), {}, {}, False
        paths, problems = list_segments(self._folder), {}
        with suppress(OSError):
            self._total_bytes = sum(path.stat().st_size for path in paths)
        for path in paths:
            try:
                self._scan(path)
            except InputError as error:
                problems[path] = str(error)
            except OSError as error:
                problems[path] = f"{path} cannot be read: {error.strerror}"
        self.problems, self.complete = problems, True

    def read(self, row: Row) -> Rollout:
        return read_rollout_at(self._paths[row.segment], row.offset)

    def _is_unchanged(self, path: Path) -> bool:
        try:
            with path.open("rb", buffering=0) as file:
                same = file.read(_HEAD_BYTES).startswith(self._beginnings[path])
                return same and file.seek(0, os.SEEK_END) >= self._scanned[path]
        except OSError:
            return False

    def _scan(self, path: Path) -> None:
        self._paths[int(path.stem)] = path
        with path.open("rb", buffering=0) as file:
            self._beginnings[path] = beginning = file.read(_HEAD_BYTES)
            offset = self._scanned.get(path) or _header_length(path, beginning)
            if not offset:
                return
            self._scanned[path] = offset
            for row, end in _rows(path, file.fileno(), offset):
                self.kinds.add((row.harness, row.phase, row.end))
                self.rows.append(row)
                self._scanned[path] = end


def _header_length(path: Path, beginning: bytes) -> int:
    """0 until it has been written."""
    stream = msgpack.Unpacker()
    stream.feed(beginning)
    try:
        check_header(path, stream.unpack(), FORMAT, VERSION)
    except msgpack.OutOfData:
        return 0
    except (ValueError, TypeError, KeyError):
        require_blank_from(path, 0)
        return 0
    return stream.tell()


def _rows(path: Path, descriptor: int, offset: int) -> Iterator[tuple[Row, int]]:
    """Each with the offset of the next. It stops at a record that is still being written."""
    size, segment = os.fstat(descriptor).st_size, int(path.stem)
    head = os.pread(descriptor, _HEAD_BYTES, offset)
    while size - offset >= _LONGEST_FRAME_START:
        if not (frame := _FRAME.match(head)):
            return require_blank_from(path, offset)
        short, medium, long, few, many = frame.groups()
        start = offset + frame.end() - (1 if few else 3)
        end = start + int.from_bytes(medium or long or short)
        if end > size:
            return None
        behind = (few[0] & 15 if few else many[0]) - _FIELDS_BEFORE_CALLS - 1
        reach = min(_TAIL_BYTES, end - start)
        around = os.pread(descriptor, reach + _HEAD_BYTES, end - reach)
        fields, outcome = _before_calls(head, frame.end()), _behind_calls(around[:reach], behind)
        if not outcome:
            reach_back = min(_LONG_TAIL_BYTES, end - start)
            outcome = _behind_calls(os.pread(descriptor, reach_back, end - reach_back), behind)
        try:
            row = _row(fields, outcome, segment, offset)
        except KeyError:
            whole = vars(read_rollout_at(path, offset))
            row = _row(whole | {"calls": len(whole["calls"])}, whole, segment, offset)
        yield row, end
        offset, head = end, around[reach:]


def _row(fields: dict[str, Any], outcome: dict[str, Any], segment: int, offset: int) -> Row:
    return Row(
        fields["id"],
        fields["task"],
        fields["harness"],
        fields["phase"],
        fields["group"],
        fields["member"],
        fields["version"],
        fields["calls"],
        outcome["score"],
        outcome["fault"],
        outcome["end"],
        outcome["wall_s"],
        segment,
        offset,
    )


def _before_calls(head: bytes, start: int) -> dict[str, Any]:
    """With the number of calls. Empty where they do not all lie in `head`."""
    if not (calls := _CALLS.search(head, start)):
        return {}
    try:
        fields = msgpack.unpackb(_MAP[_FIELDS_BEFORE_CALLS] + head[start : calls.start()])
    except (ValueError, TypeError):
        return {}
    fields["calls"] = calls[1][0] & 15 if calls[1] else int.from_bytes(calls[2] or calls[3])
    return fields


def _behind_calls(tail: bytes, count: int) -> dict[str, Any]:
    """Text may hold the key's bytes too, but `count` fields from there do not end just where the record does."""
    at = tail.find(_SCORE)
    while at >= 0:
        try:
            return msgpack.unpackb(_MAP[count] + tail[at:])
        except (ValueError, TypeError, IndexError):
            at = tail.find(_SCORE, at + 1)
    return {}
