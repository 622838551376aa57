"""How large an error to expect of a predicted value."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from nnklearn._learn.neighbors import Near
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

_MOST_BANDS, _FEWEST_IN_BAND = 5, 150  # So many rows set a 90% quantile to within 2.5 points.
# Every sign but the first is held toward 0, as if by so many rows. Otherwise a sign that hardly
# varies, such as the distance in a wide table, stands in for the first, and the limits then shrink
# if that sign is a little lower under the final model than under the folds'.
_PRIOR_ROWS = 5


class Forecast(NamedTuple):
    """What the limits of some queries depend on, besides their dates."""

    totals: Floats  # (queries, scores): standardised values before any bound, or logits.
    noise: Floats  # This comes from `noise_of`. It has no columns for classes.
    distance: Floats
    doubt: Floats

    @classmethod
    def joined(cls, pieces: list["Forecast"]) -> "Forecast":
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def taken(self, rows: Array) -> "Forecast":
        return Forecast(*(part[rows] for part in self))


def size_coefficients(signs: Floats, errors: Floats, weights: Floats) -> Floats:
    """Fit each output's absolute errors as a non-negative sum of `signs`. The first is positive.

    `signs` has the shape (rows, outputs, signs), and the result (outputs, signs).
    """
    fits = []
    for design, sizes in zip(signs.transpose(1, 0, 2), np.abs(errors).T, strict=True):
        fit = first = np.eye(design.shape[1])[0] * ((sizes / design[:, 0]).mean() + 1e-9)
        for _ in range(3 if len(sizes) >= 40 else 0):
            # Each error is measured against its expected size, and a gross one is cut short.
            expected = design @ fit
            roots, cut = np.sqrt(weights) / expected, np.minimum(sizes, 4 * expected)
            scaled = design * roots[:, None]
            held_back = np.diag(scaled.mean(axis=0))[1:] * _PRIOR_ROWS**0.5
            wanted = np.append(cut * roots, np.zeros(len(held_back)))
            fit = nnls(np.vstack([scaled, held_back]), wanted, maxiter=500)[0] + 0.02 * first
        fits.append(fit)
    return np.array(fits)


@saved_as("spread", "lowest", "coefficients", "edges")
@dataclass(frozen=True)
class Spread:
    """The size of error to expect: a non-negative sum of signs of noise and of thin data."""

    # The lowest prediction at fit. Errors often grow with the value's height above it.
    lowest: Floats
    coefficients: Floats  # (outputs, signs)
    edges: Floats  # (edges, outputs), between the bands of predicted values.

    @staticmethod
    def _signs(forecast: Forecast, lowest: Floats) -> Floats:
        """Return the regressors of the error's size."""
        above = np.maximum(forecast.totals - lowest, 0)
        signs = np.broadcast_arrays(1.0, above, forecast.distance[:, None])
        return np.concatenate([np.stack(signs, axis=2), forecast.noise], axis=2)

    @classmethod
    def fitted(cls, forecast: Forecast, errors: Floats, weights: Floats) -> "Spread":
        lowest = forecast.totals.min(axis=0)
        coefficients = size_coefficients(cls._signs(forecast, lowest), errors, weights)
        return cls(lowest, coefficients, np.zeros(0)).with_bands_for(forecast)

    def with_bands_for(self, forecast: Forecast) -> "Spread":
        """Return the spread with as many bands as those held-out rows can fill."""
        count = int(np.clip(len(forecast.totals) // _FEWEST_IN_BAND, 1, _MOST_BANDS))
        edges = np.quantile(forecast.totals, np.arange(1, count) / count, axis=0)
        return replace(self, edges=edges)

    def sizes(self, forecast: Forecast) -> Floats:
        return (self._signs(forecast, self.lowest) * self.coefficients).sum(2) * forecast.doubt

    def bands(self, forecast: Forecast) -> Ints:
        return (forecast.totals[:, None] > self.edges).sum(axis=1)


def noise_of(near: Near, means: Floats, variances: Floats, expected: Floats) -> Floats:
    """Return how far each query's candidates disagree, once they are adjusted by their scores.

    The shape is (queries, outputs, 2): the mean error under the NNK weights, and the plain mean.
    """
    missed = means[near.points] - expected[near.points]
    missed -= np.einsum("ik,iko->io", near.weights, missed)[:, None]
    errors = np.sqrt(missed**2 + variances[near.points])
    return np.stack([np.einsum("ik,iko->io", near.weights, errors), errors.mean(axis=1)], axis=2)
