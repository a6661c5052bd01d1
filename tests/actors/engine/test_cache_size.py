import json
import struct
from pathlib import Path

import pytest

from clawtree.actors.engine.cache_size import GIB, cache_gb, gpu_cache_gb
from clawtree.actors.engine.protocol import Colocation, EngineRole
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch
from clawtree.actors.model_files.local import Compute
from clawtree.api import InputError
from clawtree.core.kv_size import kv_numbers_per_token

VLLM = EngineSettings("vllm")
EMBEDDED = EngineSettings()
GPU = Compute("cuda", "bfloat16", 1)
REQUEST_GB = 5.625
"""One request of Qwen3-4B's 40,960 tokens."""


@pytest.fixture
def qwen3_4b(tmp_path):
    """Its config, and a sparse file of its size."""
    config = {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    (tmp_path / "config.json").write_text(json.dumps(config))
    size = 8 * 10**9
    header = json.dumps({"all": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}}).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + size)
    return tmp_path


def test_a_shared_gpu_gives_the_cache_what_weights_and_learner_leave(qwen3_4b):
    alone = gpu_cache_gb(VLLM.kind, qwen3_4b, VLLM, "bfloat16", 40_960, 80 * GIB)
    shared = gpu_cache_gb(VLLM.kind, qwen3_4b, VLLM, "bfloat16", 40_960, 80 * GIB, learner_gb=9)
    assert (alone, shared) == pytest.approx((56.5, 48.2), abs=0.1)


def test_a_context_that_vllm_could_not_hold_is_refused_in_clawtrees_words(qwen3_4b):
    with pytest.raises(InputError, match=r"room for 3\.4 GB .* context=40960 takes 5\.9 GB; lower context"):
        gpu_cache_gb(VLLM.kind, qwen3_4b, VLLM, "bfloat16", 40_960, 24 * GIB, learner_gb=9)
    with pytest.raises(InputError, match=r"engine\.cache_gb=4 cannot hold one request"):
        gpu_cache_gb(VLLM.kind, qwen3_4b, EngineSettings("vllm", cache_gb=4), "bfloat16", 40_960, 80 * GIB)
    assert gpu_cache_gb(EMBEDDED.kind, qwen3_4b, EMBEDDED, "bfloat16", 40_960, 24 * GIB, learner_gb=9) < REQUEST_GB


@pytest.mark.parametrize(("context", "size"), [(2048, 4), (40_960, 12)])
def test_vllms_cache_on_a_cpu_holds_the_context(qwen3_4b, context, size):
    assert cache_gb(VLLM.kind, qwen3_4b, VLLM, Compute("cpu", "float32", 1), EngineRole(context)) == size


def test_a_trained_vllm_leaves_room_for_the_push_or_sleeps(qwen3_4b):
    def command(settings, role):
        return " ".join(launch.command(qwen3_4b, Path("socket"), settings, GPU, role))

    assert "--gpu-memory-utilization" not in command(VLLM, EngineRole(512))
    assert "--gpu-memory-utilization 0.9" in command(VLLM, EngineRole(512, trained=True))
    shared = command(EngineSettings("vllm", cache_gb=2), EngineRole(512, trained=True, colocation=Colocation(9, 60)))
    assert f"--enable-sleep-mode --kv-cache-memory-bytes {2 * GIB}" in shared


def test_vllm_keeps_latents_and_shares_keys_where_the_embedded_engine_holds_all():
    deepseek = {"num_hidden_layers": 61, "num_attention_heads": 128, "v_head_dim": 128}
    deepseek |= {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128}
    assert kv_numbers_per_token(deepseek, compact=True, shards=8) == 61 * 576
    assert kv_numbers_per_token(deepseek) == 61 * 2 * 128 * 192
    gemma = {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 2}
    gemma |= {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256, "global_head_dim": 512}
    assert kv_numbers_per_token({"text_config": gemma}, compact=True, shards=2) == 2 * (256 + 512)
    assert kv_numbers_per_token({"text_config": gemma}) == 2 * 2 * 2 * (256 + 512)
