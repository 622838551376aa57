"""Conformal sets and intervals, from the errors that the folds' models made on their held rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from nnklearn._learn.neighbors import Near
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints, Mask

_MOST_BANDS, _FEWEST_IN_BAND = 5, 150  # So many rows set a 90% quantile to within 2.5 points.


@saved_as("held", "numbers", "weights", "scores", "strata", "unit_size")
@dataclass(frozen=True)
class Held:
    """The conformal scores of the held-out rows.

    A *stratum* is a class, or a band of the predicted values. Each can have its own limit.
    """

    numbers: Ints  # The rows' numbers in the ledger.
    weights: Array
    scores: Array  # (rows, outputs): less is better.
    strata: Ints  # (rows, outputs)
    unit_size: float  # How many of the rows were held out together, on average.

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.scores, axis=0)

    def taken(self, kept: Mask) -> "Held":
        names = "numbers", "weights", "scores", "strata"
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def limit(self, coverage: float, output: int, stratum: int | None = None) -> float:
        """Return the conformal quantile, which is infinite if too few rows were held out."""
        rows = self._order[:, output]
        rows = rows if stratum is None else rows[self.strata[rows, output] == stratum]
        if not len(rows):
            return np.inf
        weights = self.weights[rows].astype(np.float64)
        # The query counts as one more row, of the weight that a row drawn by weight has.
        # With groups it counts as one more group, as far as a few groups can bear that.
        total, query_weight = weights.sum(), weights @ weights / weights.sum()
        size = self.unit_size * len(rows) / len(self.weights)
        as_group = min(coverage * (total + query_weight * size), total * (1 + coverage) / 2)
        place = weights.cumsum().searchsorted(
            max(coverage * (total + query_weight), as_group) * (1 - 1e-9)
        )
        return float(self.scores[rows[place], output]) if place < len(rows) else np.inf


@saved_as("spread", "lowest", "coefficients", "edges")
@dataclass(frozen=True)
class Spread:
    """The size of error to expect: a non-negative sum of signs of noise and of thin data."""

    # The lowest prediction at fit. Errors often grow with the value's height above it.
    lowest: Floats
    coefficients: Floats  # (outputs, signs)
    edges: Floats  # (edges, outputs), between the bands of predicted values.

    @staticmethod
    def _signs(above: Floats, noise: Floats, distance: Floats) -> Floats:
        """Return the regressors of the error's size. `noise` comes from `noise_of`."""
        signs = np.broadcast_arrays(1.0, np.maximum(above, 0), distance[:, None])
        return np.concatenate([np.stack(signs, axis=2), noise], axis=2)

    @classmethod
    def fitted(
        cls, predictions: Floats, noise: Floats, distance: Floats, errors: Floats, weights: Floats
    ) -> "Spread":
        lowest, fits = predictions.min(axis=0), []
        signs = cls._signs(predictions - lowest, noise, distance)
        for design, sizes in zip(signs.transpose(1, 0, 2), errors.T, strict=True):
            fit = constant = np.eye(design.shape[1])[0] * (sizes.mean() + 1e-9)
            for _ in range(3 if len(sizes) >= 40 else 0):
                # Each error is measured against its expected size, and a gross one is cut short.
                expected = design @ fit
                roots, cut = np.sqrt(weights) / expected, np.minimum(sizes, 4 * expected)
                fit = nnls(design * roots[:, None], cut * roots, maxiter=500)[0] + 0.02 * constant
            fits.append(fit)
        bands = int(np.clip(len(errors) // _FEWEST_IN_BAND, 1, _MOST_BANDS))
        edges = np.quantile(predictions, np.arange(1, bands) / bands, axis=0)
        return cls(lowest, np.array(fits), edges)

    def sizes(self, predictions: Floats, noise: Floats, distance: Floats) -> Floats:
        return (self._signs(predictions - self.lowest, noise, distance) * self.coefficients).sum(2)

    def bands(self, predictions: Floats) -> Ints:
        return (predictions[:, None] > self.edges).sum(axis=1)


def noise_of(near: Near, means: Floats, variances: Floats, expected: Floats) -> Floats:
    """Return how far each query's candidates disagree, once they are adjusted by their scores.

    The shape is (queries, outputs, 2): the mean error under the NNK weights, and the plain mean.
    """
    missed = means[near.points] - expected[near.points]
    missed -= np.einsum("ik,iko->io", near.weights, missed)[:, None]
    errors = np.sqrt(missed**2 + variances[near.points])
    return np.stack([np.einsum("ik,iko->io", near.weights, errors), errors.mean(axis=1)], axis=2)
