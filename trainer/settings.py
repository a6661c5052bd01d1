"""Settings of the policy update."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

from clawtree.core.errors import chosen, require, require_positive
from clawtree.core.plugins import Plugin, names_plugin, read_plugin
from clawtree.core.records.rollout import Label
from clawtree.core.settings import OnResume, setting
from clawtree.core.storage.disk import user_path


@dataclass
class AlgorithmSettings:
    name: str = setting("grpo", OnResume.FIXED)
    """`grpo`, `gspo`, `gigpo`, `ppo` or your own `file.py:name`: see [the learner](learner.md#algorithms)."""
    group_size: int = 8
    """Rollouts of each (task, harness) pair."""
    groups_per_step: int = 8
    """Groups in each step's batch."""
    max_staleness: int = 1
    """A trained token is at most this many policy versions old. 0 is synchronous."""
    labels: list[str] = field(default_factory=lambda: ["main"])
    """The calls to train on, as `[main,subagent]`: any of `main`, `subagent`, `summary`, `side` and `abandoned`."""
    max_leaves: int | None = None
    """A rollout whose call tree has more leaves is left out of its group. In OpenClaw, every turn is a leaf."""
    average: str = "rollout"
    """`rollout` averages the loss within each rollout first; `token` weighs all tokens alike."""
    standardise: bool = True
    """Whether GRPO, GSPO and GiGPO divide advantages by their group's deviation."""
    discount: float = 0.95
    """[GiGPO](learner.md#gigpo)'s discount per turn."""
    turn_weight: float = 1.0
    """The weight of GiGPO's turn advantage beside the rollout's."""
    baseline: str = "rollouts"
    """What GiGPO's mean score is taken over: `rollouts`, or `turns` as in ClawGUI, where a long rollout weighs more."""
    invalid_penalty: float = 0.1
    """What GiGPO takes from a GUI agent's step whose action could not be read, or was refused."""
    replace_flat: int = 0
    """In each step, up to this many groups whose scores are all equal are replaced by new ones, unless a GUI agent's
    steps still give them a gradient. Not for PPO."""
    value_warmup: int = 10
    """PPO's first steps, in which only the critic learns."""
    clip_low: float | None = None
    """The ratio to the policy at the start of the step is clipped below at 1 minus this.
    The default is 0.2, and 0.0003 for GSPO."""
    clip_high: float | None = None
    """That ratio is clipped above at 1 plus this. The default is 0.28, and 0.0004 for GSPO."""
    importance_cap: float = 2.0
    """The upper bound on the weight that corrects for the sampler's older policy."""
    kl: float = 0.0
    """The weight of the KL penalty towards the starting model.
    Except with LoRA, a frozen copy of that is then held."""

    def __post_init__(self) -> None:
        if names_plugin(self.name):
            path, _, function = self.name.rpartition(":")
            self.name = f"{user_path(path).resolve()}:{function}"
        else:
            self.name = chosen("algorithm", self.name, ["grpo", "gspo", "gigpo", "ppo", "FILE.py:NAME"])
        self.labels = [chosen("algorithm.labels", label, get_args(Label)) for label in self.labels or [""]]
        self.average = chosen("algorithm.average", self.average, ["rollout", "token"])
        self.baseline = chosen("algorithm.baseline", self.baseline, ["rollouts", "turns"])
        require(0 < self.discount <= 1, f"algorithm.discount={self.discount} is out of range; give one in (0, 1]")
        require_positive("algorithm", self, "groups_per_step", "max_leaves", "clip_low", "clip_high", "importance_cap")
        require(
            self.group_size >= self.min_group,
            f"algorithm.group_size={self.group_size} is too small for {self.name}; give {self.min_group} or more",
        )
        for name in ("max_staleness", "kl", "replace_flat", "value_warmup", "turn_weight", "invalid_penalty"):
            require(getattr(self, name) >= 0, f"algorithm.{name}={getattr(self, name)} is negative; give 0 or more")
        require(
            self.name != "ppo" or not self.replace_flat,
            "algorithm.replace_flat would hide equal scores from PPO's critic, which learns from them; set it to 0",
        )

    @cached_property
    def plugin(self) -> Plugin | None:
        """Once it is read, it travels with the settings."""
        return read_plugin(self.name) if names_plugin(self.name) else None

    @property
    def needs_anchors(self) -> bool:
        return self.name == "gigpo"

    @property
    def min_group(self) -> int:
        """Without a critic, the baseline comes from the group."""
        return 1 if self.name == "ppo" else 2


@dataclass
class LearnerSettings:
    lr: float = 1e-6
    """AdamW's learning rate, which is constant."""
    critic_lr: float = 1e-5
    """The learning rate of PPO's critic."""
    beta1: float = 0.9
    """AdamW's first beta."""
    beta2: float = 0.98
    """AdamW's second beta."""
    weight_decay: float = 0.0
    """AdamW's weight decay."""
    max_grad_norm: float = 1.0
    """The gradient is clipped to this norm."""
    minibatches: int = 1
    """Optimiser updates per step, each on whole groups, so at most `algorithm.groups_per_step`.
    Clipping acts from the second one."""
    epochs: int = 1
    """Times that a step goes over its minibatches."""
    pass_tokens: int | None = None
    """The most tokens in one pass over the forest. The default is 4,096 on a CPU and 16,384 on a GPU."""
    recompute: bool = True
    """Recompute each layer's activations in the backward pass, which saves most of their memory."""
    workers: int = 1
    """Processes that the model is sharded over, with one GPU each."""
    offload_optimizer: bool = False
    """Keep AdamW's moments in the host's memory."""
    lora_rank: int | None = setting(None, OnResume.FIXED)
    """Train low-rank adapters of this rank in place of all weights."""
    lora_alpha: int = setting(32, OnResume.FIXED)
    """An adapter's output is scaled by this over its rank."""
    lora_targets: list[str] = setting([], OnResume.FIXED)
    """The linear layers to adapt, as `[q_proj,v_proj]`. The default is all but the output head."""
    replay_experts: bool = True
    """In a mixture of experts, send each token to the experts that the engine chose for it."""
    max_logprob_gap: float | None = None
    """The run stops when engine and learner differ by more. The default is 0.001 in float32 and 0.25 in bfloat16."""

    def __post_init__(self) -> None:
        require_positive("learner", self, "lr", "critic_lr", "max_grad_norm", "minibatches", "epochs", "pass_tokens")
        require_positive("learner", self, "workers", "lora_rank", "lora_alpha", "max_logprob_gap")
        self.lora_targets = sorted({target.lower() for target in self.lora_targets})
        require(
            self.lora_rank or not self.lora_targets, "learner.lora_targets needs adapters; add learner.lora_rank=16"
        )
        require(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "learner.beta1 and learner.beta2 must lie in [0, 1)")
        require(self.weight_decay >= 0, f"learner.weight_decay={self.weight_decay} is negative; give 0 or more")
