"""Finding out what a source of tasks is, and importing it."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from clawtree.bench.formats.importable import is_registry
from clawtree.bench.importers import registry
from clawtree.bench.importers.draft import Entry
from clawtree.bench.importers.swe import rows as swe_rows
from clawtree.bench.importers.terminal_bench import task as terminal_bench
from clawtree.bench.importers.writing import Outcome, write_tasks
from clawtree.bench.tables.reader import open_table
from clawtree.bench.tables.recognition import TABLE_SUFFIXES
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path

PUBLIC_REGISTRY = "harbor"
"""The source that stands for Harbor's own registry."""
_KINDS = "Terminal-Bench 1 folders, a Harbor registry, or rows of SWE-bench, SWE-Gym, SWE-smith or R2E-Gym"


def import_tasks(source: str, target: Path, dataset: str | None = None, limit: int | None = None) -> Outcome:
    """Write the first `limit` tasks of `source` into `target`, as Harbor folders. `dataset` chooses in a registry."""
    return write_tasks(islice(_find_entries(source, dataset, limit), limit), target)


def _find_entries(source: str, dataset: str | None, limit: int | None) -> Iterator[Entry]:
    path = user_path(source)
    if source == PUBLIC_REGISTRY or re.match("https?://", source):
        url = registry.PUBLIC_URL if source == PUBLIC_REGISTRY else source
        return registry.find_entries(url, registry.download(url), dataset, limit, home=None)
    if is_registry(path):
        return registry.find_entries(source, registry.read(path), dataset, limit, path.parent)
    require(not dataset, f"--dataset chooses from a Harbor registry, and {source} is none; leave it out")
    try:
        if entries := list(terminal_bench.find_entries(path)):
            return iter(entries)
        is_harbor = any(path.glob("task.toml")) or any(path.glob("*/task.toml"))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    require(not is_harbor, f"{source} holds Harbor tasks, which need no import; use tasks={source}")
    nothing = f"{source} holds nothing to import; give {_KINDS}"
    require(not path.is_dir() or any(file.suffix.lower() in TABLE_SUFFIXES for file in path.rglob("*")), nothing)
    rows = open_table(source, splits=("test", "train"), expected=("instance_id", "problem_statement")).rows
    require(swe_rows.holds_swe_rows(rows), nothing)
    return swe_rows.find_entries(rows)
