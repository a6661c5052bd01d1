"""Finding out what a source of tasks is, and importing it."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from clawtree.bench.importers.draft import Entry
from clawtree.bench.importers.terminal_bench import task as terminal_bench
from clawtree.bench.importers.writing import Outcome, write_tasks
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path


def import_tasks(source: str, target: Path, limit: int | None = None) -> Outcome:
    """Write the first `limit` tasks of `source` into `target`, as Harbor folders."""
    return write_tasks(islice(_find_entries(source), limit), target)


def _find_entries(source: str) -> Iterator[Entry]:
    entries = list(terminal_bench.find_entries(user_path(source)))
    require(entries, f"{source} holds no task of Terminal-Bench 1")
    return iter(entries)
