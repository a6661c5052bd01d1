"""Loading a transformers model so that its caller decides what each token attends to.

The forest and the engine both pack many sequences into one row. They pass their own `attend` to the model's
forward call, and it reaches every layer through transformers' attention interface. Their `recur` reaches a hybrid
model's recurrent layers in the same way.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AttentionInterface,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)
from transformers.utils import logging as transformers_logging

from clawtree.core.records.image_layout import GRID_FAMILIES, SQUARE_FAMILIES
from clawtree.trainer.attention.scores import Scores
from clawtree.trainer.recurrent.recurrences import Recur
from clawtree.trainer.transformers_internals import RecurrentCalls

PACKED = "clawtree"
"""The name of the attention that calls `attend`."""
VISION_ENCODER_PARTS = ("visual", "vision_model", "connector")


class Attend(Protocol):
    """The attention that a caller gives to every layer."""

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
        """Return one layer's attention output. All tensors are [1, heads, tokens, size]."""


@dataclass(frozen=True)
class ImageEmbeddings:
    """The image features of a row's placeholders."""

    places: Tensor
    features: Tensor
    """The embeddings, and then what is added behind each of the first layers, shaped [inputs, places, width]."""


class UnpackableError(Exception):
    """A layer's attention was not handed `attend`."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, attend: Attend | None = None, **options: Any
) -> tuple[Tensor, None]:
    if attend is None:
        raise UnpackableError
    scores = Scores(
        scale=options.get("scaling") or query.shape[-1] ** -0.5,
        window=options.get("sliding_window"),
        cap=options.get("softcap"),
        sinks=options.get("s_aux"),
    )
    output = attend(module.layer_idx, query, key, value, scores)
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
    recur: Recur | None = None,
) -> Tensor:
    """Return the input of the output head, shaped [tokens, width]. `positions` is [axes, tokens].

    Without `attend` and `recur`, the row is one plain sequence.
    """
    options: dict[str, Any] = {}
    if attend:
        options["attend"] = attend
    if recur:
        options["recurrent"] = RecurrentCalls(recur)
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
