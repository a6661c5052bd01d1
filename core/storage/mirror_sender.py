"""Sending files to a mirror in parallel parts, and of a file that has only grown just the new end."""

import os
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from typing import IO

from clawtree.core.storage.mirror_store import PART_BYTES, Index, MirrorStore, Part, begins_with, transfer_threads

Opener = Callable[[str], AbstractContextManager[IO[bytes]]]


class Sender:
    """Sends files to the store, and remembers the parts sent of each, whether or not an index names them yet."""

    def __init__(self, store: MirrorStore, rewritten: Collection[str]) -> None:
        """Take the names of the `rewritten` files. Others only grow, so they are compared with their parts once."""
        self._store = store
        self._rewritten = rewritten
        self._parts = dict(store.first_index)
        self._verified: set[str] = set()
        self._cancelled = threading.Event()

    def trust(self, names: Iterable[str]) -> None:
        """Note that these files begin with their parts in the store's first index."""
        self._verified.update(names)

    def distrust(self, names: Iterable[str]) -> None:
        """Note that these files have been replaced since they were sent."""
        self._verified.difference_update(names)

    def has_sent(self, name: str) -> bool:
        """Whether a file that never changes is in the store."""
        return name in self._verified

    def parts_of(self, name: str) -> list[Part]:
        return self._parts[name]

    def send(self, names: Iterable[str], open_file: Opener) -> Index:
        """Send what is new in these files, and return all of their parts."""
        with transfer_threads() as file_threads, transfer_threads() as part_threads:
            sends = {name: file_threads.submit(self._send_file, name, open_file, part_threads) for name in names}
            for send in as_completed(sends.values()):
                send.result()
        return {name: send.result() for name, send in sends.items()}

    def forget_all_but(self, wanted: Callable[[str], bool]) -> None:
        for name in list(self._parts):
            if not wanted(name):
                del self._parts[name]
                self._verified.discard(name)

    def cancel(self) -> None:
        """Fail every part that has not begun, in any thread."""
        self._cancelled.set()

    def _send_file(self, name: str, open_file: Opener, threads: ThreadPoolExecutor) -> list[Part]:
        with open_file(name) as file:
            size = os.fstat(file.fileno()).st_size
            held = self._parts.get(name, [])
            unchanged = name in self._verified and name not in self._rewritten and _size(held) <= size
            if not (unchanged or begins_with(file, held)):
                held = []
            starts = range(_size(held), size, PART_BYTES)
            new = threads.map(lambda start: self._send_part(name, file, start, min(PART_BYTES, size - start)), starts)
            parts = [*held, *new]
        self._parts[name] = parts
        self._verified.add(name)
        return parts

    def _send_part(self, name: str, file: IO[bytes], start: int, size: int) -> Part:
        if self._cancelled.is_set():
            raise CancelledError
        data = os.pread(file.fileno(), size, start)
        if len(data) != size:
            raise OSError(f"{name} shrank while it was sent")
        return self._store.send(name, start, data)


def _size(parts: list[Part]) -> int:
    return sum(part.size for part in parts)
