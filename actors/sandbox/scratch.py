"""Writing and reading the host folders behind a sandbox at rest. No link that an agent left is followed."""

import heapq
import os
import stat
from contextlib import suppress
from pathlib import Path

from clawtree.actors.runtime.temp_folders import remove
from clawtree.actors.sandbox.bubblewrap.layout import UID, drops_root
from clawtree.core.sandboxing import File, Files

MAX_READ_ENTRIES = 20_000
_READ_LAST = {"node_modules", ".venv", "venv", ".git"}
_OPEN_FOLDER = stat.S_IRUSR | stat.S_IXUSR


def require_inside(files: Files) -> None:
    """Raise `OSError` if a path would leave its folder, by itself or through one of the links among the files."""
    links = {Path(name) for name, file in files.items() if file and file.link}
    for name in files:
        if Path(name).is_absolute() or ".." in Path(name).parts or links.intersection(Path(name).parents):
            raise OSError(f"the path {name!r} leaves its folder")


def write_files(folder: Path, files: Files) -> None:
    """Make `folder` with these files in it, as the sandbox's user's own."""
    folder.mkdir()
    made = {folder: 0o755}
    require_inside(files)
    for name, file in sorted(files.items(), key=lambda item: bool(item[1] and item[1].link)):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if file is None:
            path.mkdir(exist_ok=True)
        elif file.link:
            path.symlink_to(os.fsdecode(file.data))
        else:
            path.write_bytes(file.data)
        made |= dict.fromkeys((folder / parent for parent in Path(name).parents), 0o755)
        made[path] = 0o755 if file is None or file.executable else 0o644
    for path, mode in made.items():
        if not path.is_symlink():
            path.chmod(mode)
        if drops_root():
            os.chown(path, UID, UID, follow_symlinks=False)


def read_files(folder: Path, max_bytes: int) -> tuple[Files, list[str]]:
    """Return the files that fit, smallest first, and the paths that are left out.

    No process may be working in the folder. Root, too, leaves out what the sandbox's user cannot read.
    """
    files: dict[str, File | None] = {}
    found: list[tuple[int, str, int]] = []
    left_out = []
    folders = [(False, 0, "")]  # A heap, so that shallow folders come first, and those in `_READ_LAST` last.
    while folders:
        bulky, depth, parent = heapq.heappop(folders)
        try:
            with os.scandir(folder / parent) as entries:
                for entry in entries:
                    if len(found) + len(files) >= MAX_READ_ENTRIES:
                        raise OSError("too many entries")
                    name = os.path.join(parent, entry.name)
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        files[name] = None
                        if status.st_mode & _OPEN_FOLDER == _OPEN_FOLDER:
                            heapq.heappush(folders, (bulky or entry.name in _READ_LAST, depth + 1, name))
                        else:
                            left_out.append(name)
                    else:
                        found.append((status.st_size, name, status.st_mode))
        except OSError:
            left_out.append(parent or ".")
    for size, name, mode in sorted(found):
        with suppress(OSError):
            if stat.S_ISLNK(mode):
                files[name] = File(os.fsencode(os.readlink(folder / name)), link=True)
            elif stat.S_ISREG(mode) and mode & stat.S_IRUSR and size <= max_bytes:
                max_bytes -= size
                files[name] = File((folder / name).read_bytes(), bool(mode & stat.S_IXUSR))
        if name not in files:
            left_out.append(name)
    return files, left_out


def make_mount_point(workspace: Path, name: str) -> None:
    """Make an empty folder directly in the workspace, in place of anything that the agent put there."""
    path = workspace / name
    remove(path)
    path.mkdir()
