"""One loss in three layouts: each rollout's score times the log-probabilities of its sampled tokens."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from clawtree.core.records.rollout import Rollout
from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.model.head import LogprobHead
from clawtree.trainer.model.loading import PACKED, hidden_states
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.pass_budget import default_budget
from clawtree.trainer.recurrent.recurrences import Recurrence, Segment
from clawtree.trainer.settings import LearnerSettings
from perf.tree.workload import chains_of


class Layouts:
    """Forward and backward on one model, as a forest, as one sequence per chain, or as one sequence per call.

    The two baselines use the same head, with one of transformers' own attention implementations and no mask.
    """

    def __init__(self, model: Path, placement: Placement, settings: LearnerSettings) -> None:
        self.network = PolicyModel(model, "policy", settings, placement)
        self.attention = "sdpa"
        self._head = LogprobHead(1.0)
        self.executor = ForestExecutor(self.network, self._head, default_budget(settings, placement.device))

    def forest(self, rollouts: Sequence[Rollout]) -> None:
        self.network.model.set_attn_implementation(PACKED)
        forest = build_forest(rollouts)
        scores = torch.tensor([rollout.score for rollout in rollouts])[forest.targets.rollouts]
        scores = scores.to(self.network.placement.device)
        self.executor.backward(forest, lambda at, outputs: (scores[at] * outputs[:, 0]).sum())

    def chains(self, rollouts: Sequence[Rollout]) -> None:
        self.network.model.set_attn_implementation(self.attention)
        for rollout in rollouts:
            for chain in chains_of(rollout):
                self._sequence(rollout, chain)

    def calls(self, rollouts: Sequence[Rollout]) -> None:
        self.network.model.set_attn_implementation(self.attention)
        for rollout in rollouts:
            for index in range(len(rollout.calls)):
                self._sequence(rollout, [index])

    def score_forest(self, rollouts: Sequence[Rollout]) -> Tensor:
        """Return the sampled tokens' log-probabilities, as a teacher computes them."""
        self.network.model.set_attn_implementation(PACKED)
        return self.executor.evaluate(build_forest(rollouts))[:, 0]

    @torch.no_grad()
    def score_chains(self, rollouts: Sequence[Rollout]) -> Tensor:
        self.network.model.set_attn_implementation(self.attention)
        return torch.cat([self._logprobs(rollout, chain) for rollout in rollouts for chain in chains_of(rollout)])

    def take_gradient(self) -> Tensor:
        gradient = torch.cat([weight.grad.flatten() for weight in self.network.parameters()])
        self.network.zero_grad()
        return gradient

    def _sequence(self, rollout: Rollout, trained: Sequence[int]) -> None:
        (rollout.score * self._logprobs(rollout, trained).sum()).backward()

    def _logprobs(self, rollout: Rollout, trained: Sequence[int]) -> Tensor:
        tokens = torch.tensor(rollout.tokens(trained[-1]))
        calls = [rollout.calls[index] for index in trained]
        sampled = torch.cat([torch.arange(call.length - len(call.reply), call.length) for call in calls])

        def compute() -> Tensor:
            positions = torch.arange(len(tokens) - 1)[None]
            hidden = hidden_states(self.network.model, tokens[:-1], positions, None, recur=_as_one_segment)
            return self._head(self.network.model, hidden, sampled - 1, tokens[sampled])

        return self.network(compute)[:, 0]


def _as_one_segment(key: Hashable, recurrence: Recurrence, inputs: Sequence[Tensor]) -> Tensor:
    """Run a baseline's recurrent layer as the forest does, which on a CPU is faster than transformers' own way."""
    (result,) = recurrence.run([Segment(inputs, None)])
    return result.output
