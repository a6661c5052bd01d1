"""One batch's path through the head: the real buffer and log, to the Learner and on to its workers.

Each copy is measured by itself, since a small machine could not hold them together.
"""

import asyncio
import pickle
import tempfile
import tracemalloc
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from ray import cloudpickle

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.training_groups import TrainingBatch
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.records.routed_experts import NO_EXPERTS
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings
from perf.scale.workload import SCREENSHOT_BYTES, Agents, Workload


@dataclass(frozen=True)
class Copies:
    """The bytes of one batch in each of its places."""

    buffered: int
    """The growth of the buffer's resident memory."""
    pickled: int
    """What the buffer holds besides, while it hands the batch over."""
    stored: int
    """Two objects in Ray's store: the buffer's answer, and what the Learner puts there for its workers."""
    learner: int
    """The peak of the Learner's own memory."""

    def on_head(self, max_staleness: int) -> dict[str, int]:
        """Return the bytes in each place on the head node.

        The buffer may hold a finished batch for each step that is admitted, and need not give that memory back.
        """
        buffer = (max_staleness + 1) * self.buffered + self.pickled
        return {"buffer": buffer, "object_store": self.stored, "learner": self.learner}


@dataclass(frozen=True)
class Measurement:
    """One batch's copies, and its forest's shape."""

    copies: Copies
    rollouts: int
    depths: np.ndarray
    subtree_end: np.ndarray
    """The batch's forest, as the planner takes it."""


def measure(workload: Workload) -> Measurement:
    """Measure one batch. Run it in a new process, whose resident memory grows only by what it is given."""
    algorithm = AlgorithmSettings(group_size=workload.group_size, groups_per_step=workload.groups)
    agents = Agents(workload)
    before = psutil.Process().memory_info().rss
    # `asyncio.run` would take the repr of the whole batch.
    with tempfile.TemporaryDirectory() as folder, closing(asyncio.new_event_loop()) as loop:
        batch = loop.run_until_complete(_fill_buffer(Path(folder), workload, algorithm, agents))
        copies = _hand_over(Path(folder), batch, buffered=psutil.Process().memory_info().rss - before)
        groups = PackedBatch.read(Path(folder), batch.groups).unpack()
    rollouts = [rollout for group in groups for rollout in group]
    for call in (call for rollout in rollouts for call in rollout.calls):
        call.experts = NO_EXPERTS  # The planner does not read them, and the forest's copy lies on the GPU nodes.
    forest = build_batch(groups, algorithm).forest
    return Measurement(copies, len(rollouts), forest.depths.numpy(), forest.subtree_end.numpy())


async def _fill_buffer(
    run_dir: Path, workload: Workload, algorithm: AlgorithmSettings, agents: Agents
) -> TrainingBatch:
    buffer = RolloutBuffer(run_dir, dict(workload.harnesses), seed=0, retries=0)
    schedule = Schedule(workload.groups, max_staleness=0, step=0, steps=1, position=DataPosition())
    await buffer.start_training(load_tasks("shell:train"), schedule, algorithm)
    for _ in range(workload.groups * workload.group_size):
        assignment = await buffer.assign()
        await buffer.report(assignment, await agents.play(assignment))
    batch = await buffer.take()
    await buffer.close()
    return batch


def _hand_over(run_dir: Path, batch: TrainingBatch, buffered: int) -> Copies:
    stream, arrays = _serialise(batch)
    tracemalloc.start()
    packed = PackedBatch.read(run_dir, pickle.loads(stream, buffers=arrays).groups)
    packed.images.update({name: bytes(SCREENSHOT_BYTES) for name in packed.images})
    stream_again, arrays_again = _serialise(packed)
    _, learner = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    stored = sum(memoryview(part).nbytes for part in [stream, *arrays, stream_again, *arrays_again])
    return Copies(buffered, len(stream), stored, learner)


def _serialise(value: Any) -> tuple[bytes, list[pickle.PickleBuffer]]:
    """Serialise as Ray does: NumPy arrays go into the object store beside the stream, and are read in place."""
    arrays: list[pickle.PickleBuffer] = []
    return cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append), arrays
