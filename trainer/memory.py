"""The memory that a learner worker and an engine need, in bytes, from a model's config alone."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from clawtree.core.errors import listed
from clawtree.trainer.head import CHUNK_ROWS
from clawtree.trainer.model import model_class, without_tower
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.walker import PASS_TOKENS

FLOAT32 = 4


@dataclass(frozen=True)
class ModelSize:
    config: Any
    """The transformers config of the text model."""
    parameters: int
    """Those of the text model. A vision tower is frozen, and counted apart."""
    tower_parameters: int
    linear_layers: tuple[tuple[str, int, int], ...]
    """The name, inputs and outputs of each layer that LoRA can adapt."""

    @classmethod
    def of(cls, config: Any) -> "ModelSize":
        """Count a transformers config's model on the meta device, where it takes no memory."""
        with torch.device("meta"):
            model = model_class(config).from_config(config)
        whole = _count(model)
        model = without_tower(model)
        linear = tuple(
            (path.rpartition(".")[2], module.in_features, module.out_features)
            for path, module in model.named_modules()
            if isinstance(module, nn.Linear) and module is not model.get_output_embeddings()
        )
        return cls(config.get_text_config(), _count(model), whole - _count(model), linear)

    @property
    def kv_width(self) -> int:
        """The numbers in one token's key and value, in one layer."""
        heads = self.config.num_attention_heads
        head_size = getattr(self.config, "head_dim", None) or self.config.hidden_size // heads
        return 2 * (getattr(self.config, "num_key_value_heads", None) or heads) * head_size

    def trained_parameters(self, settings: LearnerSettings) -> int:
        """Count the weights that one network trains: all, or its adapters'."""
        if not settings.lora_rank:
            return self.parameters
        targets = listed(settings.lora_targets or "")
        adapted = (inputs + outputs for name, inputs, outputs in self.linear_layers if not targets or name in targets)
        return settings.lora_rank * sum(adapted)


@dataclass(frozen=True)
class LearnerMemory:
    """One worker's bytes."""

    idle: int
    """Weights, and the optimiser's moments unless they are offloaded. They stay between steps."""
    gradients: int
    activations: int
    """What the open passes keep for their backward runs."""
    transients: int
    """What the running pass needs besides."""

    @property
    def peak(self) -> int:
        return self.idle + self.gradients + self.activations + self.transients


def pass_tokens(settings: LearnerSettings, device: str) -> int:
    return settings.pass_tokens or PASS_TOKENS[device]


def learner_memory(
    model: ModelSize,
    settings: LearnerSettings,
    algorithm: AlgorithmSettings,
    dtype: str,
    *,
    held_tokens: int,
    running_tokens: int,
) -> LearnerMemory:
    """Estimate a step in which the open passes hold `held_tokens`, and the largest pass has `running_tokens`.

    At worst, the planner holds the context and one pass.
    """
    config = model.config
    width = getattr(torch, dtype).itemsize
    networks = 2 if algorithm.name == "ppo" else 1
    trained = model.trained_parameters(settings)
    frozen = networks if settings.lora_rank else int(algorithm.kl > 0)
    weights = (
        networks * trained * FLOAT32 * (1 if settings.offload_optimizer else 3) + frozen * model.parameters * width
    )
    hidden = config.hidden_size
    single = settings.workers == 1
    stream = FLOAT32 if single and not settings.lora_rank else width
    per_token = config.num_hidden_layers * (hidden * stream + model.kv_width * (width + FLOAT32))
    experts = getattr(config, "moe_intermediate_size", 0) * getattr(config, "num_experts_per_tok", 0)
    layer = (16 * hidden + 6 * (experts or getattr(config, "intermediate_size", 4 * hidden))) * width
    if not settings.recompute:
        per_token += config.num_hidden_layers * layer
    cast = trained * width if single and width < FLOAT32 else 0
    return LearnerMemory(
        idle=weights // settings.workers + model.tower_parameters * width,
        gradients=trained * FLOAT32 // settings.workers,
        activations=held_tokens * per_token,
        transients=cast + running_tokens * layer + 3 * CHUNK_ROWS * config.vocab_size * FLOAT32,
    )


def engine_memory(model: ModelSize, dtype: str, tokens: int) -> int:
    """Estimate an engine's weights and a KV cache of `tokens`, over all of its GPUs."""
    cache = model.config.num_hidden_layers * model.kv_width * tokens
    return (model.parameters + model.tower_parameters + cache) * getattr(torch, dtype).itemsize


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
