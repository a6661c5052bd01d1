"""Loading a transformers model so that its caller decides what each token attends to.

The forest and the engine both pack many sequences into one row. They pass their own `attend` to the model's
forward call, and it reaches every layer through transformers' attention interface.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AttentionInterface,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)
from transformers.utils import logging as transformers_logging

from clawtree.core.errors import require
from clawtree.core.vision import GRID_FAMILIES, SQUARE_FAMILIES

PACKED = "clawtree"
"""The name of the attention that calls `attend`."""
TOWER_PARTS = ("visual", "vision_model", "connector")
_PROBE_TOKENS = 8


class Attend(Protocol):
    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """All tensors are [1, heads, tokens, size]."""


@dataclass(frozen=True)
class ImageEmbeddings:
    """The image features of a row's placeholders."""

    places: Tensor
    features: Tensor
    """[inputs, places, width]: the embeddings, and then what is added behind each of the first layers."""


class _UnpackableError(Exception): ...


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, attend: Attend | None = None, **options: Any
) -> tuple[Tensor, None]:
    if attend is None or options.get("softcap") is not None or options.get("s_aux") is not None:
        raise _UnpackableError
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    output = attend(module.layer_idx, query, key, value, scale, options.get("sliding_window"))
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register(PACKED, _attention)


def load_model(source: str | Path, dtype: str, device: str) -> PreTrainedModel:
    """In evaluation mode: dropout would make the learner disagree with the sampler."""
    transformers_logging.disable_progress_bar()
    kind = model_class(AutoConfig.from_pretrained(source))
    model = kind.from_pretrained(source, dtype=getattr(torch, dtype), use_safetensors=True)
    return without_tower(model).to(device).eval()


def model_class(config: Any) -> Any:
    seeing = config.model_type in SQUARE_FAMILIES + GRID_FAMILIES and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    return AutoModelForImageTextToText if seeing else AutoModelForCausalLM


def without_tower(model: Any) -> Any:
    """A vision tower is frozen, and is held apart."""
    for part in TOWER_PARTS:
        if hasattr(model.base_model, part):
            delattr(model.base_model, part)
    return model


def text_config(model: Any) -> Any:
    return model.config.get_text_config()


def config_fields(config: Any) -> dict[str, Any]:
    """Return a text model's config as its file has it, with each older family's own names in their usual form too."""
    return config.to_dict() | {
        name: getattr(config, name, None) for name in [*config.attribute_map, "num_hidden_layers"]
    }


def set_attention(model: Any, name: str) -> None:
    (_decoder(model) if hasattr(model.config, "vision_config") else model).set_attn_implementation(name)


def _decoder(model: Any) -> Any:
    return model.get_decoder() if hasattr(model.config, "vision_config") else model.base_model


def decode(model: Any, tokens: Tensor, positions: Tensor, sight: ImageEmbeddings | None, **options: Any) -> Any:
    """The output of the text model's layers for one row."""
    decoder, tokens, positions = _decoder(model), tokens[None].to(model.device), positions.to(model.device)
    options["position_ids"] = positions if len(positions) == 1 else positions[:, None]
    if sight is None:
        return decoder(input_ids=tokens, **options)
    shown = torch.zeros_like(tokens, dtype=torch.bool).index_fill(1, sight.places.to(model.device), True)
    embedded = decoder.get_input_embeddings()(tokens)
    first, *deeper = sight.features.to(embedded)
    if deeper:
        options |= {"visual_pos_masks": shown, "deepstack_visual_embeds": deeper}
    return decoder(inputs_embeds=embedded.masked_scatter(shown[..., None], first), **options)


def hidden_states(
    model: PreTrainedModel,
    tokens: Tensor,
    positions: Tensor,
    attend: Attend | None,
    sight: ImageEmbeddings | None = None,
) -> Tensor:
    """The input of the output head, [tokens, width]. `positions` is [axes, tokens].

    Without `attend`, the row is one plain sequence.
    """
    output = decode(model, tokens, positions, sight, use_cache=False, **({"attend": attend} if attend else {}))
    return output.last_hidden_state[0]


