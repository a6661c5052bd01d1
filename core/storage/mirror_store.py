"""How a mirror lies in object storage: each file as checksummed parts, and an index that names them.

The index is written after its parts, so the copy is whole at every moment. A part's key ends in a hash of its bytes,
so a part is never overwritten with others, and one that is already stored is not sent again.
"""

import json
import os
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import xxhash

from clawtree.core.errors import InputError, require

VERSION = 1
PART_BYTES = 32 << 20
"""Small enough that s3fs and gcsfs send a part as one request, which a kill cannot leave half done."""
TRANSFERS = 8
"""Requests at once. s3fs has 10 connections, so a checkpoint leaves some free for the rollouts."""
_INDEX = "mirror.json"
_PART_KEY = re.compile(r".+/\d{15}-[0-9a-f]+")


@dataclass(frozen=True)
class Part:
    """One object in the store, which holds a stretch of a file."""

    key: str
    size: int
    crc32: int


Index = dict[str, list[Part]]
"""The parts of each file, by its path in the run folder."""


class MirrorStore:
    """One writer's view of a mirror. The index names the writer that claimed it last, which shuts out the others."""

    def __init__(self, url: str) -> None:
        import fsspec

        self._url = url
        self._store, root = fsspec.url_to_fs(url)
        self._root = root.rstrip("/")
        self._local = getattr(self._store, "local_file", False)
        self._writer = secrets.token_hex(8)
        self._claimed = False
        self._sizes: dict[str, int | None] = {}
        """The size of each part that may be in the store, or `None` if its last request may have failed."""
        self._first_writer, self.first_index = self._read_index()

    def claim(self, tops: Iterable[str]) -> None:
        """Become the writer, or check that no other has since. `tops` are the run folder's mirrored entries."""
        writer, files = self._read_index()
        if not self._claimed and (writer, files) == (self._first_writer, self.first_index):
            self._write_index(files)
        else:
            self._require_own(writer)
        if not self._claimed:
            self._list_stored_parts([f"{self._root}/{top}" for top in tops])
            self._claimed = True

    def publish(self, files: Index) -> None:
        """Make `files` the mirror's contents, unless another writer has claimed it."""
        writer, stored = self._read_index()
        self._require_own(writer)
        if files != stored:
            self._write_index(files)

    def send(self, name: str, start: int, data: bytes) -> Part:
        key = f"{name}/{start:015d}-{xxhash.xxh3_64_hexdigest(data)}"
        if self._sizes.get(key) != len(data):
            self._sizes[key] = None
            self._store.pipe_file(self._writable(key), data)
            self._sizes[key] = len(data)
        return Part(key, len(data), zlib.crc32(data))

    def fetch(self, folder: Path) -> list[str]:
        """Fill `folder` with the files of `first_index`. Return those of them that are damaged in the store."""
        with transfer_threads() as threads:
            fetches = []
            for name, parts in self.first_index.items():
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                start = 0
                for part in parts:
                    fetches.append((name, threads.submit(self._fetch_part, part, path, start)))
                    start += part.size
            return sorted({name for name, fetch in fetches if not fetch.result()})

    def remove_unused(self, files: Index, unfinished: tuple[str, ...]) -> None:
        """Remove the parts that `files` does not name, except those in the `unfinished` folders."""
        unused = [key for key in self._sizes.copy().keys() - _keys(files) if not key.startswith(unfinished)]
        with transfer_threads() as threads:
            list(threads.map(self._remove, unused))

    def _require_own(self, writer: str | None) -> None:
        require(writer == self._writer, "another run writes to it; stop one of them, or name another run.mirror")

    def _read_index(self) -> tuple[str | None, Index]:
        self._store.invalidate_cache()
        try:
            text = self._store.cat_file(f"{self._root}/{_INDEX}")
        except FileNotFoundError:
            return None, {}
        where = f"{self._url}/{_INDEX}"
        try:
            index: Any = json.loads(text)
            require(index["version"] <= VERSION, f"{where} has format version {index['version']}; upgrade Clawtree")
            files = {name: [Part(**part) for part in parts] for name, parts in index["files"].items()}
            paths = [PurePosixPath(name) for name in (*files, *_keys(files))]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{where} is damaged; restore it, or name another run.mirror") from None
        inside = not any(path.is_absolute() or ".." in path.parts for path in paths)
        require(inside, f"{where} names a file outside its run; restore it, or name another run.mirror")
        return index.get("writer"), files

    def _write_index(self, files: Index) -> None:
        """Replace the index at once: an object appears whole, and a file only by renaming."""
        index = {name: list(map(asdict, parts)) for name, parts in files.items()}
        data = json.dumps({"version": VERSION, "writer": self._writer, "files": index}).encode()
        path = self._writable(_INDEX)
        if self._local:
            self._store.pipe_file(f"{path}.partial", data)
            os.replace(f"{path}.partial", path)
        else:
            self._store.pipe_file(path, data)

    def _list_stored_parts(self, folders: list[str]) -> None:
        """Learn which parts earlier writers left. Other objects are the user's own."""
        for folder in folders:
            for path, details in self._store.find(folder, detail=True).items():
                if _PART_KEY.fullmatch(path):
                    self._sizes[path.removeprefix(f"{self._root}/")] = details["size"]
        if "s3" in self._store.protocol:
            with suppress(PermissionError):  # A policy may grant the rights to objects alone.
                self._abort_multipart_uploads([f"{self._root}/{_INDEX}", *folders])

    def _abort_multipart_uploads(self, paths: list[str]) -> None:
        """Drop the uploads that a killed writer began, which S3 bills and no listing of objects shows."""
        for path in paths:
            bucket, prefix, _ = self._store.split_path(path)
            listing = self._store.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix)
            for upload in listing.get("Uploads", []):
                key = upload["Key"]
                if key == prefix or (key.startswith(f"{prefix}/") and _PART_KEY.fullmatch(key)):
                    self._store.abort_mpu(bucket, key, upload["UploadId"])

    def _fetch_part(self, part: Part, path: Path, start: int) -> bool:
        """Return whether the part is intact."""
        with path.open("r+b") as file:
            file.seek(start)
            try:
                with self._store.open(f"{self._root}/{part.key}", "rb") as source:
                    file.writelines(_chunks(source, part.size))
            except Exception as error:  # Each store has errors of its own.
                raise InputError(f"{self._url}/{part.key} could not be fetched ({cause(error)}); try again") from None
            file.seek(start)
            return _comes_next(file, part)

    def _remove(self, key: str) -> None:
        self._sizes[key] = None
        with suppress(FileNotFoundError):
            self._store.rm_file(f"{self._root}/{key}")
        del self._sizes[key]
        if self._local:
            with suppress(OSError):
                os.removedirs(Path(self._root, key).parent)

    def _writable(self, key: str) -> str:
        if self._local:
            Path(self._root).mkdir(0o700, parents=True, exist_ok=True)
            Path(self._root, key).parent.mkdir(parents=True, exist_ok=True)
        return f"{self._root}/{key}"


@contextmanager
def transfer_threads() -> Iterator[ThreadPoolExecutor]:
    """A thread pool whose waiting work is dropped at the first error."""
    threads = ThreadPoolExecutor(TRANSFERS)
    try:
        yield threads
    finally:
        threads.shutdown(cancel_futures=True)


def cause(error: BaseException) -> str:
    """An error's type and text, since a store's errors often have only one of them."""
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def begins_with(file: IO[bytes], parts: list[Part]) -> bool:
    """Return whether a local file begins with these parts."""
    file.seek(0)
    return all(_comes_next(file, part) for part in parts)


def _comes_next(file: IO[bytes], part: Part) -> bool:
    crc32 = 0
    size = 0
    for data in _chunks(file, part.size):
        crc32 = zlib.crc32(data, crc32)
        size += len(data)
    return crc32 == part.crc32 and size == part.size


def _keys(files: Index) -> set[str]:
    return {part.key for parts in files.values() for part in parts}


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0 and (data := file.read(min(size, PART_BYTES))):
        size -= len(data)
        yield data
