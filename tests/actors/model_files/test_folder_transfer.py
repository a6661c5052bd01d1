from dataclasses import replace

import pytest
import torch

from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.learner.worker_group import WorkerGroup
from clawtree.actors.model_files import folder_transfer as checkpoint_transfer
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.checkpoints import DataPosition, find_damage, list_checkpoints, new_checkpoint
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.support.records import make_call, make_rollout


class DistantRank(LearnerWorker):
    """It fails the test by being given a path in the run folder."""

    async def sees(self, path):
        return False

    async def start(self, meeting, resume=None):
        assert not resume or not resume.path.is_relative_to(self._plan.run_dir)
        return await super().start(meeting, resume)

    async def save(self, checkpoint):
        assert not checkpoint.path.is_relative_to(self._plan.run_dir)
        await super().save(checkpoint)


@pytest.mark.parametrize("lora_rank", [None, 2])
async def test_a_node_without_the_run_folder_saves_and_resumes(tmp_path, tiny_model, monkeypatch, lora_rank):
    monkeypatch.setattr(checkpoint_transfer, "CHUNK_BYTES", 1000)
    algorithm, settings = AlgorithmSettings("ppo", value_warmup=0), LearnerSettings(lr=1e-2, lora_rank=lora_rank)
    plan = LearnerPlan(str(tiny_model), algorithm, settings, 1.0, 0, Compute("cpu", "float32", 0), tmp_path, None)
    batch = PackedBatch.of([[make_rollout([make_call([5, 6], [n, 3], logprob=-6)], score=n) for n in (8, 9)]])
    ranks = DistantRank(plan), DistantRank(plan)
    first, second = (WorkerGroup([rank]) for rank in ranks)
    await first.start(tmp_path, None)
    await first.step(batch)
    await first.snapshot()
    with new_checkpoint(tmp_path, 1, DataPosition(), keep=1) as checkpoint:
        await first.save(checkpoint)
    (saved,) = list_checkpoints(tmp_path)
    assert saved.checksums == checkpoint.checksums and not find_damage(saved)
    with pytest.raises(ClawtreeError, match=r"optimizer\.safetensors of .* reached 127\.0\.0\.1 damaged"):
        await second.start(tmp_path, replace(saved, checksums=saved.checksums | {"optimizer.safetensors": "0"}))
    await second.start(tmp_path, saved)
    for team in (first, second):
        await team.step(batch)
    torch.testing.assert_close(*(dict(rank.trainer.weights()) for rank in ranks))
    assert [rank._staged for rank in ranks] == [None, None]
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoints"]
