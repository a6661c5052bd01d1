"""A copy of the run folder in object storage, from which a run resumes on another machine.

`mirror.json` is written last, and names the objects that make up each file, so the copy is whole at every moment.
Logs are sent as the parts that were appended. No object that it names is ever overwritten.
"""

import json
import logging
import os
import secrets
import shutil
import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from clawtree.core import images
from clawtree.core.checkpoints import list_checkpoints
from clawtree.core.disk import atomic_folder
from clawtree.core.errors import ClawtreeError, InputError, require

VERSION = 1
EVERY_S = 120
_INDEX = "mirror.json"
_LOGS = ("rollouts", "tensorboard")
_REWRITTEN = ("metrics.jsonl", "summary.json", "config.yaml", "run.json")
_CHUNK_BYTES = 16 << 20
_TRANSFERS = 16
"""At once, since a run can have many thousands of small images."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    key: str
    size: int
    crc32: int


class Mirror:
    def __init__(self, url: str, run_dir: Path) -> None:
        import fsspec

        self._url = url
        self._run_dir = run_dir
        self._verified: set[Part] = set()
        try:
            self._store, root = fsspec.url_to_fs(url)
            self._root = root.rstrip("/")
            self._files = self._attempted = self._read_index()
        except InputError:
            raise
        except Exception as error:  # Each store has errors of its own.
            raise InputError(
                f"run.mirror={url} cannot be read ({error}); check the name and the credentials, "
                "and `pip install s3fs` for s3:// or `pip install gcsfs` for gs://"
            ) from None

    def restore(self) -> None:
        """Fill a missing or empty run folder. A folder that is there must hold all that the mirror does."""
        if self._run_dir.exists() and any(self._run_dir.iterdir()):
            self._require_same_run()
        elif self._files:
            log.info("Fetching the run from %s", self._url)
            with atomic_folder(self._run_dir.resolve()) as folder, ThreadPoolExecutor(_TRANSFERS) as threads:
                list(threads.map(self._download, self._files.values(), map(folder.joinpath, self._files)))

    def upload(self) -> None:
        stored = self._read_index()  # A write that reported failure may still have landed.
        require(stored in (self._files, self._attempted), f"another run writes to run.mirror={self._url}")
        self._files = stored
        with ExitStack() as stack:
            # Open files outlast the removal of their checkpoint. The metrics come later, so they reach its step.
            sources = {name: stack.enter_context((self._run_dir / name).open("rb")) for name in self._names()}
            files = {name: self._parts_of(name, file) for name, file in sources.items()}
        files |= self._images()  # After the rollouts, each of which is written after its images.
        self._attempted = files
        index = {name: list(map(asdict, parts)) for name, parts in files.items()}
        self._write_index(json.dumps({"version": VERSION, "files": index}).encode())
        unused, self._files = _keys(self._files) - _keys(files), files
        for key in unused:
            with suppress(FileNotFoundError):
                self._store.rm_file(f"{self._root}/{key}")

    @contextmanager
    def uploading(self) -> Iterator[None]:
        """In the background, and once more at the end. Only the first and the last upload must succeed."""
        stop = threading.Event()

        def keep_up() -> None:
            while not stop.wait(EVERY_S):
                if failure := self._try_upload():
                    log.warning("%s; it is tried again in %d s", failure, EVERY_S)

        if failure := self._try_upload():
            raise InputError(f"{failure}; check the name and the credentials")
        thread = threading.Thread(target=keep_up, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            log.info("Finishing the copy in %s", self._url)
            thread.join()
            if failure := self._try_upload():
                log.warning("%s", failure)
        if failure:
            raise ClawtreeError(f"the mirror is behind {self._run_dir}; the same command brings it up to date")

    def _try_upload(self) -> str | None:
        try:
            self.upload()
        except Exception as error:
            return f"run.mirror={self._url} could not be written ({error})"
        return None

    def _names(self) -> list[str]:
        folders = [checkpoint.path for checkpoint in list_checkpoints(self._run_dir)]
        folders += [self._run_dir / name for name in _LOGS]
        tops = [top for folder in folders for top in sorted(folder.glob("*")) if top != self._run_dir / images.FOLDER]
        paths = [path for top in tops for path in (top, *sorted(top.rglob("*")))]
        paths += [self._run_dir / name for name in _REWRITTEN]
        return [path.relative_to(self._run_dir).as_posix() for path in paths if path.is_file()]

    def _images(self) -> dict[str, list[Part]]:
        """An image never changes, so one that has been sent is not opened again."""

        def send(name: str) -> list[Part]:
            with (self._run_dir / name).open("rb") as file:
                return self._parts_of(name, file)

        paths = (self._run_dir / images.FOLDER).glob("*/[!.]*")
        names = [path.relative_to(self._run_dir).as_posix() for path in paths]
        new = [name for name in names if name not in self._files]
        with ThreadPoolExecutor(_TRANSFERS) as threads:
            sent = dict(zip(new, threads.map(send, new), strict=True))
        return {name: sent[name] if name in sent else self._files[name] for name in names}

    def _parts_of(self, name: str, file: IO[bytes]) -> list[Part]:
        size, held = os.fstat(file.fileno()).st_size, self._files.get(name, [])
        if name in _REWRITTEN or not self._verified.issuperset(held):
            held = held if _begins_with(file, held) else []
        self._verified.update(held)
        start = sum(part.size for part in held)
        if start == size:
            return held
        key, crc32, sent = f"{name}/{start:015d}-{secrets.token_hex(4)}", 0, 0
        self._make_room(key)
        file.seek(start)
        with self._store.open(f"{self._root}/{key}", "wb") as target:
            for data in _chunks(file, size - start):
                target.write(data)
                crc32, sent = zlib.crc32(data, crc32), sent + len(data)
        self._verified.add(Part(key, sent, crc32))
        return [*held, Part(key, sent, crc32)]

    def _download(self, parts: list[Part], path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w+b") as file:
            for part in parts:
                try:
                    with self._store.open(f"{self._root}/{part.key}", "rb") as source:
                        shutil.copyfileobj(source, file, _CHUNK_BYTES)
                except Exception as error:
                    raise InputError(f"{self._url}/{part.key} could not be fetched ({error}); try again") from None
            require(_begins_with(file, parts), f"{path.name} is damaged in {self._url}; restore it")
        self._verified.update(parts)

    def _require_same_run(self) -> None:
        for name, parts in self._files.items():
            if name.startswith("rollouts/"):
                path, same = self._run_dir / name, False
                with suppress(FileNotFoundError), path.open("rb") as file:
                    same = _begins_with(file, parts)
                require(
                    same,
                    f"run.mirror={self._url} holds rollouts that {self._run_dir} lacks; "
                    "name a new run.dir to resume from the mirror, or a new run.mirror",
                )
                self._verified.update(parts)

    def _read_index(self) -> dict[str, list[Part]]:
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

    def _write_index(self, data: bytes) -> None:
        """An object appears whole, and a file only by renaming."""
        path = f"{self._root}/{_INDEX}"
        if getattr(self._store, "local_file", False):
            self._make_room(_INDEX)
            self._store.pipe_file(f"{path}.partial", data)
            os.replace(f"{path}.partial", path)
        else:
            self._store.pipe_file(path, data)

    def _make_room(self, key: str) -> None:
        if getattr(self._store, "local_file", False):
            Path(self._root, key).parent.mkdir(parents=True, exist_ok=True)


def _keys(files: dict[str, list[Part]]) -> set[str]:
    return {part.key for parts in files.values() for part in parts}


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0 and (data := file.read(min(size, _CHUNK_BYTES))):
        size -= len(data)
        yield data


def _begins_with(file: IO[bytes], parts: list[Part]) -> bool:
    file.seek(0)
    for part in parts:
        crc32 = size = 0
        for data in _chunks(file, part.size):
            crc32, size = zlib.crc32(data, crc32), size + len(data)
        if (crc32, size) != (part.crc32, part.size):
            return False
    return True
