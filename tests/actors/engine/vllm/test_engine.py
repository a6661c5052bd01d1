"""A real vLLM server. Each takes long to start, so one goes through many checks."""

import asyncio
import importlib
import json
import os
import shutil
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import torch

from clawtree.actors.engine import weights
from clawtree.actors.engine.protocol import Address, EngineRole
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch, wire
from clawtree.actors.engine.vllm.engine import VllmEngine
from clawtree.actors.engine.vllm.server import VllmServer
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.learner.weight_sync import nccl
from clawtree.actors.learner.weight_sync.sync import SyncPlan, WeightSync
from clawtree.actors.learner.weight_sync.transports import NcclTransport
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.model_files.local import Compute
from clawtree.actors.model_files.long_context import model_for_context
from clawtree.core.errors import ClawtreeError, EngineLost, EngineNotReady, Fault, InputError, WeightSyncError
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.formats.reply_syntax import ReplySyntax
from clawtree.proxy.grammars.grammar import reply_grammar
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.support import vision, vllm
from tests.support.commands import alive
from tests.support.models import ARCHITECTURES, END, VOCABULARY, make_tokenizer, save_model, save_vision_model
from tests.support.objective import nudge
from tests.support.records import make_call, make_rollout
from tests.support.tiers import long_except

pytestmark = pytest.mark.slow
PROMPT, TEMPERATURE, CPU = ints(range(10, 210)), 0.6, Compute("cpu", "float32", share=0)


class Pair:
    def __init__(self, engine, rank, weight_sync):
        self.engine, self.rank, self.weight_sync, self.version = engine, rank, weight_sync, -1

    async def sync_weights(self, change=0.01):
        nudge(self.rank.trainer.policy.network, change)
        self.version += 1
        return await self.weight_sync.sync_weights(self.version, [self.engine])

    def gaps(self, sample):
        forest = build_forest([make_rollout([make_call(PROMPT, sample.tokens, experts=sample.experts)])])
        return (self.rank.trainer.logprobs(forest) - torch.tensor(sample.logprobs)).abs()

    async def decoding(self, request):
        """Start a long request, and return its task once a later and shorter one has been answered."""
        task = asyncio.create_task(self.engine.sample(request))
        await asyncio.sleep(0)
        await self.engine.sample(SampleRequest(PROMPT, 16, TEMPERATURE))
        return task

    async def through_a_push(self):
        """Return a sample that a weight sync interrupted, and its gaps to the new weights."""
        request = await self.decoding(SampleRequest(PROMPT, 1500, TEMPERATURE))
        await self.sync_weights()
        assert not request.done()
        return await request, self.gaps(request.result())


@asynccontextmanager
async def attached(pair, model, role):
    """A second engine on the pair's server, which it takes for someone else's."""
    url = f"unix:{pair.engine._state.server._folder}/http"
    engine = VllmEngine(model, EngineSettings(urls=[url]), CPU, role, Address(url))
    try:
        await engine.start()
        yield engine
    finally:
        await engine.close()


async def refusal(pair, model, role):
    with pytest.raises(InputError) as error:
        async with attached(pair, model, role):
            pass
    return str(error.value)


@asynccontextmanager
async def running_pair(model, lora_rank=None, nccl=False, colocation=None):
    settings = EngineSettings("vllm", python=vllm.PYTHON, cache_gb=1)
    role = EngineRole(2048, True, lora_rank, True, nccl, colocation=colocation)
    engine = VllmEngine(model_for_context(str(model), 2048), settings, CPU, role)
    learner = LearnerSettings(lora_rank=lora_rank, lora_alpha=4)
    rank = LearnerWorker(
        LearnerPlan(str(model), AlgorithmSettings(), learner, TEMPERATURE, 0, CPU, model, None, settings.entry, 2048)
    )
    try:
        facts, _ = await asyncio.gather(rank.start(None), engine.start())
        plan = SyncPlan(VOCABULARY, TEMPERATURE, 1e-3, settings.kind.probe_prompt_tokens, facts.adapter_config)
        yield Pair(engine, rank, WeightSync(rank, plan))
        family = psutil.Process().children(recursive=True)
    finally:
        await engine.close()
    assert not vllm.servers(alive(family))


def leave_out(monkeypatch, wanted):
    post = VllmServer.post

    async def skipping(self, route, body=None, **query):
        if wanted == "clear_cache":
            query = {**query, "clear_cache": "false"} if query else query
        skipped = {route, (body or {}).get("method")} & set(wanted.split())
        return None if skipped else await post(self, route, body, **query)

    monkeypatch.setattr(VllmServer, "post", skipping)


