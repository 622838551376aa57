"""The weight that each row has in the predictions of the others, for better and for worse."""

from __future__ import annotations

import numpy as np

from nnklearn._analysis.votes import NeighborVotes, VoteBatch
from nnklearn._data.rows import Csr
from nnklearn._nnk.copies import Pooled
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints


@record
class Influence:
    """The total weight that each row has in the predictions of the other rows.

    Attributes
    ----------
    total : ndarray of shape (n_rows,)
        The total weight. It is 1 on average, and 0 for a row that no prediction uses.
    helpful, harmful : ndarray of shape (n_rows,)
        The part of the total that goes to rows with the same target, and the part that goes to rows
        with another. Two values count as the same if they differ by no more than the interquartile
        range of all the values. With several outputs, the parts are averaged over them.
    """

    total: Floats
    helpful: Floats
    harmful: Floats


def _through_pools(
    weights: Csr, pool_of_row: Ints, asked: Ints, targets: Array, slack: float
) -> Floats:
    """Return each row's helpful and harmful weight, from weights on every row of whole pools.

    A pool may hold most of the table, so its rows are never paired with the queries. The weights
    are sorted by pool and by the query's target, and each row reads its range off their sums.
    """
    edges, levels = weights.tocoo(), np.unique(targets)
    keys = edges.col.astype(np.int64) * len(levels) + levels.searchsorted(targets[asked][edges.row])
    order = np.argsort(keys)
    keys, sums = keys[order], np.append(0, edges.data[order].cumsum())
    agreeing = levels.searchsorted(targets - slack), levels.searchsorted(targets + slack, "right")
    start, low, high, end = (
        sums[keys.searchsorted(pool_of_row * len(levels) + level)]
        for level in (0, *agreeing, len(levels))
    )
    return np.array([high - low, (low - start) + (end - high)])


def _in_batch(batch: VoteBatch, targets: Array, slack: float) -> Floats:
    """Return each row's helpful and harmful weight for one batch of queries and one output."""
    rows, found = batch
    weights, pooled = found.weights, np.zeros((2, len(targets)))
    if isinstance(found, Pooled) and found.shares is not None:
        shares, asked, weights = found.shares, rows[found.crowded], weights.copy()
        weights[found.crowded] = 0
        pooled = _through_pools(shares.whole, shares.sets.of_row, asked, targets, slack)
        if shares.parts is not None and shares.barred is not None:
            pooled -= _through_pools(shares.barred, shares.parts.of_row, asked, targets, slack)
    agrees = np.abs(targets[found.indices] - targets[rows, None]) <= slack
    listed = [
        np.bincount(found.indices.ravel(), (weights * side).ravel(), len(targets))
        for side in (agrees, ~agrees)
    ]
    return listed + np.maximum(pooled, 0)


def influence_of(votes: NeighborVotes, targets: Array, slacks: Floats) -> Influence:
    """`targets` has a column for each output, in which two rows agree within its `slacks` entry."""
    parts = np.zeros((2, len(targets)))
    for column, slack in zip(targets.T, slacks, strict=True):
        for batch in votes.batches:
            parts += _in_batch(batch, column, slack)
    helpful, harmful = parts / len(slacks)
    return Influence(total=helpful + harmful, helpful=helpful, harmful=harmful)
