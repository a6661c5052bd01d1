"""The learner's checkpoints, which are written beside its steps."""

import asyncio
import multiprocessing
import os
import signal
import threading
from dataclasses import replace

import pytest
import torch

from clawtree.actors.learner.learner import Learner
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import Fault
from clawtree.core.storage.checkpoints import checkpoint_to_resume, list_checkpoints
from clawtree.trainer.model import tensor_files
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.support.records import make_call, make_rollout

BATCH = [make_rollout([make_call([5, 6], [8, 3])])]


async def started(model, run_dir, kind=LearnerWorker):
    parts = AlgorithmSettings(), LearnerSettings(), 1.0, 0, Compute("cpu", "float32", 0), run_dir, None
    plan = replace(LearnerPlan(str(model), *parts), resume=checkpoint_to_resume(run_dir))
    rank = kind(plan)
    learner = Learner(plan, [], [rank])
    await learner.start()
    return learner, rank


def weights(rank):
    return {name: weight.clone() for name, weight in rank.trainer.weights()}


async def test_a_checkpoint_counts_once_it_is_whole_and_holds_its_own_step(tiny_model, tmp_path):
    go_on = threading.Event()

    class SlowDisk(LearnerWorker):
        async def save(self, checkpoint):
            assert go_on.wait(120)
            await super().save(checkpoint)

    learner, rank = await started(tiny_model, tmp_path, SlowDisk)
    await learner.sft_step(BATCH, 1e-2)
    expected = weights(rank)
    await learner.checkpoint(keep=1)
    await learner.sft_step(BATCH, 1e-2)
    listed_early = list_checkpoints(tmp_path)
    go_on.set()
    await learner.saved()
    _, resumed = await started(tiny_model, tmp_path)
    assert not listed_early and resumed.trainer.version == 1
    torch.testing.assert_close(weights(resumed), expected, rtol=0, atol=0)


async def test_after_a_rank_fails_in_the_writing_none_writes_again(tiny_model, tmp_path):
    """The others may still wait for its rows, and would take those of the next checkpoint for them."""
    go_on = threading.Event()
    tries = []

    class Failing(LearnerWorker):
        async def save(self, checkpoint):
            tries.append(checkpoint.step)
            assert go_on.wait(120)
            raise Fault("learner", "no memory")

    learner, _ = await started(tiny_model, tmp_path, Failing)
    await learner.sft_step(BATCH, 1e-2)
    await learner.checkpoint(keep=1)
    await learner.sft_step(BATCH, 1e-2)
    go_on.set()
    for _ in range(2):
        with pytest.raises(Fault, match="no memory"):
            await learner.checkpoint(keep=1)
    assert tries == [1] and not list((tmp_path / "checkpoints").iterdir())


def killed_in_the_second_checkpoint(model, run_dir):
    save_file = tensor_files.save_file

    def cut_short(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if path.name.startswith("optimizer"):
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    async def run():
        learner, _ = await started(model, run_dir)
        for _ in range(2):
            await learner.sft_step(BATCH, 1e-2)
            await learner.checkpoint(keep=1)
            await learner.saved()
            tensor_files.save_file = cut_short

    asyncio.run(run())


@pytest.mark.slow
async def test_a_kill_during_the_writing_loses_no_checkpoint(tiny_model, tmp_path):
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=killed_in_the_second_checkpoint, args=(tiny_model, tmp_path))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert sorted(os.listdir(tmp_path / "checkpoints")) == [".step-000002.partial", "step-000001"]

    learner, resumed = await started(tiny_model, tmp_path)
    await learner.sft_step(BATCH, 1e-2)
    await learner.checkpoint(keep=1)
    await learner.saved()
    assert os.listdir(tmp_path / "checkpoints") == ["step-000002"]

    (tmp_path / "undisturbed").mkdir()
    learner, undisturbed = await started(tiny_model, tmp_path / "undisturbed")
    for _ in range(2):
        await learner.sft_step(BATCH, 1e-2)
    torch.testing.assert_close(weights(resumed), weights(undisturbed))
