"""The assistant's own options, beside the settings that it shares with training."""

import math
from dataclasses import dataclass
from pathlib import Path

from clawtree.core.errors import chosen, require

DEVICES = ("android", "harmony", "ios", "browser", "desktop")


@dataclass
class Options:
    """The command-line options of `assistant run` and `assistant serve`."""

    device: str | None = None
    """The default is what `open` or `practice` needs, or else `android`."""
    open: str | None = None
    practice: str | None = None
    shortcuts: Path | None = None
    record: Path | None = None
    answer_timeout_s: float = 600
    trust_unlabelled: bool = False

    def __post_init__(self) -> None:
        self.device = self.device and chosen("--device", self.device, DEVICES)
        require(not (self.open and self.practice), "--open and --practice both choose the start; keep one")
        require(
            0 < self.answer_timeout_s < math.inf,
            f"--patience {self.answer_timeout_s} is out of range; give seconds above 0",
        )
