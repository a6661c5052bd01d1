"""The estimate against the tensors that a real trainer holds on the batch of `train --check`."""

import random
from functools import partial

import pytest
from transformers import AutoConfig

from clawtree.actors.learner.dry_run_batch import dry_run_groups
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.forest.partition import plan_forest
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.memory import ModelSize, learner_memory, planned_loads, worst_load
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.pass_budget import choose_budget
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.live_tensors import first_of, idle_bytes, step_bytes
from tests.support.models import VOCABULARY, save_model
from tests.support.records import make_call, make_rollout

CONTEXT = 256
CHUNK = 64
SIZES = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4, "head_dim": 32}
SIZES |= {"num_key_value_heads": 1, "tie_word_embeddings": False, "initializer_range": 0.02}
MODELS = {
    "qwen3": {},
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 4, "moe_intermediate_size": 48},
    "qwen3_5_text": {"linear_num_key_heads": 1, "linear_num_value_heads": 1},
    "bamba": {"mamba_n_heads": 8, "mamba_d_state": 32, "mamba_chunk_size": 64, "attn_layer_indices": [1]},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dtype", "changes"),
    [
        ("qwen3", "bfloat16", {}),
        ("qwen3", "bfloat16", {"workers": 2}),
        ("qwen3", "bfloat16", {"lora_rank": 2}),
        ("qwen3", "float32", {"recompute": False}),
        ("qwen3_moe", "bfloat16", {"workers": 2}),
        ("qwen3_5_text", "bfloat16", {"workers": 2}),
        ("bamba", "float32", {}),
    ],
)
def test_a_step_holds_what_is_estimated(tmp_path, kind, dtype, changes):
    save_model(tmp_path, kind, **SIZES, **MODELS[kind])
    settings = LearnerSettings(pass_tokens=CHUNK, **changes)
    size = ModelSize.of(AutoConfig.from_pretrained(tmp_path))
    memory = learner_memory(size, settings, AlgorithmSettings(), dtype, worst_load(size, CONTEXT, PassBudget(CHUNK)))
    groups = dry_run_groups(CONTEXT, CHUNK, settings.workers, VOCABULARY, 0, size.trains_on_chains)
    with first_of(settings.workers) as ranks:
        trainer = Trainer(tmp_path, AlgorithmSettings(), settings, Placement("cpu", dtype, ranks))
        assert size.trains_on_chains == bool(trainer.policy.network.fallback_reason)
        assert memory.idle == pytest.approx(idle_bytes(trainer), rel=0.01)
        ratio = (memory.peak - memory.idle) / step_bytes(trainer, groups)
        assert 0.97 < ratio < 1.2


@pytest.mark.slow
def test_a_path_that_would_not_fit_goes_to_the_host_and_the_step_holds_what_is_estimated(tmp_path):
    """Qwen3-8B's proportions at 128k tokens, on eight workers."""
    save_model(tmp_path, "qwen3", **SIZES | {"num_hidden_layers": 12})
    size = ModelSize.of(AutoConfig.from_pretrained(tmp_path))
    context = 8 * CHUNK
    settings = LearnerSettings(pass_tokens=CHUNK, workers=8)
    needs = partial(learner_memory, size, settings, AlgorithmSettings(), "bfloat16")
    whole = needs(worst_load(size, context, PassBudget(CHUNK)))
    settings.memory_gb = (whole.peak - whole.activations / 2) / 1e9
    budget = choose_budget(
        size, settings, AlgorithmSettings(), device="cpu", dtype="bfloat16", context=context, gpu_bytes=None
    )
    assert 0 < budget.resident_tokens < context / 2
    memory = needs(worst_load(size, context, budget))
    with first_of(settings.workers) as ranks:
        trainer = Trainer(tmp_path, AlgorithmSettings(), settings, Placement("cpu", "bfloat16", ranks), budget=budget)
        held = step_bytes(trainer, dry_run_groups(context, CHUNK, settings.workers, VOCABULARY, 0))
    print(f"estimated over counted: {(memory.peak - memory.idle) / held:.3f}")
    assert memory.idle + held < settings.memory_gb * 1e9
    assert 0.97 < (memory.peak - memory.idle) / held < 1.2


@pytest.mark.parametrize("seed", range(40))
def test_no_plan_passes_the_worst_load(seed):
    draws = random.Random(seed)
    calls = [make_call([0], [1])]
    for index in range(draws.choice([10, 60, 200])):
        parent = draws.choice([len(calls) - 1, draws.randrange(len(calls))])
        reply = [index + 2] * draws.choice([2, 5, 40, 150])
        calls.append(make_call([], reply, parent=parent, shared=calls[parent].length))
    forest = build_forest([make_rollout(calls)])
    budget = PassBudget(CHUNK, draws.choice([None, None, 0, 2 * CHUNK]))
    worst = worst_load(ModelSize.of(AutoConfig.for_model("qwen3", **SIZES)), max(call.length for call in calls), budget)
    for plan in plan_forest(forest.depths.numpy(), forest.subtree_end.numpy(), draws.randint(1, 4), CHUNK, 100):
        for load in planned_loads(plan, budget):
            assert all(tokens <= getattr(worst, name) for name, tokens in vars(load).items())
