"""Settings of `collect` and `sft`."""

from dataclasses import dataclass, field

from clawtree.core.errors import require, require_positive
from clawtree.core.settings import OnResume, setting


@dataclass
class CollectSettings:
    replay: bool = setting(False, OnResume.FIXED)
    """Use the tasks' [reference solutions](fine-tuning.md#replaying-solutions) as the teacher, in place of a model."""
    min_score: float | None = None
    """Rejection sampling: rollouts that score less than this are neither exported nor fine-tuned on.
    The default is 0.5, or for `sft` the collection's own. A run of `serve` with no rewards is taken whole."""


@dataclass
class SftSettings:
    data: list[str] = field(default_factory=list)
    """A run of `collect` or `serve`, or a [chat file](fine-tuning.md#chat-files), or several as `[a,b]`."""
    columns: str | None = None
    """Other names for [a chat file's columns](fine-tuning.md#other-columns), as `solution:response,notes:ignore`."""
    epochs: int = 3
    """The number of epochs over the data."""
    batch_size: int = setting(128, OnResume.FIXED)
    """The most conversations in one step."""
    lr: float = 1e-5
    """The learning rate at its peak. It takes the place of `learner.lr`."""
    warmup: float = 0.03
    """The share of the steps in the linear warm-up. Cosine decay then takes the learning rate down to a tenth."""

    def __post_init__(self) -> None:
        require_positive("sft", self, "epochs", "batch_size", "lr")
        require(0 <= self.warmup < 1, f"sft.warmup={self.warmup} is out of range; give a share from 0 to below 1")
