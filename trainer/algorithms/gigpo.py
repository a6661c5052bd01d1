"""GiGPO: a turn's advantage is its rollout's, plus its return relative to the turns that began in the same state."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from clawtree.core.records.rollout import Group, Rollout, anchor_groups
from clawtree.trainer.algorithms import grpo
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings

ROUNDING = 1e-12
"""Equal sums of step rewards can differ by this much."""


def advantages(group: Group, settings: AlgorithmSettings) -> Tensor:
    """One per call."""
    rewards, penalties = zip(*(_rewards(rollout, settings.invalid_penalty) for rollout in group), strict=True)
    episode = _episode_advantages([own.sum() - less for own, less in zip(rewards, penalties, strict=True)], settings)
    returns = [discounted(own, settings.discount) - less for own, less in zip(rewards, penalties, strict=True)]
    per_turn = [torch.zeros_like(each) for each in returns]
    for alike in anchor_groups(group):
        values = torch.stack([returns[member][turn] for member, turn in alike])
        compared = grpo.relative(values, settings.standardise, correction=1)  # As in ClawGUI.
        for (member, turn), advantage in zip(alike, compared, strict=True):
            per_turn[member][turn] = advantage
    return torch.cat(
        [
            (whole + settings.turn_weight * own)[_turn_of_calls(rollout)]
            for rollout, whole, own in zip(group, episode, per_turn, strict=True)
        ]
    ).float()


def discounted(rewards: Tensor, discount: float) -> Tensor:
    """Each turn's return."""
    from_the_end = accumulate(reversed(rewards.tolist()), lambda later, own: own + discount * later)
    return torch.tensor(list(from_the_end)[::-1], dtype=torch.float64)


def _rewards(rollout: Rollout, penalty: float) -> tuple[Tensor, Tensor]:
    """Each turn's reward and penalty. The last turn has the score, and the others share the mean of their steps'."""
    steps = [call.step for call in rollout.calls if call.label == "main"] or [None]
    shares = [(step.reward or 0) / (len(steps) - 1) if step else 0 for step in steps[:-1]]
    penalties = [penalty if step and step.action is None else 0 for step in steps]
    return torch.tensor([*shares, rollout.score], dtype=torch.float64), torch.tensor(penalties, dtype=torch.float64)


def _episode_advantages(totals: Sequence[Tensor], settings: AlgorithmSettings) -> Sequence[Tensor]:
    """`totals` has for each turn its rollout's whole reward, less the turn's own penalty."""
    rows, counts = torch.cat(list(totals)), list(map(len, totals))
    if rows.max() - rows.min() < ROUNDING:
        return torch.zeros_like(rows).split(counts)
    if settings.baseline == "turns":
        return grpo.relative(rows, settings.standardise, correction=1).split(counts)

    def over_rollouts(values: Tensor) -> Tensor:
        return torch.stack([own[0] + (own - own[0]).mean() for own in values.split(counts)]).mean()

    centred = rows - over_rollouts(rows)
    return (centred / (over_rollouts(centred**2).sqrt() + grpo.EPSILON if settings.standardise else 1)).split(counts)


def _turn_of_calls(rollout: Rollout) -> Tensor:
    """A call that is not the main agent's belongs to the turn that led to it."""
    return (torch.tensor([call.label == "main" for call in rollout.calls]).cumsum(0) - 1).clamp(min=0)


GIGPO = Algorithm(advantages, grpo.GRPO.clip, per_call=True)
