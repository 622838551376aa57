"""Held-out scores, and the gain of one estimator over another, with 95% confidence intervals."""

import numpy as np

from nnklearn._analysis.intervals import mean_interval, rate_interval
from nnklearn._util.types import Array, Floats, Ints

_CONFIDENCE = 0.95


def row_scores(truth: Array, predictions: Array, task: str) -> Floats:
    """Return a number for each row, whose mean is the accuracy or R².

    R² is one minus a ratio of two means. Each row gets its first-order effect on that ratio, so
    the spread of the numbers gives the uncertainty of R² (the delta method).
    """
    truth, predictions = truth.reshape(len(truth), -1), predictions.reshape(len(truth), -1)
    if task == "classification":
        return np.all(truth == predictions, axis=1).astype(np.float64)
    errors, spreads = (truth - predictions) ** 2, (truth - truth.mean(axis=0)) ** 2
    varies = np.ptp(truth, axis=0) > 0
    variances = np.where(varies, spreads.mean(axis=0), 1)
    ratios = errors.mean(axis=0) / variances
    scores = 1 - ratios - (errors - ratios * spreads) / variances
    # R² is not defined for a constant target, which scores 1 if it is predicted and otherwise 0.
    is_exact = np.isclose(truth, predictions, atol=0).all(axis=0)
    return np.asarray(np.where(varies, scores, is_exact).mean(axis=1))


def interval(scores: Floats, units: Ints, *, is_rate: bool = False) -> Floats:
    """Return the interval of the mean score. The rows of one unit count as one observation."""
    interval_of = rate_interval if is_rate else mean_interval
    return interval_of(scores, units, np.ones(len(scores)), _CONFIDENCE)
