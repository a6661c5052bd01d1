"""Whether the forest can train a model, found without its weights: the learner's own probe runs on a narrow copy."""

from pathlib import Path

import torch
from transformers import AutoConfig

from clawtree.trainer.model.loading import model_class, without_vision_encoder
from clawtree.trainer.model.packing import choose_attention

_NARROW = 16
_WIDTHS = (
    "vocab_size",
    "vocab_size_per_layer_input",
    "intermediate_size",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
    "q_lora_rank",
    "kv_lora_rank",
)


def fallback_reason(folder: Path) -> str | None:
    """Return why the learner would train this model on chains, or `None` if it trains on the forest.

    The copy has random weights, and all the layers, heads and experts of the model's config.
    """
    config = AutoConfig.from_pretrained(folder)
    text = config.get_text_config()
    heads = text.per_layer_config[0].num_attention_heads
    if not getattr(text.per_layer_config[0], "head_dim", None):
        text.head_dim = text.hidden_size // heads
    text.hidden_size = heads * 2
    text.pad_token_id = 0
    for width in _WIDTHS:
        if isinstance(getattr(text, width, None), int):
            setattr(text, width, _NARROW)
    with torch.device("meta"):
        model = without_vision_encoder(model_class(config).from_config(config, dtype=torch.float32))
    model.to_empty(device="cpu")
    torch.manual_seed(0)
    model.initialize_weights()
    return choose_attention(model.eval())
