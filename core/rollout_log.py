"""The append-only log of rollouts.

Each start of a run opens a new segment, so nothing is ever appended behind a torn record. A segment is a
msgpack stream: a header map, then one `[crc32, bytes]` pair per rollout. Kept workspaces lie in segments of the
same kind, under `rollouts/workspaces/`, and images under `rollouts/images/`.
"""

import functools
import logging
import os
import threading
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from io import FileIO
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from clawtree.core.devices import Action
from clawtree.core.disk import next_number, sync
from clawtree.core.errors import InputError, require
from clawtree.core.images import store_images
from clawtree.core.messages import Message, Tool, ToolCall
from clawtree.core.records import Call, Changes, Media, Request, Rollout, Step
from clawtree.core.sandboxing import File
from clawtree.core.tokens import floats, ints

FORMAT = "clawtree.rollouts"
VERSION = 3
"""Version 2 has no images and no `step`. Version 1 also has no `checks`, `notes`, `events`, `request` or `anchor`."""
WORKSPACE_FORMAT = "clawtree.workspaces"
WORKSPACE_VERSION = 1
_ARRAY_TYPES = {1: ("i", "<i4"), 2: ("f", "<f4")}

log = logging.getLogger(__name__)


def pack(value: Any) -> bytes:
    """Records become maps, and token arrays little-endian extension types."""
    return msgpack.packb(value, default=_packable, unicode_errors="replace")


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_unpack_array)


def _packable(value: Any) -> Any:
    if is_dataclass(value):
        return vars(value)
    for code, (typecode, dtype) in _ARRAY_TYPES.items():
        if isinstance(value, array) and value.typecode == typecode:
            return msgpack.ExtType(code, np.asarray(value, dtype).tobytes())
    raise TypeError(f"cannot store a {type(value).__name__}")


def _unpack_array(code: int, data: bytes) -> Any:
    typecode, dtype = _ARRAY_TYPES[code]
    values = ints() if typecode == "i" else floats()
    values.frombytes(np.frombuffer(data, dtype).astype(typecode).tobytes())
    return values


def record_of(rollout: Rollout) -> bytes:
    fields = vars(rollout) | {"calls": [replace(call, experts=[]) for call in rollout.calls]}
    del fields["workspace"], fields["images"]
    return pack(fields)


def frame_of(record: bytes) -> bytes:
    return pack([zlib.crc32(record), record])


def call_from(fields: dict[str, Any]) -> Call:
    messages, media = _messages_from(fields["messages"]), [Media(**media) for media in fields["media"]]
    call = Call(**{**fields, "messages": messages, "media": media})
    if asked := fields.get("request"):
        tools = asked["tools"] and [Tool(**tool) for tool in asked["tools"]]
        call.request = Request(asked["base"], asked["kept"], _messages_from(asked["messages"]), tools)
    if step := fields.get("step"):
        call.step = Step(**step | {"action": step["action"] and _action_from(step["action"])})
    return call


def _action_from(fields: dict[str, Any]) -> Action:
    fields.update({point: fields[point] and tuple(fields[point]) for point in ("at", "to")})
    return Action(**fields)


def _messages_from(stored: list[dict[str, Any]]) -> list[Message]:
    return [Message(**{**each, "tool_calls": [ToolCall(**call) for call in each["tool_calls"]]}) for each in stored]


class RolloutLog:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._folder = run_dir / "rollouts"
        self._rollouts = _Segment(self._folder, FORMAT, VERSION)
        self._workspaces: _Segment | None = None
        self._lock = threading.Lock()

    def append(self, rollout: Rollout) -> None:
        """Return once the rollout is on disk. Its workspace and images are taken off it, and go no further."""
        store_images(self._run_dir, rollout.images)
        rollout.images = {}
        workspace, rollout.workspace = rollout.workspace, None
        if workspace:
            with self._lock:
                self._workspaces = self._workspaces or _Segment(
                    self._folder / "workspaces", WORKSPACE_FORMAT, WORKSPACE_VERSION
                )
            self._workspaces.append(pack([rollout.id, _pack_workspace(workspace)]))
        self._rollouts.append(record_of(rollout))

    def close(self) -> None:
        for segment in filter(None, [self._rollouts, self._workspaces]):
            segment.file.close()


class _Segment:
    """After a write that fails part-way, it goes on in a new file."""

    def __init__(self, folder: Path, kind: str, version: int) -> None:
        self._folder = folder
        self._header = pack({"format": kind, "version": version})
        self._lock = threading.Lock()
        self._torn = False
        folder.mkdir(parents=True, exist_ok=True)
        self.file = self._open()
        sync(folder.parent)

    def append(self, record: bytes) -> None:
        frame = frame_of(record)
        with self._lock:
            if self._torn and not self.file.closed:
                self.file = self._open()
            file, self._torn = self.file, True
            _write(file, frame)
            self._torn = False
        os.fsync(file.fileno())

    def _open(self) -> FileIO:
        path = self._folder / f"{next_number(self._folder, '.msgpack'):06d}.msgpack"
        file = path.open("xb", buffering=0)
        try:
            _write(file, self._header)
        except OSError:
            file.close()
            path.unlink()
            raise
        sync(path)
        sync(self._folder)
        return file


