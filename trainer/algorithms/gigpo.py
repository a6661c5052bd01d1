"""GiGPO: a turn's advantage is its rollout's, plus its return relative to the turns that began in the same state."""

from functools import partial

import torch
from torch import Tensor

from clawtree.core.records import Group, Rollout, anchor_groups
from clawtree.trainer.algorithms import grpo
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings


def advantages(group: Group, settings: AlgorithmSettings) -> Tensor:
    """One per call."""
    relative = partial(grpo.relative, standardise=settings.standardise, correction=1)  # As in ClawGUI.
    turns = [sum(call.label == "main" for call in rollout.calls) for rollout in group]
    counts = torch.tensor(turns).clamp(min=1)
    scores = torch.tensor([rollout.score for rollout in group], dtype=torch.float64)
    if settings.baseline == "turns":
        episode = relative(scores.repeat_interleave(counts))[counts.cumsum(0) - 1]
    else:
        episode = grpo.advantages(group, settings).double()
    returns = [discounted(score, int(count), settings.discount) for score, count in zip(scores, counts, strict=True)]
    per_turn = [torch.zeros_like(each) for each in returns]
    for alike in anchor_groups(group):
        compared = relative(torch.stack([returns[member][turn] for member, turn in alike]))
        for (member, turn), advantage in zip(alike, compared, strict=True):
            per_turn[member][turn] = advantage
    return torch.cat(
        [
            whole + settings.turn_weight * own[_turn_of_calls(rollout)]
            for rollout, whole, own in zip(group, episode, per_turn, strict=True)
        ]
    ).float()


def discounted(score: Tensor, turns: int, discount: float) -> Tensor:
    """Each turn's return, when the score comes with the last."""
    return score * discount ** torch.arange(turns - 1, -1, -1, dtype=torch.float64)


def _turn_of_calls(rollout: Rollout) -> Tensor:
    """A call that is not the main agent's belongs to the turn that led to it."""
    return (torch.tensor([call.label == "main" for call in rollout.calls]).cumsum(0) - 1).clamp(min=0)


GIGPO = Algorithm(advantages, grpo.GRPO.clip, per_call=True)
