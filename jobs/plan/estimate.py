"""What a training run will need of memory and disk, from its settings and the model's config.json alone."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from transformers import AutoConfig

from clawtree.jobs.config.settings import Settings
from clawtree.trainer.memory import Load, ModelSize, engine_memory, learner_memory, pass_tokens, worst_load

CHECKPOINT_BYTES_PER_WEIGHT = 12
"""A float32 weight and its two moments."""


@dataclass(frozen=True)
class Estimate:
    """A run's needs. Memory is for one GPU, or without GPUs for one process."""

    parameters: int
    learner_gb: float
    """The peak of the worst batch, with what a colocated engine leaves on the GPU while it sleeps."""
    learner_idle_gb: float
    """What a learner worker holds between steps, when its gradients are freed."""
    engine_gb: float
    """The weights, and one request of full length."""
    checkpoint_gb: float
    disk_gb: float
    """The kept checkpoints, and one that is being written."""


def estimate(
    model: Path, settings: Settings, context: int, dtype: str, device: str = "cuda", loads: Collection[Load] = ()
) -> Estimate:
    """Estimate the worst batch that fits the context, or else the one whose passes have these `loads`."""
    size = ModelSize.of(AutoConfig.from_pretrained(model))
    loads = loads or [worst_load(size, context, pass_tokens(settings.learner, device))]
    passes = (learner_memory(size, settings.learner, settings.algorithm, dtype, **asdict(load)) for load in loads)
    learner = max(passes, key=lambda memory: memory.peak)
    sleeping_engine = settings.engine.kind.sleeping_gpu_bytes if settings.engine.colocate == "true" else 0
    networks = 2 if settings.algorithm.load().critic else 1
    checkpoint = networks * size.trained_parameters(settings.learner) * CHECKPOINT_BYTES_PER_WEIGHT
    kept = settings.run.keep_checkpoints + (settings.run.keep_best if settings.tasks.heldout else 0)
    return Estimate(
        parameters=size.parameters,
        learner_gb=_gb(learner.peak + sleeping_engine),
        learner_idle_gb=_gb(learner.idle),
        engine_gb=_gb(engine_memory(size, dtype, context) / settings.engine.tensor_parallel),
        checkpoint_gb=_gb(checkpoint),
        disk_gb=_gb(checkpoint * (kept + 1)),
    )


def _gb(size: float) -> float:
    return round(size / 1e9, 3)
