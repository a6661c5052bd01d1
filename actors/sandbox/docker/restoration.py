"""Giving a checker the image's own programs back, on a root that the agent could change at will.

Not all changes can be undone, since installing and mending software is what such tasks ask for. These are:

- the tools that tests call, the shared libraries, Python's standard library and pytest, where the image has them;
- a program that the agent has put on the PATH under the name of such a tool;
- the files that every program, every Python or pytest loads unasked, such as /etc/ld.so.preload, `sitecustomize`,
  a `.pth` file that runs code, and pytest's settings in /. The `.pth` files of setuptools and editable installs stay.

A path that the prompt names stays as the agent left it, and so does a program that both the prompt and the tests name.
"""

import io
import os
import posixpath
import re
import tarfile
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import PurePosixPath

from docker.errors import APIError

from clawtree.actors.sandbox.docker.archives import ChunkReader
from clawtree.actors.sandbox.docker.daemon import Daemon
from clawtree.core.sandboxing import Restore

SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/etc/alternatives"]
_TOOLS = re.compile(
    r"(ba|da)?sh|busybox|python[\d.]*|py\.?test|uvx?|[gm]?awk|[ef]?grep|\[|(md5|sha\d+)sum|basename|cat|cmp|comm|cp"
    r"|curl|cut|diff|dirname|echo|env|false|find|head|jq|ls|mkdir|printf|readlink|sed|sort|stat|tail|tee|test|timeout"
    r"|tr|true|uniq|wc|xargs"
)
_PYTHON = r".*/lib(64)?/python3[\d.]*/"
_PACKAGES = _PYTHON + r"(site|dist)-packages/"
_LIBRARIES = re.compile(
    r"(/usr(/local)?)?/lib(64)?(/[^/]+-linux-[^/]+)?/[^/]+\.so[\d.]*"
    rf"|{_PYTHON}(?!(site|dist)-packages/).*\.(py|so)"
    rf"|{_PACKAGES}(_pytest|pytest|pluggy|iniconfig)/.*\.py"
)
_LOADED_UNASKED = re.compile(
    r"/etc/ld\.so\.preload|/etc/python3[\d.]*/sitecustomize\.py|.*/lib(64)?/python3\d+\.zip"
    r"|/(conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg)"
    rf"|({_PYTHON}|{_PACKAGES})(sitecustomize|usercustomize|msvcrt|nt|_winapi|winreg)(\.[^/]+)?"
)
_PATH_FILE = re.compile(_PACKAGES + r"[^/]+\.pth")
_USUAL_PATH_FILE = re.compile(r"__editable__.*|distutils-precedence\.pth|easy-install\.pth|.*-nspkg\.pth")
_NOWHERE = "/nonexistent"
_MAX_PATH_FILE_BYTES = 1 << 20


class Restoration:
    """The maker of the archive that undoes an agent's changes to the tests' programs. The methods block."""

    def __init__(self, daemon: Daemon, original: str, changed: str, restore: Restore, path: Collection[str]) -> None:
        """`original` and `changed` are containers of the image and of the agent's root. `path` is the PATH."""
        self._api = daemon.api
        self._original = original
        self._changed = changed
        self._restore = restore
        self._path = {folder.rstrip("/") for folder in (*path, *SYSTEM_PATH) if folder.startswith("/")}
        self._above_path = {str(parent) for folder in self._path for parent in PurePosixPath(folder).parents}

    def archive(self, changes: Collection[str]) -> bytes:
        """Return the archive. `changes` are the paths that were added, changed or deleted, with their folders."""
        folders = {posixpath.dirname(path) for path in changes}
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path in sorted(set(changes) - folders):
                if self._is_spared(path) or not self._is_protected(path):
                    continue
                if self._target(self._original, path) is not None:
                    self._copy_original(path, archive)
                elif self._is_planted(path):
                    archive.addfile(_dead_link(path))  # An archive cannot delete.
        return buffer.getvalue()

    def _is_spared(self, path: str) -> bool:
        """Whether the task hands this path to the agent. Naming a folder such as /usr/local/bin spares no program."""
        named = {path, *map(str, PurePosixPath(path).parents)} & self._restore.spared
        return bool(named - self._path - self._above_path)

    def _is_protected(self, path: str) -> bool:
        if path in self._path or path in self._above_path or self._is_tool(path):
            return True
        return any(pattern.fullmatch(path) for pattern in (_LIBRARIES, _LOADED_UNASKED, _PATH_FILE))

    def _is_tool(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return folder in self._path and bool(name in self._restore.programs or _TOOLS.fullmatch(name))

    def _is_planted(self, path: str) -> bool:
        """Whether a path that the image lacks would run in place of the tests' programs, or before them."""
        name = posixpath.basename(path)
        if _LOADED_UNASKED.fullmatch(path):
            return True
        if _PATH_FILE.fullmatch(path):
            return not _USUAL_PATH_FILE.fullmatch(name) and self._runs_code(path)
        target = self._target(self._changed, path)
        if not self._is_tool(path):
            return bool(target) and (path in self._path or path in self._above_path)
        if name.startswith("python") and target and self._is_tool(target) and "/python" in target:
            return False  # A virtual environment's link, or another version from a package.
        return any(self._target(self._original, f"{folder}/{name}") is not None for folder in self._path)

    def _target(self, container: str, path: str) -> str | None:
        """Return a link's final target, the empty string for any other file, and `None` for a missing path."""
        with suppress(APIError):
            chunks, status = self._api.get_archive(container, path)
            with closing(chunks):
                next(chunks, None)  # Closing ends the download only once that has begun.
            return str(status["linkTarget"])
        return None

    def _runs_code(self, path: str) -> bool:
        for entry, archive in self._entries(self._changed, path):
            content = archive.extractfile(entry) if entry.isfile() and entry.size < _MAX_PATH_FILE_BYTES else None
            return content is None or bool(re.search(rb"import[ \t]", content.read()))
        return False

    def _copy_original(self, path: str, into: tarfile.TarFile) -> None:
        folder = posixpath.dirname(path).lstrip("/")
        for entry, archive in self._entries(self._original, path):
            content = archive.extractfile(entry) if entry.isfile() else None
            entry.name = os.path.join(folder, entry.name)
            if entry.islnk():
                entry.linkname = os.path.join(folder, entry.linkname)
            entry.pax_headers = {key: text for key, text in entry.pax_headers.items() if not key.endswith("path")}
            into.addfile(entry, content)

    def _entries(self, container: str, path: str) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
        with (
            suppress(APIError),
            closing(self._api.get_archive(container, path)[0]) as chunks,
            tarfile.open(fileobj=io.BufferedReader(ChunkReader(chunks)), mode="r|") as archive,
        ):
            yield from ((entry, archive) for entry in archive)


def _dead_link(path: str) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.type = tarfile.SYMTYPE
    entry.linkname = _NOWHERE
    return entry
