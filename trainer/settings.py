"""Settings of the policy update."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from clawtree.core.errors import chosen, require, require_positive
from clawtree.core.records.rollout import Group, Label
from clawtree.core.registry import Entry
from clawtree.core.settings import OnResume, setting
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.algorithms.catalogue import ALGORITHMS, load_algorithm
from clawtree.trainer.algorithms.length_penalty import length_penalties
from clawtree.trainer.losses.catalogue import LOSSES, load_loss
from clawtree.trainer.losses.loss import Loss
from clawtree.trainer.schedule import SCHEDULES

_NOT_NEGATIVE = (
    "max_staleness",
    "kl",
    "entropy_bonus",
    "replace_flat",
    "value_warmup",
    "turn_weight",
    "invalid_penalty",
)


@dataclass
class AlgorithmSettings:
    name: str = setting("grpo", OnResume.FIXED)
    """The [RL algorithm](objectives.md#algorithms): `grpo`, `gspo`, `gigpo`, `ppo`, `distil`, or your own as
    `file.py:name` or `module:name`."""
    loss: str = "clipped"
    """The [policy loss](objectives.md#losses): `clipped`, `cispo`, `dppo`, or your own as `file.py:name` or
    `module:name`."""
    teacher: str | None = None
    """A frozen model with the same tokenizer, for [on-policy distillation](objectives.md#distillation)."""
    teacher_weight: float = 1.0
    """The weight of the teacher's part of a token's advantage, beside the reward's."""
    group_size: int = 8
    """Rollouts of each (task, harness) pair."""
    groups_per_step: int = 8
    """Groups in each step's batch."""
    max_staleness: int = 1
    """The off-policy bound: a trained token is at most this many policy versions old. 0 is synchronous."""
    labels: list[str] = field(default_factory=lambda: ["main"])
    """The calls to train on, as `[main,subagent]`: any of `main`, `subagent`, `summary`, `side` and `abandoned`."""
    max_leaves: int | None = None
    """A rollout whose call tree has more leaves is left out of its group. In OpenClaw, every turn is a leaf."""
    average: str = "rollout"
    """`rollout` averages the loss within each rollout first; `token` weighs all tokens alike."""
    standardise: bool = True
    """Whether GRPO, GSPO and GiGPO divide advantages by their group's standard deviation."""
    discount: float = 0.95
    """[GiGPO](objectives.md#gigpo)'s discount per turn."""
    turn_weight: float = 1.0
    """The weight of GiGPO's turn advantage beside the rollout's."""
    baseline: str = "rollouts"
    """The weighting of GiGPO's baseline. `rollouts` weighs all rollouts alike. `turns` weighs each by its number of
    turns, as ClawGUI does."""
    invalid_penalty: float = 0.1
    """GiGPO's penalty for a GUI agent's step whose action could not be read, or was refused."""
    replace_flat: int = 0
    """Dynamic sampling (DAPO): in each step, replace up to this many groups with zero reward variance by new ones.
    A group stays if a GUI agent's steps still give it a gradient. An algorithm with a critic refuses this."""
    value_warmup: int = 10
    """The number of first steps in which only the critic learns, for an algorithm that has one."""
    clip_low: float | None = None
    """The importance ratio is clipped below at 1 minus this. With DPPO, it is how far a probability may fall.
    The default is 0.2, but 0.0003 for GSPO and 1 for CISPO."""
    clip_high: float | None = None
    """That ratio is clipped above at 1 plus this. With DPPO, it is how far a probability may rise.
    The default is 0.28, but 0.0004 for GSPO, 4 for CISPO and 0.2 for DPPO."""
    importance_cap: float = 2.0
    """Truncated importance sampling: the upper bound on the weight that corrects for off-policy tokens.
    CISPO and DPPO have bounds of their own."""
    kl: float = 0.0
    """The weight of the KL penalty towards the starting model.
    Except with LoRA, a frozen reference model is then held in memory."""
    entropy_bonus: float = 0.0
    """The weight of a bonus for the policy's entropy at each sampled token."""
    length_penalty: float = 0.0
    """The share of its score that a rollout [loses for each 1,000 tokens](objectives.md#algorithms) that it samples."""

    def __post_init__(self) -> None:
        self.name = ALGORITHMS.canonical(self.name)
        self.loss = LOSSES.canonical(self.loss)
        self.labels = [chosen("algorithm.labels", label, get_args(Label)) for label in self.labels or [""]]
        self.average = chosen("algorithm.average", self.average, ["rollout", "token"])
        self.baseline = chosen("algorithm.baseline", self.baseline, ["rollouts", "turns"])
        require(0 < self.discount <= 1, f"algorithm.discount={self.discount} is out of range; give one in (0, 1]")
        require_positive("algorithm", self, "groups_per_step", "max_leaves", "clip_low", "clip_high", "importance_cap")
        require_positive("algorithm", self, "teacher_weight")
        require(
            0 <= self.length_penalty < 1,
            f"algorithm.length_penalty={self.length_penalty} is out of range; give a share from 0 to below 1",
        )
        for name in _NOT_NEGATIVE:
            require(getattr(self, name) >= 0, f"algorithm.{name}={getattr(self, name)} is negative; give 0 or more")
        if self.is_shipped and self.loss_is_shipped:  # Merely reading a run's settings must not run a user's code.
            self.check_traits()

    @property
    def is_shipped(self) -> bool:
        return self.name in ALGORITHMS.shipped

    @property
    def loss_is_shipped(self) -> bool:
        return self.loss in LOSSES.shipped

    def load(self) -> Algorithm:
        """Return the algorithm that `name` stands for. For a user's own, this runs their code."""
        return load_algorithm(self._entry)

    def load_loss(self) -> Loss:
        """Return the loss that `loss` stands for. For a user's own, this runs their code."""
        return load_loss(self._loss_entry)

    def check_traits(self) -> None:
        """Load the algorithm and the loss, and refuse the settings that do not suit them."""
        algorithm = self.load()
        require(
            self.load_loss().reads_shared_ratio or not algorithm.shared_ratio,
            f"algorithm.loss={self.loss} would ignore the ratio that sets {self.name} apart; use algorithm=grpo",
        )
        require(self.teacher or not algorithm.needs_teacher, f"algorithm={self.name} needs algorithm.teacher=MODEL")
        require(
            not (self.teacher and self.replace_flat),
            "with algorithm.teacher every group gives a gradient, so algorithm.replace_flat has no use; set it to 0",
        )
        require(
            self.group_size >= algorithm.min_group,
            f"algorithm.group_size={self.group_size} is too small for {self.name}; give {algorithm.min_group} or more",
        )
        require(
            not (algorithm.critic and self.replace_flat),
            f"algorithm.replace_flat would hide equal scores from the critic of {self.name}, which learns from them; "
            "set it to 0",
        )

    def for_dry_run(self) -> "AlgorithmSettings":
        """Return settings that need as much memory, and can train on made-up rollouts.

        A user's algorithm may read what those lack, so a shipped one takes its place.
        """
        if self.is_shipped:
            return self
        settings = replace(self, name="ppo" if self.load().critic else "grpo", group_size=max(self.group_size, 2))
        settings.check_traits()  # This reads a user's loss, which must travel with them.
        return settings

    def has_zero_variance(self, group: Group) -> bool:
        """Tell whether a group gives no gradient, so that dynamic sampling may replace it."""
        if self.teacher or (self.length_penalty and len(set(length_penalties(group, self.length_penalty))) > 1):
            return False
        return self.load().has_zero_variance(group, self)

    @property
    def clip(self) -> tuple[float, float]:
        low, high = self.load_loss().clip or self.load().clip
        return self.clip_low or low, self.clip_high or high

    @property
    def needs_entropy_gradient(self) -> bool:
        return self.entropy_bonus > 0 or not self.load_loss().scales_advantage

    @property
    def trains_without_advantage(self) -> bool:
        """Whether a rollout has a gradient even if its scores give it no advantage."""
        return bool(self.load().critic or self.kl or self.teacher or self.needs_entropy_gradient)

    @cached_property
    def _entry(self) -> Entry[Any]:
        """The algorithm's place in the table. Once a user's file is read, its text travels with these settings."""
        return ALGORITHMS.entry(self.name)

    @cached_property
    def _loss_entry(self) -> Entry[Any]:
        return LOSSES.entry(self.loss)

    @property
    def needs_anchors(self) -> bool:
        return self.load().needs_anchors

    @property
    def min_group(self) -> int:
        return self.load().min_group


@dataclass
class LearnerSettings:
    lr: float = 1e-6
    """AdamW's learning rate, at its peak."""
    warmup_steps: int = 0
    """The number of first steps over which the learning rates of RL rise to their peaks."""
    schedule: str = "constant"
    """The rates after that: `constant`, or a `linear` or `cosine` decay that reaches a tenth at the last of `steps`.
    So a resume with more `steps` raises the rates again."""
    critic_lr: float = 1e-5
    """The learning rate of the critic."""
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
    """The number of times that a step goes over its minibatches."""
    pass_tokens: int | None = None
    """The micro-batch size: the most tokens in one pass over the forest.
    The default is the most that [fits the memory](gpus.md#memory), up to 16,384 on a GPU and 4,096 on a CPU."""
    memory_gb: float | None = None
    """What a worker's tensors may take, which decides the pass size and how much of a long path waits on the host.
    The default is 85% of the GPU's free memory, and no limit on a CPU."""
    recompute: bool = True
    """Activation checkpointing: recompute each layer's activations in the backward run, to save memory."""
    workers: int = 1
    """The number of processes that FSDP shards the model over, with one GPU each."""
    offload_optimizer: bool = False
    """Keep AdamW's moments in the host's memory."""
    lora_rank: int | None = setting(None, OnResume.FIXED)
    """Train low-rank adapters of this rank in place of all weights."""
    lora_alpha: int = setting(32, OnResume.FIXED)
    """An adapter's output is scaled by this over its rank."""
    lora_targets: list[str] = setting([], OnResume.FIXED)
    """The linear layers to adapt, as `[q_proj,v_proj]`. The default is all but the output head."""
    replay_experts: bool = True
    """Routing replay: in a mixture of experts, send each token to the experts that the engine chose for it."""
    max_logprob_gap: float | None = None
    """The run stops when the engine's and the learner's log-probabilities differ by more than this, on average.
    The default is 0.001 in float32 and 0.25 in bfloat16."""

    def __post_init__(self) -> None:
        require_positive("learner", self, "lr", "critic_lr", "max_grad_norm", "minibatches", "epochs", "pass_tokens")
        require_positive("learner", self, "workers", "lora_rank", "lora_alpha", "max_logprob_gap", "memory_gb")
        self.schedule = chosen("learner.schedule", self.schedule, list(SCHEDULES))
        require(self.warmup_steps >= 0, f"learner.warmup_steps={self.warmup_steps} is negative; give 0 or more")
        self.lora_targets = sorted({target.lower() for target in self.lora_targets})
        require(
            self.lora_rank or not self.lora_targets, "learner.lora_targets needs adapters; add learner.lora_rank=16"
        )
        require(0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "learner.beta1 and learner.beta2 must lie in [0, 1)")
        require(self.weight_decay >= 0, f"learner.weight_decay={self.weight_decay} is negative; give 0 or more")
