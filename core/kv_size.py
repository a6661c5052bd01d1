"""The size of a model's KV cache, from its config alone."""

import math
from collections.abc import Mapping
from typing import Any

_WITHOUT_KV_CACHE = ("linear_attention", "conv", "mamba", "recurrent", "mlp", "moe")


def kv_numbers_per_token(config: Mapping[str, Any], *, compact: bool = False, shards: int = 1) -> int:
    """Count the numbers in one token's keys and values, over all layers, on one of `shards` GPUs.

    The learner and the embedded engine keep whole keys and values for each attention layer. A `compact` cache, which
    is vLLM's, keeps only the latent of multi-head latent attention, and nothing for a layer that reuses another's.
    """
    config = config.get("text_config") or config
    kinds = config.get("layer_types") or ["full_attention"] * config["num_hidden_layers"]
    if compact:
        kinds = kinds[: len(kinds) - (config.get("num_kv_shared_layers") or 0)]
    overrides = {int(index): own for index, own in (config.get("per_layer_config") or {}).items()}
    total = 0
    for index, kind in enumerate(kinds):
        if kind not in _WITHOUT_KV_CACHE:
            layer = {**config, **_global_sizes(config, kind), **overrides.get(index, {})}
            total += _layer_numbers(layer, compact, shards)
    return total


def _global_sizes(config: Mapping[str, Any], kind: str) -> dict[str, int]:
    """Return the sizes of a full-attention layer that Gemma 4's published configs give under names of their own."""
    names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
    return {name: config[own] for name, own in names.items() if kind == "full_attention" and config.get(own)}


def _layer_numbers(layer: Mapping[str, Any], compact: bool, shards: int) -> int:
    heads = layer.get("num_attention_heads")
    if not heads:
        return 0
    if layer.get("kv_lora_rank") and compact:
        return layer["kv_lora_rank"] + layer["qk_rope_head_dim"]
    if layer.get("kv_lora_rank"):
        size = layer["qk_nope_head_dim"] + layer["qk_rope_head_dim"]
    else:
        size = layer.get("head_dim") or layer["hidden_size"] // heads
        heads = layer.get("num_key_value_heads") or heads
    return 2 * math.ceil(heads / shards) * max(size, layer.get("v_head_dim") or 0)
