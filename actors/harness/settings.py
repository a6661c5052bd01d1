"""Settings of the harnesses."""

import math
from dataclasses import dataclass, field

from clawtree.actors.harness.catalogue import HARNESSES, is_file
from clawtree.core.errors import chosen, require, require_positive

FULL_PROFILE_CONTEXT = 32_768
AUTO = "auto"
DEFAULT_HARNESS = "shell"
"""What `auto` stands for, unless the tasks are a table."""
GUI = "gui"
"""The name of the GUI agent. It is no program in a sandbox, so the catalogue does not have it."""
CHAT = "chat"
"""The name of a single model call, which needs no sandbox."""
EXTERNAL = "external"
"""The name for agents that run outside Clawtree, and connect to its port."""


@dataclass
class HarnessSettings:
    name: list[str] = field(default_factory=lambda: [AUTO])
    """[A shipped harness](harnesses.md) or a YAML file, or several as `[a,b]`.
    `auto` is `chat`, which is one model call, for a [table](tables.md), and otherwise `shell`.
    For [tasks on a device](gui-training.md), `shell` gives way to `gui`.
    `external` opens `port` to [agents outside](how-to/outside.md)."""
    weights: list[float] = field(default_factory=list)
    """Each harness's share of the training groups, as `[3,1]`. The default is equal shares."""
    profile: str = "auto"
    """`full`, `small` or `brief`. `auto` is `full` from 32,768 tokens of context, and `small` below."""
    max_turns: int | None = None
    """The most model calls per rollout, which are a GUI agent's steps. The default is the task's own `max_steps`, or
    else 30. A lower `max_steps` always holds."""
    max_tokens: int | None = None
    """The most sampled tokens per rollout."""
    timeout_s: float | None = None
    """The agent's time limit, without its waits for the model. The default is the task's own limit, or else 900."""

    def __post_init__(self) -> None:
        known = [*HARNESSES, GUI, CHAT, EXTERNAL, AUTO, "FILE.yaml"]
        self.name = [name if is_file(name) else chosen("harness", name, known) for name in self.name or [""]]
        require(AUTO not in self.name or len(self.name) == 1, "harness=auto cannot be one of several; name each")
        self.profile = chosen("harness.profile", self.profile, ["auto", "full", "small", "brief"])
        require_positive("harness", self, "max_turns", "max_tokens", "timeout_s")
        valid = len(self.shares) == len(self.name) and all(0 < share < math.inf for share in self.shares)
        require(valid, f"harness.weights={self.weights} does not fit; give one number above 0 for each harness")

    @property
    def shares(self) -> list[float]:
        return self.weights or [1.0] * len(self.name)

    def profile_for(self, context: int) -> str:
        if self.profile != "auto":
            return self.profile
        return "full" if context >= FULL_PROFILE_CONTEXT else "small"
