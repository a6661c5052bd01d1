"""Keeping a copy of the run folder in object storage, from which a run resumes on another machine."""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from clawtree.core import images
from clawtree.core.checkpoints import list_checkpoints
from clawtree.core.disk import atomic_folder
from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.core.mirror_store import Index, MirrorStore, Part, begins_with

EVERY_S = 120
_LOGS = ("rollouts", "tensorboard")
_REWRITTEN = ("metrics.jsonl", "summary.json", "config.yaml", "run.json")
_TRANSFERS = 16
"""At once, since a run can have many thousands of small images."""

log = logging.getLogger(__name__)


class Mirror:
    def __init__(self, url: str, run_dir: Path) -> None:
        self._url = url
        self._run_dir = run_dir
        self._verified: set[Part] = set()
        try:
            self._store = MirrorStore(url)
            self._files = self._attempted = self._store.read_index()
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
                list(threads.map(self._store.fetch, self._files.values(), map(folder.joinpath, self._files)))
            self._verified.update(*self._files.values())

    def upload(self) -> None:
        stored = self._store.read_index()  # A write that reported failure may still have landed.
        require(stored in (self._files, self._attempted), f"another run writes to run.mirror={self._url}")
        self._files = stored
        with ExitStack() as stack:
            # Open files outlast the removal of their checkpoint. The metrics come later, so they reach its step.
            sources = {name: stack.enter_context((self._run_dir / name).open("rb")) for name in self._names()}
            files = {name: self._parts_of(name, file) for name, file in sources.items()}
        files |= self._images()  # After the rollouts, each of which is written after its images.
        self._attempted = files
        self._store.write_index(files)
        self._files = files
        self._store.remove_unused(stored, files)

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

    def _images(self) -> Index:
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
        """Of a file that has only grown, just the new end is sent."""
        size, held = os.fstat(file.fileno()).st_size, self._files.get(name, [])
        if name in _REWRITTEN or not self._verified.issuperset(held):
            held = held if begins_with(file, held) else []
        self._verified.update(held)
        start = sum(part.size for part in held)
        if start == size:
            return held
        part = self._store.send(name, file, start, size)
        self._verified.add(part)
        return [*held, part]

    def _require_same_run(self) -> None:
        for name, parts in self._files.items():
            if name.startswith("rollouts/"):
                path, same = self._run_dir / name, False
                with suppress(FileNotFoundError), path.open("rb") as file:
                    same = begins_with(file, parts)
                require(
                    same,
                    f"run.mirror={self._url} holds rollouts that {self._run_dir} lacks; "
                    "name a new run.dir to resume from the mirror, or a new run.mirror",
                )
                self._verified.update(parts)
