"""A run's log of rollouts: segments under `rollouts/`, with kept workspaces and images in folders of their own.

Each launch adds a segment, whose framing `segments.py` describes. A record is a msgpack map of the fields of `Rollout`.
A call stores only the tokens that it adds, as little-endian arrays (`packing.py`), and its `masks` are null or the
fields of `TokenMasks`.
"""

import os
import threading
from collections.abc import Iterator
from pathlib import Path

from clawtree.core.errors import require
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.storage import rollout_table
from clawtree.core.storage.images import store_images
from clawtree.core.storage.packing import pack, pack_workspace, record_of, rollout_from, unpack, unpack_workspace
from clawtree.core.storage.rollout_table import RolloutTable, summarize
from clawtree.core.storage.segments import (
    SegmentWriter,
    list_segments,
    next_segment_number,
    read_record_at,
    read_records,
)

FORMAT = "clawtree.rollouts"
VERSION = 4
"""Version 3 has no `masks`. Version 2 also has no images and no `step`. Version 1 also has no `checks`, `notes`,
`events`, `request` or `anchor`."""
WORKSPACE_FORMAT = "clawtree.workspaces"
WORKSPACE_VERSION = 1


class RolloutLog:
    """The writer of a run's rollouts. Each instance appends to a new segment, and may be used from any thread."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._folder = run_dir / "rollouts"
        self._rollouts = SegmentWriter(self._folder, FORMAT, VERSION)
        self._workspaces: SegmentWriter | None = None
        self._lock = threading.Lock()
        self._table = RolloutTable(run_dir / rollout_table.FILE)
        self._table.forget(self._rollouts.segment)

    def append(self, rollout: Rollout) -> None:
        """Store a rollout, and return once it is on the disk. Its workspace and images are taken off it."""
        store_images(self._run_dir, rollout.images)
        rollout.images = {}
        workspace = rollout.workspace
        rollout.workspace = None
        if workspace:
            with self._lock:
                if self._workspaces is None:
                    self._workspaces = SegmentWriter(self._folder / "workspaces", WORKSPACE_FORMAT, WORKSPACE_VERSION)
            self._workspaces.append(pack([rollout.id, pack_workspace(workspace)]))
        frame = self._rollouts.append(record_of(rollout))
        self._table.add([summarize(frame)])

    def close(self) -> None:
        self._rollouts.close()
        if self._workspaces:
            self._workspaces.close()


def next_segment(run_dir: Path) -> int:
    """Return the number of the segment that the next `RolloutLog` will open."""
    return next_segment_number(run_dir / "rollouts")


def read_rollouts(run_dir: str | os.PathLike[str]) -> Iterator[Rollout]:
    """Yield every rollout of a run, scored or faulted, in the order of finishing. The run may be live."""
    folder = Path(run_dir)
    require((folder / "rollouts").is_dir(), f"{folder} has no rollouts/ folder; give the folder of a run")
    yield from read_segments(folder, range(next_segment(folder)))


def read_segments(run_dir: Path, numbers: range) -> Iterator[Rollout]:
    """Yield the rollouts of the segments with these numbers."""
    for path in list_segments(run_dir / "rollouts"):
        if int(path.stem) in numbers:
            for frame in read_records(path, FORMAT, VERSION):
                yield rollout_from(frame.record)


def read_rollout_at(path: Path, offset: int) -> Rollout:
    """Return the rollout whose frame starts at `offset` of a segment."""
    return rollout_from(read_record_at(path, offset))


class KeptWorkspaces:
    """A run's stored workspaces by rollout id. A workspace is read from the disk only when it is asked for."""

    def __init__(self, run_dir: Path) -> None:
        self._places = {
            unpack(frame.record)[0]: (path, frame.offset)
            for path in list_segments(run_dir / "rollouts" / "workspaces")
            for frame in read_records(path, WORKSPACE_FORMAT, WORKSPACE_VERSION)
        }

    def __len__(self) -> int:
        return len(self._places)

    def get(self, rollout: str) -> Changes | None:
        if rollout not in self._places:
            return None
        return unpack_workspace(unpack(read_record_at(*self._places[rollout]))[1])
