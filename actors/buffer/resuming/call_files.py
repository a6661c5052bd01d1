"""The calls of running rollouts, as `running/NAME.msgpack` in the run folder.

A file is a stream of checksummed frames: a header, then one frame for each call. It belongs to one attempt, whose
ticket names it, and holds all of that attempt's calls, the replayed ones too. So a worker that was given up for dead
can spoil no other's file. Nothing is synced to the disk: a damaged end only makes the record shorter.
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from clawtree.core.storage.segments import frame_of
from clawtree.proxy.sessions.saved_calls import PackedCall

FOLDER = "running"
VERSION = 1
"""A file of another version is not replayed, and its rollout starts afresh."""


@dataclass(frozen=True)
class Header:
    """Whose calls a file holds."""

    slot: str
    """The `Assignment.slot` that may go on from them."""
    fork_of: str = ""
    hint: float = 0.0
    hint_source: str = ""
    """These three are the fields of `Rollout`."""


@dataclass(frozen=True)
class Record:
    """The calls that an attempt had finished when it was cut off."""

    header: Header
    calls: list[PackedCall]

    @property
    def oldest(self) -> int | None:
        """The oldest policy version that sampled any of its tokens."""
        return min((call.oldest for call in self.calls if call.oldest is not None), default=None)


class Piece(NamedTuple):
    """Bytes for one place in one file. Writing them twice does no harm."""

    name: str
    offset: int
    data: bytes


def encode_header(header: Header) -> bytes:
    return frame_of(msgpack.packb([VERSION, vars(header)]))


def encode_calls(calls: Iterable[PackedCall]) -> bytes:
    return b"".join(frame_of(msgpack.packb(call)) for call in calls)


class CallFiles:
    """One run's `running/`. It keeps no state, so any number of processes may use it."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / FOLDER

    def write(self, pieces: Iterable[Piece]) -> None:
        """Write each piece. One for the middle of a file that has been removed is dropped."""
        self._folder.mkdir(exist_ok=True)
        for name, offset, data in pieces:
            with suppress(FileNotFoundError), self._path(name).open("r+b" if offset else "wb") as file:
                file.seek(offset)
                file.write(data)

    def store(self, name: str, record: Record) -> None:
        self.write([Piece(name, 0, encode_header(record.header) + encode_calls(record.calls))])

    def shorten(self, name: str, record: Record, count: int) -> None:
        """Keep only the first `count` calls of a file that holds `record`."""
        os.truncate(self._path(name), len(encode_header(record.header)) + len(encode_calls(record.calls[:count])))

    def read(self, names: Sequence[str]) -> Record | None:
        """Return the record in the first of these files that has a call, or that begins a fork."""
        for name in names:
            frames = list(self._frames(name))
            if frames and frames[0][0] == VERSION:
                record = Record(Header(**frames[0][1]), [PackedCall(*frame) for frame in frames[1:]])
                if record.calls or record.header.fork_of:
                    return record
        return None

    def names(self) -> list[str]:
        """Return the names of all files, in the order of their last change."""
        return [path.stem for path in sorted(self._folder.glob("*.msgpack"), key=os.path.getmtime)]

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._path(name).unlink(missing_ok=True)

    def _frames(self, name: str) -> Iterator[list[Any]]:
        """Yield a file's frames, up to the first that is torn or damaged."""
        with suppress(FileNotFoundError, ValueError, TypeError), self._path(name).open("rb") as file:
            for checksum, data in msgpack.Unpacker(file, max_buffer_size=0):
                if zlib.crc32(data) != checksum:
                    return
                yield msgpack.unpackb(data)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.msgpack"
