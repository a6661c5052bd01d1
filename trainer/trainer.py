"""One training step: scored groups in, updated float32 weights out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Group, Rollout
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.trainer.algorithms.catalogue import algorithm_of
from clawtree.trainer.batch import Batch, build_batch
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import Forest, build_forest
from clawtree.trainer.forest.masks import mask_metrics
from clawtree.trainer.model import lora, weight_files
from clawtree.trainer.model.head import LogprobHead, value_head
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.optimizer import Optimizer
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.sft_loss import imitation_gradient
from clawtree.trainer.update import Minibatch, Statistics, critic_gradient, policy_gradient


@dataclass(frozen=True)
class StepResult:
    metrics: dict[str, float]
    fresh_gap: float | None
    """The mean difference from the sampler's log-probabilities, on tokens that the same version sampled."""


class Trainer:
    """With several ranks, each has a trainer, and all get the same calls with the same arguments."""

    def __init__(
        self,
        model: str | Path,
        algorithm: AlgorithmSettings,
        settings: LearnerSettings,
        placement: Placement | None = None,
        *,
        temperature: float = 1.0,
        seed: int = 0,
        resume: Checkpoint | None = None,
    ) -> None:
        self._source = model
        self._algorithm = algorithm
        self._settings = settings
        self._placement = placement = placement or Placement()
        self.version = resume.step if resume else 0
        head, adapted = LogprobHead(temperature), settings.lora_rank is not None
        network = PolicyModel(resume.model if resume and not adapted else model, "policy", settings, placement, seed)
        self.features = ImageFeatures(model, placement.dtype, placement.device)
        self.policy = ForestExecutor(network, head, settings.pass_tokens, settings.replay_experts, self.features)
        self.optimizer = Optimizer(network.trained(), settings.lr, settings, placement.ranks)
        self._reference: ForestExecutor | None = None
        if algorithm.kl:
            frozen = network if adapted else PolicyModel(model, "reference", settings, placement, like=network)
            self._reference = ForestExecutor(frozen, head, settings.pass_tokens, settings.replay_experts, self.features)
        self.critic: ForestExecutor | None = None
        if algorithm_of(algorithm).critic:
            critic = PolicyModel(model, "critic", settings, placement, seed, like=network)
            self.critic = ForestExecutor(critic, value_head, settings.pass_tokens, features=self.features)
            self._critic_optimizer = Optimizer(critic.trained(), settings.critic_lr, settings, placement.ranks)
        if resume:
            self._load(resume)

    def step(self, groups: Sequence[Group]) -> StepResult:
        staleness = self._staleness(groups)
        count, passes_before = min(self._settings.minibatches, len(groups)), self._passes()
        batches = [build_batch(groups[index::count], self._algorithm, self._placement.device) for index in range(count)]
        minibatches = [self.prepare(batch, first=batch is batches[0]) for batch in batches]
        statistics = Statistics()
        for minibatch in minibatches * self._settings.epochs:
            if self.critic:
                critic_gradient(self.critic, minibatch, statistics)
                _record_update(statistics, "critic_grad_norm", self._critic_optimizer.step())
            if not self._warming_up:
                policy_gradient(self.policy, minibatch, self._algorithm, statistics)
                _record_update(statistics, "grad_norm", self.optimizer.step())
        gaps = torch.cat([self._fresh_gaps(minibatch) for minibatch in minibatches])
        gaps = gaps[gaps.isfinite()]  # The others have had their update skipped.
        self.version += 1

        ages = {"staleness": float(staleness.mean()), "max_staleness": int(staleness.max())}
        metrics = self._metrics(statistics, [batch.forest for batch in batches], passes_before) | ages
        metrics |= mask_metrics([call for group in groups for rollout in group for call in rollout.calls])
        return StepResult(metrics, float(gaps.mean()) if len(gaps) else None)

    def sft_step(self, conversations: Sequence[Rollout], lr: float) -> dict[str, float]:
        """One supervised step."""
        forest, statistics, passes_before = build_forest(conversations), Statistics(), self._passes()
        statistics.add(**imitation_gradient(self.policy, forest))
        self.optimizer.lr = lr
        _record_update(statistics, "grad_norm", self.optimizer.step())
        self.version += 1
        return self._metrics(statistics, [forest], passes_before) | {"lr": lr}

    def _metrics(self, statistics: Statistics, forests: Sequence[Forest], passes_before: int) -> dict[str, float]:
        metrics = statistics.means() | {
            "passes": self._passes() - passes_before,
            "tokens/calls": sum(forest.call_tokens for forest in forests),
            "tokens/chains": sum(forest.chain_tokens for forest in forests),
            "tokens/forest": sum(len(forest.tokens) for forest in forests),
            "tokens/trained": sum(len(forest.targets.tokens) for forest in forests),
        }
        return {name: value for name, value in metrics.items() if math.isfinite(value)}

    def prepare(self, batch: Batch, first: bool) -> Minibatch:
        """Call it before the step's first update."""
        minibatch = Minibatch(batch)
        if self._warming_up or not first:
            minibatch.logprobs = self.logprobs(batch.forest)
        if self._warming_up:
            return minibatch
        if self.critic and not first:
            minibatch.values = self.critic.evaluate(batch.forest)[:, 0]
        if self._reference:
            with lora.adapters_off(self._reference.network):
                minibatch.reference_logprobs = self._reference.evaluate(batch.forest)[:, 0]
        return minibatch

    def logprobs(self, forest: Forest) -> Tensor:
        return self.policy.evaluate(forest)[:, 0]

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """The policy as a plain model, one whole tensor at a time."""
        return lora.merged_weights(self.policy.network.model)

    def save(self, checkpoint: Checkpoint, base_name: str | None = None) -> None:
        """An adapter records `base_name` as the model that it belongs to."""
        if self._settings.lora_rank is None:
            weight_files.save_model(self.policy.network, checkpoint.model, self._source)
        else:
            weight_files.save_adapter(self.policy.network, checkpoint.adapter, base_name or str(self._source))
        self.optimizer.save(checkpoint.path)
        if self.critic:
            weight_files.save_critic(self.critic.network, checkpoint.critic)
            self._critic_optimizer.save(checkpoint.critic)

    def _load(self, checkpoint: Checkpoint) -> None:
        if self._settings.lora_rank is not None:
            weight_files.load_adapter(self.policy.network, checkpoint.adapter)
        self.optimizer.load(checkpoint.path)
        if self.critic:
            weight_files.load_critic(self.critic.network, checkpoint.critic)
            self._critic_optimizer.load(checkpoint.critic)

    @property
    def _warming_up(self) -> bool:
        return self.critic is not None and self.version < self._algorithm.value_warmup

    def _passes(self) -> int:
        return sum(executor.passes for executor in (self.policy, self.critic, self._reference) if executor)

    def _staleness(self, groups: Sequence[Group]) -> np.ndarray:
        versions = [call.versions for group in groups for rollout in group for call in rollout.calls]
        staleness = self.version - np.concatenate(versions)
        if staleness.min() < 0 or staleness.max() > self._algorithm.max_staleness:
            raise ClawtreeError(
                f"a batch for policy version {self.version} holds tokens from {int(staleness.min())} to "
                f"{int(staleness.max())} versions old, outside algorithm.max_staleness={self._algorithm.max_staleness}"
            )
        return staleness

    def _fresh_gaps(self, minibatch: Minibatch) -> Tensor:
        assert minibatch.logprobs is not None
        targets = minibatch.batch.forest.targets
        return (minibatch.logprobs.cpu() - targets.logprobs).abs()[targets.versions == self.version]


def _record_update(statistics: Statistics, name: str, norm: float) -> None:
    statistics.add(**{name: norm}, skipped_fraction=not math.isfinite(norm))
