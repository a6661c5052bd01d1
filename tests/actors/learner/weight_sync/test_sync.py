"""Each way in which a weight sync can go wrong is staged on a real engine, and must be caught."""

import copy
from contextlib import asynccontextmanager

import pytest
import torch

from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.learner.packed_batch import PackedBatch
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.learner.weight_sync.sync import DEFAULT_MAX_GAP, SyncPlan, WeightSync
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import EngineLost, EngineNotReady, WeightSyncError
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.support.models import ARCHITECTURES, VOCABULARY, save_model
from tests.support.records import make_call, make_rollout


class SkipsTheSync(EmbeddedEngine):
    async def load(self, bucket):
        pass


class SkipsOneTensor(EmbeddedEngine):
    async def load(self, bucket):
        await super().load({name: data for name, data in bucket.items() if "1.mlp.up_proj" not in name})


class KeepsItsCache(EmbeddedEngine):
    async def begin_sync(self, version, adapter_config):
        pass


class KeepsAPackedHead(EmbeddedEngine):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        packed = copy.deepcopy(self.batcher.model.lm_head)
        self.batcher.model.get_output_embeddings = lambda: packed


class KeepsItsVersion(EmbeddedEngine):
    async def resume(self, version):
        await super().resume(0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Like published models, its weights are small and exact in bfloat16."""
    return save_model(tmp_path_factory.mktemp("model"), dtype=torch.bfloat16, initializer_range=0.05)


@asynccontextmanager
async def after_one_step(model, kind, dtype, lr, device="cpu", **learner):
    engine = kind(model, EngineSettings(), dtype, device)
    settings, compute = LearnerSettings(lr=lr, **learner), Compute(device, dtype, share=0)
    rank = LearnerWorker(LearnerPlan(str(model), AlgorithmSettings(), settings, 0.7, 0, compute, model, None))
    weight_sync = WeightSync(rank, SyncPlan(VOCABULARY, 0.7, DEFAULT_MAX_GAP[dtype], 32))
    try:
        await rank.start(None)
        group = [make_rollout([make_call([5, 6], [n, 3], logprob=-6)], score=n) for n in (8, 9)]
        await rank.step(PackedBatch.of([group]))

        def sync_weights(*others):
            return weight_sync.sync_weights(1, [*others, engine])

        sync_weights.weight_sync = weight_sync
        yield sync_weights
    finally:
        await engine.close()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("bfloat16", 0.05)])
async def test_a_sound_sync_passes(model, dtype, bound, device):
    async with after_one_step(model, EmbeddedEngine, dtype, 1e-2, device) as sync_weights:
        assert await sync_weights() < bound


async def test_an_engine_that_is_lost_in_a_sync_is_left_out_and_remembered(model):
    class Lost(EmbeddedEngine):
        async def load(self, bucket):
            raise EngineLost("engine", "gone")

    lost = Lost(model, EngineSettings())
    async with after_one_step(model, EmbeddedEngine, "float32", 1e-2) as sync_weights:
        assert 0 < await sync_weights(lost) < 1e-5 and sync_weights.weight_sync.unchecked == {lost}
    await lost.close()


@pytest.mark.parametrize("lora_rank", [None, 2])
@pytest.mark.parametrize("kind", ["qwen3_moe", "qwen3_5_text"])
async def test_so_does_one_of_other_architectures_and_of_adapters(tmp_path, kind, lora_rank):
    model = save_model(tmp_path, kind, **ARCHITECTURES[kind])
    async with after_one_step(model, EmbeddedEngine, "float32", 1e-2, lora_rank=lora_rank) as sync_weights:
        assert await sync_weights() < 1e-4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", [SkipsTheSync, SkipsOneTensor])
async def test_a_skipped_sync_is_caught_at_a_learning_rate_of_1e_6(model, kind, dtype):
    async with after_one_step(model, kind, dtype, 1e-6) as sync_weights:
        with pytest.raises(WeightSyncError, match="wrong checksum"):
            await sync_weights()


@pytest.mark.parametrize(
    ("kind", "dtype", "lr", "message"),
    [
        (KeepsItsCache, "float32", 1e-3, "log-probabilities"),
        (KeepsItsCache, "float32", 1e-6, "older version's cache"),
        (KeepsItsCache, "bfloat16", 1e-6, "older version's cache"),
        (KeepsAPackedHead, "float32", 1e-3, "log-probabilities"),
        (KeepsItsVersion, "float32", 1e-6, "samples at version 0"),
    ],
)
async def test_what_checksums_cannot_see_is_caught_by_the_probe(model, kind, dtype, lr, message):
    async with after_one_step(model, kind, dtype, lr) as sync_weights:
        with pytest.raises(WeightSyncError, match=message):
            await sync_weights()


@pytest.mark.parametrize("lost_before", ["load", "checksums", "resume"])
async def test_an_engine_replaced_during_a_sync_samples_nothing_until_it_has_its_own(model, lost_before):
    class Replaced(EmbeddedEngine):
        lost = False

        def __getattribute__(self, name):
            if name == lost_before and not self.lost:
                self.lost = True
                self._paused = False  # As a new process finds itself.
                self._syncing = False
            return super().__getattribute__(name)

    engine = Replaced(model, EngineSettings(), trained=True)
    async with after_one_step(model, EmbeddedEngine, "float32", 1e-2) as sync_weights:
        await sync_weights(engine)
        assert sync_weights.weight_sync.unchecked == {engine} and await engine.wants_weights()
        with pytest.raises(EngineNotReady):
            await engine.sample(SampleRequest(ints([5]), 1, 1.0))
        assert (
            await sync_weights(engine) < 1e-5
            and not sync_weights.weight_sync.unchecked
            and not await engine.wants_weights()
        )
    await engine.close()
