"""The calls of served rollouts that have not ended, as `open/WRITER/ROLLOUT/INDEX.msgpack` in the run folder.

Each file is written atomically, and holds the format's version and a record of the log with that one call. A rollout's
folder is removed once the log has the rollout, so whatever a dead writer has left is a rollout that was cut short.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage import rollout_log
from clawtree.core.storage.disk import exclusive, sync, write_shared
from clawtree.core.storage.images import store_images
from clawtree.core.storage.packing import pack, record_of, rollout_from, unpack

FOLDER = "open"
INTERRUPTED = "interrupted"


def save_calls(run_dir: Path, writer: str, rollout: Rollout, calls: Mapping[int, Call]) -> None:
    """Write calls of a rollout, in place of any of the same index, and return once they are on the disk."""
    store_images(run_dir, rollout.images)
    folder = run_dir / FOLDER / writer / rollout.id
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    for index, call in calls.items():
        write_shared(_path(folder, index), pack([rollout_log.VERSION, record_of(replace(rollout, calls=[call]))]))
    sync(folder)
    if is_new:
        for parent in folder.parents[:3]:
            sync(parent)


def forget_calls(run_dir: Path, writer: str, rollout_id: str = "") -> None:
    """Remove the saved calls of one rollout, or of all the writer's."""
    shutil.rmtree(run_dir / FOLDER / writer / rollout_id, ignore_errors=True)


def list_writers(run_dir: Path) -> list[str]:
    return sorted(path.name for path in (run_dir / FOLDER).glob("*/"))


def read_unfinished(run_dir: Path, writer: str) -> Iterator[Rollout]:
    """Yield a writer's rollouts, with the calls that they had finished."""
    for folder in sorted((run_dir / FOLDER / writer).glob("*/")):
        paths = takewhile(Path.exists, (_path(folder, index) for index in count()))
        parts = [_read(path) for path in paths]
        if parts:
            yield replace(parts[0], calls=[part.calls[0] for part in parts], end=INTERRUPTED)


def read_rollouts(run_dir: str | os.PathLike[str]) -> Iterator[Rollout]:
    """Yield every rollout of a run, scored or faulted, in the order of finishing. The run may be live.

    Those that were open when `clawtree serve` was killed come last.
    """
    folder = Path(run_dir)
    writers = list_writers(folder)
    if not writers or _is_live(folder):
        yield from rollout_log.read_rollouts(folder)
        return
    unfinished = {rollout.id: rollout for writer in writers for rollout in read_unfinished(folder, writer)}
    for rollout in rollout_log.read_rollouts(folder):
        unfinished.pop(rollout.id, None)
        yield rollout
    yield from unfinished.values()


def _is_live(run_dir: Path) -> bool:
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(run_dir / ".lock", "it is live"))
        except InputError:
            return True
        except OSError:  # A folder that cannot be written is a copy.
            return False
    return False


def _path(folder: Path, index: int) -> Path:
    return folder / f"{index:06d}.msgpack"


def _read(path: Path) -> Rollout:
    try:
        version, record = unpack(path.read_bytes())
        require(version <= rollout_log.VERSION, f"{path} has format version {version}; upgrade Clawtree to read it")
        return rollout_from(record)
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is damaged; restore it, or move it away") from None
