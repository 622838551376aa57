"""Neighbours from a matrix of values that someone else computed."""

import numpy as np

from nnklearn._engine import Exclusion
from nnklearn._rows import Floats, Ints


def exclude(values: Floats, exclusion: Exclusion) -> None:
    """Set the entries that a query must not find to NaN, which no comparison selects."""
    if exclusion.left_out is not None:
        values[np.arange(len(values)), exclusion.left_out] = np.nan
    if exclusion.query_groups is not None:
        values[exclusion.query_groups[:, None] == exclusion.row_groups] = np.nan


def smallest(values: Floats, k: int) -> tuple[Floats, Ints]:
    """Each row's k smallest, by (value, column). NaNs become padding, as in the core."""
    last = np.partition(values, k - 1, axis=1)[:, k - 1 : k]
    short = np.isnan(last)
    chosen = np.where(short, ~np.isnan(values), values < last)
    tied = np.where(short, ~chosen, values == last)
    chosen |= tied & (np.cumsum(tied, axis=1) <= k - chosen.sum(axis=1, keepdims=True))
    columns = np.nonzero(chosen)[1].reshape(-1, k)
    kept = np.take_along_axis(values, columns, axis=1)
    order = np.argsort(kept, axis=1, kind="stable")
    kept, columns = np.take_along_axis(kept, order, 1), np.take_along_axis(columns, order, 1)
    padding = np.isnan(kept)
    return np.where(padding, np.inf, kept), np.where(padding, columns[:, :1], columns)


def by_distance(
    rows: Ints, columns: Ints, distances: Floats, n_queries: int
) -> tuple[Floats, Ints, Ints]:
    """Order entries by (row, distance, column), and count those of each row."""
    order = np.lexsort((columns, distances, rows))
    counts = np.bincount(rows, minlength=n_queries)
    return distances[order].astype(np.float64), columns[order].astype(np.int64), counts
