"""Reading files as people save them, and writing files that survive a crash."""

import codecs
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clawtree.core.errors import InputError, require

MAX_TEXT_BYTES = 16 << 20


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Unlike pathlib, it takes `~name` of no known user as an ordinary name."""
    return Path(os.path.expanduser(path))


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
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill. It appears at `path` whole, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for entry in [*partial.rglob("*"), partial]:
            sync(entry)
        partial.replace(path)
        sync(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
