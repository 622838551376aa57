"""Boosted trees, for the thresholds and interactions that a sum of curves cannot hold."""

from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import as_floats
from nnklearn._learn.table.curves import CATEGORY, NUMBER, Curves
from nnklearn._learn.training import halved
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints, Mask

# With a bin for missing values, the edges fit a byte and the categories a 64-bit set.
_MOST_EDGES, _MOST_CATEGORIES = 253, 63
_MOST_TRIED = 24  # A level chooses among so many columns, and never among more than half of them.
_PATIENCE = 40


def bins_for(values: Floats, sizes: Ints, columns: Ints) -> Curves:
    """Return curves whose knots are the edges of bins.

    A numeric column with missing values gets a second curve, which only tells those apart.
    """
    curves = []
    for at in columns:
        missing = np.isnan(values[:, at])
        distinct, counts = np.unique(values[~missing, at], return_counts=True)
        if sizes[at]:
            commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
            curves.append((at, CATEGORY, distinct[np.sort(commonest)]))
            continue
        edges = distinct[:-1] + np.diff(distinct) / 2
        if len(edges) > _MOST_EDGES:
            ranks = counts.cumsum()[:-1] / counts.sum() + np.linspace(0, 1, len(edges))
            edges = edges[np.unique(ranks.searchsorted(np.linspace(0, ranks[-1], _MOST_EDGES)))]
        curves += [(at, NUMBER, edges), (at, NUMBER, edges[:0])][: 1 + missing.any()]
    return Curves.of(curves)


@saved_as("forest", "columns", "tests", "leaves", "coding")
class Forest(NamedTuple):
    """The trees of one output, as cpp/learn/trees.hpp has them."""

    columns: Array
    tests: Array
    leaves: Array
    coding: Floats  # From a leaf's values to all the scores.

    def sums(self, bins: Array, categorical: Mask, threads: int) -> Floats:
        return _core.tree_sums(self[:3], bins, categorical, threads) @ self.coding

    def credits(self, usual: Array, bins: Array, categorical: Mask) -> Floats:
        """Return (rows, binned columns, scores): each column's part in each score."""
        return _core.tree_credits(self[:3], usual, bins, categorical) @ self.coding


def depth_for(n_rows: int, fold: int) -> int:
    """Either of 4 and 6 is up to a fifth better on some small tables, so the folds take turns."""
    return max((4, 6, 4, 6, 5)[fold], 4 + (n_rows > 6_000) + (n_rows > 25_000))


def boosted(
    bins: Array,
    categorical: Mask,
    n_trained: int,
    targets: Array,
    weights: Floats,
    prior: Floats | None,
    depth: int,
    n_bytes: float,
    seed: int,
) -> Forest:
    """Boost trees for values, or for classes with that `prior`.

    The rows after the first `n_trained` say when to stop. The forest's coding is for this output's
    scores alone. When saved, the forest takes at most `n_bytes`.
    """
    targets, coding = as_floats(targets), np.eye(targets.shape[1])
    start = np.zeros(1) if prior is None else prior
    if len(start) == 2:
        targets, start, coding = targets[:, 1:], np.diff(start), np.array([[-0.5, 0.5]])
    width = len(start)
    affordable = n_bytes / (9 * depth + 2 * width * 2**depth)
    most = int(min(affordable, max(600, 100 * depth + n_trained // 100)))
    columns, tests, leaves = _core.boost(
        bins,
        categorical,
        n_trained,
        targets.astype(np.float32),
        np.tile(start, (len(targets), 1)).astype(np.float32),
        weights.astype(np.float32),
        classifies=prior is not None,
        depth=depth,
        most_trees=most,
        patience=_PATIENCE,
        rate=float(np.clip(30 / max(most, 1), 0.1, 0.3)),
        column_share=min(0.5, _MOST_TRIED / len(bins)),
        seed=seed,
    )
    leaves = halved(leaves.reshape(-1, 2**depth, width))
    return Forest(columns.reshape(-1, depth), tests.reshape(-1, depth), leaves, coding)
