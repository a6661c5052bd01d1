"""Which models train on the forest, and which on chains."""

import random

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from clawtree.core.errors import InputError
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.model import packing
from clawtree.trainer.model.head import LogprobHead
from clawtree.trainer.model.lora import merged_weights
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.model.weight_files import adapter_files, adapter_json
from clawtree.trainer.settings import LearnerSettings
from tests.support.models import ARCHITECTURES, plain_logprobs, save_model
from tests.support.objective import nudge
from tests.support.records import random_groups

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}


@pytest.mark.parametrize(
    ("kind", "changes", "why"),
    [
        *((kind, ARCHITECTURES[kind], None) for kind in ("llama", "qwen3", "qwen3_moe", "mistral")),
        ("granite", {"logits_scaling": 8.0}, None),
        ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1}, "packed sequences"),
        ("phimoe", {"sliding_window": 10, **EXPERTS}, "packed sequences"),
    ],
)
def test_each_gets_its_own_log_probabilities(tmp_path, kind, changes, why):
    folder = save_model(tmp_path, kind, **changes)
    network = PolicyModel(folder, "policy", LearnerSettings(), Placement())
    assert why in network.fallback_reason if why else network.fallback_reason is None
    rollouts = [rollout for group in random_groups(random.Random(0)) for rollout in group]
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        expected = [plain_logprobs(plain, r.tokens(n), len(c.reply)) for r in rollouts for n, c in enumerate(r.calls)]
    found = ForestExecutor(network, LogprobHead(1.0, chunk_rows=3), PassBudget(16)).evaluate(build_forest(rollouts))
    assert (found[:, 0] - torch.cat(expected)).abs().max() < 1e-4


def test_a_scan_that_the_forest_does_not_know_is_found_even_where_it_leaks_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_agrees", lambda *arguments: True)
    folder = save_model(tmp_path, "jamba", attn_layer_period=2, attn_layer_offset=1, num_experts=1)
    assert PolicyModel(folder, "policy", LearnerSettings(), Placement()).fallback_reason


def test_a_model_with_an_unknown_change_to_its_logits_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "logits_of", lambda model, hidden: model.lm_head(hidden))
    with pytest.raises(InputError, match="changes its logits"):
        PolicyModel(save_model(tmp_path, "granite", logits_scaling=8.0), "policy", LearnerSettings(), Placement())


def test_an_adapter_for_a_layer_that_the_model_lacks_is_refused(tiny_model):
    with pytest.raises(InputError, match=r"has qproj, .* it has: down_proj"):
        PolicyModel(tiny_model, "policy", LearnerSettings(lora_rank=2, lora_targets=["V_proj", "qproj"]), Placement())


def test_adapters_leave_fused_experts_alone_beside_a_dense_layer(tmp_path):
    folder = save_model(tmp_path, "qwen3_moe", **ARCHITECTURES["qwen3_moe"], mlp_only_layers=[0])
    network = PolicyModel(folder, "policy", LearnerSettings(lora_rank=2, lora_targets=["up_proj"]), Placement())
    assert {name.partition(".lora_")[0] for name in network.trained()} == {"model.layers.0.mlp.up_proj"}
    assert (
        dict(merged_weights(network.model)).keys()
        == dict(AutoModelForCausalLM.from_pretrained(folder).named_parameters()).keys()
    )


def test_peft_reads_such_an_adapter_as_it_was_trained(tmp_path):
    changes = ARCHITECTURES["qwen3_moe"] | {"mlp_only_layers": [0], "num_hidden_layers": 6}
    folder = save_model(tmp_path / "model", "qwen3_moe", **changes)
    network = PolicyModel(folder, "policy", LearnerSettings(lora_rank=2), Placement())
    nudge(network, 0.1)
    adapter_files(network).write(tmp_path, network.placement.ranks)
    (tmp_path / "adapter/adapter_config.json").write_text(adapter_json(network, str(folder)))
    loaded = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(folder), tmp_path / "adapter")
    torch.testing.assert_close(dict(merged_weights(network.model)), dict(loaded.merge_and_unload().named_parameters()))


def test_the_head_in_chunks_gives_the_same_entropy_and_gradient(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    hidden, rows, tokens = torch.randn(9, 32).requires_grad_(), torch.tensor([8, 1, 1, 4, 0, 7]), torch.arange(6)
    expected = torch.distributions.Categorical(logits=model.lm_head(hidden[rows]) / 0.5)
    found = LogprobHead(0.5, chunk_rows=2)(model, hidden, rows, tokens)
    torch.testing.assert_close(found[:, 1], expected.entropy())
    gradients = (torch.autograd.grad(values.sum(), hidden) for values in (found[:, 0], expected.log_prob(tokens)))
    torch.testing.assert_close(*gradients)
