"""The gradient of one minibatch, for the policy and the critic."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from clawtree.trainer.algorithms import ppo
from clawtree.trainer.algorithms.catalogue import algorithm_of
from clawtree.trainer.batch import Batch
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.loss import LossInputs, policy_loss
from clawtree.trainer.settings import AlgorithmSettings


class Statistics:
    """Means over all that was added under a name."""

    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, **values: Tensor | float) -> None:
        for name, value in values.items():
            self._values[name].append(torch.as_tensor(value).detach().float().cpu().reshape(-1))

    def means(self) -> dict[str, float]:
        return {name: float(torch.cat(values).mean()) for name, values in self._values.items()}


@dataclass
class Minibatch:
    """Each tensor has one entry per target, from the networks as they were at the start of the step.

    The step's first update may leave `logprobs` and `values` out, since its own forward run gives them.
    """

    batch: Batch
    logprobs: Tensor | None = None
    values: Tensor | None = None
    reference_logprobs: Tensor | None = None


def critic_gradient(critic: ForestExecutor, minibatch: Minibatch, statistics: Statistics) -> None:
    batch = minibatch.batch

    def loss(at: Tensor, outputs: Tensor) -> Tensor:
        return (ppo.value_loss(outputs[:, 0], batch.credit[at]) * batch.weights[at]).sum()

    values = critic.backward(batch.forest, loss)[:, 0]
    if minibatch.values is None:
        minibatch.values = values
    statistics.add(
        value=values,
        value_loss=(ppo.value_loss(values, batch.credit) * batch.weights).sum(),
        explained_variance=ppo.explained_variance(values, batch.credit),
    )


def policy_gradient(
    policy: ForestExecutor, minibatch: Minibatch, settings: AlgorithmSettings, statistics: Statistics
) -> None:
    batch, algorithm, old = minibatch.batch, algorithm_of(settings), minibatch.logprobs
    forest, device = batch.forest, batch.weights.device
    advantages = batch.credit if minibatch.values is None else ppo.advantages(batch.credit, minibatch.values)
    sampled = forest.targets.logprobs.to(device)
    shared = None
    if algorithm.shared_ratio and old is not None:  # A rollout spans passes, so its ratio takes a run of its own.
        shared = algorithm.shared_ratio(policy.evaluate(forest)[:, 0] - old, forest.targets.rollouts.to(device))
    clip = settings.clip_low or algorithm.clip[0], settings.clip_high or algorithm.clip[1]

    def weighted(at: Tensor, logprobs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = LossInputs(
            logprobs=logprobs,
            old_logprobs=logprobs.detach() if old is None else old[at],
            sampler_logprobs=sampled[at],
            advantages=advantages[at],
            reference_logprobs=None if minibatch.reference_logprobs is None else minibatch.reference_logprobs[at],
            shared_ratio=None if shared is None else shared[at],
        )
        losses, per_token = policy_loss(inputs, clip, settings)
        return (losses * batch.weights[at]).sum(), per_token

    logprobs, entropy = policy.backward(forest, lambda at, outputs: weighted(at, outputs[:, 0])[0]).unbind(1)
    if old is None:
        minibatch.logprobs = logprobs
    loss, per_token = weighted(torch.arange(len(logprobs), device=device), logprobs)
    statistics.add(loss=loss, entropy=entropy, **per_token)
