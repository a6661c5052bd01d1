"""How a mirror lies in object storage: each file as checksummed parts, and an index that names them.

The index is written last, so the copy is whole at every moment. No object that it names is ever overwritten.
"""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from clawtree.core.errors import InputError, require

VERSION = 1
_INDEX = "mirror.json"
_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Part:
    key: str
    size: int
    crc32: int


Index = dict[str, list[Part]]
"""By each file's path in the run folder."""


class MirrorStore:
    def __init__(self, url: str) -> None:
        import fsspec

        self._url = url
        self._store, root = fsspec.url_to_fs(url)
        self._root = root.rstrip("/")
        self._local = getattr(self._store, "local_file", False)

    def read_index(self) -> Index:
        self._store.invalidate_cache()
        try:
            text = self._store.cat_file(f"{self._root}/{_INDEX}")
        except FileNotFoundError:
            return {}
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
        return files

    def write_index(self, files: Index) -> None:
        """An object appears whole, and a file only by renaming."""
        index = {name: list(map(asdict, parts)) for name, parts in files.items()}
        path, data = self._writable(_INDEX), json.dumps({"version": VERSION, "files": index}).encode()
        if self._local:
            self._store.pipe_file(f"{path}.partial", data)
            os.replace(f"{path}.partial", path)
        else:
            self._store.pipe_file(path, data)

    def send(self, name: str, file: IO[bytes], start: int, stop: int) -> Part:
        key, crc32, sent = f"{name}/{start:015d}-{secrets.token_hex(4)}", 0, 0
        file.seek(start)
        with self._store.open(self._writable(key), "wb") as target:
            for data in _chunks(file, stop - start):
                target.write(data)
                crc32, sent = zlib.crc32(data, crc32), sent + len(data)
        return Part(key, sent, crc32)

    def fetch(self, parts: list[Part], path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w+b") as file:
            for part in parts:
                try:
                    with self._store.open(f"{self._root}/{part.key}", "rb") as source:
                        shutil.copyfileobj(source, file, _CHUNK_BYTES)
                except Exception as error:
                    raise InputError(f"{self._url}/{part.key} could not be fetched ({error}); try again") from None
            require(begins_with(file, parts), f"{path.name} is damaged in {self._url}; restore it")

    def remove_unused(self, earlier: Index, files: Index) -> None:
        for key in _keys(earlier) - _keys(files):
            with suppress(FileNotFoundError):
                self._store.rm_file(f"{self._root}/{key}")

    def _writable(self, key: str) -> str:
        if self._local:
            Path(self._root, key).parent.mkdir(parents=True, exist_ok=True)
        return f"{self._root}/{key}"


def begins_with(file: IO[bytes], parts: list[Part]) -> bool:
    file.seek(0)
    for part in parts:
        crc32 = size = 0
        for data in _chunks(file, part.size):
            crc32, size = zlib.crc32(data, crc32), size + len(data)
        if (crc32, size) != (part.crc32, part.size):
            return False
    return True


def _keys(files: Index) -> set[str]:
    return {part.key for parts in files.values() for part in parts}


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0 and (data := file.read(min(size, _CHUNK_BYTES))):
        size -= len(data)
        yield data
