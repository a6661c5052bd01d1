"""Loading a transformers model so that its caller decides what each token attends to.

The forest and the engine both pack many sequences into one row. They pass their own `attend` to the model's
forward call, and it reaches every layer through transformers' attention interface.
"""

from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging as transformers_logging

from clawtree.core.errors import require

_IMPLEMENTATION = "clawtree"


class Attend(Protocol):
    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """All tensors are [1, heads, tokens, size]."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    for option, feature in (("softcap", "capped attention scores"), ("s_aux", "attention sinks")):
        require(options.get(option) is None, f"the model has {feature}, which Clawtree does not support")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    output = attend(module.layer_idx, query, key, value, scale, options.get("sliding_window"))
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register(_IMPLEMENTATION, _attention)


def load_model(source: str | Path, dtype: str, device: str) -> PreTrainedModel:
    """In evaluation mode: dropout would make the learner disagree with the sampler."""
    transformers_logging.disable_progress_bar()
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=getattr(torch, dtype), use_safetensors=True)
    model.to(device).eval()
    _check_packing(model, source)
    return model


@torch.no_grad()
def _check_packing(model: Any, source: str | Path) -> None:
    """Switch to Clawtree's attention, and refuse a model that then computes something else.

    Any layer that mixes tokens outside attention, and any change to the logits behind the output head, shows as
    a difference between a sequence on its own and the same sequence packed behind another.
    """
    length = 8
    row = torch.randint(model.config.vocab_size, (1, 2 * length), generator=torch.Generator().manual_seed(0))
    row, index = row.to(model.device), torch.arange(2 * length, device=model.device)
    expected = model(row[:, length:], use_cache=False).logits.float().log_softmax(-1)

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        distance = index[:, None] - index
        mask = (index[:, None] // length == index // length) & (distance >= 0) & (distance < (window or length))
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)

    model.set_attn_implementation(_IMPLEMENTATION)
    hidden = hidden_states(model, row[0], (index % length)[None], attend)
    packed = model.get_output_embeddings()(hidden[length:]).float().log_softmax(-1)
    require(
        (packed - expected).abs().mean() < (1e-3 if model.dtype == torch.float32 else 0.25),
        f"model={source} ({model.config.model_type}) does not give the same results on packed sequences; "
        "use a model with plain attention layers, such as Llama or Qwen3",
    )


def hidden_states(model: PreTrainedModel, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
    """The input of the output head, [tokens, width], for one packed row. `positions` is [axes, tokens]."""
    position_ids = positions if len(positions) == 1 else positions[:, None]
    output = model.base_model(
        input_ids=tokens[None].to(model.device),
        position_ids=position_ids.to(model.device),
        use_cache=False,
        attend=attend,
    )
    return output.last_hidden_state[0]
