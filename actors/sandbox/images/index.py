"""The record of an image cache, which all processes of a node share: an SQLite file, and a lock for each process.

Entries form a tree, such as layer <- layer <- pulled image <- build step. Only a leaf that no lease holds is evicted.

An entry is *busy* while a lease makes or removes it, and the record says so before the disk is touched. A lease ends
with its process, whose lock the kernel then frees. What it left busy is *debris*: it is never served, and whoever
meets it next removes it. So a process may be killed at any moment.
"""

import fcntl
import json
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

DUE_S = 600
"""How long an image that was fetched ahead is safe from other such fetches, if nothing uses it."""
UNSYNCED_S = 120
"""The time within which the kernel writes a new file to the disk."""

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, parent, size DEFAULT 0, data, busy, boot, made, used);
    CREATE INDEX IF NOT EXISTS by_parent ON entries (parent);
    CREATE INDEX IF NOT EXISTS by_use ON entries (used);
    CREATE TABLE IF NOT EXISTS leases (id PRIMARY KEY, owner, active DEFAULT 0, reserved DEFAULT 0);
    CREATE TABLE IF NOT EXISTS holds (lease, key, PRIMARY KEY (lease, key));
"""
_IS_DEBRIS = "busy IS NOT NULL AND busy NOT IN (SELECT id FROM leases)"
_IS_LEAF = "NOT EXISTS (SELECT 1 FROM entries AS child WHERE child.parent = entries.key)"


@dataclass(frozen=True)
class Entry:
    """Something that the cache holds. Only the store that made it reads its `data`."""

    key: str
    data: dict[str, Any]
    size: int = 0
    parent: str = ""
    """The key of the entry that it needs."""


class Index:
    """One process's connection to the record. Every method blocks, and all must be called from one thread."""

    def __init__(self, folder: Path) -> None:
        self._locks = folder / "locks"
        self._locks.mkdir(exist_ok=True)
        self._owner = secrets.token_hex(8)
        self._lock = (self._locks / self._owner).open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        self._database = sqlite3.connect(folder / "index.sqlite", timeout=120, isolation_level=None)
        with (self._locks / "setup").open("w") as setup:  # SQLite does not wait for its turn to change the journal.
            fcntl.flock(setup, fcntl.LOCK_EX)
            self._database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}")
        with self._transaction(self._owner):
            self._doubt_unsynced()

    def close(self) -> None:
        with self._transaction(self._owner):
            self._end_leases_of(self._owner)
        self._database.close()
        self._lock.close()

    def hold(self, lease: str, key: str) -> Entry | Literal["busy", "missing"]:
        """Return an entry, which the lease then holds, or say why there is none."""
        with self._transaction(lease):
            row = self._one("SELECT data, size, parent, busy FROM entries WHERE key = ?", key)
            if row is None:
                return "missing"
            data, size, parent, busy = row
            if busy is None:
                self._run("INSERT OR IGNORE INTO holds VALUES (?, ?)", lease, key)
                return Entry(key, json.loads(data), size, parent)
            maker = self._one("SELECT owner FROM leases WHERE id = ?", busy)
            return "busy" if maker and self._is_alive(maker[0]) else "missing"

    def claim(self, lease: str, key: str) -> Literal["new", "debris", "taken"]:
        """Make a missing entry the lease's to make. Return what was in its place."""
        with self._transaction(lease):
            self._end_dead_leases()
            if self._run("INSERT OR IGNORE INTO entries (key, busy) VALUES (?, ?)", key, lease):
                return "new"
            if self._run(f"UPDATE entries SET busy = ? WHERE key = ? AND {_IS_DEBRIS}", lease, key):
                return "debris"
            return "taken"

    def finish(self, lease: str, entry: Entry) -> None:
        """Record that a claimed entry is whole. The lease holds it."""
        now = time.time()
        with self._transaction(lease):
            self._run(
                "REPLACE INTO entries (key, parent, size, data, boot, made, used) VALUES (?, ?, ?, ?, ?, ?, ?)",
                entry.key,
                entry.parent,
                entry.size,
                json.dumps(entry.data),
                self._boot,
                now,
                now,
            )
            self._run("INSERT OR IGNORE INTO holds VALUES (?, ?)", lease, entry.key)
            self._run("UPDATE leases SET reserved = MAX(reserved - ?, 0) WHERE id = ?", entry.size, lease)

    def spoil(self, entry: Entry) -> None:
        """Turn an entry into debris, unless it has been made anew."""
        condition = "key = ? AND data = ? AND busy IS NULL"
        self._run(f"UPDATE entries SET busy = '' WHERE {condition}", entry.key, json.dumps(entry.data))

    def forget(self, key: str) -> None:
        self._run("DELETE FROM entries WHERE key = ?", key)

    def size(self) -> int:
        return int(self._one("SELECT TOTAL(size) FROM entries")[0])

    def take_victim(self, lease: str, limit: int, spare_due: bool) -> str | None:
        """Return the key of debris, or else, if more than `limit` is taken, of the least recently used entry.

        It is then the lease's to remove.
        """
        with self._transaction(lease):
            self._end_dead_leases()
            row = self._one(f"SELECT key FROM entries WHERE {_IS_DEBRIS}")
            if row is None and self._taken() > limit:
                row = self._least_recently_used(spare_due)
            if row is None:
                return None
            self._run("UPDATE entries SET busy = ? WHERE key = ?", lease, row[0])
            return str(row[0])

    def reserve(self, lease: str, size: int, limit: int) -> Literal["granted", "wait", "hopeless"]:
        """Reserve room if there is some. Otherwise say whether an eviction or another lease's end may yet make it."""
        with self._transaction(lease):
            if self._taken() + size <= limit:
                self._run("UPDATE leases SET active = 1, reserved = ? WHERE id = ?", size, lease)
                return "granted"
            others = self._one("SELECT 1 FROM leases WHERE active AND id != ?", lease)
            return "wait" if others or self._least_recently_used(spare_due=False) else "hopeless"

    def activate(self, lease: str) -> None:
        """Note that a lease needs no more room and waits for none, so that others may wait for its end."""
        with self._transaction(lease):
            self._run("UPDATE leases SET active = 1, reserved = 0 WHERE id = ?", lease)

    def release(self, lease: str, due: bool = False) -> None:
        """End a lease. What it held counts as used now, or if it is `due`, a while from now."""
        held = "key IN (SELECT key FROM holds WHERE lease = ?)"
        with self._transaction(lease):
            self._run(f"UPDATE entries SET used = ? WHERE {held}", time.time(), lease)
            if due:
                self._run(f"UPDATE entries SET used = used + ? WHERE {held} AND {_IS_LEAF}", DUE_S, lease)
            self._run("DELETE FROM holds WHERE lease = ?", lease)
            self._run("DELETE FROM leases WHERE id = ?", lease)

    def _taken(self) -> int:
        return self.size() + int(self._one("SELECT TOTAL(reserved) FROM leases")[0])

    def _least_recently_used(self, spare_due: bool) -> Any:
        unused = f"busy IS NULL AND key NOT IN (SELECT key FROM holds) AND {_IS_LEAF}"
        latest = time.time() if spare_due else float("inf")
        return self._one(f"SELECT key FROM entries WHERE used <= ? AND {unused} ORDER BY used LIMIT 1", latest)

    def _end_dead_leases(self) -> None:
        for (owner,) in self._database.execute("SELECT DISTINCT owner FROM leases").fetchall():
            if not self._is_alive(owner):
                self._end_leases_of(owner)

    def _is_alive(self, owner: str) -> bool:
        with (self._locks / owner).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _end_leases_of(self, owner: str) -> None:
        self._run("DELETE FROM holds WHERE lease IN (SELECT id FROM leases WHERE owner = ?)", owner)
        self._run("DELETE FROM leases WHERE owner = ?", owner)
        (self._locks / owner).unlink(missing_ok=True)

    def _doubt_unsynced(self) -> None:
        """Turn what was made last before a reboot into debris, since a power cut may have left its files empty."""
        (last,) = self._one("SELECT MAX(made) FROM entries WHERE boot != ?", self._boot)
        if last:
            self._run("UPDATE entries SET busy = '' WHERE boot != ? AND made > ?", self._boot, last - UNSYNCED_S)
            self._run("UPDATE entries SET boot = ?", self._boot)

    @contextmanager
    def _transaction(self, lease: str) -> Iterator[None]:
        """Exclude the other processes, and begin the lease if it is new."""
        with self._database:
            self._run("BEGIN IMMEDIATE")
            self._run("INSERT OR IGNORE INTO leases (id, owner) VALUES (?, ?)", lease, self._owner)
            yield

    def _run(self, statement: str, *values: object) -> int:
        """Run a statement, and return how many rows it changed."""
        return self._database.execute(statement, values).rowcount

    def _one(self, query: str, *values: object) -> Any:
        return self._database.execute(query, values).fetchone()
