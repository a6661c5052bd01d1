"""Engine and learner taking turns, on real engines."""

import asyncio
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import psutil
import pytest
import torch

from clawtree.actors.buffer.training_groups import TrainingBatch
from clawtree.actors.engine import colocation
from clawtree.actors.engine.colocation import ColocatedEngine
from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.metered import MeteredEngine
from clawtree.actors.engine.protocol import Colocation
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.learner.learner import Learner
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import EngineNotReady, Fault
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.core.storage.checkpoints import DataPosition
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.actors.engine.vllm.test_engine import PROMPT, TEMPERATURE, running_pair
from tests.support import vllm
from tests.support.commands import alive
from tests.support.models import save_model
from tests.support.proxy import ScriptedEngine
from tests.support.records import make_call, make_rollout

SHORT = SampleRequest(ints([5, 6]), 2, 1.0)


class HeldRank(LearnerWorker):
    """A rank whose step lasts until the test lets it go on."""

    def __init__(self, plan):
        super().__init__(plan)
        self.stepping, self.go_on = asyncio.Event(), asyncio.Event()

    async def step(self, groups):
        self.stepping.set()
        await self.go_on.wait()
        return await super().step(groups)


@asynccontextmanager
async def taking_turns(model, run_dir, device):
    embedded = EmbeddedEngine(model, EngineSettings(), "float32", device, trained=True, colocated=True)
    engine = MeteredEngine(lambda: ColocatedEngine(embedded, 600))
    parts = AlgorithmSettings(), LearnerSettings(lr=1e-2), 1.0, 0, Compute(device, "float32", 0), run_dir, None
    plan = LearnerPlan(str(model), *parts, colocated=True)
    rank = HeldRank(plan)
    learner = Learner(plan, [engine], [rank])
    try:
        await learner.start()
        await learner.connect()
        await learner.sync_weights()
        yield learner, rank, engine, embedded.batcher
    finally:
        await embedded.close()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
async def test_requests_wait_through_a_step_and_go_on_at_the_new_version(tiny_model, tmp_path, device):
    async with taking_turns(tiny_model, tmp_path, device) as (learner, rank, engine, batcher):
        samples = [await engine.sample(SampleRequest(ints([5, 6]), 3, 1.0, seed=seed)) for seed in range(2)]
        group = [make_rollout([make_call([5, 6], sample.tokens)], score=n) for n, sample in enumerate(samples)]
        for rollout, sample in zip(group, samples, strict=True):
            rollout.calls[0].logprobs = sample.logprobs
        with closing(RolloutLog(tmp_path)) as log:
            batch = TrainingBatch([list(map(log.append, group))], DataPosition())
        before = batcher.computed_tokens
        in_flight = asyncio.create_task(engine.sample(SampleRequest(ints([7, 8]), 1500, 1.0)))
        while batcher.computed_tokens < before + 3:
            await asyncio.sleep(0.001)

        step = asyncio.create_task(learner.step(batch))
        await rank.stepping.wait()
        late = asyncio.create_task(engine.sample(SHORT))
        computed = batcher.computed_tokens
        for _ in range(3):  # An engine that was awake would take a step between two of these.
            await engine.pulse()
        assert batcher.computed_tokens == computed and not in_flight.done() and not late.done()
        assert batcher.model.device == torch.device("cpu") and "held while it sleeps" in engine.status_line()

        rank.go_on.set()
        metrics = await step
        assert metrics["logprob_gap"] < 1e-4 and 0 < metrics["cache_hit_rate"] < 1
        assert batcher.model.device.type == device and set((await late).versions) == {1}
        versions = list((await in_flight).versions)
        assert versions == sorted(versions) and set(versions) == {0, 1} and len(versions) == 1500


async def test_a_requests_deadline_leaves_out_the_time_asleep(monkeypatch):
    now = [1.0]
    monkeypatch.setattr(colocation, "time", SimpleNamespace(monotonic=lambda: now[0]))

    class Sleeper(ScriptedEngine):
        awake = asyncio.Event()

        async def sample(self, request):
            await self.awake.wait()
            return await super().sample(request)

        async def sleep(self):
            self.awake.clear()

        async def resume(self, version):
            pass

    sleeper = Sleeper("hi")
    engine = ColocatedEngine(sleeper, reply_timeout_s=0.2)
    await engine.sleep()
    request = asyncio.create_task(engine.sample(SHORT))
    await asyncio.sleep(0)
    now[0] += 1000
    done, _ = await asyncio.wait([request], timeout=0.3)
    assert not done
    sleeper.awake.set()
    await engine.resume(1)
    assert (await request).tokens

    sleeper.awake.clear()  # Now it hangs, though it is awake.
    request = asyncio.create_task(engine.sample(SHORT))
    await asyncio.sleep(0)
    now[0] += 1
    with pytest.raises(Fault, match=r"no reply within proxy\.reply_timeout_s=0\.2"):
        await request


@pytest.mark.long
@pytest.mark.parametrize("lora_rank", [None, 4])
async def test_vllm_holds_its_requests_while_it_sleeps_and_is_not_replaced_before_the_step_ends(tmp_path, lora_rank):
    model = save_model(tmp_path, initializer_range=0.05, **vllm.SIZES)
    async with running_pair(model, lora_rank, colocation=Colocation(0, 600)) as pair:
        engine, server = pair.engine, pair.engine._state.server
        await pair.sync_weights()
        in_flight = await pair.decoding(SampleRequest(PROMPT, 1500, TEMPERATURE))
        await pair.weight_sync.prime(1, [engine])
        await engine.sleep()
        late = asyncio.create_task(engine.sample(SampleRequest(PROMPT, 4, TEMPERATURE)))
        await asyncio.sleep(2)
        assert (await server.get("/is_sleeping"))["is_sleeping"] and not in_flight.done() and not late.done()
        assert await pair.sync_weights() < 1e-4 and not (await server.get("/is_sleeping"))["is_sleeping"]
        sample = await in_flight
        assert len(sample.tokens) == 1500 and len((await late).tokens) == 4
        if lora_rank:  # A request ends on the adapter that it began with.
            assert set(sample.versions) == {0}
        else:
            old = sample.versions.count(0)
            assert 0 < old < 1500 and pair.gaps(sample)[old:].max() < 1e-3

        await engine.sleep()
        await engine.abandon()
        with pytest.raises(EngineNotReady, match="the learner has its GPU"):
            await engine.sample(SHORT)
        assert await engine.wants_weights() and not vllm.servers(alive(psutil.Process().children(recursive=True)))
        if lora_rank:  # Another start takes a minute.
            await engine.start()
            assert await pair.sync_weights() < 1e-4 and not await engine.wants_weights()
