"""A worker's saving of its running rollouts' calls, so that they outlive the replica, the worker and the node.

Twice a second the worker makes one request to each replica, for the new calls of all its sessions, and one to the run
folder's node, to write them. No reply waits for that, and a rollout that ends between two polls is never written.

A poll also tells which agents are waiting for the model. Their workspaces are at rest, so digests are taken then, for
a replay to be held against. Those take a fiftieth of the worker's time at most, so a busy worker skips turns.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from clawtree.actors.buffer.resuming.call_files import Header, Piece, Record, encode_calls, encode_header
from clawtree.core.errors import ClawtreeError, Fault
from clawtree.proxy.server.admin import Lease, ProxyAdmin, Replica
from clawtree.proxy.sessions.saved_calls import PackedCall, Progress

EVERY_S = 0.5
TIMEOUT_S = 10
"""How long a poll or a write may take. What it was to save is then left to the next."""
DIGESTS_AT_ONCE = 8
DIGEST_SHARE = 0.02
LONGEST_REST_S = 120

log = logging.getLogger(__name__)


class PieceStore(Protocol):
    """The way to the run folder's `running/`: the buffer, or one of its writers."""

    async def save_pieces(self, pieces: Sequence[Piece]) -> None: ...

    async def saved_calls(self, names: Sequence[str]) -> Record | None: ...


class AttemptFile:
    """One attempt's file in `running/`, and the bytes that are still to be written to it."""

    def __init__(self, name: str, header: Header, recorded: Sequence[PackedCall]) -> None:
        """`recorded` are the calls that the attempt replays."""
        self.is_in_flight = False
        """Whether a write to it is under way."""
        self._name = name
        self._header = header
        self._recorded = recorded
        self._written = 0
        self._unwritten = b""

    def add(self, position: int, calls: Sequence[PackedCall]) -> None:
        """Add new calls, the first of which is the rollout's call `position`. The file begins with the first such."""
        if calls and not (self._written or self._unwritten):
            self._unwritten = encode_header(self._header) + encode_calls(self._recorded[:position])
        self._unwritten += encode_calls(calls)

    def piece(self) -> Piece | None:
        return Piece(self._name, self._written, self._unwritten) if self._unwritten else None

    def confirm(self, piece: Piece) -> None:
        self._written += len(piece.data)
        self._unwritten = self._unwritten[len(piece.data) :]


@dataclass
class FollowedSession:
    """An open session whose calls are saved."""

    file: AttemptFile
    earlier: int
    """The number of calls that the rollout made in the sessions of earlier steps."""
    take_digest: Callable[[], Awaitable[str]] | None
    next_call: int = 0
    """The index of its first call that `file` lacks."""
    digested_call: int | None = None
    digested_at: float = 0.0

    def take(self, progress: Progress) -> None:
        """Add the calls that the file lacks."""
        start = max(progress.start, self.next_call)
        calls = progress.calls[start - progress.start :]
        self.file.add(self.earlier + start, calls)
        self.next_call = start + len(calls)


class CallSaver:
    """Moves the calls of one worker's rollouts from the proxy to the run folder."""

    def __init__(self, proxy: ProxyAdmin, store: PieceStore) -> None:
        self.store = store
        self.sessions: dict[Lease, FollowedSession] = {}
        self.files: set[AttemptFile] = set()
        self._proxy = proxy
        self._writing = asyncio.Lock()
        self._at_rest: list[tuple[Lease, int]] = []
        """The sessions that were waiting for a reply at the last poll, each with that call's index."""
        self._polled = asyncio.Event()

    async def run(self) -> None:
        """Save calls and take digests, for ever."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_digesting())
            while True:
                await asyncio.sleep(EVERY_S)
                await self.save()

    async def save(self) -> None:
        """Fetch every session's new calls, and write them."""
        by_replica = defaultdict[Replica, list[Lease]](list)
        for lease in self.sessions:
            by_replica[lease.replica].append(lease)
        self._at_rest = []
        await asyncio.gather(*map(self._poll, by_replica.values()))
        self._polled.set()
        await self._write()

    async def finish(self, file: AttemptFile, is_cut: bool) -> None:
        """Stop saving an attempt. One that `is_cut` has its last calls written, for the next attempt to find."""
        if is_cut and file.piece():
            await self._write()
        self.files.discard(file)
        if file.is_in_flight:  # The buffer is about to remove the file, which a late write would bring back.
            async with self._writing:
                pass

    async def _poll(self, leases: Sequence[Lease]) -> None:
        with suppress(Fault, TimeoutError):
            async with asyncio.timeout(TIMEOUT_S):
                starts = {lease: self.sessions[lease].next_call for lease in leases if lease in self.sessions}
                found = await self._proxy.progress(starts) if starts else {}
            for lease, progress in found.items():
                if session := self.sessions.get(lease):
                    session.take(progress)
                    if session.take_digest and progress.waits_for not in (None, session.digested_call):
                        self._at_rest.append((lease, progress.waits_for))

    async def _write(self) -> None:
        async with self._writing:
            pieces = {file: piece for file in self.files if (piece := file.piece())}
            if not pieces:
                return
            for file in pieces:
                file.is_in_flight = True
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    await self.store.save_pieces(list(pieces.values()))
            except (ClawtreeError, OSError) as error:
                log.debug("The calls of %d rollouts are not saved yet: %r", len(pieces), error)
            else:
                for file, piece in pieces.items():
                    file.confirm(piece)
            finally:
                for file in pieces:
                    file.is_in_flight = False

    async def _keep_digesting(self) -> None:
        """Digest after a poll the workspaces that have gone longest without, and then rest in proportion."""
        while True:
            self._polled.clear()
            await self._polled.wait()
            started = time.monotonic()
            waiting = [(self.sessions[lease], lease, call) for lease, call in self._at_rest if lease in self.sessions]
            waiting.sort(key=lambda each: each[0].digested_at)
            await asyncio.gather(*(self._digest(*each) for each in waiting[:DIGESTS_AT_ONCE]))
            await asyncio.sleep(min((time.monotonic() - started) / DIGEST_SHARE, LONGEST_REST_S))

    async def _digest(self, session: FollowedSession, lease: Lease, call: int) -> None:
        assert session.take_digest is not None
        session.digested_call = call
        session.digested_at = time.monotonic()
        with suppress(Fault):
            if digest := await session.take_digest():
                await self._proxy.note_workspace(lease, call, digest)
