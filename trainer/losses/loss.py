"""What a policy loss is: a pure function from the sampled tokens' tensors to one loss for each token.

The driver reads a loss's traits, so no shipped loss imports PyTorch. They use only the methods of their tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class LossInputs:
    """What a loss knows of some sampled tokens. Each tensor is flat, with one entry for each token."""

    logprobs: Tensor
    """The log-probabilities under the policy being updated, with their gradient."""
    old_logprobs: Tensor
    """The log-probabilities under the learner's policy at the start of the step."""
    sampler_logprobs: Tensor
    """The log-probabilities that the tokens were drawn with, by a policy that may be older."""
    advantages: Tensor
    entropy: Tensor
    """The entropy of the policy being updated. It has its gradient if the loss or an entropy bonus may need that."""
    clip: tuple[float, float]
    """`algorithm.clip_low` and `algorithm.clip_high`."""
    importance_cap: float
    reference_logprobs: Tensor | None = None
    """The starting model's, if `algorithm.kl` is set."""
    teacher_logprobs: Tensor | None = None
    shared_ratio: Tensor | None = None
    """A ratio that takes the place of the token's own, in value. The gradient stays the token's."""

    @property
    def ratio(self) -> Tensor:
        """The importance ratio to the policy at the start of the step."""
        if self.shared_ratio is None:
            return (self.logprobs - self.old_logprobs).exp()
        return self.shared_ratio * (self.logprobs - self.logprobs.detach()).exp()

    @property
    def importance(self) -> Tensor:
        """The truncated importance weight, which leads from the sampler to the policy at the start of the step."""
        return (self.old_logprobs - self.sampler_logprobs).exp().clamp(max=self.importance_cap)

    def changed(self, change: Callable[[Tensor], Tensor]) -> LossInputs:
        """Return these inputs, with a function applied to each tensor."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        tensors: dict[str, Any] = {name: change(value) for name, value in values.items() if hasattr(value, "shape")}
        return replace(self, **tensors)


@dataclass(frozen=True)
class Loss:
    """A policy loss, with the traits that the learner reads. The defaults suit any function."""

    per_token: Callable[[LossInputs], Tensor]
    is_clipped: Callable[[LossInputs], Tensor] | None = None
    """Which tokens count towards the metric `clip_fraction`."""
    clip: tuple[float, float] | None = None
    """The defaults of `algorithm.clip_low` and `algorithm.clip_high`, in place of the algorithm's."""
    scales_advantage: bool = False
    """Whether it is a multiple of the advantage that does not read the entropy, which lets the learner do less."""
    reads_shared_ratio: bool = True
