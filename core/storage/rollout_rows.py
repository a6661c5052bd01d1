"""What a table shows of each rollout, read from a segment of the log without its calls.

Nearly all of a record is its `calls`. The rest lies before and behind them, so the scan reads only the bytes around
each boundary between two records. A checksum is verified when its rollout is read whole.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from clawtree.core.storage.rollout_log import FORMAT, VERSION, read_rollout_at
from clawtree.core.storage.segments import check_header, require_blank_from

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


def first_offset(path: Path) -> int:
    """Where a segment's first record starts, or 0 until its header has been written."""
    stream = msgpack.Unpacker()
    with path.open("rb", buffering=0) as file:
        stream.feed(file.read(_HEAD_BYTES))
    try:
        check_header(path, stream.unpack(), FORMAT, VERSION)
    except msgpack.OutOfData:
        return 0
    except (ValueError, TypeError, KeyError):
        require_blank_from(path, 0)
        return 0
    return stream.tell()


def scan_rows(path: Path, descriptor: int, offset: int) -> Iterator[tuple[Row, int]]:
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
