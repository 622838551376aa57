"""Which columns make a row strange."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from nnklearn._data.rows import Table, as_floats, is_sparse
from nnklearn._nnk.polytopes import Polytopes
from nnklearn._search.selection import neighbor_matrix
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints


def column_shares(parts: Array, sources: Ints, n_columns: int) -> Floats:
    """Return the share that each of the user's columns has in each row's sum of squares."""
    squares = np.square(normalize(parts.astype(np.float64), "max"))
    owners = sparse.csr_array(
        (np.ones(len(sources)), (np.arange(len(sources)), sources)), (len(sources), n_columns)
    )
    return np.asarray(normalize(squares @ owners, "l1"))


@record
class OutlierExplanation:
    """The columns and the training rows behind each query's outlier score.

    Attributes
    ----------
    scores : ndarray of shape (n_queries,)
        The scores that `score_samples` returns.
    columns : ndarray of shape (n_columns,)
        The names of the columns, or their numbers if the rows came in an array.
    by_column : ndarray of shape (n_queries, n_columns)
        How much each column contributes to making the query unusual. A query's shares sum to 1,
        unless nothing about it is unusual.
    strangest : ndarray of shape (n_queries,)
        For each query, the column that has the largest share.
    indices, weights : ndarray of shape (n_queries, n_candidates)
        The numbers of the training rows that the query was compared with, and their NNK weights.
    """

    scores: Floats
    columns: Array
    by_column: Floats
    strangest: Array
    indices: Ints
    weights: Floats


def unexplained(queries: Table, rows: Table, found: Polytopes, *, by_direction: bool) -> Floats:
    """Return each query minus the weighted mean of its polytope's rows.

    `by_direction` takes all of them at unit length.
    """
    used, at = np.unique(found.indices, return_inverse=True)
    places = at.reshape(found.indices.shape)
    mixing = neighbor_matrix(found.weights, places, len(used), found.weights > 0)
    neighbors = rows[used] if is_sparse(rows[:1]) else as_floats(rows[used])
    asked = as_floats(queries)
    if by_direction:
        asked, neighbors = normalize(asked), normalize(neighbors)
    return asked - as_floats(mixing @ neighbors)
