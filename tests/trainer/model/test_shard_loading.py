"""A rank reads its rows of a published model as transformers reads the whole, whatever the files call them."""

import pytest
import torch

from clawtree.trainer.model import sharding
from clawtree.trainer.model.loading import load_model
from clawtree.trainer.model.ranks import local
from tests.support.live_tensors import first_of
from tests.support.models import ARCHITECTURES, FAMILIES, RARER_FAMILIES, save_model, save_vision_model

TEXT = ARCHITECTURES | FAMILIES | RARER_FAMILIES
QUICK = ["qwen3_5", "qwen3_5_moe", "olmo_hybrid"]
OTHERS = [
    *(kind for kind in TEXT if kind not in QUICK),
    "idefics3",
    "smolvlm",
    "qwen2_5_vl",
    "qwen3_vl",
    "qwen3_vl_moe",
]


@pytest.mark.parametrize("kind", [*QUICK, *(pytest.param(kind, marks=pytest.mark.long) for kind in OTHERS)])
def test_the_first_of_two_ranks_has_the_first_rows(tmp_path, kind):
    folder = save_model(tmp_path, kind, **TEXT[kind]) if kind in TEXT else save_vision_model(tmp_path, kind)
    plain = load_model(folder, "float32", "cpu")
    with first_of(2) as ranks:
        model = sharding.empty_model(folder, "float32")
        mesh = sharding.shard(model, ranks, "cpu", "float32")
        sharding.load_shards(model, folder, "float32", mesh, set())
        for name, weight in plain.named_parameters():
            assert torch.equal(local(model.get_parameter(name)), weight[ranks.own_rows(len(weight))]), name
