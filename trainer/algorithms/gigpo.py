"""GiGPO: a turn's advantage is its rollout's, plus its return relative to the turns that began in the same state.

A turn is one call of the main agent. Its *anchor* is a digest of the workspace or the screen as it began, and a
turn without one gets its rollout's advantage alone. A workspace's digest knows nothing of what the agent has read,
so the turns before and after a `cat` share an anchor. Standardising the turns' returns blows up small differences
too, such as one turn more to the same score.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from statistics import fmean

from clawtree.core.records.rollout import Group, Rollout, anchor_groups
from clawtree.trainer.algorithms import grpo
from clawtree.trainer.algorithms.algorithm import Algorithm, has_equal_rewards
from clawtree.trainer.settings import AlgorithmSettings

ROUNDING = 1e-12
"""Equal sums of step rewards can differ by this much."""

PerTurn = list[list[float]]
"""One number for each turn of each rollout of a group."""


def advantages(group: Group, settings: AlgorithmSettings) -> list[float]:
    """Return one advantage for each call of each rollout."""
    totals: PerTurn = []
    returns: PerTurn = []
    for rollout in group:
        rewards, penalties = _rewards_and_penalties(rollout, settings.invalid_penalty)
        total = sum(rewards)
        totals.append([total - penalty for penalty in penalties])
        discounted = discounted_returns(rewards, settings.discount)
        returns.append([value - penalty for value, penalty in zip(discounted, penalties, strict=True)])
    episode_level = _episode_advantages(totals, settings)
    turn_level = _turn_advantages(group, returns, settings)
    return [
        episode_level[member][turn] + settings.turn_weight * turn_level[member][turn]
        for member, rollout in enumerate(group)
        for turn in _turn_of_calls(rollout)
    ]


def has_zero_variance(group: Group, settings: AlgorithmSettings) -> bool:
    """Tell whether a group may be replaced. A GUI agent's steps can give a gradient even among equal scores."""
    has_steps = any(call.step for rollout in group for call in rollout.calls)
    if has_steps and len({rollout.score for rollout in group}) == 1:
        return not any(advantages(group, settings))
    return has_equal_rewards(group, settings)


def discounted_returns(rewards: Sequence[float], discount: float) -> list[float]:
    from_the_end = accumulate(reversed(rewards), lambda later, reward: reward + discount * later)
    return list(from_the_end)[::-1]


def _rewards_and_penalties(rollout: Rollout, invalid_penalty: float) -> tuple[list[float], list[float]]:
    """Return each turn's reward, and its penalty for an invalid action.

    The last turn's reward is the score. The others' are their process rewards, scaled so that they sum to their mean.
    """
    steps = [call.step for call in rollout.calls if call.label == "main"] or [None]
    rewards = [(step.reward or 0) / (len(steps) - 1) if step else 0.0 for step in steps[:-1]]
    penalties = [invalid_penalty if step and step.action is None else 0.0 for step in steps]
    return [*rewards, rollout.score or 0.0], penalties


def _episode_advantages(totals: PerTurn, settings: AlgorithmSettings) -> PerTurn:
    """Normalise `totals`, which has for each turn its rollout's whole reward, less the turn's own penalty."""
    flat = list(chain.from_iterable(totals))
    if max(flat) - min(flat) < ROUNDING:
        return [[0.0] * len(turns) for turns in totals]
    if settings.baseline == "turns":
        normalised = iter(grpo.normalise(flat, settings.standardise, sample_deviation=True))
        return [[next(normalised) for _ in turns] for turns in totals]
    mean = _mean_over_rollouts(totals)
    scale = 1.0
    if settings.standardise:
        variance = _mean_over_rollouts([[(total - mean) ** 2 for total in turns] for turns in totals])
        scale = variance**0.5 + grpo.EPSILON
    return [[(total - mean) / scale for total in turns] for turns in totals]


def _mean_over_rollouts(values: PerTurn) -> float:
    """Return the mean of the rollouts' means. Each is taken about its first turn, so it is exact for equal turns."""
    return fmean(turns[0] + fmean(value - turns[0] for value in turns) for turns in values)


def _turn_advantages(group: Group, returns: PerTurn, settings: AlgorithmSettings) -> PerTurn:
    """Normalise each turn's return among the turns with the same anchor."""
    result = [[0.0] * len(turns) for turns in returns]
    for same_anchor in anchor_groups(group):
        values = [returns[member][turn] for member, turn in same_anchor]
        normalised = grpo.normalise(values, settings.standardise, sample_deviation=True)  # As in ClawGUI.
        for (member, turn), advantage in zip(same_anchor, normalised, strict=True):
            result[member][turn] = advantage
    return result


def _turn_of_calls(rollout: Rollout) -> list[int]:
    """Return each call's turn. A call that is not the main agent's belongs to the turn that led to it."""
    turns_begun = accumulate(int(call.label == "main") for call in rollout.calls)
    return [max(count - 1, 0) for count in turns_begun]


GIGPO = Algorithm(
    advantages, per_call=True, needs_anchors=True, uses_step_rewards=True, has_zero_variance=has_zero_variance
)
