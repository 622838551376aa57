"""A normal distribution fitted to rows with missing values, by expectation-maximisation."""

from typing import NamedTuple

import numpy as np

from nnklearn._util.pieces import pieces
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Floats, Ints

# On 15 tables with 15% of their values missing, NNKImputer's mean error over KNNImputer's was
# 0.877, 0.867, 0.864 and 0.864 after 1, 2, 4 and 8 rounds. It was 0.863, 0.864 and 0.865 with 0.05,
# 0.25 and 0.75 prior rows for each column.
_ROUNDS = 4
# The prior rows are independent noise, which keeps the covariance invertible.
_PRIOR_ROWS_A_COLUMN = 0.25


def _expected(scores: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Fill each NaN with its conditional mean. Also return the summed conditional covariances."""
    missing, width = np.isnan(scores), len(precision)
    filled, counts, spread = (
        np.where(missing, 0, scores),
        missing.sum(axis=1),
        np.zeros(width * width),
    )
    pulls = filled @ precision
    for count in np.unique(counts[counts > 0]).tolist():
        alike = np.flatnonzero(counts == count)
        for piece in pieces(len(alike), 24 * count * count):
            rows = alike[piece, None]
            columns = np.nonzero(missing[alike[piece]])[1].reshape(-1, count)
            cells = columns[:, :, None] * width + columns[:, None, :]
            covariances = np.linalg.inv(precision.take(cells))
            filled[rows, columns] = -np.einsum("ijk,ik->ij", covariances, pulls[rows, columns])
            spread += np.bincount(cells.ravel(), covariances.ravel(), width * width)
    return filled, spread.reshape(width, width)


@saved_as("gaussian", "means", "scales", "precision")
class GaussianModel(NamedTuple):
    """The distribution of the rows' standard scores, which no column's unit can change."""

    means: Floats
    scales: Floats
    precision: Floats

    @classmethod
    def fitted(cls, rows: Floats) -> "GaussianModel":
        """Fit to rows in which NaN is a missing value. Each column must have some value."""
        peaks = np.maximum(np.nanmax(np.abs(rows), axis=0), np.finfo(np.float64).tiny)
        units = rows / peaks  # The squares of these neither overflow nor vanish.
        means, scales = np.nanmean(units, axis=0) * peaks, np.nanstd(units, axis=0) * peaks
        scales[scales == 0] = np.inf  # A constant column says nothing of the others.
        scores, width = (rows - means) / scales, rows.shape[1]
        missing = np.isnan(scores)
        filled, spread = (
            np.where(missing, 0, scores),
            np.diag(missing.sum(axis=0, dtype=np.float64)),
        )
        prior = _PRIOR_ROWS_A_COLUMN * width * np.eye(width)
        for rounds_left in reversed(range(_ROUNDS if missing.any() else 1)):
            precision = np.linalg.inv((filled.T @ filled + spread + prior) / len(rows))
            if rounds_left:
                filled, spread = _expected(scores, precision)
        return cls(means, scales, precision)

    def scores(self, rows: Floats) -> Floats:
        """Return standard scores, with each missing one at its mean given the rest of its row."""
        return _expected((rows - self.means) / self.scales, self.precision)[0]

    def slopes(self, columns: Ints) -> Floats:
        """Return, for each of those columns, the slopes of its score on all the other columns.

        The slopes on those columns themselves are 0.
        """
        slopes = -np.linalg.solve(self.precision[np.ix_(columns, columns)], self.precision[columns])
        slopes[:, columns] = 0
        return np.asarray(slopes, np.float64)