async def check_that_an_incomplete_reply_is_a_fault(server):
    request = SampleRequest(PROMPT, 2, 1.0)
    answer = await server.post(wire.ROUTE, wire.request_body(request, server.model_name))
    assert len(wire.sample_from(answer, request, None, 0).tokens) == 2
    (choice,) = answer["choices"]
    not_finite = {"content": [entry | {"logprob": -9999} for entry in choice["logprobs"]["content"]]}
    for damage in [{"finish_reason": "abort"}, {"logprobs": None}, {"logprobs": not_finite}, {"weight_versions": None}]:
        with pytest.raises(Fault):
            wire.sample_from(answer | {"choices": [choice | damage]}, request, None, 0)


async def check_constrained_replies(pair):
    def request(schema, end):
        grammar = reply_grammar(ChatRequest([], schema=schema), ReplySyntax("none", (), (), (), end, None))
        return SampleRequest(PROMPT, 200, TEMPERATURE, frozenset({0, END}), grammar=grammar, top_logprobs=20)

    properties = {"word": {"type": "string", "maxLength": 9}, "size": {"enum": ["small", "large"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    for end in (0, END):  # Only the second is the tokenizer's own end.
        sample = await pair.engine.sample(request(schema, (end,)))
        assert sample.tokens[-1] == end
        assert json.loads(make_tokenizer().decode(list(sample.tokens[:-1])))["size"] in ("small", "large")
        assert {len(top) for top in sample.top_logprobs} >= {1, 20}
        call = make_call(PROMPT, sample.tokens, masks=sample.masks)
        call.logprobs = sample.logprobs
        forest = build_forest([make_rollout([call])])
        assert 0 < len(forest.targets.tokens) < len(sample.tokens)
        assert (pair.rank.trainer.logprobs(forest) - forest.targets.logprobs).abs().max() < 1e-3
    endless = {"type": "array", "prefixItems": [{"type": "boolean"}, {"$ref": "#/prefixItems/1"}], "minItems": 2}
    assert (await pair.engine.sample(request(endless, (END,)))).grammar_error


async def test_full_weights(tmp_path, monkeypatch):
    async with running_pair(save_model(tmp_path, initializer_range=0.05, **vllm.SIZES)) as pair:
        with pytest.raises(EngineNotReady):
            await pair.engine.sample(SampleRequest(PROMPT, 1, 1.0))
        assert await pair.sync_weights() < 1e-4
        await check_that_an_incomplete_reply_is_a_fault(pair.engine._state.server)
        await check_constrained_replies(pair)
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
            ("clawtree_load", 1e-6, "no new value"),
            ("clawtree_load clawtree_watched", 1e-6, "wrong checksum"),
        ]:
            with monkeypatch.context() as patch, pytest.raises(WeightSyncError, match=message):
                leave_out(patch, skipped)
                await pair.sync_weights(change)
            await pair.engine._state.server.post("/resume")
            assert await pair.sync_weights(1e-6) < 1e-4

        assert "holds trained weights" in await refusal(pair, tmp_path, EngineRole(2048))
        assert "fewer than context=4096" in await refusal(pair, tmp_path, EngineRole(4096))
        assert "--enable-lora" in await refusal(pair, tmp_path, EngineRole(2048, True, 4))
        assert "another model" in await refusal(
            pair, shutil.copytree(tmp_path, tmp_path / tmp_path.name), EngineRole(2048)
        )
        async with attached(pair, tmp_path, EngineRole(2048, True)) as engine:
            guest = Pair(engine, pair.rank, pair.weight_sync)
            assert await guest.sync_weights(0) < 1e-4 and await guest.sync_weights() < 1e-4
            await engine._state.server.post("/update_weight_version", {"new_version": "default"})  # As after a restart.
            with pytest.raises(EngineLost, match="restarted"):
                await engine.sample(SampleRequest(PROMPT, 1, 1.0))
            while not await engine.wants_weights():
                await asyncio.sleep(0.1)
            assert await guest.sync_weights() < 1e-4

        request = await pair.decoding(SampleRequest(PROMPT, 1500, 1.0))
        vllm.servers(psutil.Process().children(recursive=True))[0].kill()
        with pytest.raises(EngineLost):
            await request
        while not await pair.engine.wants_weights():
            await asyncio.sleep(0.5)
        assert await pair.sync_weights(0) < 1e-4 and not await pair.engine.wants_weights()


@pytest.mark.long
async def test_adapters_on_stretched_positions(tmp_path, monkeypatch):
    model = save_model(tmp_path, "qwen3", initializer_range=0.05, **vllm.SIZES | {"max_position_embeddings": 1024})
    async with running_pair(model, lora_rank=4) as pair:
        assert await pair.sync_weights() < 1e-4
        sample, gaps = await pair.through_a_push()
        assert set(sample.versions) == {0} and gaps.mean() > 1e-3
        assert await pair.sync_weights(1e-6) < 1e-4
        assert [path.name[-2:] for path in pair.engine._folder.iterdir()] == ["-2"]
        stretched, server = model_for_context(str(model), 2048), pair.engine._state.server
        async with attached(pair, stretched, EngineRole(2048)) as engine:
            assert list((await engine.sample(SampleRequest(PROMPT, 2, 1.0))).versions) == [0, 0]
        async with attached(pair, stretched, EngineRole(2048, True, 4)) as engine:
            assert await Pair(engine, pair.rank, pair.weight_sync).sync_weights() < 1e-4
        assert len((await server.get("/v1/models"))["data"]) == 2
        leave_out(monkeypatch, "/v1/load_lora_adapter")
        with pytest.raises(WeightSyncError, match="wrong checksum"):
            await pair.sync_weights(1e-6)


@pytest.mark.long
async def test_a_mixture_of_experts_through_files_and_through_vllms_weight_transfer(tmp_path, monkeypatch):
    folders = [Path(vllm.__file__).with_name("nccl"), launch.EXTENSION_FOLDER]
    for folder in folders:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folders[0]))
    monkeypatch.setattr(launch, "EXTENSION", "nccl_over_sockets.Extension")
    library = importlib.import_module("nccl_over_sockets").library()
    monkeypatch.setattr(nccl, "load_library", lambda: library)
    monkeypatch.setattr(weights, "BUCKET_BYTES", 100_000)
    sizes = (
        ARCHITECTURES["qwen3_moe"]
        | vllm.SIZES
        | {"moe_intermediate_size": 64, "num_experts": 8, "num_hidden_layers": 3, "mlp_only_layers": [1]}
    )
    async with running_pair(save_model(tmp_path, "qwen3_moe", initializer_range=0.05, **sizes), nccl=True) as pair:
        assert await pair.sync_weights() < 1e-4 and await pair.sync_weights() < 1e-4
        sample = await pair.engine.sample(SampleRequest(PROMPT, 20, TEMPERATURE, experts_from=150))
        assert pair.gaps(sample).max() < 1e-3

        assert await pair.engine.nccl_versions() == {await pair.rank.nccl_version()}
        pair.weight_sync = WeightSync(pair.rank, pair.weight_sync._plan, NcclTransport(pair.rank, pair.rank.stage))
        pair.engine._state.sent = {}  # The two ways have different checksums.
        assert await pair.sync_weights() < 1e-4
        sample, gaps = await pair.through_a_push()
        assert set(sample.versions) == {2, 3} and gaps[sample.versions.count(2) :].max() < 1e-3
        await pair.engine.begin_broadcast()  # As a run leaves it that is killed in a push.
        async with attached(pair, tmp_path, EngineRole(2048, True, nccl=True)) as engine:
            transport = NcclTransport(pair.rank, pair.rank.stage)
            assert (
                await Pair(engine, pair.rank, WeightSync(pair.rank, pair.weight_sync._plan, transport)).sync_weights()
                < 1e-4
            )
        pair.weight_sync._transport._members = []
        library.damage = lambda data: bytes([data[0] ^ 1]) + data[1:]
        with pytest.raises(WeightSyncError, match="wrong checksum"):
            await pair.sync_weights(1e-6)

        def kill_the_server(data):
            for server in vllm.servers(psutil.Process().children(recursive=True)):
                os.killpg(os.getpgid(server.pid), signal.SIGKILL)
            return data

        library.damage = kill_the_server
        await pair.engine._state.server.post("/resume")
        await pair.sync_weights()
        assert pair.weight_sync.unchecked == {pair.engine}
        library.damage = lambda data: data
        while not await pair.engine.wants_weights():
            await asyncio.sleep(0.5)
        await pair.engine.nccl_versions()
        assert 0 < await pair.sync_weights() < 1e-4 and library.groups == 4


