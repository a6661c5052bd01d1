"""The row with which the viewer lists a rollout."""

from typing import Any, NamedTuple

import msgpack

from clawtree.core.storage.segments import Frame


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
    segment: int
    offset: int
    next_offset: int


def summarize(frame: Frame) -> RolloutSummary:
    """Return the summary of a record of the log. An older version's calls, nearly all of its bytes, are not decoded."""
    stream = msgpack.Unpacker(max_buffer_size=0, read_size=len(frame.record))
    stream.feed(frame.record)
    fields: dict[str, Any] = {"segment": frame.segment, "offset": frame.offset, "next_offset": frame.next_offset}
    for _ in range(stream.read_map_header()):
        name = stream.unpack()
        if name == "calls":
            fields["call_count"] = stream.read_array_header()
            for _ in range(fields["call_count"]):
                stream.skip()
        else:
            fields[name] = stream.unpack()
    fields["calls"] = fields["call_count"]
    return RolloutSummary._make(fields[name] for name in RolloutSummary._fields)
