"""Trees over binned columns, for the thresholds and interactions that no sum of curves holds."""

from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._learn.table.curves import CATEGORY, NUMBER, Curves
from nnklearn._search.metrics import simd_setting
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints, Mask

# With a bin for missing values, the edges fit a byte and the categories a 64-bit set.
_MOST_EDGES, MOST_CATEGORIES = 253, 63


def edges_for(values: Floats) -> Floats:
    """Return the edges of bins, spread over a mix of the values' ranks and distinct ranks."""
    distinct, counts = np.unique(values, return_counts=True)
    edges = distinct[:-1] + np.diff(distinct) / 2
    if len(edges) <= _MOST_EDGES:
        return edges
    ranks = counts.cumsum()[:-1] / counts.sum() + np.linspace(0, 1, len(edges))
    return edges[np.unique(ranks.searchsorted(np.linspace(0, ranks[-1], _MOST_EDGES)))]


def bins_for(values: Floats, sizes: Ints, columns: Ints) -> list[tuple[int, int, Floats]]:
    """Return the column, the reading and the knots of curves whose knots are the edges of bins.

    A numeric column with missing values gets a second curve, which only tells those apart.
    """
    curves = []
    for at in columns:
        missing = np.isnan(values[:, at])
        if sizes[at]:
            distinct, counts = np.unique(values[~missing, at], return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
            curves.append((at, CATEGORY, distinct[np.sort(commonest)]))
        else:
            edges = edges_for(values[~missing, at])
            curves += [(at, NUMBER, edges), (at, NUMBER, edges[:0])][: 1 + missing.any()]
    return curves


class Binned(NamedTuple):
    bins: Array  # (binned columns, rows)
    categorical: Mask

    @classmethod
    def of(cls, curves: Curves, values: Floats, threads: int = 1) -> "Binned":
        return cls(_core.value_bins(curves, values, threads), curves.readings == CATEGORY)


@saved_as("trees", "sizes", "parents", "columns", "tests", "leaves", "coding")
class Forest(NamedTuple):
    """The trees of one output, as cpp/learn/trees.hpp has them."""

    sizes: Array
    parents: Array
    columns: Array
    tests: Array
    leaves: Array
    coding: Floats  # From a leaf's values to all the scores.

    def sums(self, rows: Binned, threads: int) -> Floats:
        return _core.tree_sums(self[:5], *rows, simd_setting(), threads) @ self.coding

    def credits(self, usual: Binned, rows: Binned) -> Floats:
        """Return (rows, binned columns, scores): each column's part in each score."""
        return _core.tree_credits(self[:5], usual.bins, *rows, simd_setting()) @ self.coding
