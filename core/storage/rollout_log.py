"""A run's log of rollouts: segments under `rollouts/`, with kept workspaces and images in folders of their own."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path

from clawtree.core.errors import require
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.storage.images import store_images
from clawtree.core.storage.packing import pack, pack_workspace, record_of, rollout_from, unpack, unpack_workspace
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
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._folder = run_dir / "rollouts"
        self._rollouts = SegmentWriter(self._folder, FORMAT, VERSION)
        self._workspaces: SegmentWriter | None = None
        self._lock = threading.Lock()

    def append(self, rollout: Rollout) -> None:
        """Return once the rollout is on disk. Its workspace and images are taken off it, and go no further."""
        store_images(self._run_dir, rollout.images)
        rollout.images = {}
        workspace, rollout.workspace = rollout.workspace, None
        if workspace:
            with self._lock:
                self._workspaces = self._workspaces or SegmentWriter(
                    self._folder / "workspaces", WORKSPACE_FORMAT, WORKSPACE_VERSION
                )
            self._workspaces.append(pack([rollout.id, pack_workspace(workspace)]))
        self._rollouts.append(record_of(rollout))

    def close(self) -> None:
        for segment in filter(None, [self._rollouts, self._workspaces]):
            segment.close()


def next_segment(run_dir: Path) -> int:
    return next_segment_number(run_dir / "rollouts")


def read_rollouts(run_dir: str | os.PathLike[str]) -> Iterator[Rollout]:
    """Every rollout of a run, scored or faulted, in the order of finishing. The run may be live."""
    folder = Path(run_dir)
    require((folder / "rollouts").is_dir(), f"{folder} has no rollouts/ folder; give the folder of a run")
    yield from read_segments(folder, range(next_segment(folder)))


def read_segments(run_dir: Path, numbers: range) -> Iterator[Rollout]:
    for path in list_segments(run_dir / "rollouts"):
        for _, record in read_records(path, FORMAT, VERSION) if int(path.stem) in numbers else ():
            yield rollout_from(record)


def read_rollout_at(path: Path, offset: int) -> Rollout:
    """The one whose frame starts at `offset` of a segment."""
    return rollout_from(read_record_at(path, offset))


class KeptWorkspaces:
    """By rollout id. Each is read from the disk when it is asked for."""

    def __init__(self, run_dir: Path) -> None:
        self._places = {
            unpack(record)[0]: (path, offset)
            for path in list_segments(run_dir / "rollouts" / "workspaces")
            for offset, record in read_records(path, WORKSPACE_FORMAT, WORKSPACE_VERSION)
        }

    def __len__(self) -> int:
        return len(self._places)

    def get(self, rollout: str) -> Changes | None:
        if rollout not in self._places:
            return None
        return unpack_workspace(unpack(read_record_at(*self._places[rollout]))[1])
