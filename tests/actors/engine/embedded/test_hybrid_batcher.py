"""Batching and prefix reuse for a model with recurrent layers, against transformers' own output."""

import random
from concurrent.futures import Future

import pytest
import torch
from transformers import AutoModelForCausalLM

from clawtree.actors.engine.embedded.hybrid_batcher import HybridBatcher, state_bytes
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.trainer.model.loading import load_model
from clawtree.trainer.model.packing import choose_attention
from tests.support.models import ARCHITECTURES, plain_logprobs, save_model

PREAMBLE = ints(random.Random(0).choices(range(300), k=400))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("hybrid"), "qwen3_5_text", **ARCHITECTURES["qwen3_5_text"])


def make_batcher(folder, states=1000):
    model = load_model(folder, "float32", "cpu")
    assert choose_attention(model) is None
    return HybridBatcher(model, EngineSettings(cache_gb=2 * states * state_bytes(model) / 2**30))


@torch.no_grad()
def sample_exactly(batcher, folder, prompts):
    """Return the samples and the number of steps."""
    futures = [Future() for _ in prompts]
    for seed, (prompt, future) in enumerate(zip(prompts, futures, strict=True)):
        batcher.add(SampleRequest(prompt, 5, 1.0, seed=seed), future)
    steps = 0
    while not batcher.idle:
        batcher.step()
        steps += 1
    plain = AutoModelForCausalLM.from_pretrained(folder)
    samples = [future.result() for future in futures]
    for prompt, sample in zip(prompts, samples, strict=True):
        expected = plain_logprobs(plain, prompt + sample.tokens, len(sample.tokens))
        assert (expected - torch.tensor(sample.logprobs)).abs().max() < 1e-4
    return samples, steps


def test_groups_share_the_preamble_and_their_prompt_and_decode_together(folder):
    batcher = make_batcher(folder)
    prompts = [PREAMBLE + ints([task] * 20) for task in range(3) for _ in range(4)]
    samples, steps = sample_exactly(batcher, folder, prompts)
    assert sorted(sample.cached_tokens for sample in samples) == [0, 400, 400, *[419] * 9]
    assert steps < 12


def test_a_next_turn_goes_on_from_the_reply_or_from_before_it(folder):
    batcher = make_batcher(folder)
    (first,), _ = sample_exactly(batcher, folder, [PREAMBLE])
    kept = PREAMBLE + first.tokens + ints([5] * 9)
    rewritten = PREAMBLE + ints([first.tokens[0] ^ 1] * 9)
    samples, _ = sample_exactly(batcher, folder, [kept, rewritten])
    assert [sample.cached_tokens for sample in samples] == [404, 399]


def test_a_preamble_that_was_not_known_as_one_is_computed_only_once_more(folder):
    batcher = make_batcher(folder)
    turns = [sample_exactly(batcher, folder, [PREAMBLE + ints([task] * 20)])[0][0] for task in range(3)]
    assert [sample.cached_tokens for sample in turns] == [0, 0, 400]


@pytest.mark.parametrize("states", [4, 12])
def test_with_little_room_it_stays_exact_and_within_it(folder, states):
    batcher = make_batcher(folder, states)
    draws = random.Random(states)
    known = [PREAMBLE[:40]]
    for _ in range(4):
        stems = [known[-1], *(draws.choice(known)[: draws.randrange(20, 80)] for _ in range(3))]
        prompts = [stem + ints(draws.choices(range(300), k=draws.choice([1, 12]))) for stem in stems]
        samples, _ = sample_exactly(batcher, folder, prompts)
        known += [prompt + sample.tokens for prompt, sample in zip(prompts, samples, strict=True)]
        assert len({id(state) for each in batcher._retained for state in each.states.snapshots.values()}) <= states
