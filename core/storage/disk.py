"""Reading users' text files, writing files that survive a crash, and file locks."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import yaml

from clawtree.core.errors import ClawtreeError, DiskFull, Fault, InputError, require

MAX_TEXT_BYTES = 16 << 20


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with `~` expanded. Unlike pathlib, take `~name` of an unknown user as an ordinary name."""
    return Path(os.path.expanduser(path))


def cache_folder() -> Path:
    """Return the folder for downloads and other files that can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clawtree"
    return Path(os.environ.get("CLAWTREE_CACHE") or default).absolute()


def read_text(path: Path) -> str:
    """Return the text of a user's file, which must be UTF-8. A byte-order mark is dropped, and lines end in `\\n`."""
    try:
        size = path.stat().st_size
        require(size <= MAX_TEXT_BYTES, f"{path} has {size >> 20} MB; the limit is {MAX_TEXT_BYTES >> 20} MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise not_utf8(path, line=error.object.count(b"\n", 0, error.start) + 1) from None


def not_utf8(path: Path | str, line: int | None = None) -> InputError:
    """Return the one error for text in any other encoding. A reader that streams a large file raises it itself."""
    where = f"{path}, line {line}" if line else path
    return InputError(f"{where}: the text is not UTF-8; save it as UTF-8")


def read_model_json(path: Path) -> dict[str, Any]:
    """Return one of a model's JSON files, or an empty mapping if the model lacks it."""
    return json.loads(read_text(path)) if path.exists() else {}


def read_yaml(path: Path) -> yaml.Node | None:
    """Parse a YAML file into nodes. Values stay text, so that each is read as its key's type and not by guess."""
    try:
        return yaml.compose(read_text(path), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", "an unreadable character")
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not YAML ({problem}); correct it") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; flatten it") from None


@contextmanager
def writing_to(run_dir: Path) -> Iterator[None]:
    """Turn a full disk into `DiskFull`, in whichever way a library or another actor reports it."""
    try:
        yield
    except Exception as error:
        explained = isinstance(error, ClawtreeError) and not isinstance(error, Fault)
        names_full_disk = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
        if explained or not names_full_disk:
            raise
        raise DiskFull(
            f"the disk is full, so {run_dir} cannot be written; its checkpoints are whole, "
            "and once there is room the same command resumes the run"
        ) from None


def next_number(folder: Path, suffix: str) -> int:
    """Return the next free number in a folder whose files are named by number."""
    return max((int(path.stem) for path in folder.glob(f"*{suffix}") if path.stem.isdecimal()), default=0) + 1


def sync(path: Path) -> None:
    """Flush a file or a folder to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text)


def write_shared(path: Path, data: bytes) -> None:
    """Write a file atomically, even while other threads or processes write the same file."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(data)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[TextIO]:
    """Yield a text file to fill, which replaces `path` only when it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        yield file
    sync(partial)
    partial.replace(path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other thread or process works on `path`, which need not exist. A lock ends with its process."""
    from filelock import FileLock  # Its import would slow `clawtree --help`.

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        yield


@contextmanager
def exclusive(lock_file: Path, busy: str) -> Iterator[None]:
    """Hold `lock_file` without waiting. If another holder has it, raise an `InputError` with the message `busy`."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(busy) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def atomic_folder(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a folder to fill. It appears at `path` whole, or not at all; if `durable`, also after a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if durable:
            for entry in [*partial.rglob("*"), partial]:
                sync(entry)
        partial.replace(path)
        sync(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
