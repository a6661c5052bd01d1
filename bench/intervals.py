"""Intervals and tests for the mean of bounded values, which hold for few values and for values that are all alike."""

import math
from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.95
_EXACT_UP_TO = 1000
"""Differences other than 0. Beyond them, the normal approximation is as good."""
_GRID = 240
"""The largest difference is this many units. It divides evenly by the usual numbers of attempts."""


def mean_interval(
    values: Sequence[float], bounds: tuple[float, float] = (0, 1), weights: Sequence[float] | None = None
) -> tuple[float, float]:
    """Gaffke's interval: the Bayesian bootstrap of the values, with one more value at the lower or the upper bound.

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
    """Two-sided: the chance of a sum this far from 0, were each sign a coin toss. For ±1 it is McNemar's exact test."""
    moved = np.array([difference for difference in differences if difference])
    if not len(moved):
        return 1.0
    if len(moved) > _EXACT_UP_TO:
        return math.erfc(abs(moved.sum()) / math.sqrt(2 * (moved**2).sum()))
    units = np.rint(np.abs(moved) / np.abs(moved).max() * _GRID).astype(int)
    units //= np.gcd.reduce(units)
    chances = np.zeros(min(units[moved > 0].sum(), units[moved < 0].sum()) + 1)  # Of each sum, up to the smaller side.
    chances[0] = 1
    for unit in units:
        chances[unit:] += chances[: max(len(chances) - unit, 0)].copy()
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))


def _bootstrap_quantile(points: np.ndarray, shares: np.ndarray, level: float) -> float:
    low, width = float(points.min()), float(np.ptp(points))
    if width < 1e-12:
        return low
    scaled = (points - low) / width
    mean = float(scaled @ shares / shares.sum())
    variance = float((scaled - mean) ** 2 @ shares / shares.sum() / (shares.sum() + 1))
    size = mean * (1 - mean) / variance - 1
    return low + width * _beta_quantile(mean * size, (1 - mean) * size, level)


def _beta_quantile(a: float, b: float, level: float) -> float:
    low, high = 0.0, 1.0
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (middle, high) if _beta_cdf(a, b, middle) < level else (low, middle)
    return (low + high) / 2


def _beta_cdf(a: float, b: float, x: float) -> float:
    if x > (a + 1) / (a + b + 2):
        return 1 - _beta_lower_tail(b, a, 1 - x)
    return _beta_lower_tail(a, b, x)


def _beta_lower_tail(a: float, b: float, x: float) -> float:
    """The continued fraction of DLMF 8.17.22, by Lentz's method."""
    front = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log1p(-x)) / a
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for m in range(1, 100_000):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            c, d = 1 + term / c, 1 / (1 + term * d)
            fraction *= c * d
        if abs(c * d - 1) < 1e-10:
            break
    return front * fraction
