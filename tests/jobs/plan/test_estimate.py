import pytest
from transformers import Qwen3Config

from clawtree.api import load_settings
from clawtree.jobs.plan import estimate as estimating
from clawtree.jobs.plan.estimate import estimate
from clawtree.trainer.model.policy import Placement, PolicyModel


@pytest.mark.parametrize(
    "words", [[], ["learner.lora_rank=4"], ["learner.lora_rank=4", "learner.lora_targets=[q_proj,up_proj]"]]
)
def test_a_checkpoint_is_twelve_bytes_for_each_weight_that_the_learner_trains(tiny_model, words, monkeypatch):
    monkeypatch.setattr(estimating, "_gb", int)
    settings = load_settings(None, words)
    trained = PolicyModel(tiny_model, "policy", settings.learner, Placement()).trained()
    needs = estimate(tiny_model, settings, 100, "float32")
    assert needs.checkpoint_gb == 12 * sum(weight.numel() for weight in trained.values()) == needs.disk_gb / 3


def test_it_needs_only_the_config(tmp_path):
    sizes = {"hidden_size": 4096, "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
    Qwen3Config(**sizes, intermediate_size=12288).save_pretrained(tmp_path)
    needs = estimate(tmp_path, load_settings("qwen3-8b-openclaw"), 65536, "bfloat16")
    assert needs.parameters == 8_190_735_360
    assert (needs.learner_idle_gb, needs.engine_gb) == pytest.approx((4.1, 16.4 + 9.7), abs=0.1)
    same = [f"learner.pass_tokens={needs.pass_tokens}", "learner.memory_gb=80"]
    taking_turns = estimate(
        tmp_path, load_settings("qwen3-8b-openclaw", ["engine.colocate=true", *same]), 65536, "bfloat16"
    )
    assert taking_turns.learner_gb == pytest.approx(needs.learner_gb + 2)
