"""Digests of content: equal on every machine, and across releases that only add optional fields."""

import hashlib
import logging
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import Files

log = logging.getLogger(__name__)


def digest(value: Any) -> str:
    """Return the digest of nested dataclasses, mappings, lists and plain values."""
    hasher = hashlib.sha256()
    for part in _parts(value):
        hasher.update(b"%d:" % len(part))
        hasher.update(part)
    return hasher.hexdigest()[:32]


def task_digest(task: Task) -> str:
    """Return the digest of all in a task that can change a score: not its id, category, solution or `expected`."""
    metadata = {key: value for key, value in task.metadata.items() if key != "category"}
    events = [replace(event, solution=None) for event in task.events]
    user = task.user and replace(task.user, questions=())
    steps = [replace(step, solution=None) for step in task.steps]
    scored = replace(task, id="", solution=None, expected=None)
    return digest(replace(scored, metadata=metadata, events=events, user=user, steps=steps))


def normalised_prompt(prompt: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", prompt).casefold().split())


def inputs_digest(task: Task) -> str:
    """Return the digest of what the agent is given beside the prompt, whatever line ends an editor saved."""

    def texts(files: Files) -> dict[str, bytes]:
        return {
            unicodedata.normalize("NFC", name): file.data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").rstrip()
            for name, file in files.items()
            if file
        }

    return digest([texts(task.files), texts(task.mcp_files), texts(task.environment.build), task.device])


def file_digests(paths: Iterable[Path], top: Path) -> dict[str, str]:
    """Return each file's SHA-256, by its path below `top`."""
    paths = sorted(paths)
    names = [path.relative_to(top).as_posix() for path in paths]
    with ThreadPoolExecutor(8) as threads:
        return dict(zip(names, threads.map(_sha256, paths), strict=True))


def _sha256(path: Path) -> str:
    target = path.resolve()
    if target.parent.name == "blobs" and len(target.name) == 64:  # The hub's cache names large files by their SHA-256.
        return target.name
    try:
        if path.stat().st_size > 1 << 30:
            log.info("Taking the digest of %s", path)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def _parts(value: Any) -> Iterator[bytes]:
    """Yield the bytes that stand for a value. Fields at their defaults are left out, so new ones change nothing."""
    if is_dataclass(value):
        held = ((field, getattr(value, field.name)) for field in fields(value))
        value = {field.name: own for field, own in held if not _is_default(field, own)}
    if isinstance(value, Mapping):
        yield b"map %d" % len(value)
        for key in sorted(value, key=str):
            yield from _parts(key)
            yield from _parts(value[key])
    elif isinstance(value, list | tuple):
        yield b"list %d" % len(value)
        for item in value:
            yield from _parts(item)
    else:
        yield type(value).__name__.encode()
        yield value if isinstance(value, bytes) else str(value).encode(errors="surrogatepass")


def _is_default(field: Field[Any], value: Any) -> bool:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    return value == default or (default == () and value == [])
