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
from clawtree.core.records.image_layout import GRID_FAMILIES, SQUARE_FAMILIES
from clawtree.trainer.transformers_internals import attention_implementation

PACKED = "clawtree"
"""The name of the attention that calls `attend`."""
VISION_ENCODER_PARTS = ("visual", "vision_model", "connector")
_PROBE_TOKENS = 8


class Attend(Protocol):
    """The attention that a caller gives to every layer."""

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """Return one layer's attention output. All tensors are [1, heads, tokens, size]."""


@dataclass(frozen=True)
class ImageEmbeddings:
    """The image features of a row's placeholders."""

    places: Tensor
    features: Tensor
    """The embeddings, and then what is added behind each of the first layers, shaped [inputs, places, width]."""


class _UnpackableError(Exception):
    """A layer's attention needs more than `Attend` offers, or was not handed `attend`."""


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
    """Load a model without its vision encoder.

    It is in evaluation mode, since dropout would make the learner disagree with the sampler.
    """
    transformers_logging.disable_progress_bar()
    kind = model_class(AutoConfig.from_pretrained(source))
    model = kind.from_pretrained(source, dtype=getattr(torch, dtype), use_safetensors=True)
    return without_vision_encoder(model).to(device).eval()


def model_class(config: Any) -> Any:
    """Return the auto class of transformers that builds a config's model."""
    has_vision = config.model_type in SQUARE_FAMILIES + GRID_FAMILIES
    if has_vision and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def without_vision_encoder(model: Any) -> Any:
    """Remove a model's vision encoder, which is frozen and is held apart. Return the model."""
    for part in VISION_ENCODER_PARTS:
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
    """Set the text model's attention implementation."""
    text_model = _decoder(model) if hasattr(model.config, "vision_config") else model
    text_model.set_attn_implementation(name)


def _decoder(model: Any) -> Any:
    return model.get_decoder() if hasattr(model.config, "vision_config") else model.base_model


def decode(model: Any, tokens: Tensor, positions: Tensor, images: ImageEmbeddings | None, **options: Any) -> Any:
    """Run the text model's layers on one row of tokens, and return their output."""
    decoder = _decoder(model)
    tokens = tokens[None].to(model.device)
    positions = positions.to(model.device)
    options["position_ids"] = positions if len(positions) == 1 else positions[:, None]
    if images is None:
        return decoder(input_ids=tokens, **options)
    is_image = torch.zeros_like(tokens, dtype=torch.bool).index_fill(1, images.places.to(model.device), True)
    embedded = decoder.get_input_embeddings()(tokens)
    first, *deeper = images.features.to(embedded)
    if deeper:
        options |= {"visual_pos_masks": is_image, "deepstack_visual_embeds": deeper}
    return decoder(inputs_embeds=embedded.masked_scatter(is_image[..., None], first), **options)


def hidden_states(
    model: PreTrainedModel,
    tokens: Tensor,
    positions: Tensor,
    attend: Attend | None,
    images: ImageEmbeddings | None = None,
) -> Tensor:
    """Return the input of the output head, shaped [tokens, width]. `positions` is [axes, tokens].

    Without `attend`, the row is one plain sequence.
    """
    options = {"attend": attend} if attend else {}
    output = decode(model, tokens, positions, images, use_cache=False, **options)
    return output.last_hidden_state[0]


def logits_of(model: Any, hidden: Tensor) -> Tensor:
    """Return float32 logits, with the scaling or capping that some families apply behind the head."""
    logits = model.get_output_embeddings()(hidden).float()
    config = text_config(model)
    scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
    if scale != 1:
        logits = logits * scale
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = (logits / cap).tanh() * cap
    return logits


@torch.no_grad()
def choose_attention(model: Any) -> str | None:
    """Switch to `PACKED` attention if the model then computes the same. Otherwise return why it does not.

    The test compares a sequence that is packed behind another with the model's own output for it alone. It fails for
    linear attention, convolutions, capped scores, attention sinks, two attentions in one layer, and a window that the
    layers do not pass on.
    """
    config = text_config(model)
    if getattr(config, "attn_logit_softcapping", None):
        set_attention(model, "eager")  # The others leave the cap out.
    native = attention_implementation(config)
    row = _probe_row(model)
    alone = row[_PROBE_TOKENS:]
    positions = torch.arange(_PROBE_TOKENS)[None]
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
    """Tell whether the model computes the same with transformers' own KV cache as on a whole sequence."""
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
    """Tell whether hidden states give these log-probabilities, to within rounding."""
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
        distance = index[:, None] - index
        together = index[:, None] // _PROBE_TOKENS == index // _PROBE_TOKENS
        mask = together & (distance >= 0) & (distance < (window or _PROBE_TOKENS))
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
