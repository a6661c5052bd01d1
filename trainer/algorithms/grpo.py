"""GRPO: a rollout's advantage is its score, relative to its group."""

from collections.abc import Sequence
from statistics import fmean, pstdev, stdev

from clawtree.core.records.rollout import Group
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings

EPSILON = 1e-6


def advantages(group: Group, settings: AlgorithmSettings) -> list[float]:
    """Return one advantage for each rollout. The baseline is over rollouts, however many branches each has."""
    return normalise([rollout.score or 0.0 for rollout in group], settings.standardise)


def normalise(values: Sequence[float], standardise: bool, sample_deviation: bool = False) -> list[float]:
    """Subtract the mean. To `standardise`, also divide by the population's or the sample's standard deviation."""
    if min(values) == max(values):  # Rounding in the mean must not look like an advantage.
        return [0.0] * len(values)
    mean = fmean(values)
    scale = 1.0
    if standardise:
        deviation = stdev(values) if sample_deviation else pstdev(values)
        scale = deviation + EPSILON
    return [(value - mean) / scale for value in values]


GRPO = Algorithm(advantages)
