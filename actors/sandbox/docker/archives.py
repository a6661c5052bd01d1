"""Files to and from the tar archives that Docker takes and gives."""

import io
import os
import posixpath
import tarfile
from collections.abc import Iterator
from typing import Any

from clawtree.core.sandboxing import File, Files

_WRITTEN_AT = 1_735_689_600
"""The start of 2025. A ZIP archive cannot hold a file from before 1980."""


def pack(files: Files) -> bytes:
    """Return a tar archive of the files. The same files always give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, file in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.mtime = _WRITTEN_AT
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


def unpack(chunks: Iterator[bytes], folder: str) -> Files:
    """Return the files, links and folders of an archive, by their paths within `folder`."""
    files: dict[str, File | None] = {}
    with tarfile.open(fileobj=io.BufferedReader(ChunkReader(chunks)), mode="r|") as archive:
        for entry in archive:
            path = posixpath.join(folder, entry.name)
            if entry.isdir():
                files[path] = None
            elif entry.issym():
                files[path] = File(os.fsencode(entry.linkname), link=True)
            elif entry.islnk():
                files[path] = files[posixpath.join(folder, entry.linkname)]
            elif content := archive.extractfile(entry):
                files[path] = File(content.read(), bool(entry.mode & 0o100))
    return files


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
