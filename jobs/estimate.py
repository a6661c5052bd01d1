"""What a training run will need of memory and disk, from its settings and the model's headers alone."""

import math
from dataclasses import dataclass
from pathlib import Path

from clawtree.actors.models import read_config, weight_shapes
from clawtree.core.errors import listed
from clawtree.jobs.settings import Settings


@dataclass(frozen=True)
class Estimate:
    """Memory is for one GPU, or without GPUs for one process."""

    parameters: int
    learner_gb: float
    engine_gb: float
    """With one request of full length."""
    checkpoint_gb: float
    disk_gb: float
    """The kept checkpoints, and one that is being written."""


def estimate(model: Path, settings: Settings, context: int, dtype: str) -> Estimate:
    learner, shapes = settings.learner, weight_shapes(model)
    config = read_config(model)
    config = config.get("text_config") or config
    width = 4 if dtype == "float32" else 2
    parameters = sum(math.prod(shape) for name, shape in shapes.items() if "visual." not in name)
    networks = 2 if settings.algorithm.name == "ppo" else 1
    trained = networks * (_adapter_parameters(shapes, settings) if learner.lora_rank else parameters)
    frozen = networks if learner.lora_rank else int(settings.algorithm.kl > 0)
    weights = trained * (8 if learner.offload_optimizer else 16) + frozen * parameters * width

    hidden, layers, heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
    keys_and_values = 2 * (config.get("num_key_value_heads") or heads) * (config.get("head_dim") or hidden // heads)
    # Each layer's input, and its keys and values with their float32 gradients.
    per_token = hidden * width + keys_and_values * (width + 4)
    if not learner.recompute:
        experts = config.get("moe_intermediate_size", 0) * config.get("num_experts_per_tok", 0)
        per_token += (10 * hidden + 4 * (experts or config.get("intermediate_size", 4 * hidden))) * width

    kept = settings.run.keep_checkpoints + (settings.run.keep_best if settings.tasks.heldout else 0)
    return Estimate(
        parameters,
        _gb(weights / learner.workers + layers * context * per_token),
        _gb((parameters + layers * context * keys_and_values) * width / settings.engine.tensor_parallel),
        _gb(trained * 12),
        _gb(trained * 12 * (kept + 1)),
    )


def _adapter_parameters(shapes: dict[str, list[int]], settings: Settings) -> int:
    targets = tuple(f".{target}.weight" for target in listed(settings.learner.lora_targets or "")) or (".weight",)
    linear = (name for name, shape in shapes.items() if len(shape) == 2 and ".layers." in name)
    adapted = (name for name in linear if name.endswith(targets) and ".experts." not in name)
    return (settings.learner.lora_rank or 0) * sum(sum(shapes[name]) for name in adapted)


def _gb(size: float) -> float:
    return round(size / 1e9, 3)
