import json

import pytest
from transformers import AutoConfig

from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.learner.worker import LearnerWorker
from clawtree.actors.model_files.local import Compute
from clawtree.actors.model_files.long_context import model_for_context, scaled_config
from clawtree.api import InputError, export
from clawtree.core.storage.checkpoints import DataPosition, new_checkpoint
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from tests.support.models import save_model


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))


def test_qwen3s_published_config_doubles_its_trained_length(tmp_path):
    published = {"model_type": "qwen3", "max_position_embeddings": 40960, "rope_scaling": None, "rope_theta": 1e6}
    (tmp_path / "config.json").write_text(json.dumps(published))
    assert scaled_config(tmp_path, 40960, "m") is None
    with pytest.raises(InputError, match="give at most 131072"):
        scaled_config(tmp_path, 131073, "m")
    (tmp_path / "config.json").write_text(json.dumps(scaled_config(tmp_path, 65536, "m")))
    rope = AutoConfig.from_pretrained(tmp_path).rope_parameters
    assert rope == {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 32768, "rope_theta": 1e6}
    with pytest.raises(InputError, match="give at most 65536"):
        scaled_config(tmp_path, 65537, "m")


@pytest.mark.parametrize("lora_rank", [None, 2])
async def test_learner_and_export_have_the_same_positions(tmp_path, lora_rank):
    model, run = save_model(tmp_path / "model", "qwen3", max_position_embeddings=64), tmp_path / "run"
    before = (model / "config.json").read_text()
    assert model_for_context(str(model), 64) == model
    settings, compute = LearnerSettings(lora_rank=lora_rank), Compute("cpu", "float32", 0)
    rank = LearnerWorker(
        LearnerPlan(str(model), AlgorithmSettings(), settings, 1.0, 0, compute, run, None, context=150)
    )
    await rank.start(None)
    await rank.snapshot()
    with new_checkpoint(run, 1, DataPosition(), keep=1) as checkpoint:
        await rank.save(checkpoint)
    (run / "config.yaml").write_text(f"model: {model}\ncontext: 150")
    export(run, tmp_path / "out")
    for config in (rank.trainer.policy.network.model.config, AutoConfig.from_pretrained(tmp_path / "out")):
        rope = config.rope_parameters
        assert (rope["rope_type"], rope["factor"], config.max_position_embeddings) == ("yarn", 3, 192)
    assert (model / "config.json").read_text() == before
