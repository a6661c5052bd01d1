"""The SQLite table with one row for each rollout in a log, from which the viewer lists a large run quickly.

The table is only a cache of the log. A run never depends on it, so no failure to write it is an error, and a reader
takes from the log whatever the table lacks (see `rollout_index.py`).
"""

import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from clawtree.core.storage.segments import Frame

FILE = "index/rollouts-v2.sqlite"
"""The table's place in a run folder. A new format takes a new name, and files of other versions are ignored."""

log = logging.getLogger(__name__)


class RolloutSummary(NamedTuple):
    """A rollout's identity and outcome without its calls, and the place of its record in the log."""

    id: str
    task: str
    harness: str
    phase: str
    group: int
    member: int
    version: int
    calls: int
    """The number of calls."""
    score: float | None
    fault: str | None
    end: str
    wall_s: float
    segment: int
    offset: int
    next_offset: int


_COLUMNS = ", ".join(f'"{name}"' for name in RolloutSummary._fields)
_CREATE = f'CREATE TABLE IF NOT EXISTS rollouts ({_COLUMNS}, PRIMARY KEY (segment, "offset")) WITHOUT ROWID'
_INSERT = f"INSERT OR REPLACE INTO rollouts VALUES ({', '.join('?' for _ in RolloutSummary._fields)})"
_SELECT = f'SELECT {_COLUMNS} FROM rollouts WHERE segment = ? ORDER BY "offset"'


def summarize(frame: Frame) -> RolloutSummary:
    """Return the summary of a stored rollout. Its calls, which are nearly all of its bytes, are not decoded."""
    stream = msgpack.Unpacker(max_buffer_size=0, read_size=len(frame.record))
    stream.feed(frame.record)
    fields: dict[str, Any] = {"segment": frame.segment, "offset": frame.offset, "next_offset": frame.next_offset}
    for _ in range(stream.read_map_header()):
        name = stream.unpack()
        if name == "calls":
            fields[name] = stream.read_array_header()
            for _ in range(fields[name]):
                stream.skip()
        else:
            fields[name] = stream.unpack()
    return RolloutSummary._make(fields[name] for name in RolloutSummary._fields)


class RolloutTable:
    """One SQLite file of `RolloutSummary` rows. It is opened for each operation, so it may be deleted at any time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def add(self, rows: Iterable[RolloutSummary]) -> None:
        with self._lock, suppress(OSError, sqlite3.Error), self._transaction() as database:
            database.executemany(_INSERT, rows)

    def forget(self, segment: int) -> None:
        """Remove the rows of a segment, whose number now belongs to another file."""
        if self._path.exists():
            with self._lock, suppress(OSError, sqlite3.Error), self._transaction() as database:
                database.execute("DELETE FROM rollouts WHERE segment = ?", [segment])

    def read(self, segment: int) -> list[RolloutSummary]:
        """Return a segment's rows by offset, or none if the file cannot be read. Nothing is written or locked.

        With `immutable`, SQLite takes no lock, and so may miss rows or fail while the run adds one. Rows never
        change, so those that it does return are true.
        """
        try:
            with closing(
                sqlite3.connect(f"{self._path.absolute().as_uri()}?immutable=1&mode=ro", uri=True)
            ) as database:
                return list(map(RolloutSummary._make, database.execute(_SELECT, [segment])))
        except sqlite3.Error as error:
            log.debug("%s gives no rows for segment %d: %s", self._path, segment, error)
            return []

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection that waits neither for a lock nor for the disk. A damaged file is removed."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._path, timeout=0)) as database, database:
                database.execute("PRAGMA synchronous = OFF")
                database.execute(_CREATE)
                yield database
        except sqlite3.Error as error:
            log.debug("%s was not updated: %s", self._path, error)
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._path.unlink()
            raise
