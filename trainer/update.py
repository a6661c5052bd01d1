"""The gradient of one minibatch: for the policy, for the critic, and in supervised fine-tuning."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from clawtree.trainer.batch import Batch
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.loss import LossInputs, policy_loss
from clawtree.trainer.settings import AlgorithmSettings


class Statistics:
    """A step's metrics, each the mean of all values that were added under its name."""

    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, **values: Tensor | float) -> None:
        for name, value in values.items():
            self._values[name].append(torch.as_tensor(value).detach().float().cpu().reshape(-1))

    def means(self) -> dict[str, float]:
        return {name: float(torch.cat(values).mean()) for name, values in self._values.items()}


@dataclass
class Minibatch:
    """The batch of one optimiser update, with what the networks gave for it at the start of the step.

    Each tensor has one entry per target. The step's first update may leave `logprobs` and `values` out, since its own
    forward run gives them.
    """

    batch: Batch
    logprobs: Tensor | None = None
    values: Tensor | None = None
    reference_logprobs: Tensor | None = None


def critic_gradient(
    critic: ForestExecutor, minibatch: Minibatch, settings: AlgorithmSettings, statistics: Statistics
) -> None:
    """Accumulate the gradient of the value loss. Only the states in which a token was sampled have a loss."""
    batch = minibatch.batch
    returns = batch.advantages_or_returns
    definition = settings.load().critic
    assert definition is not None

    def loss(targets: Tensor, outputs: Tensor) -> Tensor:
        return (definition.loss(returns[targets], outputs[:, 0]) * batch.weights[targets]).sum()

    values = critic.backward(batch.forest, loss)[:, 0]
    if minibatch.values is None:
        minibatch.values = values
    statistics.add(
        value=values,
        value_loss=(definition.loss(returns, values) * batch.weights).sum(),
        explained_variance=1 - (returns - values).var(correction=0) / returns.var(correction=0),
    )


def policy_gradient(
    policy: ForestExecutor, minibatch: Minibatch, settings: AlgorithmSettings, statistics: Statistics
) -> None:
    """Accumulate the gradient of the clipped policy loss."""
    algorithm = settings.load()
    batch = minibatch.batch
    forest = batch.forest
    device = batch.weights.device
    old_logprobs = minibatch.logprobs
    sampler_logprobs = forest.targets.logprobs.to(device)
    clip = (settings.clip_low or algorithm.clip[0], settings.clip_high or algorithm.clip[1])

    advantages = batch.advantages_or_returns
    if algorithm.critic:
        assert minibatch.values is not None
        advantages = algorithm.critic.advantages(batch.advantages_or_returns, minibatch.values)
    shared_ratio = None
    if algorithm.shared_ratio and old_logprobs is not None:
        # A rollout spans several passes, so its ratio takes a forward run of its own.
        log_ratios = policy.evaluate(forest)[:, 0] - old_logprobs
        shared_ratio = algorithm.shared_ratio(log_ratios, forest.targets.rollouts.to(device))

    def weighted_loss(targets: Tensor, logprobs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = LossInputs(
            logprobs=logprobs,
            old_logprobs=logprobs.detach() if old_logprobs is None else old_logprobs[targets],
            sampler_logprobs=sampler_logprobs[targets],
            advantages=advantages[targets],
            reference_logprobs=_select(minibatch.reference_logprobs, targets),
            shared_ratio=_select(shared_ratio, targets),
        )
        losses, per_token = policy_loss(inputs, clip, settings)
        return (losses * batch.weights[targets]).sum(), per_token

    outputs = policy.backward(forest, lambda targets, outputs: weighted_loss(targets, outputs[:, 0])[0])
    logprobs, entropy = outputs.unbind(1)
    if old_logprobs is None:
        minibatch.logprobs = logprobs
    loss, per_token = weighted_loss(torch.arange(len(logprobs), device=device), logprobs)
    statistics.add(loss=loss, entropy=entropy, **per_token)


def _select(values: Tensor | None, targets: Tensor) -> Tensor | None:
    return None if values is None else values[targets]


def sft_gradient(policy: ForestExecutor, forest: Forest, statistics: Statistics) -> None:
    """Accumulate the gradient of the supervised loss: the mean negative log-probability of the replies' tokens.

    A token that several conversations share is computed once, and counts once for each of them.
    """
    count = len(forest.targets.tokens)
    logprobs, entropy = policy.backward(forest, lambda targets, outputs: -outputs[:, 0].sum() / count).unbind(1)
    statistics.add(loss=-logprobs.mean(), entropy=entropy.mean())
