"""Small random models, and a tokenizer that needs no download."""

import json

import torch
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t | tojson }}\n{% endfor %}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    '{% for c in m.tool_calls or [] %}<tool_call>\n{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
END = 1
VOCABULARY = 320
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 8192,
    "initializer_range": 0.2,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": END,
    "pad_token_id": None,
}
ARCHITECTURES = {
    "llama": {},
    "qwen3": {"tie_word_embeddings": False, "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3_moe": {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "norm_topk_prob": True},
    "mistral": {"sliding_window": 3},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], **_LINEAR},
}
_ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 5}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_n_groups": 2, "mamba_chunk_size": 16}
_SHARED_EXPERT = ARCHITECTURES["qwen3_moe"] | {"shared_expert_intermediate_size": 16}
FAMILIES = {
    "qwen3_5_moe_text": ARCHITECTURES["qwen3_5_text"] | _SHARED_EXPERT,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "gpt_oss": _ALTERNATING | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gemma2": _ALTERNATING | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": _ALTERNATING,
}
"""Further families, each with a layer of its own kind."""
RARER_FAMILIES = {
    "qwen3_next": ARCHITECTURES["qwen3_5_text"] | _SHARED_EXPERT,
    "olmo_hybrid": ARCHITECTURES["qwen3_5_text"],
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 64},
    "granitemoehybrid": _MAMBA | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 16},
    "nemotron_h": {"hybrid_override_pattern": "M*-", "mamba_num_heads": 4, "mamba_head_dim": 16, "n_groups": 2},
}


def make_tokenizer(template=CHATML):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 2,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    text = "the user and the assistant run a command in the shell, then read another file from this system folder"
    tokenizer.train_from_iterator([text + " hello there, working with everything"], trainer)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<tool_call>", "</tool_call>")])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=template)


def save_model(folder, kind="llama", dtype=torch.float32, **changes):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | changes)).to(dtype).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


def plain_logprobs(model, tokens, count, temperature=1.0):
    """Of the last `count` tokens, from transformers alone."""
    row = torch.tensor([list(tokens)], device=model.device)
    logprobs = (model(row).logits[0, -count - 1 : -1].float() / temperature).log_softmax(-1)
    return logprobs.gather(1, row[0, -count:, None])[:, 0]


_VISION_TOKENS = {
    "idefics3": ["<image>", "<fake_token_around_image>", "<global-img>"],
    "smolvlm": ["<image>", "<fake_token_around_image>"],
    "qwen": ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"],
}
_WITH_PARTS = CHATML.replace(
    "{{ m.content }}",
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text if p.type == 'text' else 'MARKER' }}{% endfor %}{% endif %}",
)


def save_vision_model(folder, kind="idefics3", tied=False):
    """With the files of a published one. `kind` is any of those in `core.records.image_layout`.

    As in the family's larger models, `smolvlm` has no token for its tag, and a square that is not whole tokens.
    """
    square = kind in ("idefics3", "smolvlm")
    marker = "<image>" if square else "<|vision_start|><|image_pad|><|vision_end|>"
    tokenizer = make_tokenizer(_WITH_PARTS.replace("MARKER", marker))
    tokenizer.add_special_tokens({"additional_special_tokens": _VISION_TOKENS[kind if square else "qwen"]})
    text = {
        **SIZES,
        "vocab_size": len(tokenizer),
        "tie_word_embeddings": tied,
        "pad_token_id": 0,
        "hidden_size": 128,
        "head_dim": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "initializer_range": 0.1,
    }
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    if square:
        tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = {"text_config": text | {"model_type": "llama"}, "scale_factor": 2, "pad_token_id": 0}
        side, family = (32, "Idefics3") if kind == "idefics3" else (34, "SmolVLM")
        config["vision_config"] = tower | {"image_size": side, "patch_size": 4, "initializer_range": 0.2}
        processor |= {"image_processor_type": f"{family}ImageProcessor", "processor_class": f"{family}Processor"}
        processor |= {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": side}}
        processor |= {"do_image_splitting": True}
    else:
        tower = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 1, "out_hidden_size": 128}
        tower |= {"patch_size": 16, "initializer_range": 0.2, "num_position_embeddings": 16}
        tower |= {"deepstack_visual_indexes": [0, 1]} if "3_vl" in kind else {}
        rope = {
            "rope_type": "default",
            "rope_theta": 100.0,
            "mrope_section": [12, 10, 10],
            "partial_rotary_factor": 1.0,
        }
        rope |= {} if kind == "qwen2_5_vl" else {"mrope_interleaved": True}
        own = ARCHITECTURES["qwen3_5_text"] if "qwen3_5" in kind else {}
        own = own | (ARCHITECTURES["qwen3_moe"] | {"shared_expert_intermediate_size": 16} if "moe" in kind else {})
        config = {"text_config": text | own | {"rope_parameters": rope}, "vision_config": tower}
        names = ["vision_start_token_id", "vision_end_token_id", "video_token_id"]
        config |= {name: VOCABULARY + 1 + index for index, name in enumerate(names)}
        processor |= {"image_processor_type": "Qwen2VLImageProcessor", "processor_class": "Qwen3VLProcessor"}
        processor |= {"size": {"shortest_edge": 1024, "longest_edge": 32768}, "patch_size": 16, "merge_size": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, image_token_id=VOCABULARY, tie_word_embeddings=tied, **config)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    if kind == "qwen3_vl_moe":
        stored = load_file(path := folder / "model.safetensors")
        save_file(
            {name: (each.mT if ".experts." in name else each).contiguous() for name, each in stored.items()}, path
        )
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    if square:
        whole = {"image_seq_len": 16, "processor_class": processor["processor_class"]}
        (folder / "processor_config.json").write_text(json.dumps(whole))
    return folder
