"""One training step: scored groups in, updated float32 weights out."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Group, Rollout
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.trainer.batch import Batch, build_batch
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import Forest, build_forest
from clawtree.trainer.forest.masks import mask_metrics
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.model import lora, weight_files
from clawtree.trainer.model.head import LogprobHead, policy_head, value_head
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.model.ranks import Ranks
from clawtree.trainer.optimizer import Optimizer
from clawtree.trainer.pass_budget import default_budget
from clawtree.trainer.schedule import share_of_peak
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.snapshot import Snapshot
from clawtree.trainer.update import Minibatch, Statistics, critic_gradient, policy_gradient, sft_gradient

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepResult:
    metrics: dict[str, float]
    on_policy_gap: float | None
    """The mean difference from the sampler's log-probabilities, on tokens that the same version sampled."""


class Trainer:
    """The policy with its optimiser, and the critic, the reference model and the teacher where there are any.

    With several ranks, each has a trainer, and all get the same calls with the same arguments.
    """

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
        budget: PassBudget | None = None,
        teacher: str | Path | None = None,
        steps: int = 1,
    ) -> None:
        """`budget` comes from `choose_budget`. Without one, passes have their set or largest size.

        `teacher` is this node's folder of `algorithm.teacher`. `steps` is the step at which a schedule ends.
        """
        placement = placement or Placement()
        budget = budget or default_budget(settings, placement.device)
        self._source = model
        self._algorithm = algorithm
        self._settings = settings
        self._placement = placement
        self._steps = steps
        self.version = resume.step if resume else 0
        """The policy version: the number of steps taken."""
        uses_lora = settings.lora_rank is not None
        weights = resume.model if resume and not uses_lora else model
        network = PolicyModel(weights, "policy", settings, placement, seed)
        self.features = ImageFeatures(model, placement.dtype, placement.device)
        head = LogprobHead(temperature)
        trained_head = policy_head(temperature, algorithm.needs_entropy_gradient)
        self.policy = ForestExecutor(network, trained_head, budget, settings.replay_experts, self.features)
        self.optimizer = Optimizer(network.trained(), settings.lr, settings, placement.ranks)
        self._reference: ForestExecutor | None = None
        if algorithm.kl:
            frozen = network if uses_lora else PolicyModel(model, "reference", settings, placement, like=network)
            self._reference = ForestExecutor(frozen, head, budget, settings.replay_experts, self.features)
        self.teacher: ForestExecutor | None = None
        if teacher := teacher or algorithm.teacher:
            frozen = PolicyModel(teacher, "reference", settings, placement)
            features = ImageFeatures(teacher, placement.dtype, placement.device)
            self.teacher = ForestExecutor(frozen, head, budget, features=features)
        self.critic: ForestExecutor | None = None
        if algorithm.load().critic:
            critic = PolicyModel(model, "critic", settings, placement, seed, like=network)
            self.critic = ForestExecutor(critic, value_head, budget, features=self.features)
            self._critic_optimizer = Optimizer(critic.trained(), settings.critic_lr, settings, placement.ranks)
        self._snapshot: Snapshot | None = None
        if resume:
            self._load(resume)

    def step(self, groups: Sequence[Group]) -> StepResult:
        """Take one RL step, which is `learner.minibatches` times `learner.epochs` optimiser updates.

        In the first update the importance ratio is 1, so nothing is clipped. Each later minibatch costs one more
        forward run for its old log-probabilities, and with a shared ratio so does every later update.
        """
        staleness = self._checked_staleness(groups)
        passes_before = self._passes()
        count = min(self._settings.minibatches, len(groups))
        batches = [build_batch(groups[index::count], self._algorithm, self._placement.device) for index in range(count)]
        log.debug(
            "Training version %d on %d groups, in forests of %s tokens (critic warm-up: %s)",
            self.version,
            len(groups),
            [len(batch.forest.tokens) for batch in batches],
            self._warming_up,
        )
        minibatches = [self.prepare(batch, first=batch is batches[0]) for batch in batches]
        statistics = Statistics()
        self._set_rates()
        for minibatch in minibatches * self._settings.epochs:
            if self.critic:
                critic_gradient(self.critic, minibatch, self._algorithm, statistics)
                self._update(self._critic_optimizer, statistics, "critic_grad_norm")
            if not self._warming_up:
                policy_gradient(self.policy, minibatch, self._algorithm, statistics)
                self._update(self.optimizer, statistics, "grad_norm")
        gaps = torch.cat([self._on_policy_gaps(minibatch) for minibatch in minibatches])
        gaps = gaps[gaps.isfinite()]  # The others have had their update skipped.
        self.version += 1

        metrics = self._metrics(statistics, [batch.forest for batch in batches], passes_before)
        metrics |= {
            "lr": self.optimizer.lr,
            "staleness": float(staleness.mean()),
            "max_staleness": int(staleness.max()),
        }
        metrics |= mask_metrics([call for group in groups for rollout in group for call in rollout.calls])
        return StepResult(metrics, float(gaps.mean()) if len(gaps) else None)

    def sft_step(self, conversations: Sequence[Rollout], lr: float) -> dict[str, float]:
        """Take one supervised step, and return its metrics."""
        forest = build_forest(conversations)
        statistics = Statistics()
        passes_before = self._passes()
        sft_gradient(self.policy, forest, statistics)
        self.optimizer.lr = lr
        self._update(self.optimizer, statistics, "grad_norm")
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
        """Run the networks on a batch, before the step's first update changes them."""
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
        if self.teacher:
            minibatch.teacher_logprobs = self.teacher.evaluate(batch.forest)[:, 0]
        return minibatch

    def logprobs(self, forest: Forest) -> Tensor:
        return self.policy.evaluate(forest)[:, 0]

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the policy's weights as a plain model has them, one whole tensor at a time, in the engines' dtype."""
        return lora.merged_weights(self.policy.network.model, getattr(torch, self._placement.dtype))

    def snapshot(self, base_name: str | None = None) -> Snapshot:
        """Return the weights and the optimiser's state, for another thread to write. Write or discard the last first.

        An adapter records `base_name` as its base model.
        """
        network = self.policy.network
        source = Path(self._source)
        uses_lora = self._settings.lora_rank is not None
        files = [weight_files.adapter_files(network) if uses_lora else weight_files.model_files(network.model, source)]
        files.append(self.optimizer.files())
        if self.critic:
            files += [weight_files.critic_files(self.critic.network), self._critic_optimizer.files("critic")]

        def write_configs(folder: Path) -> None:
            if uses_lora:
                config = weight_files.adapter_json(network, base_name or str(source))
                (folder / "adapter" / "adapter_config.json").write_text(config)
            else:
                weight_files.write_configs(network.model, folder / "model", source)

        self._snapshot = Snapshot(files, self._writers, write_configs)
        return self._snapshot

    @cached_property
    def _writers(self) -> Ranks:
        return self._placement.ranks.with_own_group()

    def _set_rates(self) -> None:
        """Set this step's learning rates. The policy's schedule begins when the critic's warm-up ends."""
        settings = self._settings
        share = partial(share_of_peak, warmup=settings.warmup_steps, schedule=settings.schedule)
        step = self.version + 1
        waited = 0
        if self.critic:
            self._critic_optimizer.lr = settings.critic_lr * share(step, self._steps)
            waited = self._algorithm.value_warmup
        self.optimizer.lr = 0.0 if self._warming_up else settings.lr * share(step - waited, self._steps - waited)

    def _update(self, optimizer: Optimizer, statistics: Statistics, name: str) -> None:
        """Take one optimiser update, and record its gradient's norm under a name."""
        if self._snapshot:
            self._snapshot.release_live_tensors()
            self._snapshot = None
        norm = optimizer.step()
        log.debug("Optimiser update: %s=%g", name, norm)
        statistics.add(**{name: norm}, skipped_fraction=not math.isfinite(norm))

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
        return sum(
            executor.passes for executor in (self.policy, self.critic, self._reference, self.teacher) if executor
        )

    def _checked_staleness(self, groups: Sequence[Group]) -> np.ndarray:
        """Return how many versions old each sampled token is. Raise if one is past the off-policy bound."""
        versions = [call.versions for group in groups for rollout in group for call in rollout.calls]
        staleness = self.version - np.concatenate(versions)
        if staleness.min() < 0 or staleness.max() > self._algorithm.max_staleness:
            raise ClawtreeError(
                f"a batch for policy version {self.version} holds tokens from {int(staleness.min())} to "
                f"{int(staleness.max())} versions old, outside algorithm.max_staleness={self._algorithm.max_staleness}"
            )
        return staleness

    def _on_policy_gaps(self, minibatch: Minibatch) -> Tensor:
        """Return how far the sampler's log-probabilities are from the learner's, where both had one version."""
        assert minibatch.logprobs is not None
        targets = minibatch.batch.forest.targets
        return (minibatch.logprobs.cpu() - targets.logprobs).abs()[targets.versions == self.version]
