"""A real vLLM server. Each takes long to start, so one goes through many checks."""

import asyncio
from contextlib import asynccontextmanager

import psutil
import pytest
import torch

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm.engine import VllmEngine
from clawtree.actors.engine.vllm.launch import Duty
from clawtree.actors.engine.vllm.server import VllmServer
from clawtree.actors.learner_worker import LearnerPlan, LearnerRank
from clawtree.actors.long_context import model_for_context
from clawtree.actors.models import Compute
from clawtree.actors.push import PROBE_PROMPT_TOKENS, PushPlan, WeightPusher
from clawtree.core.errors import ClawtreeError, EngineLost, EngineNotReady, WeightPushError
from clawtree.core.sampling import SampleRequest
from clawtree.core.tokens import ints
from clawtree.trainer.forest import build_forest
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.support import vllm
from tests.support.commands import alive
from tests.support.models import ARCHITECTURES, VOCABULARY, save_model
from tests.support.objective import nudge
from tests.support.records import make_call, make_rollout

pytestmark = pytest.mark.slow
PROMPT, TEMPERATURE, CPU = ints(range(10, 210)), 0.6, Compute("cpu", "float32", share=0)


class Pair:
    def __init__(self, engine, rank, pusher):
        self.engine, self.rank, self.pusher, self.version = engine, rank, pusher, -1

    async def push(self, change=0.01):
        nudge(self.rank.trainer.policy.network, change)
        self.version += 1
        return await self.pusher.push(self.version, [self.engine])

    def gaps(self, sample):
        forest = build_forest([make_rollout([make_call(PROMPT, sample.tokens, experts=sample.experts)])])
        return (self.rank.trainer.logprobs(forest) - torch.tensor(sample.logprobs)).abs()

    async def through_a_push(self):
        """The sample, and its gaps to the weights after the push."""
        request = asyncio.create_task(self.engine.sample(SampleRequest(PROMPT, 1500, TEMPERATURE)))
        await asyncio.sleep(0.5)
        await self.push()
        assert not request.done()
        return await request, self.gaps(request.result())


@asynccontextmanager
async def running_pair(model, lora_rank=None):
    settings = EngineSettings("vllm", python=vllm.PYTHON, cache_gb=1)
    engine = VllmEngine(
        model_for_context(str(model), 2048), settings, CPU, Duty(2048, True, lora_rank, record_experts=True)
    )
    learner = LearnerSettings(lora_rank=lora_rank, lora_alpha=4)
    rank = LearnerRank(
        LearnerPlan(str(model), AlgorithmSettings(), learner, TEMPERATURE, 0, CPU, model, None, "vllm", 2048)
    )
    try:
        facts, _ = await asyncio.gather(rank.start(None), engine.start())
        plan = PushPlan(VOCABULARY, TEMPERATURE, 1e-3, PROBE_PROMPT_TOKENS["vllm"], facts.adapter_config)
        yield Pair(engine, rank, WeightPusher(rank, plan))
        family = psutil.Process().children(recursive=True)
    finally:
        await engine.close()
    assert not vllm.servers(alive(family))


def leave_out(monkeypatch, wanted, answer=None):
    post = VllmServer.post

    async def skipping(self, route, body=None, **query):
        if wanted == "clear_cache":
            query = {**query, "clear_cache": "false"} if query else query
        return answer if wanted in (route, (body or {}).get("method")) else await post(self, route, body, **query)

    monkeypatch.setattr(VllmServer, "post", skipping)


async def test_full_weights(tmp_path, monkeypatch):
    async with running_pair(save_model(tmp_path, initializer_range=0.05, **vllm.SIZES)) as pair:
        with pytest.raises(EngineNotReady):
            await pair.engine.sample(SampleRequest(PROMPT, 1, 1.0))
        assert await pair.push() < 1e-4
        free = await pair.engine.sample(SampleRequest(PROMPT, 9, 0))
        stopped = await pair.engine.sample(SampleRequest(PROMPT, 9, 0, frozenset(free.tokens[4:5])))
        assert (free.finish, stopped.finish, stopped.cached_tokens) == ("length", "stop", 128)
        assert stopped.tokens == free.tokens[: free.tokens.index(free.tokens[4]) + 1]

        sample, gaps = await pair.through_a_push()
        old = sample.versions.count(0)
        assert list(sample.versions) == [0] * old + [1] * (1500 - old)
        assert gaps[old:].max() < 1e-3 and gaps[:old].mean() > 1e-2

        for skipped, change, message in [
            ("clawtree_repack", 0.01, "log-probabilities"),
            ("clear_cache", 1e-6, "older version's cache"),
            ("/update_weight_version", 1e-6, "samples at version"),
            ("clawtree_load", 1e-6, "wrong checksum"),
        ]:
            with monkeypatch.context() as patch, pytest.raises(WeightPushError, match=message):
                leave_out(patch, skipped)
                await pair.push(change)
            await pair.engine._life.server.post("/resume")
            assert await pair.push(1e-6) < 1e-4

        request = asyncio.create_task(pair.engine.sample(SampleRequest(PROMPT, 1500, 1.0)))
        await asyncio.sleep(0.5)
        vllm.servers(psutil.Process().children(recursive=True))[0].kill()
        with pytest.raises(EngineLost):
            await request
        while not await pair.engine.wants_weights():
            await asyncio.sleep(0.5)
        assert await pair.push(0) < 1e-4 and not await pair.engine.wants_weights()


async def test_adapters_on_stretched_positions(tmp_path, monkeypatch):
    model = save_model(tmp_path, "qwen3", initializer_range=0.05, **vllm.SIZES | {"max_position_embeddings": 1024})
    async with running_pair(model, lora_rank=4) as pair:
        assert await pair.push() < 1e-4
        sample, gaps = await pair.through_a_push()
        assert set(sample.versions) == {0} and gaps.mean() > 1e-3
        assert await pair.push(1e-6) < 1e-4
        assert [path.name for path in pair.engine._folder.iterdir()] == ["policy-2"]
        leave_out(monkeypatch, "/v1/load_lora_adapter")
        with pytest.raises(WeightPushError, match="wrong checksum"):
            await pair.push(1e-6)


async def test_a_mixture_of_experts(tmp_path):
    sizes = (
        ARCHITECTURES["qwen3_moe"]
        | vllm.SIZES
        | {"moe_intermediate_size": 64, "num_experts": 8, "num_hidden_layers": 3, "mlp_only_layers": [1]}
    )
    async with running_pair(save_model(tmp_path, "qwen3_moe", initializer_range=0.05, **sizes)) as pair:
        assert await pair.push() < 1e-4 and await pair.push() < 1e-4
        sample = await pair.engine.sample(SampleRequest(PROMPT, 20, TEMPERATURE, experts_from=150))
        assert pair.gaps(sample).max() < 1e-3


async def test_a_server_that_cannot_start_says_why(tiny_model):
    settings = EngineSettings("vllm", python=vllm.PYTHON, args="--no-such-flag")
    engine = VllmEngine(tiny_model, settings, CPU, Duty(512))
    with pytest.raises(ClawtreeError, match=r"did not start: .*--no-such-flag"):
        await engine.start()
    await engine.close()
