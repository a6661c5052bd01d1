"""Settings of the GUI agent."""

from dataclasses import dataclass

from clawtree.core.errors import require, require_positive


@dataclass
class GuiSettings:
    profile: str = "qwen-vl"
    """The model's prompts, action syntax and coordinate space: [a shipped profile or a YAML file](gui-agent.md)."""
    history: int = 3
    """The number of screenshots in each prompt, including the current one."""
    max_repeats: int = 3
    """The episode ends once one action has been taken this often on one screen. 0 turns that off."""
    blank: bool = False
    """Show the agent white screens, as an ablation that measures how much of a score comes from seeing."""
    step_rewards: bool = False
    """Process rewards: the judge [rates each step](gui-training.md#step-rewards) of a training episode.
    It needs `judge=URL` and GiGPO."""
    skills: str | None = None
    """A [skill library](assistant.md#skills), or one of its snapshots.
    The skills nearest to a goal go into the prompt."""

    def __post_init__(self) -> None:
        require_positive("gui", self, "history")
        require(
            self.max_repeats == 0 or self.max_repeats > 1,
            f"gui.max_repeats={self.max_repeats} is out of range; give 2 or more, or 0 for no limit",
        )
