"""Reading files as people save them, and writing files that survive a crash."""

import codecs
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from clawtree.core.errors import InputError, require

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


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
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
