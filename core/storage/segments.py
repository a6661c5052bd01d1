"""Append-only files of checksummed records, which a crash can tear only at their end.

A segment is a msgpack stream: a header map, then one frame, `[crc32, bytes]`, per record. Each writer opens a new
one, so nothing is ever appended behind a torn record.
"""

import functools
import logging
import os
import threading
import zlib
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Any

import msgpack

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import next_number, sync

_SUFFIX = ".msgpack"

log = logging.getLogger(__name__)


class SegmentWriter:
    """After a write that fails part-way, it goes on in a new file."""

    def __init__(self, folder: Path, kind: str, version: int) -> None:
        self._folder = folder
        self._header = msgpack.packb({"format": kind, "version": version})
        self._lock = threading.Lock()
        self._torn = False
        folder.mkdir(parents=True, exist_ok=True)
        self._file = self._open()
        sync(folder.parent)

    def append(self, record: bytes) -> None:
        """Return once it is on disk."""
        frame = frame_of(record)
        with self._lock:
            if self._torn and not self._file.closed:
                self._file = self._open()
            file, self._torn = self._file, True
            _write(file, frame)
            self._torn = False
        os.fsync(file.fileno())

    def close(self) -> None:
        self._file.close()

    def _open(self) -> FileIO:
        path = self._folder / f"{next_segment_number(self._folder):06d}{_SUFFIX}"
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


def frame_of(record: bytes) -> bytes:
    return msgpack.packb([zlib.crc32(record), record])


def next_segment_number(folder: Path) -> int:
    return next_number(folder, _SUFFIX)


def list_segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"*{_SUFFIX}") if path.stem.isdecimal())


def read_records(path: Path, kind: str, version: int) -> Iterator[tuple[int, bytes]]:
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


def read_record_at(path: Path, offset: int) -> bytes:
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
