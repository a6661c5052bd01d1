"""Confidence intervals and tests for the mean of bounded values. They hold for few values, and for equal ones."""

import math
from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.95
_EXACT_UP_TO = 1000
"""The most non-zero differences that get the exact test. With more, the normal approximation is as good."""
_GRID = 240
"""The largest difference is this many units. It divides evenly by the usual numbers of attempts."""


def mean_interval(
    values: Sequence[float], bounds: tuple[float, float] = (0, 1), weights: Sequence[float] | None = None
) -> tuple[float, float]:
    """Return Gaffke's interval: the Bayesian bootstrap of the values, with one more at the lower or upper bound.

    That distribution is taken as the beta distribution of its mean and variance, which is exact for two distinct
    values. So for 0s and 1s this is Clopper and Pearson's interval, and for graded values it is narrower.
    """
    shares = np.append(np.ones(len(values)) if weights is None else np.divide(weights, max(weights)), 1)
    tail = (1 - CONFIDENCE) / 2
    return (
        _bootstrap_quantile(np.append(values, min(bounds[0], *values)), shares, tail),
        _bootstrap_quantile(np.append(values, max(bounds[1], *values)), shares, 1 - tail),
    )


def sign_flip_p(differences: Sequence[float]) -> float:
    """Return the two-sided p-value of the paired sign-flip test. For ±1 it is McNemar's exact test.

    That is the chance of a sum this far from 0 if each difference's sign were a coin toss.
    """
    moved = np.array([difference for difference in differences if difference])
    if not len(moved):
        return 1.0
    if len(moved) > _EXACT_UP_TO:
        return math.erfc(abs(moved.sum()) / math.sqrt(2 * (moved**2).sum()))
    units = np.rint(np.abs(moved) / np.abs(moved).max() * _GRID).astype(int)
    units //= np.gcd.reduce(units)
    smaller_side = min(units[moved > 0].sum(), units[moved < 0].sum())
    chances = np.zeros(smaller_side + 1)  # chances[n] is the chance that the units of one sign add up to n.
    chances[0] = 1
    for unit in units:
        chances[unit:] += chances[: max(len(chances) - unit, 0)].copy()
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))


def _bootstrap_quantile(points: np.ndarray, shares: np.ndarray, level: float) -> float:
    """Return a quantile of the Bayesian bootstrap's mean, from the beta distribution with the same two moments."""
    from scipy.special import betaincinv  # Its import would slow the start of every command.

    low = float(points.min())
    width = float(np.ptp(points))
    if width < 1e-12:
        return low
    scaled = (points - low) / width
    mean = float(scaled @ shares / shares.sum())
    variance = float((scaled - mean) ** 2 @ shares / shares.sum() / (shares.sum() + 1))
    size = mean * (1 - mean) / variance - 1
    return low + width * float(betaincinv(mean * size, (1 - mean) * size, level))
