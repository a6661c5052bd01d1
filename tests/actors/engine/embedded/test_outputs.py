"""Requests that sample from the outputs which others have computed."""

from concurrent.futures import Future
from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM

from clawtree.actors.engine.embedded import batcher as batcher_module
from clawtree.actors.engine.embedded import outputs
from clawtree.actors.engine.embedded.batcher import Batcher
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.rollout import Media
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.trainer.model.loading import load_model
from clawtree.trainer.model.packing import choose_attention
from tests.actors.engine.embedded.test_batcher import gaps, run

PROMPT = ints(range(10, 40))
GROUP = [SampleRequest(PROMPT, 10, 0.2, seed=seed) for seed in range(8)]
"""At this temperature, the replies part after a few tokens."""


@pytest.fixture
def make_batcher(tiny_model):
    model = load_model(tiny_model, "float32", "cpu")
    choose_attention(model)
    return lambda **settings: Batcher(model, EngineSettings(cache_gb=0.001, **settings))


def beginnings(samples):
    return {bytes(sample.tokens[:length]) for sample in samples for length in range(len(sample.tokens))}


@pytest.mark.parametrize(("steps_between", "max_batch"), [(0, 2), (0, 128), (3, 128), (20, 128)])
def test_each_beginning_is_computed_once_and_each_reply_is_as_if_sampled_alone(
    make_batcher, tiny_model, monkeypatch, steps_between, max_batch
):
    monkeypatch.setattr(batcher_module, "FIRST_ROOM", 2)
    batcher = make_batcher(max_batch=max_batch)
    futures = [Future() for _ in GROUP]
    for request, future in zip(GROUP, futures, strict=True):
        batcher.add(request, future)
        for _ in range(steps_between):
            batcher.step()
    run(batcher, [])
    samples = [future.result() for future in futures]
    assert 15 < len(beginnings(samples)) < 70
    assert batcher.computed_tokens == len(PROMPT) - 1 + len(beginnings(samples))
    assert [sample.cached_tokens for sample in samples] == [0] + [len(PROMPT) - 1] * 7
    plain = AutoModelForCausalLM.from_pretrained(tiny_model)
    for request, sample in zip(GROUP, samples, strict=True):
        assert sample.tokens == run(make_batcher(), [request])[0].tokens
        assert gaps(plain, request, sample).max() < 1e-3


def test_no_output_outlives_its_version(make_batcher, tiny_model):
    batcher = make_batcher()
    run(batcher, GROUP[:1])
    future = Future()
    batcher.add(GROUP[0], future)
    batcher.step()
    batcher.forget()
    plain = AutoModelForCausalLM.from_pretrained(tiny_model)
    for model in (batcher.model, plain):
        model.model.layers[0].mlp.up_proj.weight.data *= 2
    run(batcher, [])
    assert gaps(plain, GROUP[0], future.result())[1:].max() < 1e-3


def test_followers_go_on_when_their_leader_is_cancelled(make_batcher):
    batcher = make_batcher()
    leader = Future()
    follower = Future()
    batcher.add(GROUP[0], leader)
    batcher.add(GROUP[0], follower)
    batcher.step()
    leader.cancel()
    run(batcher, [])
    assert follower.result().tokens == run(make_batcher(), GROUP[:1])[0].tokens


@pytest.mark.parametrize("limit", ["MAX_OUTPUTS", "MAX_REPLY_TOKENS"])
def test_past_a_limit_the_model_runs_again(make_batcher, monkeypatch, limit):
    monkeypatch.setattr(outputs, limit, 4)
    batcher = make_batcher()
    (first,) = run(batcher, GROUP[:1])
    computed = batcher.computed_tokens
    assert run(batcher, GROUP[:1])[0].tokens == first.tokens
    assert batcher.computed_tokens - computed >= 6


def test_other_images_give_another_key_and_grammars_and_experts_none():
    keys = {outputs.prompt_key(replace(GROUP[0], media=[Media(name, 3, 4)])) for name in "ab"}
    assert len(keys | {outputs.prompt_key(GROUP[0])}) == 3
    assert outputs.prompt_key(replace(GROUP[0], grammar='start: "a"')) is None
    assert outputs.prompt_key(replace(GROUP[0], experts_from=0)) is None
