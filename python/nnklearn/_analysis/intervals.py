"""Confidence intervals for a mean over rows. The rows of one group count as one observation."""

import numpy as np
from scipy import stats

from nnklearn._data.folds import renumbered
from nnklearn._util.types import Floats, Ints


def _mean_and_variance(
    values: Floats, groups: Ints | None, weights: Floats
) -> tuple[float, float, int]:
    """Return the weighted mean, its variance, and the number of independent observations."""
    mean = np.average(values, weights=weights)
    sums = weights / weights.sum() * (values - mean)
    if groups is not None:
        sums = np.bincount(renumbered(groups), sums)
    return mean, np.sum(sums**2), len(sums)


def mean_interval(
    values: Floats, groups: Ints | None, weights: Floats, confidence: float
) -> Floats:
    """Return Student's interval for the mean of the values. One observation sets no limits."""
    mean, variance, count = _mean_and_variance(values, groups, weights)
    if count == 1:
        return np.array([-np.inf, np.inf])
    half = stats.t.ppf((1 + confidence) / 2, count - 1) * np.sqrt(variance * count / (count - 1))
    return np.array([mean - half, mean + half])


def rate_interval(
    values: Floats, groups: Ints | None, weights: Floats, confidence: float
) -> Floats:
    """Return Wilson's interval for the mean of values that are 0 or 1."""
    rate, variance, count = _mean_and_variance(values, groups, weights)
    # This is the number of independent trials that would give the same variance.
    most = 1 / np.sum((weights / weights.sum()) ** 2)
    trials = min(most, rate * (1 - rate) / variance) if variance and count > 1 else count
    shrinkage = stats.norm.ppf((1 + confidence) / 2) ** 2 / trials
    half = np.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4)
    return np.clip((rate + shrinkage / 2 + np.array([-half, half])) / (1 + shrinkage), 0, 1)
