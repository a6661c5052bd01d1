"""What the assistant knows of each user, in SQLite, found by meaning."""

import os
import sqlite3
import threading
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from clawtree.core.encoders import DEFAULT_ENCODER, encoder
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import encodable

VERSION = 1
APPLICATION_ID = int.from_bytes(b"Claw")
MAX_CHARS = 1000
BUSY_S = 60
_TABLE = """CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT, user TEXT NOT NULL, text TEXT NOT NULL, wording TEXT NOT NULL,
    added TEXT NOT NULL, encoder TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (user, wording))"""


@dataclass(frozen=True)
class Fact:
    id: int
    text: str
    added: str


def default_store() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "clawtree/memory.sqlite"


class Memory:
    """One user's part of a store. Only the same words count as a duplicate: opposites have almost the same vector."""

    def __init__(self, path: Path, user: str, embedder: str = DEFAULT_ENCODER) -> None:
        self._path = path
        self._user = _composed(user).strip()
        self._encoder = embedder
        require(self._user, "--user is empty; give a name")
        self._lock = threading.RLock()
        self._index: tuple[list[Fact], np.ndarray] | None = None
        self._indexed_at = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        except OSError as error:
            raise InputError(f"--store {path} cannot be opened ({error.strerror}); name another file") from None
        self._database = sqlite3.connect(path, timeout=BUSY_S, isolation_level=None, check_same_thread=False)
        with self._transaction("IMMEDIATE") as database:
            database.execute("PRAGMA secure_delete = ON")
            self._prepare(database)

    def add(self, texts: Sequence[str], replaces: Collection[int] = ()) -> list[Fact]:
        """Store facts, and erase those in `replaces` in the same transaction. A repeated fact takes the new date."""
        texts = [" ".join(_composed(text).split()) for text in texts]
        for text in texts:
            require(_wording(text), "the memory is empty; give a sentence")
            require(
                len(text) <= MAX_CHARS, f"the memory has {len(text)} characters; split it into facts of {MAX_CHARS}"
            )
        vectors = self._embed(texts)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        facts = []
        with self._transaction("IMMEDIATE") as database:
            self._remove(replaces)
            for text, vector in zip(texts, vectors, strict=True):
                row = database.execute(
                    "INSERT INTO memories (user, text, wording, added, encoder, vector) VALUES (?, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (user, wording) DO UPDATE SET added = excluded.added RETURNING id, text, added",
                    (self._user, text, _wording(text), now, self._encoder, vector),
                ).fetchone()
                facts.append(Fact(*row))
        return facts

    def search(self, query: str, limit: int) -> list[tuple[Fact, float]]:
        """Return the nearest facts, each with its cosine similarity."""
        require(query.strip(), "the query is empty; say what to look for")
        facts, vectors = self._load()
        if not facts:
            return []
        scores = np.einsum("fd,d->f", vectors, encoder(self._encoder)([encodable(query)])[0])
        return [(facts[index], float(scores[index])) for index in np.argsort(-scores)[:limit]]

    def facts(self) -> list[Fact]:
        with self._transaction() as database:
            rows = database.execute("SELECT id, text, added FROM memories WHERE user = ? ORDER BY id", [self._user])
            return [Fact(*row) for row in rows]

    def id_of(self, name: str) -> int:
        """Return the id of the fact that `name` gives, as an id or as its whole text."""
        if name.isdecimal() and len(name) < 20:
            return int(name)
        wording = _wording(" ".join(_composed(name).split()))
        ids = [fact.id for fact in self.facts() if _wording(fact.text) == wording]
        require(ids, f"{self._user} has no memory {name!r}; `clawtree assistant memory list` shows the ids")
        return ids[0]

    def forget(self, ids: Collection[int]) -> None:
        with self._transaction("IMMEDIATE"):
            self._remove(ids)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _remove(self, ids: Collection[int]) -> None:
        self._index = None
        for id in set(ids):
            gone = self._database.execute("DELETE FROM memories WHERE user = ? AND id = ?", (self._user, str(id)))
            require(gone.rowcount, f"{self._user} has no memory {id}; `clawtree assistant memory list` shows the ids")

    def _load(self) -> tuple[list[Fact], np.ndarray]:
        """Return the user's facts with their vectors, which are read again only after a change by any process.

        A fact that was stored under another encoder, or whose vector is damaged, is encoded anew.
        """
        with self._lock:
            with self._transaction() as database:
                version = database.execute("PRAGMA data_version").fetchone()[0]
                if self._index and version == self._indexed_at:
                    return self._index
                rows = database.execute(
                    "SELECT id, text, added, encoder, vector FROM memories WHERE user = ?", [self._user]
                ).fetchall()
            vectors = {id: vector for id, _, _, _, vector in rows}
            size = len(self._embed(["A vector of another size is damaged."])[0]) if rows else 0
            outdated = {id: text for id, text, _, name, vector in rows if (name, len(vector)) != (self._encoder, size)}
            if outdated:
                vectors |= dict(zip(outdated, self._embed(list(outdated.values())), strict=True))
                with self._transaction("IMMEDIATE") as database:
                    changes = [(self._encoder, vectors[id], id) for id in outdated]
                    database.executemany("UPDATE memories SET encoder = ?, vector = ? WHERE id = ?", changes)
            matrix = np.array([np.frombuffer(vector, "<f4") for vector in vectors.values()])
            self._index = ([Fact(*row[:3]) for row in rows], matrix)
            self._indexed_at = version
            return self._index

    def _embed(self, texts: Sequence[str]) -> list[bytes]:
        return [vector.astype("<f4").tobytes() for vector in encoder(self._encoder)(texts)] if texts else []

    def _prepare(self, database: sqlite3.Connection) -> None:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.execute(_TABLE)
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {VERSION}")
        kind = database.execute("PRAGMA application_id").fetchone()[0]
        version = database.execute("PRAGMA user_version").fetchone()[0]
        require(kind == APPLICATION_ID, f"--store {self._path} is another program's database; name another file")
        require(version <= VERSION, f"--store {self._path} has format version {version}; upgrade Clawtree")

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database as database:
                database.execute(f"BEGIN {kind}")
                yield database
        except sqlite3.Error as error:
            raise InputError(f"--store {self._path} cannot be used ({error}); restore it, or name another") from None


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", encodable(text))


def _wording(text: str) -> str:
    """Return the form of a fact by which duplicates are found."""
    return text.casefold().rstrip(" .!\u3002\uff01")
