"""Temporary folders named after the process that owns them, so that what a killed one left is found and removed."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil


def owner_prefix() -> str:
    """Return the start of a name that says which process owns a folder or a cgroup."""
    return f"{_namespace_prefix()}{os.getpid()}-"


def owner_pid(path: Path) -> int:
    return int(path.name.split("-")[2])


def orphans(parent: Path) -> list[Path]:
    """Return this user's entries under `parent` whose owning process was killed."""
    found = []
    for path in parent.glob(f"{_namespace_prefix()}[0-9]*-*"):
        try:
            if path.lstat().st_uid == os.geteuid() and not psutil.pid_exists(owner_pid(path)):
                found.append(path)
        except (OSError, ValueError):
            continue
    return found


def _namespace_prefix() -> str:
    return f"clawtree-{os.stat('/proc/self/ns/pid').st_ino:x}-"


def private_folder(parent: Path | None = None) -> Path:
    """Make a temporary folder with a short name, after removing those that killed processes left."""
    parent = parent or Path(tempfile.gettempdir())
    for path in orphans(parent):
        remove(path)
    while True:
        with suppress(FileExistsError):
            folder = parent / f"{owner_prefix()}{secrets.token_hex(2)}"
            folder.mkdir(0o700)
            return folder


def remove(path: Path) -> None:
    """Remove whatever is at a path, without following any link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):  # Folders without permissions, or nested very deeply.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], stderr=subprocess.DEVNULL, check=False)
