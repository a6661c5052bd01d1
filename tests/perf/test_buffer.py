import asyncio

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.writers import LogWriter
from clawtree.actors.rollout import saving
from clawtree.bench.tasks.shell_families import ShellTasks
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.trainer.settings import AlgorithmSettings
from perf.buffer import nodes


async def test_the_benchmarks_workers_save_their_calls_and_hand_in_rollouts_of_a_real_size(tmp_path, monkeypatch):
    saved = asyncio.Event()

    class Writer(LogWriter):
        async def save_pieces(self, pieces):
            await super().save_pieces(pieces)
            saved.set()

    for module, name, value in [(nodes, "RECORDINGS", 1), (nodes, "STRIDE", 1), (saving, "EVERY_S", 0)]:
        monkeypatch.setattr(module, name, value)
    buffer = RolloutBuffer(tmp_path, {nodes.HARNESS: 1}, seed=0, retries=0, writers=[Writer(tmp_path)])
    await buffer.start_training(ShellTasks("train", limit=4), Schedule(2, 1, 0, 9, DataPosition()), AlgorithmSettings())
    running = asyncio.create_task(nodes.Nodes(count=2, in_flight=8, fraction=1).run(buffer))
    async with asyncio.timeout(60):
        batch = await buffer.take()
        await saved.wait()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    await buffer.close()
    assert all(rollout.reply_tokens > 10_000 and rollout.place.segment == 1 for rollout in batch.groups[0])
