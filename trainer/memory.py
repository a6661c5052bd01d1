"""The memory that a learner worker and an engine need, in bytes, from a model's config alone.

The factors are counts of the tensors that are alive at a step's peak. CUDA's context, NCCL's buffers and the
allocator's slack come on top. Two cases need more than one might think. One worker without LoRA has its layers'
inputs in float32. And without activation checkpointing, on one worker in bfloat16, each open pass also holds a cast of
any fused experts.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from clawtree.core.kv_size import kv_numbers_per_token
from clawtree.trainer.forest.passes import Pass, PassBudget, traverse
from clawtree.trainer.model.head import CHUNK_ROWS
from clawtree.trainer.model.loading import config_fields, model_class, without_vision_encoder
from clawtree.trainer.model.packing import ATTENTION_LAYERS, PACKABLE_LAYERS
from clawtree.trainer.recurrent.recurrences import SEGMENTS_PER_PASS
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings

FLOAT32 = 4
MAMBA_SIZES = (
    ("mamba_n_heads", "mamba_d_head", "mamba_d_state"),
    ("mamba_num_heads", "mamba_head_dim", "ssm_state_size"),
)
SCAN_SIZES = (("linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"), *MAMBA_SIZES)
"""The names that configs have for the dimensions of a scan's state."""
STATE_COPIES = 5
"""How often a segment's state is held: before and behind it, in a batch, and as the gradients of those."""