def logits_of(model: Any, hidden: Tensor) -> Tensor:
    """In float32, with the scaling or capping that some families apply behind the head."""
    logits, config = model.get_output_embeddings()(hidden).float(), text_config(model)
    if (scale := (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)) != 1:
        logits = logits * scale
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = (logits / cap).tanh() * cap
    return logits


@torch.no_grad()
def choose_attention(model: Any) -> str | None:
    """Switch to `PACKED` attention if the model then computes the same. Otherwise return why it does not."""
    config = text_config(model)
    if getattr(config, "attn_logit_softcapping", None):
        set_attention(model, "eager")  # The others leave the cap out.
    native = config._attn_implementation
    row = _probe_row(model)
    alone, positions = row[_PROBE_TOKENS:], torch.arange(_PROBE_TOKENS)[None]
    expected = model(alone[None].to(model.device), use_cache=False).logits[0].float().log_softmax(-1)

    require(
        _agrees(model, hidden_states(model, alone, positions, None), expected),
        f"the model ({config.model_type}) changes its logits in a way that Clawtree does not know; use another family",
    )
    kinds = set(getattr(config, "layer_types", None) or [])
    if others := kinds - {"full_attention", "sliding_attention"}:
        return f"it has {' and '.join(sorted(others))} layers"
    set_attention(model, PACKED)
    probe = _TwoSequences()
    try:
        same = _agrees(model, hidden_states(model, row, positions.repeat(1, 2), probe)[_PROBE_TOKENS:], expected)
    except _UnpackableError:
        same = False
    windowed = "sliding_attention" in kinds if kinds else bool(getattr(config, "sliding_window", None))
    once_in_each_layer = probe.layers == list(range(config.num_hidden_layers))  # Keys are kept by the layer's index.
    if same and once_in_each_layer and probe.windowed == windowed:
        return None
    set_attention(model, native)
    return "its layers compute something else on packed sequences"


@torch.no_grad()
def decodes_with_cache(model: Any) -> bool:
    """Whether the model computes the same token by token, with transformers' own cache, as on a whole sequence."""
    row = _probe_row(model)
    positions = torch.arange(len(row))[None]
    expected = logits_of(model, hidden_states(model, row, positions, None)).log_softmax(-1)
    cache = None
    hidden = []
    try:
        for part in torch.arange(len(row)).split([len(row) - 4, 1, 1, 1, 1]):
            output = decode(model, row[part], positions[:, part], None, cache=cache, use_cache=True)
            cache = output.cache
            hidden.append(output.last_hidden_state[0, -1])
    except Exception:  # Each family that keeps its state otherwise fails in its own way.
        return False
    return _agrees(model, torch.stack(hidden), expected[-len(hidden) :])


def _probe_row(model: Any) -> Tensor:
    draws = torch.Generator().manual_seed(0)
    return torch.randint(text_config(model).vocab_size, (2 * _PROBE_TOKENS,), generator=draws)


def _agrees(model: Any, hidden: Tensor, logprobs: Tensor) -> bool:
    gap = (logits_of(model, hidden).log_softmax(-1) - logprobs).abs().mean()
    return bool(gap < (1e-3 if hidden.dtype == torch.float32 else 0.25))


class _TwoSequences:
    """Attention for one sequence packed behind another. A layer that mixes tokens elsewhere lets the first leak."""

    def __init__(self) -> None:
        self.layers: list[int] = []
        self.windowed = False

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        self.layers.append(layer)
        self.windowed |= bool(window)
        index = torch.arange(2 * _PROBE_TOKENS, device=query.device)
        distance, together = index[:, None] - index, index[:, None] // _PROBE_TOKENS == index // _PROBE_TOKENS
        mask = together & (distance >= 0) & (distance < (window or _PROBE_TOKENS))
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
