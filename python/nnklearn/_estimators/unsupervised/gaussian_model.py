"""A normal distribution fitted to rows with gaps, by expectation-maximisation."""

from typing import NamedTuple

import numpy as np

from nnklearn._util.pieces import pieces
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Floats, Ints

# On 15 tables with 15% gaps, NNKImputer's mean error over KNNImputer's was 0.877, 0.867, 0.864
# and 0.864 after 1, 2, 4 and 8 rounds; and 0.863, 0.864 and 0.865 with 0.05, 0.25 and 0.75 here.
_ROUNDS = 4
_PRIOR_ROWS_A_COLUMN = 0.25  # Of independent noise, which keeps the covariance invertible.


def _expected(scores: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The rows with each NaN at its conditional mean, and the summed conditional covariances."""
    gaps, width = np.isnan(scores), len(precision)
    filled, counts, spread = np.where(gaps, 0, scores), gaps.sum(axis=1), np.zeros(width * width)
    pulls = filled @ precision
    for count in np.unique(counts[counts > 0]).tolist():
        alike = np.flatnonzero(counts == count)
        for piece in pieces(len(alike), 24 * count * count):
            rows = alike[piece, None]
            columns = np.nonzero(gaps[alike[piece]])[1].reshape(-1, count)
            cells = columns[:, :, None] * width + columns[:, None, :]
            covariances = np.linalg.inv(precision.take(cells))
            filled[rows, columns] = -np.einsum("ijk,ik->ij", covariances, pulls[rows, columns])
            spread += np.bincount(cells.ravel(), covariances.ravel(), width * width)
    return filled, spread.reshape(width, width)


@saved_as("gaussian", "means", "scales", "precision")
class GaussianModel(NamedTuple):
    """Of standard scores, which makes it blind to each column's unit."""

    means: Floats
    scales: Floats
    precision: Floats

    @classmethod
    def fitted(cls, rows: Floats) -> "GaussianModel":
        """NaN is a gap. Each column has a value."""
        peaks = np.maximum(np.nanmax(np.abs(rows), axis=0), np.finfo(np.float64).tiny)
        units = rows / peaks  # Whose squares neither overflow nor vanish.
        means, scales = np.nanmean(units, axis=0) * peaks, np.nanstd(units, axis=0) * peaks
        scales[scales == 0] = np.inf  # A constant column says nothing of the others.
        scores, width = (rows - means) / scales, rows.shape[1]
        gaps = np.isnan(scores)
        filled, spread = np.where(gaps, 0, scores), np.diag(gaps.sum(axis=0, dtype=np.float64))
        prior = _PRIOR_ROWS_A_COLUMN * width * np.eye(width)
        for rounds_left in reversed(range(_ROUNDS if gaps.any() else 1)):
            precision = np.linalg.inv((filled.T @ filled + spread + prior) / len(rows))
            if rounds_left:
                filled, spread = _expected(scores, precision)
        return cls(means, scales, precision)

    def scores(self, rows: Floats) -> Floats:
        """Standard scores, with each gap at its mean given the rest of its row."""
        return _expected((rows - self.means) / self.scales, self.precision)[0]

    def slopes(self, columns: Ints) -> Floats:
        """A line for each of those columns: its score's slopes on the rest. Their own are 0."""
        slopes = -np.linalg.solve(self.precision[np.ix_(columns, columns)], self.precision[columns])
        slopes[:, columns] = 0
        return np.asarray(slopes, np.float64)
