"""The clipped policy-gradient loss. Every tensor has one entry per sampled token."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clawtree.trainer.settings import AlgorithmSettings


@dataclass(frozen=True)
class LossInputs:
    """What the loss needs to know of each sampled token."""

    logprobs: Tensor
    """The log-probabilities under the policy being updated: the only tensor with a gradient."""
    old_logprobs: Tensor
    """The log-probabilities under the learner's policy at the start of the step."""
    sampler_logprobs: Tensor
    advantages: Tensor
    reference_logprobs: Tensor | None = None
    shared_ratio: Tensor | None = None
    """A ratio that takes the place of the token's own, in value. The gradient stays the token's."""


def kl_estimate(logprobs: Tensor, other_logprobs: Tensor) -> Tensor:
    """Estimate KL(p || other) from tokens drawn from p. This is the k3 estimator, which is never negative."""
    log_ratio = (other_logprobs - logprobs).clamp(-20, 20)
    return log_ratio.expm1() - log_ratio


def policy_loss(
    inputs: LossInputs, clip: tuple[float, float], settings: AlgorithmSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return each token's loss, and statistics per token."""
    if inputs.shared_ratio is None:
        ratio = (inputs.logprobs - inputs.old_logprobs).exp()
    else:
        ratio = inputs.shared_ratio * (inputs.logprobs - inputs.logprobs.detach()).exp()
    unclipped = ratio * inputs.advantages
    clipped = ratio.clamp(1 - clip[0], 1 + clip[1]) * inputs.advantages
    loss = -torch.minimum(unclipped, clipped)
    importance = (inputs.old_logprobs - inputs.sampler_logprobs).exp()
    statistics = {
        "clip_fraction": (clipped < unclipped).float(),
        "capped_fraction": (importance > settings.importance_cap).float(),
        "kl": kl_estimate(inputs.sampler_logprobs, inputs.logprobs),
    }
    if inputs.reference_logprobs is not None:
        statistics["kl_reference"] = kl_estimate(inputs.logprobs, inputs.reference_logprobs)
        loss = loss + settings.kl * statistics["kl_reference"]
    return loss * importance.clamp(max=settings.importance_cap), statistics
