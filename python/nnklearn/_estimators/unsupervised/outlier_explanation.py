"""Which columns make a row strange."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from nnklearn._data.frames import Scaling
from nnklearn._data.rows import Table, as_floats, is_sparse
from nnklearn._estimators.unsupervised.strangeness import Judge
from nnklearn._nnk.polytopes import Polytopes
from nnklearn._search.searcher import Queries
from nnklearn._search.selection import neighbor_matrix
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints


def _column_shares(parts: Array, sources: Ints, n_columns: int) -> Floats:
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


def _unexplained(queries: Table, rows: Table, found: Polytopes, *, by_direction: bool) -> Floats:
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


def explained(
    judge: Judge,
    queries: Queries,
    codes: Table | None,
    names: Sequence[Hashable],
    scaling: Scaling | None,
) -> OutlierExplanation:
    """Split the queries' strangeness by column. The `indices` are places among the fitted rows."""
    usual, distinct = judge.usual, judge.usual.distinct
    rows = distinct.store.searcher.rows
    sources = np.arange(len(names)) if scaling is None else scaling.sources
    asked, start, parts = rows if queries.table is None else queries.table, 0, []
    for found in judge.polytopes(queries):
        piece = asked[start : start + len(found.indices)]
        errors = _unexplained(piece, rows, found, by_direction=judge.setting.kernel == "cosine")
        shares = _column_shares(errors, sources, len(names))
        parts.append((judge.of_polytopes(found), shares, found.indices, found.weights))
        start += len(found.indices)
    strangeness, *others = map(np.concatenate, zip(*parts, strict=True))
    strangeness, by_column, indices, weights = (
        distinct.for_every_row(values, queries)
        for values in (strangeness / judge.familiarity(queries), *others)
    )
    if usual.rarity is not None:
        owners = (sources if scaling is None else scaling.schema.sources)[usual.rarity.places]
        by_rarity = _column_shares(usual.rarities_by_code(codes), owners, len(names))
        by_column = normalize(by_column + by_rarity, "l1")
    columns = np.fromiter(names, object)
    return OutlierExplanation(
        scores=usual.scores(strangeness, queries, codes),
        columns=columns,
        by_column=by_column,
        strangest=columns[by_column.argmax(axis=1)],
        indices=np.unique(distinct.first)[indices],
        weights=weights,
    )
