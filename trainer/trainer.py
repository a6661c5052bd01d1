"""One training step: scored groups in, updated float32 weights out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from clawtree.core.checkpoints import Checkpoint
from clawtree.core.errors import ClawtreeError
from clawtree.core.records import Group
from clawtree.trainer.batch import Batch, build_batch
from clawtree.trainer.head import Chunk
from clawtree.trainer.loss import LossInputs, policy_loss
from clawtree.trainer.model import load_model
from clawtree.trainer.policy import Policy
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings


@dataclass(frozen=True)
class StepResult:
    metrics: dict[str, float]
    fresh_gap: float | None
    """The mean difference from the sampler's log-probabilities, on tokens that the same version sampled."""


class Trainer:
    def __init__(
        self,
        model: str | Path,
        algorithm: AlgorithmSettings,
        settings: LearnerSettings,
        *,
        temperature: float = 1.0,
        dtype: str = "float32",
        device: str = "cpu",
        resume: Checkpoint | None = None,
    ) -> None:
        self._algorithm = algorithm
        self._settings = settings
        self.version = resume.step if resume else 0
        self.model = load_model(resume.model if resume else model, "float32", device)
        self.policy = Policy(self.model, temperature, dtype, recompute=settings.recompute)
        self._reference = Policy(load_model(model, dtype, device), temperature, dtype) if algorithm.kl else None
        self._optimizer = torch.optim.AdamW(
            self.model.parameters(),
            lr=settings.lr,
            betas=(settings.beta1, settings.beta2),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        if resume:
            self._load_optimizer(resume.optimizer)

    def step(self, groups: Sequence[Group]) -> StepResult:
        count = min(self._settings.minibatches, len(groups))
        batches = [build_batch(groups[index::count], self._algorithm) for index in range(count)]
        forests = [batch.forest for batch in batches]
        versions = [call.versions for group in groups for rollout in group for call in rollout.calls]
        staleness = self.version - np.concatenate(versions)
        if staleness.min() < 0 or staleness.max() > self._algorithm.max_staleness:
            raise ClawtreeError(
                f"a batch for policy version {self.version} holds tokens from {int(staleness.min())} to "
                f"{int(staleness.max())} versions old, outside algorithm.max_staleness={self._algorithm.max_staleness}"
            )
        # The first update starts from the old policy, so its own forward pass gives the old log-probabilities.
        olds = [None, *(self.policy.logprobs(forest) for forest in forests[1:])]
        statistics: dict[str, list[Tensor]] = defaultdict(list)
        for batch, old in zip(batches, olds, strict=True):
            self.accumulate_gradient(batch, old, statistics)
            self._update(statistics)
        self.version += 1

        gaps = torch.cat(statistics.pop("fresh_gap"))
        metrics = {name: float(torch.cat(values).mean()) for name, values in statistics.items()}
        metrics |= {
            "staleness": float(staleness.mean()),
            "max_staleness": int(staleness.max()),
            "tokens/calls": sum(forest.call_tokens for forest in forests),
            "tokens/chains": sum(forest.chain_tokens for forest in forests),
            "tokens/forest": sum(len(forest.tokens) for forest in forests),
            "tokens/trained": sum(len(forest.targets.tokens) for forest in forests),
        }
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        return StepResult(finite, float(gaps.mean()) if len(gaps) else None)

    def accumulate_gradient(
        self, batch: Batch, old_logprobs: Tensor | None, statistics: dict[str, list[Tensor]]
    ) -> None:
        device, forest, targets = self.model.device, batch.forest, batch.forest.targets
        advantages, weights, sampled = (
            tensor.to(device) for tensor in (batch.advantages, batch.weights, targets.logprobs)
        )
        fresh = (targets.versions == self.version).to(device)
        reference = self._reference.logprobs(forest) if self._reference else None
        losses = []

        def loss_of(chunk: Chunk) -> Tensor:
            at = chunk.targets
            old = chunk.logprobs.detach() if old_logprobs is None else old_logprobs[at]
            inputs = LossInputs(
                chunk.logprobs, old, sampled[at], None if reference is None else reference[at], advantages[at]
            )
            token_losses, per_token = policy_loss(inputs, self._algorithm)
            per_token |= {"entropy": chunk.entropy, "fresh_gap": (old - sampled[at]).abs()[fresh[at]]}
            for name, values in per_token.items():
                statistics[name].append(values.detach())
            loss = (token_losses * weights[at]).sum()
            losses.append(loss.detach())
            return loss

        self.policy.backward(forest, loss_of)
        statistics["loss"].append(torch.stack(losses).sum()[None])

    def _update(self, statistics: dict[str, list[Tensor]]) -> None:
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._settings.max_grad_norm)
        if norm.isfinite():
            self._optimizer.step()
        self._optimizer.zero_grad()
        statistics["grad_norm"].append(norm[None])
        statistics["skipped_fraction"].append(1 - norm.isfinite()[None].float())

    def save(self, checkpoint: Checkpoint) -> None:
        self.model.save_pretrained(checkpoint.model)
        state = {
            f"{name}/{key}": value
            for name, parameter in self.model.named_parameters()
            for key, value in self._optimizer.state[parameter].items()
        }
        save_file(state, checkpoint.optimizer)

    def _load_optimizer(self, path: Path) -> None:
        parameters = dict(self.model.named_parameters())
        for entry, value in load_file(path).items():
            name, key = entry.rsplit("/", 1)
            self._optimizer.state[parameters[name]][key] = value.to(self.model.device, copy=True)
