"""Settings of the policy update."""

from dataclasses import dataclass
from typing import get_args

from clawtree.core.errors import chosen, listed, require, require_positive
from clawtree.core.records import Label


@dataclass
class AlgorithmSettings:
    name: str = "grpo"
    group_size: int = 8
    """Rollouts of each (task, harness) pair."""
    groups_per_step: int = 8
    max_staleness: int = 1
    """A trained token is at most this many policy versions old. 0 is synchronous."""
    labels: str = "main"
    """The calls to train on, as `[main,subagent]`: any of `main`, `subagent`, `summary`, `side` and `abandoned`."""
    max_leaves: int | None = None
    """A rollout whose call tree has more leaves is left out of its group. In OpenClaw, every turn is a leaf."""
    average: str = "rollout"
    """`rollout` averages the loss within each rollout first; `token` weighs all tokens alike."""
    clip_low: float = 0.2
    clip_high: float = 0.28
    """The ratio to the policy at the start of the step is clipped to [1 - clip_low, 1 + clip_high]."""
    importance_cap: float = 2.0
    """The upper bound on the weight that corrects for the sampler's older policy."""
    kl: float = 0.0
    """The weight of the KL penalty towards the starting model, of which a frozen copy is then held."""

    def __post_init__(self) -> None:
        self.name = chosen("algorithm", self.name, ["grpo"])
        self.labels = ",".join(
            chosen("algorithm.labels", label, get_args(Label)) for label in listed(self.labels) or [""]
        )
        self.average = chosen("algorithm.average", self.average, ["rollout", "token"])
        require_positive("algorithm", self, "groups_per_step", "max_leaves", "clip_low", "clip_high", "importance_cap")
        require(self.group_size >= 2, f"algorithm.group_size={self.group_size} has no baseline; give 2 or more")
        require(self.max_staleness >= 0, f"algorithm.max_staleness={self.max_staleness} is negative; give 0 or more")
        require(self.kl >= 0, f"algorithm.kl={self.kl} is negative; give 0 or more")


@dataclass
class LearnerSettings:
    lr: float = 1e-6
    beta1: float = 0.9
    beta2: float = 0.98
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    minibatches: int = 1
    """Optimiser updates per step, each on whole groups. Clipping acts from the second one."""
    recompute: bool = True
    """Recompute each layer's activations in the backward pass, which saves most of their memory."""
    max_logprob_gap: float | None = None
    """The run stops when engine and learner differ by more. The default is 0.001 in float32 and 0.25 in bfloat16."""

    def __post_init__(self) -> None:
        require_positive("learner", self, "lr", "max_grad_norm", "minibatches", "max_logprob_gap")
        require(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "learner.beta1 and learner.beta2 must lie in [0, 1)")
        require(self.weight_decay >= 0, f"learner.weight_decay={self.weight_decay} is negative; give 0 or more")
