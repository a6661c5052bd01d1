"""What the driver tells the learner, and what it hears back. Nothing here imports PyTorch."""

from dataclasses import dataclass, field
from pathlib import Path

from clawtree.actors.engine.kinds import DEFAULT_ENGINE, ENGINES, EngineKind
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import Compute
from clawtree.core.registry import Entry
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings


@dataclass(frozen=True)
class LearnerPlan:
    """Everything that the learner and its workers are built from."""

    model: str
    algorithm: AlgorithmSettings
    settings: LearnerSettings
    temperature: float
    seed: int
    compute: Compute
    run_dir: Path
    resume: Checkpoint | None
    engine: Entry[EngineKind] = field(default_factory=lambda: ENGINES.entry(DEFAULT_ENGINE))
    context: int | None = None
    transfer: str = "ray"
    """How weights reach the engines: `ray`, `nccl`, or `auto`, which is NCCL unless the engines' version differs."""
    colocated: bool = False
    """Whether the engines take turns with the learner, and sleep through each step."""
    teacher: ModelSource | None = None
    steps: int = 1
    """The step at which the learning rate's schedule ends."""


@dataclass(frozen=True)
class ModelFacts:
    """What the workers know of the model once they have loaded it."""

    vocabulary: int
    fallback_reason: str | None
    lacks_gpu_kernels: bool
    budget: PassBudget
    adapter_config: str | None
    """The text of the adapter's config, if the engines are sent an adapter."""
