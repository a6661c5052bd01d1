"""The learner's ranks, driven as one."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import ray
from torch import Tensor

from clawtree.actors.engine.weights import Bucket, Manifest
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.learner.plan import ModelFacts
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.model_files.folder_transfer import HERE, copy_folder
from clawtree.actors.runtime.hosting import by_reference, on_side_thread
from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.core.storage.checksums import changed_files
from clawtree.core.strings import abbreviate
from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.trainer import StepResult

log = logging.getLogger(__name__)

T = TypeVar("T")


class WorkerGroup:
    """The learner's ranks. It makes each call on all of them, and returns the first one's answer.

    Several ranks are actors, and may lie on nodes that do not see the run folder. On such a node, checkpoints pass
    through a local staging folder, which the node's first rank, its *stager*, fills or hands over.
    """

    def __init__(self, ranks: Sequence[LearnerWorker]) -> None:
        self._ranks = ranks
        self._beside = [on_side_thread(rank) for rank in ranks]
        """The same ranks, for the calls that handle files, which need not wait for a step."""
        self.first = ranks[0]
        self._stagers: list[LearnerWorker | None] = []
        """The worker that copies checkpoints to and from each rank's node, or `None` if that sees the run folder."""

    async def start(self, run_dir: Path, resume: Checkpoint | None) -> ModelFacts:
        """Have the ranks join each other and load the model, from `resume` if it is given."""
        with tempfile.NamedTemporaryFile(dir=run_dir, prefix=".seen-") as marker:
            seen = await asyncio.gather(*(rank.sees(Path(marker.name)) for rank in self._ranks))
        hosts = await asyncio.gather(*(rank.host() for rank in self._ranks))
        self._stagers = [
            None if sees else self._beside[hosts.index(host)] for sees, host in zip(seen, hosts, strict=True)
        ]
        log.debug("The learner's ranks are on %s, and see the run folder: %s", hosts, seen)
        rendezvous = await self._ranks[0].listen() if len(self._ranks) > 1 else None
        if resume is None:
            return await _first_result(rank.start(rendezvous) for rank in self._ranks)
        async with self._staged(resume) as (folders, views):
            await asyncio.gather(*(_deliver_checkpoint(resume, stager, folder) for stager, folder in folders.items()))
            return await _first_result(
                rank.start(rendezvous, view) for rank, view in zip(self._ranks, views, strict=True)
            )

    async def step(self, batch: PackedBatch) -> StepResult:
        shared = self._put_once(batch)
        return await _first_result(rank.step(shared) for rank in self._ranks)

    async def sft_step(self, conversations: Sequence[Rollout], lr: float) -> dict[str, float]:
        shared = self._put_once(conversations)
        return await _first_result(rank.sft_step(shared, lr) for rank in self._ranks)

    async def logprobs(self, forest: Forest) -> Tensor:
        return await _first_result(rank.logprobs(forest) for rank in self._ranks)

    async def bucket(self, index: int) -> Bucket | None:
        return await _first_result(rank.bucket(index) for rank in self._ranks)

    async def stage(self, index: int) -> Manifest | None:
        return await _first_result(rank.stage(index) for rank in self._ranks)

    async def peak_gpu_bytes(self) -> int:
        return max(await asyncio.gather(*(rank.peak_gpu_bytes() for rank in self._ranks)))

    async def release_memory(self) -> None:
        await asyncio.gather(*(rank.release_memory() for rank in self._ranks))

    async def all_gather_gb_per_s(self) -> float | None:
        """Return the slowest rank's bandwidth, or `None` for a single rank."""
        if len(self._ranks) == 1:
            return None
        return min(await asyncio.gather(*(rank.all_gather_gb_per_s() for rank in self._ranks)))

    async def snapshot(self) -> None:
        await asyncio.gather(*(rank.snapshot() for rank in self._ranks))

    async def discard_snapshot(self) -> None:
        await asyncio.gather(*(rank.discard_snapshot() for rank in self._beside))

    async def save(self, checkpoint: Checkpoint) -> None:
        """Have the ranks write their snapshot, and record its files' checksums.

        The nodes that write the files take the checksums, so these also cover the way to the run folder.
        """
        async with self._staged(checkpoint) as (folders, views):
            await asyncio.gather(*(rank.save(view) for rank, view in zip(self._beside, views, strict=True)))
            direct = [rank for rank, stager in zip(self._beside, self._stagers, strict=True) if not stager]
            names = await direct[0].list_files(checkpoint.path) if direct else []
            shares = [(rank, checkpoint.path, names[index :: len(direct)]) for index, rank in enumerate(direct)]
            shares += [(stager, folder, await stager.list_files(folder)) for stager, folder in folders.items()]
            checksumming = (rank.checksum_files(folder, files) for rank, folder, files in shares)
            for checksums in await asyncio.gather(*checksumming):
                checkpoint.checksums.update(checksums)
            await asyncio.gather(
                *(copy_folder(stager, folder, HERE, checkpoint.path) for stager, folder in folders.items())
            )

    def _put_once(self, batch: T) -> T:
        """Put a batch into Ray's object store, so that it is serialised once for all ranks."""
        return by_reference(ray.put(batch)) if len(self._ranks) > 1 else batch

    @asynccontextmanager
    async def _staged(
        self, checkpoint: Checkpoint
    ) -> AsyncIterator[tuple[dict[LearnerWorker, Path], list[Checkpoint]]]:
        """Open the staging folders. Yield each stager's folder, and the checkpoint as each rank reaches it."""
        folders = {stager: await stager.open_staging() for stager in set(self._stagers) if stager}
        views = [replace(checkpoint, path=folders[stager]) if stager else checkpoint for stager in self._stagers]
        yield folders, views
        await asyncio.gather(*(stager.clear_staging() for stager in folders))


async def _deliver_checkpoint(checkpoint: Checkpoint, stager: LearnerWorker, folder: Path) -> None:
    await copy_folder(HERE, checkpoint.path, stager, folder)
    arrived = await stager.checksum_files(folder, list(checkpoint.checksums))
    if changed := changed_files(checkpoint.checksums, arrived):
        raise ClawtreeError(
            f"{abbreviate(changed)} of {checkpoint.path} reached {await stager.host()} damaged; "
            "check that node's disk, and the same command resumes the run"
        )


async def _first_result(calls: Iterable[Awaitable[T]]) -> T:
    """Wait for all calls, and return the first one's answer."""
    return (await asyncio.gather(*calls))[0]
