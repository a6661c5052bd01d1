"""Host folders behind sandboxes. Whatever an agent left in one, nothing here follows its links."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from clawtree.actors.sandbox.layout import UID, drops_root
from clawtree.core.sandboxing import Files


def owner_prefix() -> str:
    """The start of a name that says which process owns a folder or a cgroup."""
    return f"{_namespace_prefix()}{os.getpid()}-"


def orphans(parent: Path) -> list[Path]:
    """This user's entries under `parent` whose owning process was killed."""
    found = []
    for path in parent.glob(f"{_namespace_prefix()}[0-9]*-*"):
        try:
            if path.lstat().st_uid == os.geteuid() and not psutil.pid_exists(int(path.name.split("-")[2])):
                found.append(path)
        except (OSError, ValueError):
            continue
    return found


def _namespace_prefix() -> str:
    return f"clawtree-{os.stat('/proc/self/ns/pid').st_ino:x}-"


def private_folder(parent: Path | None = None) -> Path:
    """A new temporary folder with a short name. Those that killed processes left are removed first."""
    parent = parent or Path(tempfile.gettempdir())
    for path in orphans(parent):
        remove(path)
    while True:
        with suppress(FileExistsError):
            folder = parent / f"{owner_prefix()}{secrets.token_hex(2)}"
            folder.mkdir(0o700)
            return folder


def write_files(folder: Path, files: Files) -> None:
    """Make `folder` with these files in it, as the sandbox's user's own."""
    folder.mkdir()
    made = {folder: 0o755}
    for name, file in files.items():
        path = folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise OSError(f"the path {name!r} leaves its folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        if file is None:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(file.data)
        made |= dict.fromkeys((folder / parent for parent in Path(name).parents), 0o755)
        made[path] = 0o755 if file is None or file.executable else 0o644
    for path, mode in made.items():
        path.chmod(mode)
        if drops_root():
            os.chown(path, UID, UID)


def make_mount_point(workspace: Path, name: str) -> None:
    """An empty folder directly in the workspace, in place of anything that the agent put there."""
    path = workspace / name
    remove(path)
    path.mkdir()


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):  # Folders without permissions, or nested very deeply.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], stderr=subprocess.DEVNULL, check=False)
