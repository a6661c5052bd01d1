"""Reading files as people save them, and writing files that survive a crash."""

import codecs
import errno
import fcntl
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
    """With `~` expanded. Unlike pathlib, it takes `~name` of no known user as an ordinary name."""
    return Path(os.path.expanduser(path))


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clawtree"
    return Path(os.environ.get("CLAWTREE_CACHE") or default).absolute()


def read_text(path: Path) -> str:
    """UTF-8 or, behind a byte-order mark, UTF-16. Line ends become `\\n`."""
    try:
        size = path.stat().st_size
        require(size <= MAX_TEXT_BYTES, f"{path} has {size >> 20} MB; the limit is {MAX_TEXT_BYTES >> 20} MB")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not {encoding.upper()}; save it as UTF-8") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_model_json(path: Path) -> dict[str, Any]:
    """Empty for a file that the model lacks."""
    return json.loads(read_text(path)) if path.exists() else {}


def read_yaml(path: Path) -> yaml.Node | None:
    """Values stay text, so that each is read as its key's type, not as YAML would guess."""
    try:
        return yaml.compose(read_text(path), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "an unreadable character")
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not YAML ({problem}); correct it") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; flatten it") from None


@contextmanager
def writing_to(run_dir: Path) -> Iterator[None]:
    """Names a full disk, in whichever way a library or another actor reports it."""
    try:
        yield
    except Exception as error:
        reported = not isinstance(error, ClawtreeError) or isinstance(error, Fault)
        if not (reported and any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))):
            raise
        raise DiskFull(
            f"the disk is full, so {run_dir} cannot be written; its checkpoints are whole, "
            "and once there is room the same command resumes the run"
        ) from None


def next_number(folder: Path, suffix: str) -> int:
    """For the next of a folder's files that are named by their number."""
    return max((int(path.stem) for path in folder.glob(f"*{suffix}") if path.stem.isdecimal()), default=0) + 1


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text)


def write_shared(path: Path, data: bytes) -> None:
    """Atomically, also while other threads or processes write the same file."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(data)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[TextIO]:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        yield file
    sync(partial)
    partial.replace(path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One thread on this machine at a time works on `path`, which need not exist."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def atomic_folder(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a folder to fill. It appears at `path` whole, or not at all; if `durable`, also after a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for entry in [*partial.rglob("*"), partial] if durable else []:
            sync(entry)
        partial.replace(path)
        sync(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
