"""Keeping a copy of the run folder in object storage, from which a run resumes on another machine.

Checkpoints and logs go up side by side. The index names a checkpoint only when all of it is stored, and holds on to
the one before it until then. A damaged checkpoint is never sent, so it cannot take the place of an intact one.

On a link that is slower than the run, the mirror skips to the newest checkpoint. A failed upload goes on at the next
turn from the parts that have arrived. After a kill, the next launch reuses the parts that it needs and deletes the
rest. Other objects are left alone, and a bucket with versioning keeps what is deleted until a lifecycle rule ends it.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.core.storage import images
from clawtree.core.storage.checkpoints import STATE, Checkpoint, find_damage, list_checkpoints, set_aside
from clawtree.core.storage.disk import atomic_folder, user_path
from clawtree.core.storage.mirror_sender import Sender
from clawtree.core.storage.mirror_store import Index, MirrorStore, begins_with, cause
from clawtree.core.storage.rollout_log import CALLS_FOLDER, WORKSPACE_FOLDER

EVERY_S = 120
_LOGS = ("rollouts", "tensorboard")
_BEHIND_OUTLINES = (CALLS_FOLDER, WORKSPACE_FOLDER)
_REWRITTEN = ("metrics.jsonl", "summary.json", "config.yaml", "run.json")
_MIRRORED = ("checkpoints", *_LOGS, *_REWRITTEN)

log = logging.getLogger(__name__)


class Mirror:
    """One run's copy in object storage: `restore` fetches it, and `uploading` keeps it up to date."""

    def __init__(self, url: str, run_dir: Path) -> None:
        _require_elsewhere(url, run_dir)
        self._url = url
        self._run_dir = run_dir
        try:
            self._store = MirrorStore(url)
        except InputError:
            raise
        except Exception as error:  # Each store has errors of its own.
            raise InputError(
                f"run.mirror={url} cannot be read ({cause(error)}); check the name and the credentials, "
                "and install the extra `s3` for s3:// or `gcs` for gs://"
            ) from None
        self._sender = Sender(self._store, _REWRITTEN)
        self._lock = threading.Lock()
        """Held while the index is written and unused parts are removed, and to change the fields below."""
        self._checkpoints = _checkpoints_in(self._store.first_index)
        """The checkpoints that are whole in the store, by folder."""
        self._sending: str | None = None
        self._damaged: list[Checkpoint] = []

    def restore(self) -> None:
        """Fill a missing or empty run folder. A folder that is there must hold all that the mirror does."""
        if self._run_dir.exists() and any(self._run_dir.iterdir()):
            self._require_same_run()
        elif self._store.first_index:
            log.info("Fetching the run from %s", self._url)
            with atomic_folder(self._run_dir.resolve()) as folder:
                folder.chmod(0o700)
                self._set_aside(folder, self._store.fetch(folder))
            self._sender.trust(self._store.first_index)

    def upload(self) -> None:
        try:
            self._upload_checkpoints()
        finally:
            self._upload_logs()

    @contextmanager
    def uploading(self) -> Iterator[None]:
        """Upload now, in the background, and at the end. Only the first and the last upload must succeed."""
        if failure := self._failure_of(self.upload):
            raise InputError(f"{failure}; check the name and the credentials")
        with self._repeating(self._upload_logs), ExitStack() as checkpoint_thread:
            checkpoint_thread.enter_context(self._repeating(self._upload_checkpoints))
            try:
                yield
            finally:
                log.info("Finishing the copy in %s", self._url)
                checkpoint_thread.close()
                if failure := self._failure_of(self.upload):
                    log.warning("%s", failure)
        if failure:
            raise ClawtreeError(
                f"the mirror is behind {self._run_dir}: {failure}; the same command brings it up to date"
            )

    def _set_aside(self, run_dir: Path, damaged: list[str]) -> None:
        """Leave out the checkpoints that are damaged in the store. Raise if all are, or if another file is."""
        unusable = {folder: name for folder, files in self._checkpoints.items() for name in damaged if name in files}
        for name in damaged:
            can_fall_back = name.startswith("checkpoints/") and len(unusable) < len(self._checkpoints)
            require(can_fall_back, f"{name} is damaged in {self._url}; restore it")
        for folder, name in unusable.items():
            log.warning("%s is damaged in %s, so that checkpoint is not used", name, self._url)
            set_aside(run_dir / folder)
            del self._checkpoints[folder]

    @contextmanager
    def _repeating(self, upload: Callable[[], None]) -> Iterator[None]:
        """Call `upload` every `EVERY_S` seconds in a thread of its own, until the context ends."""
        stop = threading.Event()

        def repeat() -> None:
            while not stop.wait(EVERY_S):
                if failure := self._failure_of(upload):
                    log.warning("%s; it is tried again in %d s", failure, EVERY_S)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            try:
                thread.join()
            except KeyboardInterrupt:
                self._sender.cancel()  # Python would otherwise wait at its exit for a whole checkpoint.
                raise

    def _failure_of(self, upload: Callable[[], None]) -> str | None:
        """Call `upload`, and return its error as a message, or `None` if it succeeds."""
        try:
            upload()
        except Exception as error:
            return f"run.mirror={self._url} could not be written ({cause(error)})"
        return None

    def _upload_checkpoints(self) -> None:
        """Send the newest checkpoint that the store lacks, and index it, until there is none."""
        while True:
            with self._lock:
                missing = [
                    (folder, checkpoint)
                    for folder, checkpoint in self._local_checkpoints().items()
                    if not self._is_stored(folder) and checkpoint not in self._damaged
                ]
                if not missing:
                    return
                self._store.claim(_MIRRORED)
                self._sending, checkpoint = missing[-1]
            try:
                self._send_checkpoint(self._sending, checkpoint)
            finally:
                with self._lock:
                    self._sending = None
            self._upload_logs()

    def _send_checkpoint(self, folder: str, checkpoint: Checkpoint) -> None:
        with ExitStack() as stack:
            # Open files outlast their removal, so a link that is slower than the run still finishes checkpoints.
            sources = {name: stack.enter_context((self._run_dir / name).open("rb")) for name in self._names_in(folder)}
            if folder not in self._checkpoints:  # Parts of an earlier try may be of a step that was trained anew since.
                self._sender.distrust(sources)
            sent = {name.removeprefix(f"{folder}/") for name in sources if self._sender.has_sent(name)}
            damage = find_damage(checkpoint, lambda name: name not in sent)
            if not (self._run_dir / folder).exists():  # It went while it was listed or checked.
                return
            if damage:
                log.warning("%s is damaged (%s), so it is not mirrored", checkpoint.path, damage)
                self._damaged.append(checkpoint)
                return
            files = self._sender.send(sources, lambda name: nullcontext(sources[name]))
        with self._lock:
            self._checkpoints[folder] = files
        log.debug("Sent %s to the mirror, as %d files", folder, len(files))

    def _is_stored(self, folder: str) -> bool:
        stored = self._checkpoints.get(folder, {})
        return set(self._names_in(folder)) == set(stored) and all(map(self._sender.has_sent, stored))

    def _upload_logs(self) -> None:
        """Send what is new outside the checkpoints, write the index, and remove the parts that it no longer needs."""
        with self._lock:
            self._store.claim(_MIRRORED)
            # In this order, the metrics reach each checkpoint's step, and each outline finds the rest of its rollout.
            local = list(self._local_checkpoints())
            checkpoints = self._checkpoints_to_keep(local)
            files = self._send(self._log_names())
            files |= self._send([name for folder in _BEHIND_OUTLINES for name in self._names_in(folder)])
            files |= self._send_images()
            for checkpoint in checkpoints.values():
                files |= checkpoint
            self._store.publish(files)
            log.debug("The mirror holds %d files, with the checkpoints %s", len(files), list(checkpoints))
            self._checkpoints = checkpoints

            unfinished = tuple(f"{folder}/" for folder in self._unfinished_checkpoints(local))
            self._sender.forget_all_but(lambda name: name in files or name.startswith(unfinished))
            self._store.remove_unused(files, unfinished)

    def _unfinished_checkpoints(self, local: list[str]) -> list[str]:
        missing = [folder for folder in local if not self._is_stored(folder)]
        if self._sending:
            missing.append(self._sending)
        return missing

    def _checkpoints_to_keep(self, local: list[str]) -> dict[str, Index]:
        """The stored checkpoints that the run folder has, and the latest one to resume from."""
        kept = [folder for folder in local if folder in self._checkpoints]
        resumable = [folder for folder in self._checkpoints if local and _step(folder) <= _step(local[-1])]
        if resumable:
            kept.append(max(resumable, key=_step))
        return {folder: self._checkpoints[folder] for folder in kept}

    def _send_images(self) -> Index:
        """Send the new images. An image never changes, so the others are not opened again."""
        paths = (self._run_dir / images.FOLDER).glob("*/[!.]*")
        names = [path.relative_to(self._run_dir).as_posix() for path in paths]
        self._send([name for name in names if not self._sender.has_sent(name)])
        return {name: self._sender.parts_of(name) for name in names}

    def _send(self, names: list[str]) -> Index:
        return self._sender.send(names, lambda name: (self._run_dir / name).open("rb"))

    def _local_checkpoints(self) -> dict[str, Checkpoint]:
        """Return the run's checkpoints by folder, oldest first, and settle which of them the store holds."""
        local = {f"checkpoints/{checkpoint.path.name}": checkpoint for checkpoint in list_checkpoints(self._run_dir)}
        for folder, checkpoint in local.items():
            if checkpoint.checksums and (stored := self._checkpoints.get(folder)):
                self._compare(folder, stored)
        return local

    def _compare(self, folder: str, stored: Index) -> None:
        """Trust a stored checkpoint unless its step has been trained anew, which the checksums in its state show."""
        state = f"{folder}/{STATE}"
        with suppress(FileNotFoundError), (self._run_dir / state).open("rb") as file:
            if state in stored and begins_with(file, stored[state]):
                self._sender.trust(stored)
            else:
                self._sender.distrust(stored)
                del self._checkpoints[folder]

    def _log_names(self) -> list[str]:
        entries = [f"{folder}/{path.name}" for folder in _LOGS for path in sorted((self._run_dir / folder).glob("*"))]
        later = (*_BEHIND_OUTLINES, images.FOLDER)
        return [name for entry in (*entries, *_REWRITTEN) if entry not in later for name in self._names_in(entry)]

    def _names_in(self, entry: str) -> list[str]:
        """The files at or below an entry of the run folder."""
        top = self._run_dir / entry
        paths = [top, *sorted(top.rglob("*"))]
        return [path.relative_to(self._run_dir).as_posix() for path in paths if path.is_file()]

    def _require_same_run(self) -> None:
        """Raise unless each of the mirror's rollout files is the beginning of the local file."""
        for name, parts in self._store.first_index.items():
            if name.startswith("rollouts/"):
                same = False
                with suppress(FileNotFoundError), (self._run_dir / name).open("rb") as file:
                    same = begins_with(file, parts)
                require(
                    same,
                    f"run.mirror={self._url} holds rollouts that {self._run_dir} lacks; "
                    "name a new run.dir to resume from the mirror, or a new run.mirror",
                )
                self._sender.trust([name])


def _require_elsewhere(url: str, run_dir: Path) -> None:
    """Refuse a mirror that would be lost together with the run."""
    if "://" in url:
        return
    require(not re.match(r"\w+:", url), f"run.mirror={url} would be a local folder; write a URL as s3://BUCKET/NAME")
    require(
        not user_path(url).resolve().is_relative_to(run_dir.resolve()),
        f"run.mirror={url} lies in the run folder; give a folder on another disk, or a URL",
    )


def _checkpoints_in(files: Index) -> dict[str, Index]:
    checkpoints: dict[str, Index] = {}
    for name, parts in files.items():
        if name.startswith("checkpoints/step-"):
            folder = "/".join(name.split("/")[:2])
            checkpoints.setdefault(folder, {})[name] = parts
    return checkpoints


def _step(folder: str) -> int:
    return int(folder.rpartition("-")[2])
