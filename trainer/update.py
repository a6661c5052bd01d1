"""The gradient of one minibatch: for the policy, for the critic, and in supervised fine-tuning."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from clawtree.trainer.batch import Batch
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import Forest
from clawtree.trainer.losses.loss import LossInputs
from clawtree.trainer.losses.objective import require_token_by_token, token_losses, token_statistics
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
    teacher_logprobs: Tensor | None = None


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
    """Accumulate the gradient of the policy's loss.

    A teacher adds its log-probability less the policy's to each token's advantage. In expectation, that gives the
    gradient of the KL divergence from the policy to the teacher, in the states that the policy reached.
    """
    algorithm = settings.load()
    batch = minibatch.batch
    forest = batch.forest
    device = batch.weights.device
    old_logprobs = minibatch.logprobs
    sampler_logprobs = forest.targets.logprobs.to(device)

    advantages = batch.advantages_or_returns
    if algorithm.critic:
        assert minibatch.values is not None
        advantages = algorithm.critic.advantages(batch.advantages_or_returns, minibatch.values)
    shared_ratio = None
    if algorithm.shared_ratio and old_logprobs is not None:
        # A rollout spans several passes, so its ratio takes a forward run of its own.
        log_ratios = policy.evaluate(forest)[:, 0] - old_logprobs
        shared_ratio = algorithm.shared_ratio(log_ratios, forest.targets.rollouts.to(device))

    def inputs(targets: Tensor, outputs: Tensor) -> LossInputs:
        logprobs, entropy = outputs.unbind(1)
        at_start = logprobs.detach() if old_logprobs is None else old_logprobs[targets]
        teacher = _select(minibatch.teacher_logprobs, targets)
        from_teacher = 0 if teacher is None else settings.teacher_weight * (teacher - at_start)
        return LossInputs(
            logprobs=logprobs,
            old_logprobs=at_start,
            sampler_logprobs=sampler_logprobs[targets],
            advantages=advantages[targets] + from_teacher,
            entropy=entropy,
            clip=settings.clip,
            importance_cap=settings.importance_cap,
            reference_logprobs=_select(minibatch.reference_logprobs, targets),
            teacher_logprobs=teacher,
            shared_ratio=_select(shared_ratio, targets),
        )

    def loss(targets: Tensor, outputs: Tensor) -> Tensor:
        return (token_losses(inputs(targets, outputs), settings) * batch.weights[targets]).sum()

    outputs = policy.backward(forest, loss)
    if old_logprobs is None:
        minibatch.logprobs = outputs[:, 0]
    all_targets = torch.arange(len(outputs), device=device)
    tokens = inputs(all_targets, outputs)
    if not settings.loss_is_shipped:
        require_token_by_token(tokens, settings)
    statistics.add(loss=loss(all_targets, outputs), **token_statistics(tokens, settings))


def _select(values: Tensor | None, targets: Tensor) -> Tensor | None:
    return None if values is None else values[targets]


def sft_gradient(policy: ForestExecutor, forest: Forest, statistics: Statistics) -> None:
    """Accumulate the gradient of the supervised loss: the mean negative log-probability of the replies' tokens.

    A token that several conversations share is computed once, and counts once for each of them.
    """
    count = len(forest.targets.tokens)
    logprobs, entropy = policy.backward(forest, lambda targets, outputs: -outputs[:, 0].sum() / count).unbind(1)
    statistics.add(loss=-logprobs.mean(), entropy=entropy.mean())
