"""The chance that each numeric target is wrong, from the targets of the other rows.

A right target is its neighbours' mean plus noise with Student's heavy tails, as wide as the
neighbours' own errors. A wrong one is any value that the column holds. The share of wrong ones is
fitted by expectation maximisation, and they get no say in their neighbours' means.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from nnklearn._util.types import Floats

_DEGREES = 4  # The customary choice for robust regression (Lange, Little and Taylor, 1989).
_ROUNDS = 20
_BLIND_SHARE, _MOST_SHARE = 0.01, 0.4


class Fit(NamedTuple):
    expected: Floats
    tail: Floats  # The chance that a right target lies so far from what is expected.
    wrong: Floats


def _log_density(values: Floats, resolution: float) -> Floats:
    """Estimate the log density at each value, from the span of the √n values on each side."""
    ordered, window = np.sort(values), int(np.sqrt(len(values)))
    low = np.maximum(np.searchsorted(ordered, values, "left") - window, 0)
    high = np.minimum(np.searchsorted(ordered, values, "right") + window, len(values)) - 1
    return np.log((high - low) / len(values) / (ordered[high] - ordered[low] + resolution))


def judge_values(average: Callable[[Floats], Floats], values: Floats) -> Fit:
    """Judge each value against those of its neighbours.

    `average` gives, for each row, the weighted mean of the other rows' values in a column.
    """
    distinct = np.unique(values)
    if len(distinct) == 1:
        return Fit(values, np.ones(len(values)), np.zeros(len(values)))
    resolution = float(np.median(np.diff(distinct)))
    if_wrong = _log_density(values, resolution)
    # The first means are of clipped values, so that a huge one does not condemn its neighbours.
    low, high = np.quantile(distinct, [0.25, 0.75], method="lower")
    tame = np.clip(values, low - 3 * (high - low), high + 3 * (high - low))
    expected = average(tame[:, None])[:, 0]
    # The less the neighbours say, the more a right target looks like any other value, and a free
    # share of wrong ones would take in all noise that is skewed.
    ranks = stats.rankdata([values, expected], axis=1) - (len(values) + 1) / 2
    correlation = max(ranks[0] @ ranks[1] / (ranks[0] @ ranks[0]), 0)
    most_share = _BLIND_SHARE + _MOST_SHARE * correlation**4
    trust, share, stretch = np.ones(len(values)), min(0.05, most_share), 1.0
    for _ in range(_ROUNDS):
        errors = np.abs(tame - expected)
        weight, total, error = average(trust[:, None] * np.c_[np.ones(len(tame)), tame, errors]).T
        # One more neighbour, of a tenth of the weight, keeps both defined where none is trusted.
        spread = (error + np.average(errors, weights=trust) / 10) / (weight + 0.1) + resolution / 2
        expected = (total + expected * 1e-6) / (weight + 1e-6)
        deviates = np.clip((values - expected) / (stretch * spread), -1e50, 1e50)
        if_right = stats.t.logpdf(deviates, _DEGREES) - np.log(stretch * spread)
        trust = expit(if_right - if_wrong - logit(share))
        share = min((np.sum(1 - trust) + 0.5) / (len(trust) + 1), most_share)
        squares = (_DEGREES + 1) * deviates**2 / (_DEGREES + deviates**2)
        stretch = max(stretch * np.sqrt(np.average(squares, weights=trust)), 0.1)
        tame = np.where(trust > 0.5, values, tame)
    return Fit(expected, 2 * stats.t.sf(np.abs(deviates), _DEGREES), 1 - trust)
