"""A node's image cache: each entry is made once, kept while a lease holds it, and evicted least recently used first.

Before a lease makes its first entry, it waits until there is room for a fetch of the usual size. It goes over the
limit only if waiting cannot help, as for one image that is larger than the cache, or has not helped for ten minutes.
"""

import asyncio
import hashlib
import json
import logging
import os
import secrets
import shutil
import sqlite3
import statistics
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

from clawtree.actors.sandbox.images.index import Entry, Index
from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.core.errors import Fault
from clawtree.core.storage.disk import cache_folder, user_path

if TYPE_CHECKING:
    from clawtree.actors.sandbox.images.store import Store

T = TypeVar("T")
PARALLEL_FETCHES = 4
ROOM_PATIENCE_S = 600
LEFT_FREE = 4 << 30
"""What the cache leaves of a disk, whatever its limit is. On a small disk it is a fifth."""
_FORMAT = 1
_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "afs", "fuse")

log = logging.getLogger(__name__)


class NoRoom(Exception):
    """A fetch ahead would have to wait for room, or evict what was itself fetched ahead."""


def key_of(*parts: object) -> str:
    """Return the key of whatever these values describe."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def images_folder(settings: ImageSettings) -> Path:
    """Return the node's folder for images. Layers and locks need a local disk, which a home folder often is not."""
    if settings.folder:
        return user_path(settings.folder).absolute()
    default = cache_folder().resolve() / "images"
    mounts = [mount for mount in psutil.disk_partitions(all=True) if default.is_relative_to(mount.mountpoint)]
    deepest = sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1:]
    if any(mount.fstype.startswith(_NETWORK_FILE_SYSTEMS) for mount in deepest):
        return Path(f"/var/tmp/clawtree-images-{os.geteuid()}")
    return default


def growing_pauses() -> Iterator[float]:
    """Yield the pauses of a poll without end, so that a short wait is prompt and a long one is cheap."""
    pause_s = 0.02
    while True:
        yield pause_s
        pause_s = min(pause_s * 1.3, 1.0)


