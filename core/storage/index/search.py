"""The full-text index of a run, as a chain of chunks for each segment of its log.

A run's driver stores chunks as they fill. The viewer takes those over, and indexes the rest of the log in the same way.
"""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.storage.index.chunks import FOLDER, OpenChunk, StoredChunk, find_chunk
from clawtree.core.storage.index.rows import is_in_log, summarize
from clawtree.core.storage.index.texts import Kind, texts_of
from clawtree.core.storage.rollout_log import CALLS_FOLDER, FORMAT, VERSION, read_rollout_at
from clawtree.core.storage.segments import first_offset, list_segments, read_frames

EVERY_S = 5
LEAST_BYTES = 8 << 20
"""The size of a log below which its run indexes nothing, since the viewer does that in a moment."""
CORE_SHARE = 0.2
"""The most of a core that a run's indexing takes. What a larger run leaves undone, the viewer does."""
_LEAST_FULLNESS = 0.02
"""How full the last chunk of a launch must be to be worth storing."""
_SLICE_S = 0.2

Chunk = StoredChunk | OpenChunk

log = logging.getLogger(__name__)


class SearchIndex:
    """The words of one run's rollouts. It looks for chunks in `folders`, and stores its own in the last of them.

    One thread calls `catch_up`, and others may search meanwhile.
    """

    def __init__(self, run_dir: Path, folders: Sequence[Path]) -> None:
        self.complete = False
        """Whether the log has been gone through once."""
        self.unreadable: set[str] = set()
        """The ids of the rollouts that are damaged in the log, and so are never found."""
        self._run_dir = run_dir
        self._folders = folders
        self._chains: dict[Path, list[Chunk]] = {}
        self._filling: dict[Path, OpenChunk] = {}
        self._incomplete: set[OpenChunk] = set()
        """The chunks with an unreadable rollout. They are not stored, since it may yet be restored."""
        self._damaged: set[Path] = set()

    def covered(self) -> dict[int, int]:
        """Return the offset up to which each segment is indexed, by its number."""
        ends = [chain[-1].last for chain in list(self._chains.values()) if chain]
        return {last.segment: last.next_offset for last in ends}

    def matches(self, query: str) -> set[tuple[int, int]]:
        """Return the segment and the offset of each rollout that an FTS5 query finds.

        A damaged chunk is dropped with those after it, to be made again. So call `covered` after this as well.
        """
        found = set()
        for path, chain in list(self._chains.items()):
            for number, chunk in enumerate(chain[:]):
                try:
                    found |= {(chunk.last.segment, offset) for offset in chunk.matches(query)}
                except sqlite3.DatabaseError:
                    if isinstance(chunk, OpenChunk):
                        raise
                    self._damaged.add(chunk.path)
                    self._chains[path] = chain[:number]
                    self.complete = False
                    break
        return found

    def catch_up(self) -> bool:
        """Index new rollouts for a moment, and return whether none is left."""
        deadline = time.monotonic() + _SLICE_S
        paths = list_segments(self._run_dir / "rollouts")
        for path, chain in list(self._chains.items()):
            if chain and not is_in_log(path, chain[-1].last):
                del self._chains[path]
        for path in paths:
            chain = self._chains.setdefault(path, [])
            with suppress(InputError, OSError):  # The list of rollouts names the damage.
                while self._extend(path, chain, deadline):
                    if time.monotonic() > deadline:
                        return False
            if path != paths[-1]:
                self._seal_end(path)
        self.complete = True
        return True

    def finish(self) -> None:
        """Store the chunks that are not full, since the log has ended."""
        for path in list(self._filling):
            self._seal_end(path)

    def _seal_end(self, path: Path) -> None:
        chain = self._chains.get(path, [])
        if (chunk := self._open_end(path, chain)) and chunk.fullness > _LEAST_FULLNESS:
            self._seal(path, chain, chunk)

    def _open_end(self, path: Path, chain: list[Chunk]) -> OpenChunk | None:
        """Return the chunk at the end of a chain, if it is still being filled."""
        chunk = self._filling.get(path)
        return chunk if chain and chain[-1] is chunk else None

    def _extend(self, path: Path, chain: list[Chunk], deadline: float) -> bool:
        """Take a stored chunk, or else index rollouts until a chunk is full. Return whether there may be more."""
        offset = chain[-1].last.next_offset if chain else first_offset(path, FORMAT, VERSION)
        if not offset:
            return False
        chunk = self._open_end(path, chain)
        if chunk is None and (stored := find_chunk(self._folders, path, offset, self._damaged)):
            chain.append(stored)
            return True
        for frame in read_frames(path, offset):
            row = summarize(frame)
            if chunk is None:
                chunk = OpenChunk(row)
                self._filling[path] = chunk
            texts: list[tuple[Kind, str]] = []
            try:
                texts += texts_of(read_rollout_at(path, row.offset))
            except (InputError, OSError):
                self.unreadable.add(row.id)
                self._incomplete.add(chunk)
            chunk.add(row, texts)
            if not chain or chain[-1] is not chunk:
                chain.append(chunk)
            if chunk.fullness >= 1:
                self._seal(path, chain, chunk)
                return True
            if time.monotonic() > deadline:
                return True
        return False

    def _seal(self, path: Path, chain: list[Chunk], chunk: OpenChunk) -> None:
        """Replace the chunk at the end of a chain with a file. One that cannot be stored stays in memory."""
        del self._filling[path]
        if chunk in self._incomplete:
            return
        stored = find_chunk(self._folders, path, chunk.start, self._damaged)
        if stored is None or stored.last != chunk.last:  # Otherwise the run has stored it meanwhile.
            try:
                stored = chunk.store(self._folders[-1])
            except OSError as error:
                log.debug("A chunk of the index stays in memory: %s", error)
                return
        self._damaged.discard(stored.path)
        chain[-1] = stored


@contextmanager
def indexing(run_dir: Path) -> Iterator[None]:
    """Keep a run's `index/` up with its log, from a thread, until the context ends. The run never depends on this."""
    ended = threading.Event()

    def keep_up() -> None:
        index = SearchIndex(run_dir, [run_dir / FOLDER])
        try:
            while not ended.wait(EVERY_S):
                if index.complete or _log_bytes(run_dir) >= LEAST_BYTES:
                    is_done = False
                    while not (is_done or ended.is_set()):
                        began = time.thread_time()
                        is_done = index.catch_up()
                        ended.wait((time.thread_time() - began) * (1 / CORE_SHARE - 1))
            if index.covered():
                index.catch_up()
                index.finish()
        except Exception:
            log.debug("The run's index is left to the viewer", exc_info=True)

    thread = threading.Thread(target=keep_up, name="index", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _log_bytes(run_dir: Path) -> int:
    paths = [*list_segments(run_dir / "rollouts"), *list_segments(run_dir / CALLS_FOLDER)]
    return sum(path.stat().st_size for path in paths)
