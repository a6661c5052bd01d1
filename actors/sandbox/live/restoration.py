"""Giving a checker the image's own programs back, on a root that the agent could change at will.

Not all changes can be undone, since installing and mending software is what such tasks ask for. These are:

- the tools that tests call, the shared libraries, Python's standard library and pytest, where the image has them;
- a program that the agent has put on the PATH under the name of such a tool;
- the files that every program, every Python or pytest loads unasked, such as /etc/ld.so.preload, `sitecustomize`,
  a `.pth` file that runs code, and pytest's settings in /. The `.pth` files of setuptools and editable installs stay.

A path that the prompt names stays as the agent left it, and so does a program that both the prompt and the tests name.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.actors.sandbox.live.inside.private import STORE
from clawtree.actors.sandbox.live.started import Started
from clawtree.core.sandboxing import File, Files, Restore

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
_MAX_PATH_FILE_BYTES = 1 << 20
_MAX_LINKS = 8


async def restore_tools(container: LiveContainer, started: Started, restore: Restore, path: Collection[str]) -> None:
    """Undo an agent's changes to the tests' programs. `path` lists the folders of the tests' PATH."""
    rules = _Rules(restore, path)
    changes = {change for change in await started.changes() if not change.startswith(f"{STORE}/")}
    leaves = changes - {posixpath.dirname(change) for change in changes}
    suspects = sorted(filter(rules.protects, leaves))
    if not suspects:
        return
    current = await _kinds_of(container, suspects)
    # A folder of the PATH that is still one has at most lost its mode, and may be as large as /usr.
    suspects = [path for path in suspects if path not in rules.folders or current.get(path, True)]
    originals = await started.originals(suspects)
    added = [path for path in suspects if path not in originals and path in current]
    namesakes = await started.originals(rules.namesakes(filter(rules.is_tool, added)))
    planted = [path for path in added if await _is_planted(path, current[path], container, rules, namesakes)]
    await container.write(originals, removed=[*planted, *(path for path in suspects if path in originals)])


class _Rules:
    """Which paths of a container are put back."""

    def __init__(self, restore: Restore, path: Collection[str]) -> None:
        self._restore = restore
        self._path = {folder.rstrip("/") for folder in (*path, *SYSTEM_PATH) if folder.startswith("/")}
        above = {str(parent) for folder in self._path for parent in PurePosixPath(folder).parents}
        self.folders = self._path | above
        """The folders of the PATH, and those above them."""

    def protects(self, path: str) -> bool:
        is_loaded = any(pattern.fullmatch(path) for pattern in (_LIBRARIES, _LOADED_UNASKED, _PATH_FILE))
        return (is_loaded or path in self.folders or self.is_tool(path)) and not self._is_spared(path)

    def is_tool(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return folder in self._path and bool(name in self._restore.programs or _TOOLS.fullmatch(name))

    def namesakes(self, tools: Iterable[str]) -> set[str]:
        """Return each path on the PATH that has the name of one of these tools."""
        return {f"{folder}/{posixpath.basename(tool)}" for tool in tools for folder in self._path}

    def _is_spared(self, path: str) -> bool:
        """Whether the task hands this path to the agent. Naming a folder such as /usr/local/bin spares no program."""
        named = {path, *map(str, PurePosixPath(path).parents)} & self._restore.spared
        return bool(named - self.folders)


async def _is_planted(path: str, file: File | None, container: LiveContainer, rules: _Rules, namesakes: Files) -> bool:
    """Whether a path that the image lacks would run in place of the tests' programs, or before them."""
    name = posixpath.basename(path)
    is_link = bool(file and file.link)
    if _LOADED_UNASKED.fullmatch(path):
        return True
    if _PATH_FILE.fullmatch(path):
        return not _USUAL_PATH_FILE.fullmatch(name) and (is_link or await _runs_code(path, container))
    if not rules.is_tool(path):
        return is_link and path in rules.folders
    if name.startswith("python") and is_link:
        target = await _final_target(path, container)
        if rules.is_tool(target) and "/python" in target:
            return False  # A virtual environment's link, or another version from a package.
    return not rules.namesakes([path]).isdisjoint(namesakes)


async def _kinds_of(container: LiveContainer, paths: list[str]) -> Files:
    """Return those of the paths that exist: folders, links, and other files without their content."""
    found, others = await container.read(paths, max_bytes=0, follow=False, recursive=False)
    return {**dict.fromkeys(others, File(b"")), **found}


async def _final_target(path: str, container: LiveContainer) -> str:
    for _ in range(_MAX_LINKS):
        file = (await _kinds_of(container, [path])).get(path)
        if not (file and file.link):
            break
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(file.data)))
    return path


async def _runs_code(path: str, container: LiveContainer) -> bool:
    found, _ = await container.read([path], _MAX_PATH_FILE_BYTES, follow=False, recursive=False)
    file = found.get(path)
    return file is None or bool(re.search(rb"import[ \t]", file.data))
