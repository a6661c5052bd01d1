"""The row with which the viewer lists a rollout."""

from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from clawtree.core.errors import InputError
from clawtree.core.storage.segments import Frame, read_frames


class RolloutSummary(NamedTuple):
    """A rollout's identity and outcome without its calls, and the place of its record in the log."""

    id: str
    task: str
    harness: str
    phase: str
    group: int
    member: int
    version: int
    calls: int
    """The number of calls."""
    score: float | None
    fault: str | None
    end: str
    wall_s: float
    hint: float
    replayed: int
    fork_of: str
    segment: int
    offset: int
    next_offset: int


_LATER_FIELDS = {"hint": 0.0, "replayed": 0, "fork_of": ""}
"""The fields that an older version of the log lacks, with their defaults."""


def summarize(frame: Frame) -> RolloutSummary:
    """Return the summary of a record of the log. An older version's calls, nearly all of its bytes, are not decoded."""
    stream = msgpack.Unpacker(max_buffer_size=0, read_size=len(frame.record))
    stream.feed(frame.record)
    fields: dict[str, Any] = {"segment": frame.segment, "offset": frame.offset, "next_offset": frame.next_offset}
    fields |= _LATER_FIELDS
    for _ in range(stream.read_map_header()):
        name = stream.unpack()
        if name == "calls":
            fields["call_count"] = stream.read_array_header()
            for _ in range(fields["call_count"]):
                stream.skip()
        else:
            fields[name] = stream.unpack()
    fields["calls"] = fields["call_count"]
    return RolloutSummary._make(map(fields.__getitem__, RolloutSummary._fields))


def is_in_log(path: Path, row: RolloutSummary) -> bool:
    """Return whether a segment holds the record from which a row was taken. Another run may have taken its place."""
    try:
        return summarize(next(read_frames(path, row.offset))) == row
    except (InputError, OSError, StopIteration, TypeError):
        return False
