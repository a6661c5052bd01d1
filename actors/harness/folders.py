"""A harness's own folder as a value, which travels to each node and is written into its cache."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clawtree.actors.harness.cache import cached, install_once
from clawtree.actors.sandbox.hiding import HiddenPaths
from clawtree.core.sandboxing import File

MAX_SENT_BYTES = 64 << 20


@dataclass(frozen=True)
class SentFolder:
    """The contents of a folder by relative path, without what a sandbox must not see. A subfolder is `None`."""

    files: dict[str, File | None]

    @property
    def folder(self) -> Path:
        return cached("folder", self._digest)

    @cached_property
    def _digest(self) -> str:
        hasher = hashlib.sha256()
        for name, file in sorted(self.files.items()):
            hasher.update(ascii((name, file and (len(file.data), file.executable, file.link))).encode())
            hasher.update(file.data if file else b"")
        return hasher.hexdigest()[:16]

    def install(self) -> None:
        def fill(folder: Path) -> None:
            for name, file in sorted(self.files.items()):
                path = folder / name
                if file is None:
                    path.mkdir()
                elif file.link:
                    path.symlink_to(os.fsdecode(file.data))
                else:
                    path.write_bytes(file.data)
                    path.chmod(0o755 if file.executable else 0o644)

        install_once(self.folder, fill)


def read_folder(top: Path, private: Iterable[Path]) -> SentFolder | None:
    """Read a harness's folder, or return `None` if it is too large to send. `private` are the run's own paths."""
    hidden = {top / path for path in HiddenPaths(private).within(top)}
    files: dict[str, File | None] = {}
    size = 0
    for path in _visible_paths(top, hidden):
        size += path.lstat().st_size
        if size > MAX_SENT_BYTES:
            return None
        name = str(path.relative_to(top))
        if path.is_symlink():
            files[name] = File(os.fsencode(os.readlink(path)), link=True)
        elif path.is_dir():
            files[name] = None
        elif path.is_file() and os.access(path, os.R_OK):
            files[name] = File(path.read_bytes(), os.access(path, os.X_OK))
    return SentFolder(files)


def _visible_paths(top: Path, hidden: set[Path]) -> Iterator[Path]:
    for folder, children, names in os.walk(top):
        children[:] = [name for name in children if name != "__pycache__" and Path(folder, name) not in hidden]
        paths = (Path(folder, name) for name in [*children, *names])
        yield from (path for path in paths if path not in hidden)
