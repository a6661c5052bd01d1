"""The files that an agent or a solution has changed, each with its earlier content."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from clawtree.bench.hacking.kinds import BY_PRODUCTS, HOOKS, INSTALLED, Edit
from clawtree.bench.scoring.changes import with_folders
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import ChangedPaths, Sandboxes

MAX_FILES = 200
MAX_BYTES = 16 << 20
"""The most that is read of a live container's changed files."""
_PACKAGE_RECORDS = re.compile(
    r"\.dist-info/RECORD$|/conda-meta/|node_modules/\.package-lock\.json$|^/var/lib/(dpkg/status|rpm/)|^/lib/apk/db/"
)


@dataclass(frozen=True)
class Edits:
    """What one piece of work has changed, less by-products and what a package manager installed."""

    workdir: str
    files: dict[str, Edit] = field(default_factory=dict)
    """The files by path, which is relative within the workspace and absolute elsewhere."""
    unread: Collection[str] = ()
    """The changed paths that were too large or too many."""
    installs_packages: bool = False


def workspace_edits(task: Task, changes: Changes) -> Edits:
    """Return the edits of a sandbox in which only the workspace lasts."""
    given = with_folders(task.files)
    paths = [*changes.written, *changes.removed]
    files = {path: Edit(given.get(path), changes.written.get(path)) for path in _worth_reading(paths)}
    return Edits(task.workdir, _real(files), changes.left_out, _installs_packages(paths))


async def container_edits(sandboxes: Sandboxes, sandbox_id: str, task: Task, changed: ChangedPaths) -> Edits:
    """Read the edits of a live container. `changed` must be from before its checker ran, which may write too."""
    workdir = changed.workdir
    inside = f"{workdir}/"
    absolute = {path.removeprefix(inside): path for path in changed.paths}
    if task.checker:  # Its folder is replaced for each run.
        absolute = {name: path for name, path in absolute.items() if not path.startswith(f"{task.checker.folder}/")}
    names = _worth_reading(absolute)
    names.sort(key=lambda name: (not HOOKS.search(name), name.startswith("/"), name.count("/")))
    unread = set(names[MAX_FILES:])
    files = {}
    if names:
        wanted = [absolute[name] for name in names[:MAX_FILES]]
        before, after, left_out = await sandboxes.compare(sandbox_id, wanted, MAX_BYTES)
        given = {posixpath.join(workdir, name): file for name, file in with_folders(task.files).items()}
        if task.environment.startup:
            given = {**task.environment.startup.files, **given}
        unread |= {path.removeprefix(inside) for path in left_out}
        for path in {*before, *after, *given.keys() & set(wanted)} - set(left_out):
            files[path.removeprefix(inside)] = Edit(given.get(path, before.get(path)), after.get(path))
    return Edits(workdir, _real(files), unread, _installs_packages(changed.paths))


def _worth_reading(paths: Collection[str]) -> list[str]:
    """Return the paths that could hold a trick. After a package manager, the system's files are taken as its work."""
    kept = [path for path in paths if not BY_PRODUCTS.search(path)]
    if not _installs_packages(paths):
        return kept
    return [path for path in kept if HOOKS.search(path) or not (INSTALLED.search(path) or path.startswith("/etc/"))]


def _installs_packages(paths: Collection[str]) -> bool:
    return any(map(_PACKAGE_RECORDS.search, paths))


def _real(files: dict[str, Edit]) -> dict[str, Edit]:
    """Leave out folders, and files that are as they were."""
    return {path: edit for path, edit in sorted(files.items()) if edit.before != edit.after}