def _write(file: FileIO, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[file.write(left) :]


def next_segment(run_dir: Path) -> int:
    return next_number(run_dir / "rollouts", ".msgpack")


def read_rollouts(run_dir: str | os.PathLike[str]) -> Iterator[Rollout]:
    """Every rollout of a run, scored or faulted, in the order of finishing. The run may be live."""
    folder = Path(run_dir)
    require((folder / "rollouts").is_dir(), f"{folder} has no rollouts/ folder; give the folder of a run")
    yield from read_segments(folder, range(next_segment(folder)))


def read_segments(run_dir: Path, numbers: range) -> Iterator[Rollout]:
    for path in list_segments(run_dir / "rollouts"):
        for _, record in _records(path, FORMAT, VERSION) if int(path.stem) in numbers else ():
            yield _rollout_from(record)


def read_rollout_at(path: Path, offset: int) -> Rollout:
    """The one whose frame starts at `offset` of a segment."""
    return _rollout_from(_record_at(path, offset))


def _rollout_from(record: bytes) -> Rollout:
    fields = unpack(record)
    return Rollout(**{**fields, "calls": [call_from(call) for call in fields["calls"]]})


class KeptWorkspaces:
    """By rollout id. Each is read from the disk when it is asked for."""

    def __init__(self, run_dir: Path) -> None:
        self._places = {
            unpack(record)[0]: (path, offset)
            for path in list_segments(run_dir / "rollouts" / "workspaces")
            for offset, record in _records(path, WORKSPACE_FORMAT, WORKSPACE_VERSION)
        }

    def __len__(self) -> int:
        return len(self._places)

    def get(self, rollout: str) -> Changes | None:
        if rollout not in self._places:
            return None
        return _unpack_workspace(unpack(_record_at(*self._places[rollout]))[1])


def _pack_workspace(changes: Changes) -> bytes:
    """Paths are bytes, since they need not be text."""
    written = [[os.fsencode(name), file] for name, file in changes.written.items()]
    removed, left_out = (list(map(os.fsencode, names)) for names in (changes.removed, changes.left_out))
    return zlib.compress(pack(vars(changes) | {"written": written, "removed": removed, "left_out": left_out}), 1)


def _unpack_workspace(data: bytes) -> Changes:
    fields = unpack(zlib.decompress(data))
    written = {os.fsdecode(name): file and File(**file) for name, file in fields["written"]}
    removed, left_out = (list(map(os.fsdecode, fields[key])) for key in ("removed", "left_out"))
    return Changes(written, removed, left_out, fields["inputs"])


def list_segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.msgpack") if path.stem.isdecimal())


def _records(path: Path, kind: str, version: int) -> Iterator[tuple[int, bytes]]:
    """Each with the offset of its frame."""
    size = path.stat().st_size
    with path.open("rb") as file:
        stream = msgpack.Unpacker(file, max_buffer_size=0)
        offset = 0
        try:
            for frame in stream:
                if offset == 0:
                    check_header(path, frame, kind, version)
                else:
                    yield offset, _checked(frame)
                offset = stream.tell()
        except (ValueError, TypeError):
            require_blank_from(path, offset)
    if offset < size:
        _notice_torn(path, size - offset)


def _record_at(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        try:
            return _checked(next(msgpack.Unpacker(file, max_buffer_size=0), None))
        except (ValueError, TypeError):
            raise _damaged(path, offset) from None


def _checked(frame: Any) -> bytes:
    checksum, record = frame
    if zlib.crc32(record) != checksum:
        raise ValueError("wrong checksum")
    return record


def require_blank_from(path: Path, offset: int) -> None:
    """A power cut can leave zeros where the last record should be. Anything else that is no record is damage."""
    with path.open("rb") as file:
        file.seek(offset)
        while block := file.read(1 << 20):
            if block.strip(b"\0"):
                raise _damaged(path, offset) from None


def _damaged(path: Path, offset: int) -> InputError:
    return InputError(f"{path} is damaged at byte {offset}; restore it, or move it away")


@functools.lru_cache
def _notice_torn(path: Path, size: int) -> None:
    log.warning("%s ends in an unfinished record of %d bytes, which is skipped", path, size)


def check_header(path: Path, header: Any, kind: str, version: int) -> None:
    if not isinstance(header, dict) or header.get("format") != kind:
        raise ValueError("no header")
    require(header["version"] <= version, f"{path} has format version {header['version']}; upgrade Clawtree to read it")
