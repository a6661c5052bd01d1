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
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgpack

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import next_number, sync

_SUFFIX = ".msgpack"
_MAX_HEADER_BYTES = 512
_READ_BYTES = 1 << 16
_ADVICE = "restore it, or move it away"

log = logging.getLogger(__name__)


class Frame(NamedTuple):
    """A record, and where it lies."""

    record: bytes
    segment: int
    offset: int
    next_offset: int


class SegmentWriter:
    """Appends records to a new segment, from any thread. After a write that fails part-way, it opens another."""

    def __init__(self, folder: Path, kind: str, version: int) -> None:
        self._folder = folder
        self._header = msgpack.packb({"format": kind, "version": version})
        self._lock = threading.Lock()
        self._torn = False
        folder.mkdir(parents=True, exist_ok=True)
        self._file = self._open()
        sync(folder.parent)

    def append(self, record: bytes) -> Frame:
        """Write a record, and return its place once it is on the disk."""
        data = frame_of(record)
        with self._lock:
            if self._torn and not self._file.closed:
                self._file = self._open()
            file = self._file
            offset = file.tell()
            frame = Frame(record, self.segment, offset, offset + len(data))
            self._torn = True  # It stays set if the write raises.
            _write(file, data)
            self._torn = False
        os.fsync(file.fileno())
        return frame

    def close(self) -> None:
        self._file.close()

    def _open(self) -> FileIO:
        file = None
        while file is None:
            self.segment = next_segment_number(self._folder)
            path = segment_path(self._folder, self.segment)
            with suppress(FileExistsError):  # Another writer has just taken the number.
                file = path.open("xb", buffering=0)
        log.debug("Appending to %s", path)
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


def segment_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06d}{_SUFFIX}"


def list_segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"*{_SUFFIX}") if path.stem.isdecimal())


def read_records(path: Path, kind: str, version: int) -> Iterator[Frame]:
    """Yield all of a segment's records, and warn of an unfinished one at its end."""
    size = path.stat().st_size
    offset = first_offset(path, kind, version)
    if offset:
        for frame in read_frames(path, offset):
            yield frame
            offset = frame.next_offset
    if offset < size:
        _warn_of_torn_end(path, size - offset)


def first_offset(path: Path, kind: str, version: int) -> int:
    """Check a segment's header, and return the offset of its first record, or 0 if the header is not written yet."""
    stream = msgpack.Unpacker()
    with path.open("rb", buffering=0) as file:
        stream.feed(file.read(_MAX_HEADER_BYTES))
    try:
        _check_header(path, stream.unpack(), kind, version)
    except msgpack.OutOfData:
        return 0
    except (ValueError, TypeError, KeyError):
        _require_zeros_from(path, 0)
        return 0
    return stream.tell()


def read_frames(path: Path, start: int) -> Iterator[Frame]:
    """Yield the records from the offset `start` on, and stop at one that is still being written."""
    segment = int(path.stem)
    offset = start
    with path.open("rb") as file:
        file.seek(start)
        stream = _frames_in(file)
        try:
            for pair in stream:
                frame = Frame(_checked(pair), segment, offset, start + stream.tell())
                yield frame
                offset = frame.next_offset
        except (ValueError, TypeError):
            _require_zeros_from(path, offset)


def read_record_at(path: Path, offset: int, advice: str = _ADVICE) -> bytes:
    """Return the record whose frame starts at `offset`, after verifying its checksum."""
    with path.open("rb") as file:
        file.seek(offset)
        try:
            return _checked(next(_frames_in(file), None))
        except (ValueError, TypeError):
            raise _damaged(path, offset, advice) from None


def _frames_in(file: BinaryIO) -> msgpack.Unpacker:
    return msgpack.Unpacker(file, read_size=_READ_BYTES, max_buffer_size=0)


def _checked(pair: Any) -> bytes:
    checksum, record = pair
    if zlib.crc32(record) != checksum:
        raise ValueError("wrong checksum")
    return record


def _require_zeros_from(path: Path, offset: int) -> None:
    """Raise unless only zeros follow, which a power cut can leave in place of the last record."""
    with path.open("rb") as file:
        file.seek(offset)
        while block := file.read(1 << 20):
            if block.strip(b"\0"):
                raise _damaged(path, offset) from None


def _damaged(path: Path, offset: int, advice: str = _ADVICE) -> InputError:
    return InputError(f"{path} is damaged at byte {offset}; {advice}")


@functools.lru_cache
def _warn_of_torn_end(path: Path, size: int) -> None:
    log.warning("%s ends in an unfinished record of %d bytes, which is skipped", path, size)


def _check_header(path: Path, header: Any, kind: str, version: int) -> None:
    if not isinstance(header, dict) or header.get("format") != kind:
        raise ValueError("no header")
    require(header["version"] <= version, f"{path} has format version {header['version']}; upgrade Clawtree to read it")
