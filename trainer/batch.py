"""From scored groups to a forest whose every target has its credit and a share of the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from clawtree.core.records.rollout import Group
from clawtree.trainer.algorithms.catalogue import algorithm_of
from clawtree.trainer.forest.forest import Forest, build_forest
from clawtree.trainer.forest.masks import count_choices
from clawtree.trainer.selection import with_selected_replies
from clawtree.trainer.settings import AlgorithmSettings


@dataclass(frozen=True)
class Batch:
    forest: Forest
    credit: Tensor
    """For each target, its advantage, or its return where there is a critic."""
    weights: Tensor


def build_batch(groups: Sequence[Group], settings: AlgorithmSettings, device: str = "cpu") -> Batch:
    """Rollouts that add nothing to the gradient stay out of the forest, but keep their share of the average.

    A rollout whose every token was forced is one of those, and its score still counts in its group's baseline.
    """
    rollouts = [with_selected_replies(rollout, settings) for group in groups for rollout in group]
    algorithm = algorithm_of(settings)
    credit = torch.cat([algorithm.credit(group, settings) for group in groups])
    if not algorithm.per_call:
        credit = credit.repeat_interleave(torch.tensor([len(rollout.calls) for rollout in rollouts]))
    credit = credit.repeat_interleave(torch.tensor([count_choices(call) for each in rollouts for call in each.calls]))
    lengths = torch.tensor([sum(map(count_choices, rollout.calls)) for rollout in rollouts])
    weights = 1 / (lengths * len(rollouts) if settings.average == "rollout" else lengths.sum().expand(len(rollouts)))
    owners = torch.arange(len(rollouts)).repeat_interleave(lengths)
    kept = owners[(credit != 0) | (algorithm.critic or settings.kl > 0)].unique()
    if not len(kept):
        kept = torch.arange(len(groups[0]))  # The gradient is zero, and one group still gives the curves.
    forest = build_forest([rollouts[index] for index in kept.tolist()])
    targets = torch.isin(owners, kept)
    return Batch(forest, credit[targets].to(device), weights[owners[targets]].to(device))
