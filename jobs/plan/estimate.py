"""What a training run will need of memory and disk, from its settings and the model's config.json alone."""

from dataclasses import dataclass
from pathlib import Path

from transformers import AutoConfig

from clawtree.actors.model_files.local import fetch_model
from clawtree.jobs.config.settings import Settings
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.memory import ModelSize, engine_memory, learner_memory, worst_load
from clawtree.trainer.pass_budget import choose_budget

CHECKPOINT_BYTES_PER_WEIGHT = 12
"""A float32 weight and its two moments."""
GPU_BYTES = 79 * 2**30
"""What is free on a card of 80 GB, for which the estimate is made unless `learner.memory_gb` says otherwise."""


@dataclass(frozen=True)
class Estimate:
    """A run's needs. Memory is for one GPU, or without GPUs for one process."""

    parameters: int
    learner_gb: float
    """The peak of the worst batch, with what a colocated engine leaves on the GPU while it sleeps."""
    learner_host_gb: float
    """What a learner worker keeps of the longest path in the host's memory."""
    pass_tokens: int
    learner_idle_gb: float
    """What a learner worker holds between steps, when its gradients are freed."""
    engine_gb: float
    """The weights, and one request of full length."""
    checkpoint_gb: float
    disk_gb: float
    """The kept checkpoints, and one that is being written."""


def estimate(model: Path, settings: Settings, context: int, dtype: str, device: str = "cuda") -> Estimate:
    """Estimate the worst batch that fits the context."""
    size = ModelSize.of(AutoConfig.from_pretrained(model))
    budget = expected_budget(size, settings, context, dtype, device)
    load = worst_load(size, context, budget)
    learner = learner_memory(size, settings.learner, settings.algorithm, dtype, load, _teacher_size(settings))
    networks = 2 if settings.algorithm.load().critic else 1
    checkpoint = networks * size.trained_parameters(settings.learner) * CHECKPOINT_BYTES_PER_WEIGHT
    kept = settings.run.keep_checkpoints + (settings.run.keep_best if settings.tasks.has_heldout else 0)
    return Estimate(
        parameters=size.parameters,
        learner_gb=_gb(learner.peak + sleeping_engine_bytes(settings)),
        learner_host_gb=_gb(learner.on_host),
        pass_tokens=budget.pass_tokens,
        learner_idle_gb=_gb(learner.idle),
        engine_gb=_gb(engine_memory(size, dtype, context) / settings.engine.tensor_parallel),
        checkpoint_gb=_gb(checkpoint),
        disk_gb=_gb(checkpoint * (kept + 1)),
    )


def expected_budget(size: ModelSize, settings: Settings, context: int, dtype: str, device: str) -> PassBudget:
    """Return the passes that the learner would choose."""
    gpu_bytes = GPU_BYTES - sleeping_engine_bytes(settings) if device == "cuda" else None
    return choose_budget(
        size,
        settings.learner,
        settings.algorithm,
        device=device,
        dtype=dtype,
        context=context,
        gpu_bytes=gpu_bytes,
        teacher=_teacher_size(settings),
    )


def _teacher_size(settings: Settings) -> ModelSize | None:
    teacher = settings.algorithm.teacher
    return ModelSize.of(AutoConfig.from_pretrained(fetch_model(teacher, weights=False))) if teacher else None


def sleeping_engine_bytes(settings: Settings) -> float:
    return settings.engine.kind.sleeping_gpu_bytes if settings.engine.colocate == "true" else 0


def _gb(size: float) -> float:
    return round(size / 1e9, 3)
