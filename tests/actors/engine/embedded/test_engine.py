import asyncio
import random
from concurrent.futures import Future
from contextlib import asynccontextmanager

import pytest
import torch
from transformers import AutoModelForCausalLM

from clawtree.actors.engine.embedded.batcher import Batcher
from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.embedded.sampling import draw_tokens, logprobs_of
from clawtree.actors.engine.embedded.slots import MAX_SPANS, held_tokens
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.errors import Fault
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import leaves
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.settings import SamplingSettings
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.model.loading import load_model
from clawtree.trainer.model.packing import choose_attention
from tests.support.models import ARCHITECTURES, plain_logprobs, save_model
from tests.support.records import make_rollout

PROMPT = ints(range(10, 110))


@asynccontextmanager
async def running_engine(model, device="cpu", dtype="float32", **settings):
    engine = EmbeddedEngine(model, EngineSettings(**settings), dtype, device)
    try:
        yield engine
    finally:
        await engine.close()


@torch.no_grad()
def gaps(model, request, sample):
    expected = plain_logprobs(model, request.prompt + sample.tokens, len(sample.tokens), request.temperature)
    return (expected - torch.tensor(sample.logprobs)).abs()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("settings", [{}, {"max_batch": 3}, {"cache_gb": 1e-4}])
@pytest.mark.parametrize(
    ("kind", "changes"), [("llama", {}), ("mistral", {"sliding_window": 7}), ("granite", {"logits_scaling": 2.0})]
)
async def test_logprobs_are_exact_under_batching_and_reuse(tmp_path, kind, changes, settings, device):
    draws, folder = random.Random(0), save_model(tmp_path, kind, **changes)
    shared = ints(draws.randrange(300) for _ in range(1500))
    prompts = [shared[: draws.choice([1, 30, 1500])] + ints([n] * draws.randrange(3)) for n in range(16)]
    requests = [SampleRequest(p, draws.randint(1, 12), draws.choice([0.6, 1.0]), seed=n) for n, p in enumerate(prompts)]
    async with running_engine(folder, device, **settings) as engine:
        samples = await asyncio.gather(*map(engine.sample, requests))
    plain = AutoModelForCausalLM.from_pretrained(folder)
    for request, sample in zip(requests, samples, strict=True):
        assert len(sample.tokens) == request.max_tokens and sample.finish == "length"
        assert gaps(plain, request, sample).max() < 1e-3


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.5)])
async def test_branches_of_branches_stay_exact(tiny_model, dtype, tolerance):
    draws, plain = random.Random(0), AutoModelForCausalLM.from_pretrained(tiny_model)
    known, most_spans = [ints()], 0
    async with running_engine(tiny_model, dtype=dtype) as engine:
        for _ in range(9):
            stems = [known[-1], known[-1][:-5], *(draws.choice(known)[: draws.randrange(2000)] for _ in range(2))]
            prompts = [stem + ints(draws.randrange(300) for _ in range(draws.choice([1, 300]))) for stem in stems]
            requests = [SampleRequest(prompt, 3, 1.0, seed=n) for n, prompt in enumerate(prompts * 2)]
            for request, sample in zip(requests, await asyncio.gather(*map(engine.sample, requests)), strict=True):
                assert gaps(plain, request, sample).max() < tolerance
                known.append(request.prompt + sample.tokens)
            known.sort(key=len)
            most_spans = max(most_spans, *(len(each.memory.spans) for each in engine.batcher._retained))
    assert most_spans == MAX_SPANS


def test_a_preamble_is_held_once_so_that_more_requests_fit(tiny_model):
    batcher = Batcher(load_model(tiny_model, "float32", "cpu"), EngineSettings(cache_gb=0.1))
    choose_attention(batcher.model)
    batcher._budget, preamble = 3000, ints(random.Random(0).choices(range(300), k=1000))
    for task in range(20):
        batcher.add(SampleRequest(preamble + ints([task] * 5), 20, 1.0), Future())
    for _ in range(3):
        batcher.step()
    assert len(batcher._running) == 20
    assert held_tokens(each.memory for each in batcher._running) == 992 + 20 * (1025 - 992)


@pytest.mark.parametrize(("kind", "changes"), [("qwen3_5_text", ARCHITECTURES["qwen3_5_text"]), ("diffllama", {})])
async def test_a_hybrid_model_and_one_that_cannot_be_packed_sample_exactly_through_a_pause(tmp_path, kind, changes):
    folder = save_model(tmp_path, kind, **changes)
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    requests = [SampleRequest(PROMPT[:length], 40, 0.8, seed=length) for length in (1, 30, 100)]
    async with running_engine(folder) as engine:
        samples = asyncio.gather(*map(engine.sample, requests))
        while engine.batcher.computed_tokens < 140:
            await asyncio.sleep(0)
        await engine.begin_sync(1, None)
        await engine.resume(1)
        for request, sample in zip(requests, await samples, strict=True):
            assert gaps(plain, request, sample).max() < 1e-3


async def test_the_chosen_experts_are_reported_for_cached_tokens_too(tmp_path):
    folder = save_model(tmp_path, "qwen3_moe", **ARCHITECTURES["qwen3_moe"])
    async with running_engine(folder) as engine:
        assert not (await engine.sample(SampleRequest(PROMPT[:50], 3, 1.0))).experts
        samples = await asyncio.gather(
            *(engine.sample(SampleRequest(PROMPT, 3, 1.0, seed=n, experts_from=n)) for n in (0, 7))
        )
    for start, sample in zip((0, 7), samples, strict=True):
        row = torch.tensor([PROMPT + sample.tokens[:-1]])
        routers = AutoModelForCausalLM.from_pretrained(folder)(row, output_router_logits=True).router_logits
        expected = torch.cat([logits.topk(2).indices for logits in routers], dim=1)[start:]
        assert sample.cached_tokens >= 50 and list(map(list, sample.experts)) == expected.tolist()


