"""A finished rollout's way from its worker to the disk.

    worker --bytes--> LogWriter      stores the whole rollout, and answers with its place
    worker --outline--> buffer       stores the outline, which makes the rollout count

The worker encodes the rollout, and only the learner decodes it. A large run has several writers on the run folder's
node, so that no process carries all its tokens. A small run has none, and the buffer writes the bytes itself.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from clawtree.actors.buffer.resuming.call_files import CallFiles, Piece, Record
from clawtree.actors.runtime.channel import answer_requests
from clawtree.actors.runtime.channel_calls import call_pickled
from clawtree.core.errors import ClawtreeError
from clawtree.core.records.outline import Place, outline_of
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.rollout_log import PackedRollout, RolloutWriter, pack_rollout

if TYPE_CHECKING:
    from clawtree.actors.buffer.buffer import RolloutBuffer

log = logging.getLogger(__name__)


class LogWriter:
    """A `RolloutWriter` for an actor to host. All its state is on the disk, so Ray can restart it."""

    def __init__(self, run_dir: Path) -> None:
        self._writer = RolloutWriter(run_dir)
        self._call_files = CallFiles(run_dir)

    async def serve_channel(self, host: str, port: int, secret: bytes) -> None:
        """Answer a worker's calls over a channel, until that ends."""
        await answer_requests(partial(call_pickled, self), "buffer", host, port, secret)

    async def write(self, packed: PackedRollout) -> Place:
        return await asyncio.to_thread(self._writer.write, packed)

    async def save_pieces(self, pieces: Sequence[Piece]) -> None:
        """Write calls of rollouts that are still running."""
        await asyncio.to_thread(self._call_files.write, pieces)

    async def saved_calls(self, names: Sequence[str]) -> Record | None:
        return await asyncio.to_thread(self._call_files.read, names)

    async def remove_saved_calls(self, names: Sequence[str]) -> None:
        await asyncio.to_thread(self._call_files.remove, names)


async def hand_in(rollout: Rollout, ticket: str, buffer: "RolloutBuffer", writer: LogWriter | None) -> None:
    """Have a finished rollout stored and counted.

    If the writer fails, the buffer writes in its place. So a writer's death costs no rollout, and a full disk stops
    the run in the usual way.
    """
    outline = outline_of(rollout)
    packed = await asyncio.to_thread(pack_rollout, rollout)
    if writer:
        try:
            outline.place = await writer.write(packed)
        except (ClawtreeError, OSError) as error:
            log.debug("The buffer is to write rollout %s, since its writer failed: %s", rollout.id, error)
    obsolete = await buffer.accept(ticket, outline, None if outline.place else packed)
    if writer and obsolete:
        try:
            await writer.remove_saved_calls(obsolete)
        except (ClawtreeError, OSError):
            await buffer.remove_saved_calls(obsolete)
