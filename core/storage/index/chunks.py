"""A chunk of the index: a SQLite database with the rows and the words of consecutive rollouts of one segment.

A chunk is filled in memory, and written once it is full. Its file never changes, so it is read without a lock, from
any machine, while the run goes on. The file is named after the segment and the offset at which the chunk begins. It
lies in the run's `index/`, or, if the viewer made it, in the user's cache folder, since a reader never writes to a run.
"""

import hashlib
import logging
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clawtree.core.storage.disk import cache_folder, write_shared
from clawtree.core.storage.index.rows import RolloutSummary, is_in_log
from clawtree.core.storage.index.texts import KINDS, Kind, spaced

FOLDER = "index/v3"
"""The chunks' place in a run folder. A new format takes a new name, and files of other versions are ignored."""
FULL_ROWS = 2000
FULL_CHARS = 4_000_000
"""A chunk is stored at either size. A reader of a live run indexes at most that much itself, in under a second."""
_BETWEEN_MESSAGES = " \ue000 "
"""A word that no search holds, so that no phrase runs from one message into the next."""

_COLUMNS = ", ".join(f'"{name}"' for name in RolloutSummary._fields)
_SCHEMA = f"""
CREATE TABLE rollouts ({_COLUMNS});
CREATE TABLE uses (text, "offset", PRIMARY KEY (text, "offset")) WITHOUT ROWID;
CREATE VIRTUAL TABLE words
USING fts5({", ".join(KINDS)}, content='', columnsize=0, tokenize='unicode61 remove_diacritics 0');
INSERT INTO words (words, rank) VALUES ('hashsize', {FULL_CHARS});
"""
_MATCHES = 'SELECT DISTINCT "offset" FROM uses WHERE text IN (SELECT rowid FROM words WHERE words MATCH ?)'

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredChunk:
    """A chunk's file. Its methods raise `sqlite3.Error` if it is damaged or gone."""

    path: Path
    last: RolloutSummary

    def rows(self) -> list[RolloutSummary]:
        return list(map(RolloutSummary._make, _select(self.path, "SELECT * FROM rollouts ORDER BY rowid")))

    def matches(self, query: str) -> list[int]:
        """Return the offsets of the rollouts that an FTS5 query finds."""
        return [offset for (offset,) in _select(self.path, _MATCHES, query)]


class OpenChunk:
    """A chunk in memory. One thread fills it, and others may search it meanwhile."""

    def __init__(self, first: RolloutSummary) -> None:
        self.start = first.offset
        self.last = first
        self._rows = 0
        self._chars = 0
        self._texts: dict[tuple[Kind, str], int] = {}
        """The number of each distinct text. A harness's long system prompt is thus indexed once."""
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.executescript(_SCHEMA)

    @property
    def fullness(self) -> float:
        return max(self._rows / FULL_ROWS, self._chars / FULL_CHARS)

    def add(self, row: RolloutSummary, texts: Iterable[tuple[Kind, str]]) -> None:
        """Add a rollout. Prompts are often shared, so each is a text of its own. Each other kind makes one text."""
        own: list[tuple[Kind, str]] = []
        joined = defaultdict[Kind, list[str]](list)
        for kind, text in texts:
            if kind == "prompts":
                own.append((kind, text))
            elif text:
                joined[kind].append(text)
        own += [(kind, _BETWEEN_MESSAGES.join(parts)) for kind, parts in joined.items()]
        with self._lock:
            for kind, text in own:
                number = self._texts.get((kind, text)) or self._add_text(kind, text)
                self._database.execute("INSERT OR IGNORE INTO uses VALUES (?, ?)", [number, row.offset])
            self._database.execute(f"INSERT INTO rollouts VALUES ({', '.join('?' * len(row))})", row)
            self._rows += 1
            self.last = row

    def matches(self, query: str) -> list[int]:
        with self._lock:
            return [offset for (offset,) in self._database.execute(_MATCHES, [query])]

    def store(self, folder: Path) -> StoredChunk:
        with self._lock:
            self._database.commit()
            data = self._database.serialize()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / _name(self.last.segment, self.start)
        write_shared(path, data)
        return StoredChunk(path, self.last)

    def _add_text(self, kind: Kind, text: str) -> int:
        number = len(self._texts) + 1
        self._database.execute(f"INSERT INTO words (rowid, {kind}) VALUES (?, ?)", [number, spaced(text)])
        self._texts[kind, text] = number
        self._chars += len(text)
        return number


def cached_folder(run_dir: Path) -> Path:
    """Return the folder in which the viewer keeps the chunks that a run lacks."""
    run_key = hashlib.sha256(os.fsencode(run_dir.resolve())).hexdigest()[:32]
    return cache_folder() / "viewer" / f"{run_key}-{Path(FOLDER).name}"


def find_chunk(
    folders: Sequence[Path], segment: Path, offset: int, damaged: Container[Path] = ()
) -> StoredChunk | None:
    """Return a stored chunk that begins at an offset of a segment. It counts only if the log confirms its last row."""
    for path in (folder / _name(int(segment.stem), offset) for folder in folders):
        if path in damaged or not os.path.isfile(path):
            continue
        try:
            (last,) = map(RolloutSummary._make, _select(path, "SELECT * FROM rollouts ORDER BY rowid DESC LIMIT 1"))
        except (sqlite3.Error, TypeError, ValueError) as error:
            log.debug("%s is not used: %s", path, error)
            continue
        if is_in_log(segment, last):
            return StoredChunk(path, last)
    return None


def _name(segment: int, offset: int) -> str:
    return f"{segment:06}-{offset:012}.sqlite"


def _select(path: Path, statement: str, *values: str) -> list[Any]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1&mode=ro", uri=True)) as database:
        return database.execute(statement, values).fetchall()