@dataclass(frozen=True)
class ModelSize:
    """The dimensions of a model that decide its memory."""

    config: Any
    """The transformers config of the text model."""
    parameters: int
    """The text model's parameters. A vision encoder is frozen, and counted apart."""
    encoder_parameters: int
    embedding_parameters: int
    """The parameters of the embedding and the output head, which are one matrix or two."""
    linear_layers: tuple[tuple[str, int, int], ...]
    """The name, inputs and outputs of each layer that LoRA can adapt."""

    @classmethod
    def of(cls, config: Any) -> "ModelSize":
        """Count a transformers config's model on the meta device, where it takes no memory."""
        with torch.device("meta"):
            model = model_class(config).from_config(config)
        whole = _count(model)
        model = without_vision_encoder(model)
        linear = tuple(
            (path.rpartition(".")[2], module.in_features, module.out_features)
            for path, module in model.named_modules()
            if isinstance(module, nn.Linear) and module is not model.get_output_embeddings()
        )
        embeddings = nn.ModuleList([model.get_input_embeddings(), model.get_output_embeddings()])
        return cls(config.get_text_config(), _count(model), whole - _count(model), _count(embeddings), linear)

    @cached_property
    def head_size(self) -> int:
        """The largest head size of any layer."""
        layers = self.config.per_layer_config
        return max(getattr(each, "head_dim", None) or each.hidden_size // each.num_attention_heads for each in layers)

    @cached_property
    def kv_numbers(self) -> int:
        """The numbers in one token's keys and values, over all layers."""
        return kv_numbers_per_token(config_fields(self.config))

    @property
    def kv_width(self) -> int:
        """The mean of one attention layer's share of `kv_numbers`."""
        return self.kv_numbers // max(self.attention_layers, 1)

    @property
    def experts_per_token(self) -> int:
        return getattr(self.config, "num_experts_per_tok", None) or 0

    @property
    def mlp_width(self) -> int:
        """The inner width of a layer's MLP, or that of all the experts which one token goes to."""
        dense = getattr(self.config, "intermediate_size", None) or 4 * self.config.hidden_size
        return self.experts_per_token * (getattr(self.config, "moe_intermediate_size", None) or dense) or dense

    @property
    def attention_layers(self) -> int:
        """Count the layers that have a KV cache."""
        return sum(kind in (*ATTENTION_LAYERS, "hybrid") for kind in self._layer_kinds)

    @property
    def _layer_kinds(self) -> list[str]:
        return getattr(self.config, "layer_types", None) or ["full_attention"] * self.config.num_hidden_layers

    @property
    def scan_state(self) -> int:
        """Count the numbers in one layer's state of Gated DeltaNet or Mamba2."""
        return max(math.prod(getattr(self.config, name, 0) for name in names) for names in SCAN_SIZES)

    @property
    def mamba_width(self) -> int:
        """Count the numbers that transformers' code for Mamba2 holds of one token. It scores a chunk's pairs."""
        chunk = getattr(self.config, "mamba_chunk_size", None) or getattr(self.config, "chunk_size", 0)
        sizes = ([getattr(self.config, name, 0) for name in names] for names in MAMBA_SIZES)
        return max(heads * (8 * chunk + 16 * head_size + 6 * state) for heads, head_size, state in sizes)

    @property
    def trains_on_chains(self) -> bool:
        """Whether the config shows that the forest cannot train it, so that each path is one pass."""
        return not set(self._layer_kinds) <= set(PACKABLE_LAYERS)

    def trained_parameters(self, settings: LearnerSettings) -> int:
        """Count the weights that one network trains: all, or its adapters'."""
        if not settings.lora_rank:
            return self.parameters
        targets = settings.lora_targets
        adapted = (inputs + outputs for name, inputs, outputs in self.linear_layers if not targets or name in targets)
        return settings.lora_rank * sum(adapted)


@dataclass(frozen=True)
class LearnerMemory:
    """The bytes that one learner worker needs."""

    idle: int
    """Weights, and the optimiser's moments unless they are offloaded. They stay between steps."""
    gradients: int
    activations: int
    """What the open passes keep for their backward runs."""
    transients: int
    """What the running pass needs besides."""
    on_host: int
    """What the offloaded passes keep in the host's memory."""

    @property
    def peak(self) -> int:
        return self.idle + self.gradients + self.activations + self.transients


@dataclass(frozen=True)
class Load:
    """The tokens on one worker while a pass runs backward."""

    held_tokens: int
    """The tokens of the open passes that are on the device, each of which keeps its layers' inputs."""
    kept_tokens: int
    """The tokens that lower passes attend to, and that so also keep keys, values and their gradients."""
    running_tokens: int
    """The tokens of the pass itself."""
    offloaded_tokens: int = 0
    """The tokens of the open passes that wait on the host, and visit the device one layer at a time."""


def worst_load(model: ModelSize, context: int, budget: PassBudget) -> Load:
    """Bound any batch: the planner holds the longest path and one pass, and leaves half a pass for the leaves."""
    if model.trains_on_chains:
        return Load(held_tokens=context, kept_tokens=0, running_tokens=context)
    size = budget.pass_tokens
    kept = context + size // 2
    if budget.resident_tokens is None or budget.resident_tokens >= kept:
        return Load(held_tokens=context + size, kept_tokens=kept, running_tokens=size)
    resident = budget.resident_tokens
    # Passes stay whole, so nearly one more may have to leave.
    return Load(resident + size, resident, size, offloaded_tokens=min(kept - resident + size, kept))


def planned_loads(plan: Sequence[Pass], budget: PassBudget) -> Iterator[Load]:
    """Yield the load of each pass in one worker's plan. An empty one adds nothing to its parent's."""
    stack = [Load(0, 0, 0)]
    for current, forward in traverse(plan):
        if not forward:
            stack.pop()
            continue
        rows = len(current.rows)
        resident = stack[-1].kept_tokens
        offloaded = stack[-1].offloaded_tokens
        if not current.rows_below():
            stack.append(Load(resident + rows, resident, rows, offloaded))
        elif budget.offloads(rows, resident):
            stack.append(Load(resident, resident, rows, offloaded + rows))
        else:
            stack.append(Load(resident + rows, resident + rows, rows, offloaded))
        if rows:
            yield stack[-1]


def learner_memory(
    model: ModelSize,
    settings: LearnerSettings,
    algorithm: AlgorithmSettings,
    dtype: str,
    load: Load,
    teacher: ModelSize | None = None,
) -> LearnerMemory:
    """Estimate one worker under a load."""
    width = getattr(torch, dtype).itemsize
    trained = model.trained_parameters(settings)
    networks = 2 if algorithm.load().critic else 1
    references = 1 if algorithm.kl > 0 else 0
    frozen = networks if settings.lora_rank else references  # LoRA's base weights also serve as the reference model.
    copies = 1 if settings.offload_optimizer else 3
    weights = networks * trained * copies * FLOAT32 + frozen * model.parameters * width
    step = _Step(model, settings, width)
    memory = LearnerMemory(
        idle=weights // settings.workers + model.encoder_parameters * width,
        gradients=trained * FLOAT32 // settings.workers,
        activations=step.activations(load),
        transients=step.transients(load),
        on_host=step.activations(Load(load.offloaded_tokens, load.offloaded_tokens, 0)),
    )
    return _with_teacher(memory, teacher, settings.workers, width, load) if teacher else memory


def _with_teacher(memory: LearnerMemory, teacher: ModelSize, workers: int, width: int, load: Load) -> LearnerMemory:
    """Add a teacher's weights. It scores a batch before the policy has gradients or activations, in their room."""
    config = teacher.config
    weights = (teacher.parameters // workers + teacher.encoder_parameters) * width
    keys_and_values = (load.kept_tokens * teacher.kv_numbers + load.offloaded_tokens * teacher.kv_width) * width
    in_layer = load.running_tokens * (3 * teacher.mlp_width * width + 8 * config.hidden_size * FLOAT32)
    in_head = 3 * min(CHUNK_ROWS, load.running_tokens) * config.vocab_size * FLOAT32
    layer = (teacher.parameters - teacher.embedding_parameters) // config.num_hidden_layers
    gathered = (teacher.embedding_parameters + 2 * layer) * width if workers > 1 else 0
    scoring = keys_and_values + gathered + max(in_layer, in_head)
    return replace(
        memory,
        idle=memory.idle + weights,
        transients=max(memory.transients, scoring - memory.gradients - memory.activations),
        on_host=max(memory.on_host, load.offloaded_tokens * teacher.kv_numbers * width),
    )


class _Step:
    """What a forward and backward run allocate. `width` is the bytes of a number in the computation's dtype."""

    def __init__(self, model: ModelSize, settings: LearnerSettings, width: int) -> None:
        self._model = model
        self._settings = settings
        self._width = width
        self._sharded = settings.workers > 1
        # FSDP casts all weights. Under autocast alone, a trained embedding leaves the residual stream in float32.
        self._stream_width = width if self._sharded or settings.lora_rank else FLOAT32

    def activations(self, load: Load) -> int:
        """Count the bytes that the open passes keep for their backward runs."""
        config = self._model.config
        per_layer = config.hidden_size * self._stream_width if self._settings.recompute else self._saved_in_layer()
        final_norm_and_head = config.hidden_size * (FLOAT32 + 2 * self._stream_width)
        rotary = 2 * self._model.head_size * self._stream_width
        held = load.held_tokens * (config.num_hidden_layers * per_layer + final_norm_and_head + rotary)
        return held + load.kept_tokens * self._model.kv_numbers * (self._width + FLOAT32)

    def transients(self, load: Load) -> int:
        """Count the bytes that the running pass needs besides.

        A backward run goes through the head, each layer and the embedding in turn, so the largest of the three counts.
        """
        model = self._model
        trains_all = not self._settings.lora_rank
        matrix = model.config.vocab_size * model.config.hidden_size
        layer = (model.parameters - model.embedding_parameters) // model.config.num_hidden_layers
        trained_matrix = matrix if trains_all else 0
        trained_layer = layer if trains_all else 0
        head_gradient = trained_matrix * self._width
        layer_gradient = trained_layer * (self._width + FLOAT32)
        per_token = 2 * model.mlp_width * self._width
        if self._settings.recompute:
            per_token += self._saved_in_layer()
        logits = min(CHUNK_ROWS, load.running_tokens) * model.config.vocab_size * FLOAT32

        in_head = 3 * logits + 3 * head_gradient
        in_layer = load.running_tokens * per_token + head_gradient + layer_gradient
        in_layer += min(SEGMENTS_PER_PASS, load.running_tokens // 4) * model.scan_state * STATE_COPIES * FLOAT32
        in_layer += load.offloaded_tokens * model.kv_width * (self._width + FLOAT32)
        if not self._sharded:
            in_embedding = head_gradient + trained_matrix * FLOAT32
            return self._autocast_copy() + max(in_head, in_layer, in_embedding)
        gathered = (model.embedding_parameters + 2 * layer) * self._width  # The next layer is fetched ahead.
        reduced = model.embedding_parameters * (self._width + FLOAT32 + FLOAT32 / self._settings.workers)
        return max(gathered + in_head, gathered + in_layer, int(reduced) if trains_all else 0)

    def _autocast_copy(self) -> int:
        """Count the bytes of autocast's copy of the trained linear layers, which it keeps for the whole step."""
        if self._width == FLOAT32:
            return 0
        if self._settings.lora_rank:
            return self._model.trained_parameters(self._settings) * self._width
        head = self._model.config.vocab_size * self._model.config.hidden_size
        return (head + sum(inputs * outputs for _, inputs, outputs in self._model.linear_layers)) * self._width

    def _saved_in_layer(self) -> int:
        """Count the bytes that a layer's forward run saves of one token."""
        config = self._model.config
        norms = config.hidden_size * (3 * FLOAT32 + 4 * self._stream_width)
        queries_and_keys = config.num_attention_heads * self._model.head_size + self._model.kv_width // 2
        attention = queries_and_keys * (FLOAT32 + 3 * self._width)
        # This is transformers' reference code for linear attention, which takes more than its optional kernels.
        linear_values = getattr(config, "linear_num_value_heads", 0) * getattr(config, "linear_value_head_dim", 0)
        linear_attention = 24 * linear_values * FLOAT32
        linear_attention += self._model.mamba_width * FLOAT32
        mlp = (4 * self._model.mlp_width + 5 * self._model.experts_per_token * config.hidden_size) * self._width
        adapters = 0
        if self._settings.lora_rank and self._width < FLOAT32:  # An adapter casts its input to float32 and back.
            adapters = (self._model.mlp_width + 2 * config.hidden_size) * (FLOAT32 + self._width)
        return norms + max(attention, linear_attention) + mlp + adapters


def engine_memory(model: ModelSize, dtype: str, tokens: int) -> int:
    """Estimate an engine's weights and a KV cache of `tokens`, over all of its GPUs."""
    cache = model.kv_numbers * tokens
    return (model.parameters + model.encoder_parameters + cache) * getattr(torch, dtype).itemsize


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
