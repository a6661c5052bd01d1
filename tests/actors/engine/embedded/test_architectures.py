"""A small random model of each family, in the engine and in the learner, against transformers' own output."""

import asyncio
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from clawtree.actors.engine.embedded.batcher import Batcher
from clawtree.actors.engine.embedded.engine import EmbeddedEngine
from clawtree.actors.engine.embedded.hybrid_batcher import HybridBatcher
from clawtree.actors.engine.embedded.plain_batcher import PlainBatcher, UncachedBatcher
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.memory import ModelSize
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.models import ARCHITECTURES, FAMILIES, RARER_FAMILIES, VOCABULARY, plain_logprobs, save_model
from tests.support.records import make_call, make_rollout

ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 5}
EXPERTS = {"moe_intermediate_size": 16, "n_routed_experts": 4, "num_experts_per_tok": 2, "first_k_dense_replace": 1}
EXPERTS |= {"n_group": 1, "topk_group": 1}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "num_key_value_heads": 4}
GEMMA4 = ALTERNATING | {"global_head_dim": 16, "hidden_size_per_layer_input": 0, "pad_token_id": 0}
SHARED_KEYS = {"num_hidden_layers": 4, "layer_types": ALTERNATING["layer_types"] * 2, "num_kv_shared_layers": 2}
SHARED_KEYS |= {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": VOCABULARY}
QUICK = {
    "gemma4 with shared keys": ("gemma4_text", GEMMA4 | SHARED_KEYS, Batcher),
    "deepseek": ("deepseek_v3", EXPERTS | LATENT | {"v_head_dim": 12}, Batcher),
    "qwen3.5": ("qwen3_5_text", ARCHITECTURES["qwen3_5_text"], HybridBatcher),
    "gpt-oss": ("gpt_oss", FAMILIES["gpt_oss"], Batcher),
    "gemma2": ("gemma2", FAMILIES["gemma2"], Batcher),
}
LONG = {
    "gemma4": ("gemma4_text", GEMMA4, Batcher),
    "gemma4 with keys as values": (
        "gemma4_text",
        GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        Batcher,
    ),
    "deepseek with wide values": ("deepseek_v3", EXPERTS | LATENT | {"v_head_dim": 24}, Batcher),
    "gemma3": ("gemma3_text", ALTERNATING, Batcher),
    "glm": ("glm4_moe", EXPERTS, Batcher),
    "phi": ("phi3", {}, Batcher),
    "qwen2.5": ("qwen2", {}, Batcher),
    "qwen3": ("qwen3_moe", ARCHITECTURES["qwen3_moe"], Batcher),
    "lfm2": ("lfm2", FAMILIES["lfm2"], HybridBatcher),
    "mamba2 beside attention": ("bamba", FAMILIES["bamba"], HybridBatcher),
    **{kind: (kind, changes, HybridBatcher) for kind, changes in RARER_FAMILIES.items()},
    "two attentions in a layer": ("diffllama", {}, PlainBatcher),
    "a state that is no cache": ("rwkv", {}, UncachedBatcher),
}


@pytest.mark.parametrize("family", [*QUICK, *(pytest.param(name, marks=pytest.mark.long) for name in LONG)])
async def test_engine_and_learner_give_transformers_logprobs(tmp_path, family):
    kind, changes, batcher = (QUICK | LONG)[family]
    folder = save_model(tmp_path, kind, **changes)
    preamble = ints(random.Random(0).choices(range(300), k=300))
    requests = [SampleRequest(preamble[:length] + ints([7]), 8, 1.0, seed=length) for length in (300, 290, 2)]
    engine = EmbeddedEngine(folder, EngineSettings(cache_gb=0.01))
    try:
        samples = await asyncio.gather(*map(engine.sample, requests))
    finally:
        await engine.close()
    assert type(engine.batcher) is batcher

    calls = [make_call(request.prompt, sample.tokens) for request, sample in zip(requests, samples, strict=True)]
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        expected = torch.cat([plain_logprobs(plain, call.added + call.reply, 8) for call in calls])
    trainer = Trainer(folder, AlgorithmSettings(), LearnerSettings(pass_tokens=128))
    assert (torch.tensor([value for each in samples for value in each.logprobs]) - expected).abs().max() < 1e-3
    assert (trainer.logprobs(build_forest([make_rollout(calls)])) - expected).abs().max() < 1e-3
    if batcher in (Batcher, HybridBatcher):
        assert samples[1].cached_tokens >= 290
        held = sum(layer[:, :, 0].numel() for layer in engine.batcher._cache.layers)
        assert ModelSize.of(AutoConfig.from_pretrained(folder)).kv_numbers == held
