"""A run's log of rollouts, in segments whose framing `segments.py` describes.

    rollouts/calls/N.msgpack        whole rollouts, from any number of `RolloutWriter`s
    rollouts/workspaces/N.msgpack   kept workspaces, from the same writers; `images.py` stores the images
    rollouts/N.msgpack              each rollout's outline with its place in calls/, from one `RolloutLog` a launch

A rollout counts once its outline is written, which is the last step. What a writer stored for a worker that then died
has no outline, and is never read.

A record is a msgpack map of the fields of `Rollout` or of `Outline`. A call stores only the tokens that it adds, as
little-endian arrays (`packing.py`), and its `masks` are null or the fields of `TokenMasks`.
"""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.records.outline import Outline, Place, outline_of
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.storage.images import store_images
from clawtree.core.storage.packing import (
    is_record_of,
    outline_from,
    pack,
    pack_workspace,
    record_of,
    record_of_outline,
    rollout_from,
    rollout_from_fields,
    unpack,
    unpack_workspace,
)
from clawtree.core.storage.segments import (
    Frame,
    SegmentWriter,
    list_segments,
    next_segment_number,
    read_record_at,
    read_records,
    segment_path,
)

FORMAT = "clawtree.rollouts"
VERSION = 5
"""Version 4 has whole rollouts in place of outlines, and no calls/. Version 3 also has no `masks`. Version 2 also has
no images and no `step`. Version 1 also has no `checks`, `notes`, `events`, `request` or `anchor`. Any other field that
an older version lacks gets its default."""
CALLS_FORMAT = "clawtree.calls"
CALLS_FOLDER = "rollouts/calls"
WORKSPACE_FORMAT = "clawtree.workspaces"
WORKSPACE_VERSION = 1
WORKSPACE_FOLDER = "rollouts/workspaces"


@dataclass(frozen=True)
class PackedRollout:
    """A rollout as the bytes to be stored, so that the process which writes them need not encode them."""

    record: bytes
    workspace: bytes | None
    images: dict[str, bytes]


def pack_rollout(rollout: Rollout) -> PackedRollout:
    workspace = pack([rollout.id, pack_workspace(rollout.workspace)]) if rollout.workspace else None
    return PackedRollout(record_of(rollout), workspace, rollout.images)


class RolloutWriter:
    """A writer of whole rollouts, with segments of its own. It may be used from any thread."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._calls = SegmentWriter(run_dir / CALLS_FOLDER, CALLS_FORMAT, VERSION)
        self._workspaces: SegmentWriter | None = None
        self._lock = threading.Lock()

    def write(self, packed: PackedRollout) -> Place:
        """Store a rollout, and return its place once it is on the disk."""
        store_images(self._run_dir, packed.images)
        if packed.workspace:
            with self._lock:
                if self._workspaces is None:
                    folder = self._run_dir / WORKSPACE_FOLDER
                    self._workspaces = SegmentWriter(folder, WORKSPACE_FORMAT, WORKSPACE_VERSION)
            self._workspaces.append(packed.workspace)
        frame = self._calls.append(packed.record)
        return Place(frame.segment, frame.offset)

    def close(self) -> None:
        self._calls.close()
        if self._workspaces:
            self._workspaces.close()


class RolloutLog:
    """The writer of a run's outlines. Each instance appends to a new segment, and may be used from any thread."""

    def __init__(self, run_dir: Path) -> None:
        self._outlines = SegmentWriter(run_dir / "rollouts", FORMAT, VERSION)
        self._writer = RolloutWriter(run_dir)

    def append(self, rollout: Rollout) -> Outline:
        """Store a whole rollout, and return its outline once both are on the disk."""
        outline = outline_of(rollout)
        self.append_outline(outline, pack_rollout(rollout))
        return outline

    def append_outline(self, outline: Outline, packed: PackedRollout | None = None) -> None:
        """Make a rollout count, and return once that is on the disk. Give `packed` unless a writer has stored it."""
        if packed:
            outline.place = self._writer.write(packed)
        self._outlines.append(record_of_outline(outline))

    def close(self) -> None:
        self._outlines.close()
        self._writer.close()


def next_segment(run_dir: Path) -> int:
    """Return the number of the segment that the next `RolloutLog` will open."""
    return next_segment_number(run_dir / "rollouts")


def read_rollouts(run_dir: str | os.PathLike[str]) -> Iterator[Rollout]:
    """Yield every rollout of a run, scored or faulted, in the order of finishing. The run may be live."""
    folder = Path(run_dir)
    require((folder / "rollouts").is_dir(), f"{folder} has no rollouts/ folder; give the folder of a run")
    for frame in _frames(folder, range(next_segment(folder))):
        yield _rollout_in(folder, unpack(frame.record))


def read_outlines(run_dir: Path, segments: range | None = None) -> Iterator[Outline]:
    """Yield the outlines of a run's rollouts, or of those in the numbered segments, in the order of finishing."""
    for frame in _frames(run_dir, range(next_segment(run_dir)) if segments is None else segments):
        yield outline_in(frame)


def outline_in(frame: Frame) -> Outline:
    """Return the outline in a frame of the log. Before version 5, it is made from the whole rollout."""
    fields = unpack(frame.record)
    if "place" in fields:
        return outline_from(fields)
    return outline_of(rollout_from_fields(fields), Place(frame.segment, frame.offset, is_apart=False))


def read_rollout(run_dir: Path, outline: Outline) -> Rollout:
    """Return the whole rollout of an outline, after verifying its checksum."""
    return rollout_from(read_record(run_dir, outline))


def read_record(run_dir: Path, outline: Outline) -> bytes:
    """Return the encoded whole rollout of an outline, after verifying its checksum."""
    assert outline.place is not None
    path = segment_path(run_dir / (CALLS_FOLDER if outline.place.is_apart else "rollouts"), outline.place.segment)
    advice = "restore it, or move away the file in rollouts/ that lists its rollouts"
    try:
        record = read_record_at(path, outline.place.offset, advice)
    except FileNotFoundError:
        raise InputError(f"{path} is missing; {advice}") from None
    require(is_record_of(record, outline.id), f"{path} holds other rollouts than it did; {advice}")
    return record


def read_rollout_at(path: Path, offset: int) -> Rollout:
    """Return the rollout whose frame starts at `offset` of a segment in `rollouts/`."""
    return _rollout_in(path.parents[1], unpack(read_record_at(path, offset)))


def _rollout_in(run_dir: Path, fields: dict[str, Any]) -> Rollout:
    if "place" in fields:
        return read_rollout(run_dir, outline_from(fields))
    return rollout_from_fields(fields)


def _frames(run_dir: Path, segments: range) -> Iterator[Frame]:
    for path in list_segments(run_dir / "rollouts"):
        if int(path.stem) in segments:
            yield from read_records(path, FORMAT, VERSION)


class KeptWorkspaces:
    """A run's stored workspaces by rollout id. A workspace is read from the disk only when it is asked for."""

    def __init__(self, run_dir: Path) -> None:
        self._places = {
            unpack(frame.record)[0]: (path, frame.offset)
            for path in list_segments(run_dir / WORKSPACE_FOLDER)
            for frame in read_records(path, WORKSPACE_FORMAT, WORKSPACE_VERSION)
        }

    def __len__(self) -> int:
        return len(self._places)

    def get(self, rollout: str) -> Changes | None:
        if rollout not in self._places:
            return None
        return unpack_workspace(unpack(read_record_at(*self._places[rollout]))[1])
