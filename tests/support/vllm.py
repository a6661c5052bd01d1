"""vLLM's CPU build, which `make test-slow` installs into an environment of its own."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support.models import VOCABULARY, make_tokenizer

PYTHON = str(Path(sys.prefix) / "vllm/bin/python")
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
}


def servers(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] * (process.cmdline()[1:3] == ["-m", "vllm.entrypoints.cli.main"])
    return found


def save_qwen3_5(folder):
    """As it is published: a text model and a vision tower in one checkpoint."""
    linear = {f"linear_{part}": 128 for part in ("key_head_dim", "value_head_dim")}
    linear |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25}
    rope |= {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
    text = SIZES | linear | {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "rope_parameters": rope}
    text |= {"layer_types": ["linear_attention", "full_attention"], "initializer_range": 0.05}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    torch.manual_seed(0)
    config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder
