"""The published dimensions of the GPU recipes' models, so that nothing is downloaded."""

from typing import Any

from transformers import AutoConfig

_QWEN3 = {"vocab_size": 151_936, "head_dim": 128, "num_attention_heads": 32, "num_key_value_heads": 8}
_VISION_ENCODER = {"patch_size": 16, "num_heads": 16}

DIMENSIONS: dict[str, dict[str, Any]] = {
    "Qwen/Qwen3-4B": _QWEN3
    | {
        "model_type": "qwen3",
        "num_hidden_layers": 36,
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "tie_word_embeddings": True,
    },
    "Qwen/Qwen3-8B": _QWEN3
    | {"model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12_288},
    "Qwen/Qwen3-30B-A3B": _QWEN3
    | {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    },
    "Tongyi-MAI/MAI-UI-2B": {  # A fine-tune of Qwen3-VL-2B.
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": _QWEN3
        | {"num_hidden_layers": 28, "hidden_size": 2048, "intermediate_size": 6144, "num_attention_heads": 16},
        "vision_config": _VISION_ENCODER
        | {
            "depth": 24,
            "hidden_size": 1024,
            "intermediate_size": 4096,
            "out_hidden_size": 2048,
            "deepstack_visual_indexes": [5, 11, 17],
        },
    },
    "Qwen/Qwen3.5-9B": {
        "model_type": "qwen3_5",
        "text_config": {
            "vocab_size": 248_320,
            "num_hidden_layers": 32,
            "layer_types": ["linear_attention", "linear_attention", "linear_attention", "full_attention"] * 8,
            "hidden_size": 4096,
            "intermediate_size": 12_288,
            "head_dim": 256,
            "num_attention_heads": 16,
            "num_key_value_heads": 4,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 32,
        },
        "vision_config": _VISION_ENCODER
        | {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "out_hidden_size": 4096},
    },
}


def config_of(model: str) -> Any:
    return AutoConfig.for_model(**DIMENSIONS[model])


def expert_bytes(config: Any) -> int:
    """Count one token's routed experts as vLLM reports them: a byte for each choice in each layer."""
    text = config.get_text_config()
    return text.num_hidden_layers * getattr(text, "num_experts_per_tok", 0)