async def test_each_token_of_a_conversation_gets_its_own_experts_through_the_proxy(tmp_path, renderer):
    folder, tree = save_model(tmp_path, "qwen3_moe", **ARCHITECTURES["qwen3_moe"]), CallTree()
    async with running_engine(folder) as engine:
        backend = TokenBackend(renderer, engine, SamplingSettings(max_tokens=30), 1000, record_experts=True)
        messages = []
        for turn in range(3):
            messages.append(Message("user", "hello"))
            request = ChatRequest(list(messages), [], stop=list("aeiou") if turn == 1 else [])
            messages.append((await (await backend.accept(tree, request, turn)).reply()).message)
    assert len(tree.calls[1].reply) < 30 and len(leaves(tree.calls)) == 1
    forest = build_forest([make_rollout(tree.calls)])
    routers = AutoModelForCausalLM.from_pretrained(folder)(forest.tokens[None], output_router_logits=True).router_logits
    assert sum(len(call.experts) for call in tree.calls) == len(forest.tokens)
    assert forest.routing.choices.tolist() == torch.cat([logits.topk(2).indices for logits in routers], 1).tolist()


async def test_a_group_shares_one_prefill_and_its_decoding_steps(tiny_model):
    async with running_engine(tiny_model) as engine:
        passes = []
        engine.batcher.model.model.register_forward_hook(lambda *_: passes.append(1))
        await engine.begin_sync(1, None)
        group = asyncio.gather(*(engine.sample(SampleRequest(PROMPT, 5, 1.0, seed=n)) for n in range(8)))
        await asyncio.sleep(0)
        await engine.resume(0)
        samples = await group
        assert engine.batcher.computed_tokens == 99 + len(
            {bytes(each.tokens[:n]) for each in samples for n in range(5)}
        )
        assert len(passes) == 1 + 5  # The first finds the shapes of the cache's layers.
        assert len({bytes(sample.tokens) for sample in samples}) > 1

        next_turn = await engine.sample(SampleRequest(PROMPT + samples[3].tokens + ints([7, 7]), 1, 1.0))
        assert next_turn.cached_tokens == 104


async def test_a_seed_repeats_and_a_stop_token_ends_the_reply(tiny_model):
    async with running_engine(tiny_model) as engine:
        free = await engine.sample(SampleRequest(PROMPT, 10, 1.0, seed=5))
        stopped = await engine.sample(SampleRequest(PROMPT, 10, 1.0, frozenset([free.tokens[4]]), seed=5))
    assert stopped.tokens == free.tokens[: free.tokens.index(free.tokens[4]) + 1] and stopped.finish == "stop"


def test_a_request_in_flight_goes_on_under_new_weights(tiny_model):
    batcher, future = Batcher(load_model(tiny_model, "float32", "cpu"), EngineSettings(cache_gb=0.1)), Future()
    choose_attention(batcher.model)
    request, plain = SampleRequest(PROMPT, 6, 1.0), AutoModelForCausalLM.from_pretrained(tiny_model)
    batcher.add(request, future)
    for _ in range(3):
        batcher.step()
    batcher.forget()
    batcher.version = 1
    batcher.model.model.layers[0].self_attn.k_proj.weight.data *= 1.5
    while not batcher.idle:
        batcher.step()
    sample = future.result()
    assert list(sample.versions) == [0, 0, 0, 1, 1, 1]
    assert gaps(plain, request, sample)[:3].max() < 1e-4
    plain.model.layers[0].self_attn.k_proj.weight.data *= 1.5
    assert gaps(plain, request, sample)[3:].max() < 1e-4


async def test_a_cancelled_request_frees_its_place(tiny_model):
    async with running_engine(tiny_model, max_batch=1) as engine:
        endless = asyncio.create_task(engine.sample(SampleRequest(PROMPT, 8000, 1.0)))
        while not engine.batcher.computed_tokens:
            await asyncio.sleep(0)
        endless.cancel()
        await engine.sample(SampleRequest(PROMPT, 1, 1.0))
        assert engine.batcher.computed_tokens < 4000


async def test_a_failed_step_is_a_fault_and_the_engine_goes_on(tiny_model):
    async with running_engine(tiny_model) as engine:
        norm = engine.batcher.model.model.norm.weight.data
        norm[0] = torch.nan
        with pytest.raises(Fault, match="not finite"):
            await engine.sample(SampleRequest(PROMPT, 2, 1.0))
        norm[0] = 1
        assert len((await engine.sample(SampleRequest(PROMPT, 2, 1.0))).tokens) == 2


def test_tokens_are_drawn_by_their_probability_at_the_temperature():
    logits = torch.tensor([1.0, -torch.inf, 2.0, 1.0]).log1p().nan_to_num(-torch.inf).expand(1700, 4)
    draws = (torch.arange(1700, dtype=torch.float64) + 0.5) / 1700
    greedy = torch.ones(1700, dtype=torch.bool)
    tokens, logprobs = draw_tokens(logprobs_of(logits, torch.full((1700,), 0.5), {}), ~greedy, draws)
    assert tokens.bincount().tolist() == [400, 0, 900, 400]
    assert float(logprobs[tokens == 2][0].exp()) == pytest.approx(9 / 17)
    assert draw_tokens(logprobs_of(logits, torch.zeros(1700), {}), greedy, draws)[0].unique().tolist() == [2]
