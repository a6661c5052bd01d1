"""What the CPU build cannot show: routed experts, in the shape that vLLM's source gives them, and several workers."""

import base64
import io

import numpy as np
import pytest
import torch

from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch
from clawtree.actors.engine.vllm.extension import clawtree_vllm_worker as worker
from clawtree.actors.engine.vllm.verification import verified_checksums
from clawtree.actors.engine.vllm.wire import sample_from
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import Fault
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import SampleRequest
from clawtree.trainer.forest.routing import Routing
from clawtree.trainer.model.experts import Routers
from clawtree.trainer.model.loading import load_model
from tests.support.models import ARCHITECTURES, save_model

REQUEST = SampleRequest(ints([1, 2, 3]), 2, 1.0, experts_from=1)
CHOSEN = np.arange(3 * 3 * 2).reshape(3, 3, 2) % 5


def answer(chosen=CHOSEN):
    """A reply with routed experts, which vLLM's CPU back end cannot give."""
    np.save(file := io.BytesIO(), chosen)
    spans = [{"version": "4", "start": 0, "end": 1}, {"version": "5", "start": 1, "end": 2}]
    choice = {"token_ids": [7, 8], "logprobs": {"content": [{"logprob": -1}] * 2}, "finish_reason": "length"}
    return {"choices": [choice | {"weight_versions": spans, "routed_experts": base64.b64encode(file.getvalue())}]}


def test_routed_experts_are_replayed_past_a_dense_layer(tmp_path):
    changes = ARCHITECTURES["qwen3_moe"] | {"num_hidden_layers": 3, "mlp_only_layers": [1]}
    model = load_model(save_model(tmp_path, "qwen3_moe", **changes), "float32", "cpu")
    routers, sample = Routers(model), sample_from(answer(), REQUEST, None, 5)
    routers.replay(Routing(np.array([list(row) for row in sample.experts], np.uint8), np.ones(3, bool)), "cpu")
    model(model.dummy_inputs["input_ids"][:1, :3])
    assert routers.last_choices().tolist() == CHOSEN[:, [0, 2]].reshape(3, 4).tolist()
    assert list(sample.versions) == [4, 5]


def test_a_reply_with_too_few_routed_experts_is_a_fault():
    with pytest.raises(Fault, match="experts for 2 tokens, not 3"):
        sample_from(answer(CHOSEN[1:]), REQUEST, None, 5)


def test_a_changed_layer_must_change_on_some_worker():
    before = {f"layers.{n}.q": 0 for n in range(3)}
    held = {f"layers.{n}.qkv": 0 for n in range(3)}
    sent = before | {"layers.0.q": 1, "layers.1.q": 1}
    assert list(verified_checksums(sent, before, [held, held | {"layers.1.qkv": 9}], [held, held])) == [
        "layers.1.q",
        "layers.2.q",
    ]
    assert verified_checksums(sent, {}, [held, dict.fromkeys(held, 9)], [held, held]) == {}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_digest_sees_each_bit_and_the_order_but_not_the_chunks(dtype, monkeypatch):
    tensor = torch.randn(23, generator=torch.Generator().manual_seed(0)).to(dtype)
    whole = worker.digest(tensor)
    monkeypatch.setattr(worker, "_CPU_DIGEST_CHUNK", 5)
    assert worker.digest(tensor) == whole != worker.digest(tensor.roll(5))
    for bit in range(8 * tensor.nbytes):
        changed = tensor.clone()
        changed.view(torch.uint8)[bit // 8] ^= 1 << bit % 8
        assert worker.digest(changed) != whole


def test_the_server_gets_no_keys(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "OPENAI_API_KEY", "TOKENIZERS_PARALLELISM"):
        monkeypatch.setenv(name, "kept?")
    environment = launch.environment(
        tmp_path, EngineSettings("vllm"), Compute("cuda", "bfloat16", 1), launch.EngineRole(9)
    )
    assert [name for name, value in environment.items() if value == "kept?"] == ["TOKENIZERS_PARALLELISM"]
