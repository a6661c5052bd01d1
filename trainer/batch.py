"""Turning scored groups into a forest whose every target has an advantage and a share of the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from clawtree.core.records.rollout import Group
from clawtree.trainer.advantages import token_values
from clawtree.trainer.forest.forest import Forest, build_forest
from clawtree.trainer.forest.masks import count_choices, is_choice
from clawtree.trainer.selection import with_selected_replies
from clawtree.trainer.settings import AlgorithmSettings


@dataclass(frozen=True)
class Batch:
    """A forest, with what the loss needs to know of each target."""

    forest: Forest
    advantages_or_returns: Tensor
    """Each target's advantage, or its return where there is a critic."""
    weights: Tensor
    """Each target's share of the loss, as `algorithm.average` sets it."""


def build_batch(groups: Sequence[Group], settings: AlgorithmSettings, device: str = "cpu") -> Batch:
    """Compute the groups' advantages, and merge their selected calls into a forest.

    Rollouts that add nothing to the gradient stay out of the forest, and so of the token counts and per-token
    metrics, but keep their share of the average. A rollout whose every token was forced by a grammar is one of
    those, and its score still counts in its group's baseline.
    """
    rollouts = [with_selected_replies(rollout, settings) for group in groups for rollout in group]
    per_call = [values for group in groups for calls in token_values(group, settings) for values in calls]
    calls = zip((call for rollout in rollouts for call in rollout.calls), per_call, strict=True)
    per_token = torch.cat([values[is_choice(call)] for call, values in calls if call.reply])

    lengths = torch.tensor([sum(map(count_choices, rollout.calls)) for rollout in rollouts])
    if settings.average == "rollout":
        weights = 1 / (lengths * len(rollouts))
    else:
        weights = 1 / lengths.sum().expand(len(rollouts))

    rollout_of_token = torch.arange(len(rollouts)).repeat_interleave(lengths)
    kept = rollout_of_token[(per_token != 0) | settings.trains_without_advantage].unique()
    if not len(kept):
        kept = torch.arange(len(groups[0]))  # The gradient is zero, and one group still gives the metrics.
    forest = build_forest([rollouts[index] for index in kept.tolist()])
    is_target = torch.isin(rollout_of_token, kept)
    return Batch(forest, per_token[is_target].to(device), weights[rollout_of_token[is_target]].to(device))
