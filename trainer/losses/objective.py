"""Each sampled token's whole loss: the policy loss, the KL penalty and the entropy bonus."""

from operator import itemgetter

import torch
from torch import Tensor

from clawtree.core.errors import ClawtreeError
from clawtree.trainer.losses.loss import LossInputs
from clawtree.trainer.settings import AlgorithmSettings


def kl_estimate(logprobs: Tensor, other_logprobs: Tensor) -> Tensor:
    """Estimate KL(p || other) from tokens drawn from p. This is the k3 estimator, which is never negative."""
    log_ratio = (other_logprobs - logprobs).clamp(-20, 20)
    return log_ratio.expm1() - log_ratio


def token_losses(tokens: LossInputs, settings: AlgorithmSettings) -> Tensor:
    losses = _policy_losses(tokens, settings)
    if tokens.reference_logprobs is not None:
        losses = losses + settings.kl * kl_estimate(tokens.logprobs, tokens.reference_logprobs) * tokens.importance
    if settings.entropy_bonus:
        losses = losses - settings.entropy_bonus * tokens.entropy * tokens.importance
    return losses


def token_statistics(tokens: LossInputs, settings: AlgorithmSettings) -> dict[str, Tensor]:
    """Return the metrics that have a value for each token."""
    statistics = {
        "entropy": tokens.entropy,
        "capped_fraction": (tokens.old_logprobs - tokens.sampler_logprobs).exp() > settings.importance_cap,
        "kl": kl_estimate(tokens.sampler_logprobs, tokens.logprobs),
    }
    if is_clipped := settings.load_loss().is_clipped:
        statistics["clip_fraction"] = is_clipped(tokens)
    if tokens.reference_logprobs is not None:
        statistics["kl_reference"] = kl_estimate(tokens.logprobs, tokens.reference_logprobs)
    if tokens.teacher_logprobs is not None:
        statistics["kl_teacher"] = tokens.old_logprobs - tokens.teacher_logprobs
    return statistics


def require_token_by_token(tokens: LossInputs, settings: AlgorithmSettings) -> None:
    """Refuse a loss in which a token depends on the others. Its gradient would change with the cut into passes."""
    third = len(tokens.logprobs) // 3 + 1
    parts = [tokens.changed(itemgetter(part)) for part in (slice(third), slice(third, None))]
    in_parts = torch.cat([_policy_losses(part, settings) for part in parts])
    if not torch.allclose(in_parts, _policy_losses(tokens, settings), rtol=1e-4, atol=1e-6, equal_nan=True):
        raise ClawtreeError(
            f"algorithm.loss={settings.loss} gives a token another loss in other company, and it is called on one "
            "micro-batch at a time; take no mean or sum over tokens, and put what needs a group into the advantages"
        )


def _policy_losses(tokens: LossInputs, settings: AlgorithmSettings) -> Tensor:
    if not len(tokens.logprobs):
        return tokens.logprobs
    per_token = settings.load_loss().per_token
    if settings.loss_is_shipped:
        return per_token(tokens)
    try:
        losses = per_token(tokens.changed(torch.clone))  # What it does in place must not reach the batch.
    except Exception as error:
        raise ClawtreeError(f"algorithm.loss={settings.loss} failed: {type(error).__name__}: {error}") from None
    if not isinstance(losses, Tensor) or losses.shape != tokens.logprobs.shape:
        raise ClawtreeError(
            f"algorithm.loss={settings.loss} must return a tensor with one loss for each token, which the learner "
            "then averages"
        )
    if tokens.logprobs.requires_grad and not losses.requires_grad:
        raise ClawtreeError(f"algorithm.loss={settings.loss} has no gradient; compute it from `logprobs` or `ratio`")
    return losses