@pytest.mark.long
@pytest.mark.parametrize("lora_rank", [None, 4])
async def test_the_text_part_of_a_vision_language_model(tmp_path, lora_rank):
    async with running_pair(vllm.save_qwen3_5(tmp_path), lora_rank) as pair:
        assert await pair.sync_weights() < 1e-3 and await pair.sync_weights() < 1e-3


async def test_a_server_that_cannot_start_says_why(tiny_model):
    settings = EngineSettings("vllm", python=vllm.PYTHON, args="--no-such-flag")
    engine = VllmEngine(tiny_model, settings, CPU, EngineRole(512))
    with pytest.raises(ClawtreeError, match=r"did not start: .*--no-such-flag"):
        await engine.start()
    await engine.close()


@pytest.mark.parametrize(("kind", "lora_rank"), long_except([("qwen3_vl", None), ("idefics3", 4)], ("qwen3_vl", None)))
async def test_images(kind, lora_rank, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))
    folder = save_vision_model(tmp_path / "model", kind)
    screens = [vision.picture(0), vision.picture(1), vision.picture(2, (200, 64))]
    async with running_pair(folder, lora_rank) as pair:
        for order in (screens, screens[::-1]):
            assert await pair.sync_weights() < 1e-4
            backend = vision.backend_of(folder, pair.engine, max_tokens=1, temperature=TEMPERATURE)
            forest = build_forest([await vision.converse(backend, order)])
            assert (pair.rank.trainer.logprobs(forest) - forest.targets.logprobs).abs().max() < 1e-3
