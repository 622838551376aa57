"""The mean targets of a column's categories, for a column that has too many to learn one by one."""

from typing import NamedTuple

import numpy as np

from nnklearn._data.rows import as_floats
from nnklearn._learn.training import Training
from nnklearn._util.types import Floats, Ints

_MOST_TARGETS, _FOLDS = 4, 5


def _means(codes: Ints, targets: Floats, weights: Floats, size: int) -> Floats:
    """Return the mean targets of each category, and then zeros for an unlisted one.

    The means are shrunk toward 0 as far as the spread among them suggests.
    """
    lines = codes % (size + 1)
    masses = np.bincount(lines, weights, size + 1)[:, None]
    sums = np.column_stack([np.bincount(lines, weights * y, size + 1) for y in targets.T])
    explained = (sums**2 / np.maximum(masses, 1e-300)).mean(axis=1).sum() - np.count_nonzero(masses)
    between = np.clip(explained / len(codes), 1e-3, 0.9)
    means = sums / (masses + (1 - between) / between)
    means[-1] = 0
    return means


class CategoryMeans(NamedTuple):
    table: Floats  # A line for each category, and a last one for an unlisted category.
    # A line for each of the rows. It comes from other folds than the row's own, so that a model
    # cannot read the row's target from it.
    of_rows: Floats

    @classmethod
    def of(cls, training: Training, column: int, rows: Ints) -> "CategoryMeans":
        codes, size = (
            as_floats(training.codes[:, column])[rows].astype(np.int64),
            training.sizes[column],
        )
        targets, weights = training.coded(rows, _MOST_TARGETS), training.weights(rows)
        folds, own = training.units[rows] % _FOLDS, np.empty_like(targets)
        for fold in range(_FOLDS):
            inside = folds == fold
            own[inside] = _means(codes, targets, weights * ~inside, size)[codes[inside]]
        return cls(_means(codes, targets, weights, size), own)