@dataclass
class Lease:
    """One image's claim on the cache, from its fetch until its last sandbox is gone."""

    is_ahead: Callable[[], bool] = lambda: False
    """Whether no sandbox has asked for the image yet."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    admitted: bool = False
    """Whether it has been given room, and one of the slots for fetches."""
    made_bytes: int = 0


class Cache:
    """One process's view of the cache of a store."""

    def __init__(self, store: "Store", settings: ImageSettings) -> None:
        self.folder = images_folder(settings) / f"v{_FORMAT}-{os.geteuid()}-{store.name}"
        self._store = store
        self._settings = settings
        self._thread = ThreadPoolExecutor(1)
        self._index: Index | None = None
        self._slots = asyncio.Semaphore(PARALLEL_FETCHES)
        self._recent_sizes: deque[int] = deque(maxlen=16)

    def folder_of(self, key: str) -> Path:
        return self.folder / "entries" / key

    @asynccontextmanager
    async def filling(self, lease: Lease) -> AsyncIterator[None]:
        """Let a new lease find and make entries. Afterwards it holds them until `release`, unless that failed."""
        try:
            yield
            await self._ask(Index.activate, lease.id)
            if lease.made_bytes:
                self._recent_sizes.append(lease.made_bytes)
        except BaseException:
            self.release(lease)
            raise
        finally:
            if lease.admitted:
                self._slots.release()

    def release(self, lease: Lease) -> None:
        self._thread.submit(self._call, Index.release, lease.id, lease.is_ahead())

    async def find(self, lease: Lease, key: str) -> Entry | None:
        """Return an entry that the lease then holds, once whoever is making it has finished."""
        pauses = growing_pauses()
        while (found := await self._ask(Index.hold, lease.id, key)) == "busy":
            await asyncio.sleep(next(pauses))
        if not isinstance(found, Entry):
            return None
        if await self._store.is_whole(found, self.folder_of(key)):
            return found
        await self._ask(Index.spoil, found)
        return None

    async def get(self, lease: Lease, key: str, make: Callable[[], Awaitable[Entry]]) -> Entry:
        """Return an entry that the lease then holds. If it is missing, `make` makes it in its empty folder."""
        while not (entry := await self.find(lease, key)):
            await self._admit(lease)
            if await self._claim(lease, key):
                return await self._make(lease, key, make)
        return entry

    @asynccontextmanager
    async def scratch(self, lease: Lease) -> AsyncIterator[str]:
        """Yield the key of a temporary entry, whose folder is empty."""
        key = secrets.token_hex(12)
        await self._claim(lease, key)
        try:
            yield key
        finally:
            await self._remove(key)

    async def size(self) -> int:
        return await self._ask(Index.size)

    async def prune(self) -> int:
        """Remove every entry that no lease needs, and return their size."""
        before = await self.size()
        await self._evict(-1, Lease())
        return max(before - await self.size(), 0)

    async def close(self) -> None:
        if self._index:
            await self._ask(Index.close)
        self._thread.shutdown(wait=False)

    async def _claim(self, lease: Lease, key: str) -> bool:
        found = await self._ask(Index.claim, lease.id, key)
        if found == "taken":
            return False
        folder = self.folder_of(key)
        if found == "debris" or folder.exists():
            await self._store.remove(key, folder)
        folder.mkdir()
        return True

    async def _make(self, lease: Lease, key: str, make: Callable[[], Awaitable[Entry]]) -> Entry:
        try:
            entry = await make()
        except BaseException:
            await self._remove(key)
            raise
        await self._ask(Index.finish, lease.id, entry)
        lease.made_bytes += entry.size
        await self._evict(await self._limit(), lease)
        return entry

    async def _admit(self, lease: Lease) -> None:
        """Wait for a slot and for room. A lease does so before its first claim, so no claim waits for either."""
        if lease.admitted:
            return
        await self._slots.acquire()
        lease.admitted = True
        deadline = time.monotonic() + ROOM_PATIENCE_S
        for pause_s in growing_pauses():
            limit = await self._limit()
            expected = min(int(statistics.fmean(self._recent_sizes or [0])), limit)
            await self._evict(limit - expected, lease)
            answer = await self._ask(Index.reserve, lease.id, expected, limit)
            if answer == "granted":
                return
            if lease.is_ahead():
                raise NoRoom
            if answer == "hopeless" or time.monotonic() > deadline:
                log.warning("The images in use fill the cache's %.1f GB; raise sandbox.images.cache_gb", limit / 1e9)
                return await self._ask(Index.activate, lease.id)
            await asyncio.sleep(pause_s)

    async def _evict(self, limit: int, asker: Lease) -> None:
        """Remove debris, and then unused entries until at most `limit` is taken."""
        remover = secrets.token_hex(8)  # What it fails to remove is debris again once it has ended.
        try:
            while key := await self._ask(Index.take_victim, remover, limit, asker.is_ahead()):
                log.debug("Evicting %s from the image cache", key)
                await self._remove(key)
        finally:
            await self._ask(Index.release, remover)

    async def _remove(self, key: str) -> None:
        try:
            await self._store.remove(key, self.folder_of(key))
        except (Fault, OSError) as error:
            log.debug("The entry %s of the image cache stays for now: %s", key, error)
        else:
            await self._ask(Index.forget, key)

    async def _limit(self) -> int:
        own = await self.size()
        disk = shutil.disk_usage(self._store.disk or self.folder)
        available = own + disk.free
        wanted = available // 2
        if self._settings.cache_gb:
            wanted = int(self._settings.cache_gb * 1e9)
        return max(min(wanted, available - min(LEFT_FREE, disk.total // 5)), 0)

    async def _ask(self, method: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._call, method, *arguments)))

    def _call(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            self._index = self._index or self._open()
            return method(self._index, *arguments)
        except (sqlite3.Error, OSError) as error:
            raise Fault(
                "sandbox", f"the image cache {self.folder} cannot be used ({error}); see sandbox.images.folder"
            ) from None

    def _open(self) -> Index:
        self.folder.parent.mkdir(0o755, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)  # Images hold set-uid programs, and may be private.
        own = [self.folder] if self._settings.folder else [self.folder, self.folder.parent]
        if any(folder.stat().st_uid != os.geteuid() for folder in own):
            raise OSError("it belongs to another user")
        (self.folder / "entries").mkdir(exist_ok=True)
        return Index(self.folder)
