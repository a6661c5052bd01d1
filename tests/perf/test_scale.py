from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from clawtree.api import load_settings
from clawtree.jobs.plan.estimate import estimate
from clawtree.trainer.memory import ModelSize
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.model.weight_files import published_weights
from perf.scale.models import config_of
from perf.scale.recipes import figures_of, gpu_recipes

SMALL = ["algorithm.groups_per_step=2", "algorithm.group_size=2", "harness.max_turns=12"]


@pytest.mark.parametrize(
    ("model", "billions"),
    [("Qwen/Qwen3-4B", 4.0), ("Qwen/Qwen3-8B", 8.2), ("Qwen/Qwen3-30B-A3B", 30.5), ("Tongyi-MAI/MAI-UI-2B", 2.1)],
)
def test_the_dimensions_give_the_published_sizes(model, billions):
    size = ModelSize.of(config_of(model))
    assert (size.parameters + size.encoder_parameters) / 1e9 == pytest.approx(billions, abs=0.05)


@pytest.mark.parametrize("name", gpu_recipes())
def test_the_worst_batch_of_a_recipe_leaves_an_h100_11_of_its_85_gb(tmp_path, name):
    settings = load_settings(name)
    config_of(settings.model).save_pretrained(tmp_path)
    assert estimate(tmp_path, settings, settings.context, "bfloat16").learner_gb <= 74


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3-30b-openclaw", "qwen3-4b-1gpu", "qwen3.5-9b-mobileworld"])
def test_a_small_batch_goes_through_proxy_buffer_and_planner(name):
    figures = figures_of(load_settings(name, SMALL))
    assert (figures["rollouts"], figures["head_limit_gb"]) == (4, 64)
    assert figures["head_gb"] > 0 and figures["passes"] > 0 and 0 < figures["busy"] <= 1
    assert 0 < figures["learner_peak_gb"] < figures["estimate_gb"]
    if name == "qwen3-30b-openclaw":  # Each rollout holds its own preamble's experts, and no call holds them again.
        experts_gb = 384 * (figures["forest_tokens"] + 3 * 9000) / 1e9
        assert figures["head_parts_gb"]["object_store"] == pytest.approx(2 * experts_gb, rel=0.15)


def test_qwen3_8b_trains_on_128k_tokens_with_most_of_the_path_on_the_host(tmp_path):
    settings = load_settings("qwen3-8b-openclaw")
    config_of(settings.model).save_pretrained(tmp_path)
    assert estimate(tmp_path, settings, 65536, "bfloat16").learner_host_gb == 0
    needs = estimate(tmp_path, settings, 131072, "bfloat16")
    assert needs.learner_gb <= 72 and needs.learner_host_gb > 50


def test_a_weight_sync_of_qwen3_30b_sends_each_layers_experts_in_two_tensors(tmp_path):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config_of("Qwen/Qwen3-30B-A3B"))
    save_file({"model.embed_tokens.weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    network = SimpleNamespace(model=model, placement=Placement("meta", "bfloat16"))
    sent = dict(published_weights(network, tmp_path))
    assert len(sent) == 48 * 11 + 3
    assert {tensor.dtype for tensor in sent.values()} == {torch.bfloat16}
