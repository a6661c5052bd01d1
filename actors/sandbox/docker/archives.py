"""Files to and from the tar archives that Docker takes and gives."""

import heapq
import io
import os
import tarfile
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import Any

from clawtree.actors.sandbox.scratch import MAX_READ_ENTRIES
from clawtree.core.sandboxing import File, Files


def pack(files: Files) -> bytes:
    """Return a tar archive of the files. The same files always give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, file in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755 if file is None or file.executable else 0o644
            if file is None:
                entry.type = tarfile.DIRTYPE
            elif file.link:
                entry.type = tarfile.SYMTYPE
                entry.linkname = os.fsdecode(file.data)
            else:
                entry.size = len(file.data)
            archive.addfile(entry, io.BytesIO(file.data) if file and not file.link else None)
    return buffer.getvalue()


def unpack(chunks: Iterator[bytes], max_bytes: int, skipped: Collection[str]) -> tuple[Files, list[str]]:
    """Return what fits of one folder's archive, smallest first, and the paths that are left out.

    The archive is read once, as a stream, so the largest file so far gives way when a smaller one does not fit.
    """
    files: dict[str, File | None] = {}
    largest: list[tuple[int, str]] = []  # A heap of negated sizes.
    left_out: list[str] = []
    with tarfile.open(fileobj=io.BufferedReader(ChunkReader(chunks)), mode="r|") as archive:
        for count, entry in enumerate(archive):
            name = entry.name.partition("/")[2]
            if count > MAX_READ_ENTRIES:
                return files, [*left_out, "."]
            if not name or any(map(PurePosixPath(name).is_relative_to, skipped)):
                continue
            if entry.isdir():
                files[name] = None
                continue
            if entry.issym():
                files[name] = File(os.fsencode(entry.linkname), link=True)
                continue
            file = files.get(entry.linkname.partition("/")[2]) if entry.islnk() else None
            fits = entry.size <= max_bytes or (largest and entry.size < -largest[0][0])
            if entry.isfile() and fits and (content := archive.extractfile(entry)):
                file = File(content.read(), bool(entry.mode & 0o100))
            if file is None:
                left_out.append(name)
                continue
            files[name] = file
            max_bytes -= len(file.data)
            heapq.heappush(largest, (-len(file.data), name))
            while max_bytes < 0:
                negated_size, name = heapq.heappop(largest)
                del files[name]
                left_out.append(name)
                max_bytes -= negated_size
    return files, left_out


class ChunkReader(io.RawIOBase):
    """A readable file over the chunks of one of Docker's downloads."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._pending))
        buffer[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size
