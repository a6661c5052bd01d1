"""The append-only log of rollouts.

Each start of a run opens a new segment, so nothing is ever appended behind a torn record. A segment is a
msgpack stream: a header map, then one `[crc32, bytes]` pair per rollout.
"""

import logging
import os
import threading
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from clawtree.core.disk import sync
from clawtree.core.errors import InputError, require
from clawtree.core.messages import Message, ToolCall
from clawtree.core.records import Call, Media, Rollout
from clawtree.core.tokens import floats, ints

FORMAT = "clawtree.rollouts"
VERSION = 1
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


def call_from(fields: dict[str, Any]) -> Call:
    messages = [
        Message(**{**message, "tool_calls": [ToolCall(**call) for call in message["tool_calls"]]})
        for message in fields["messages"]
    ]
    return Call(**{**fields, "messages": messages, "media": [Media(**media) for media in fields["media"]]})


class RolloutLog:
    def __init__(self, run_dir: Path) -> None:
        folder = run_dir / "rollouts"
        folder.mkdir(parents=True, exist_ok=True)
        number = max((int(path.stem) for path in _segments(run_dir)), default=0) + 1
        self._file = (folder / f"{number:06d}.msgpack").open("xb")
        self._lock = threading.Lock()
        self._write(pack({"format": FORMAT, "version": VERSION}))
        sync(folder)

    def append(self, rollout: Rollout) -> None:
        """Return once the rollout is on disk."""
        record = pack(replace(rollout, calls=[replace(call, experts=[]) for call in rollout.calls]))
        self._write(pack([zlib.crc32(record), record]))

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        with self._lock:
            self._file.write(data)
            self._file.flush()
        os.fsync(self._file.fileno())


def read_rollouts(run_dir: str | os.PathLike[str]) -> Iterator[Rollout]:
    """Every rollout of a run, scored or faulted, in the order of finishing. The run may be live."""
    folder = Path(run_dir)
    require((folder / "rollouts").is_dir(), f"{folder} has no rollouts/ folder; give the folder of a run")
    for path in _segments(folder):
        for record in _records(path):
            fields = unpack(record)
            yield Rollout(**{**fields, "calls": [call_from(call) for call in fields["calls"]]})


def _segments(run_dir: Path) -> list[Path]:
    return sorted(path for path in (run_dir / "rollouts").glob("*.msgpack") if path.stem.isdecimal())


def _records(path: Path) -> Iterator[bytes]:
    size = path.stat().st_size
    with path.open("rb") as file:
        stream = msgpack.Unpacker(file, max_buffer_size=0)
        offset = 0
        try:
            for frame in stream:
                if offset == 0:
                    _check_header(path, frame)
                else:
                    checksum, record = frame
                    if zlib.crc32(record) != checksum:
                        raise ValueError("wrong checksum")
                    yield record
                offset = stream.tell()
        except (ValueError, TypeError):
            file.seek(offset)
            if file.read().strip(b"\0"):  # A power cut can leave zeros where the last record should be.
                raise InputError(f"{path} is damaged at byte {offset}; restore it, or move it away") from None
    if offset < size:
        log.warning("%s ends in an unfinished record of %d bytes, which is skipped", path, size - offset)


def _check_header(path: Path, header: Any) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError("no header")
    require(header["version"] <= VERSION, f"{path} has format version {header['version']}; upgrade Clawtree to read it")
