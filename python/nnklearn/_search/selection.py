"""Search results, the rows that a query must not find, and picking the nearest of known values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnklearn import _core
from nnklearn._data.rows import Csr
from nnklearn._util.types import Floats, Ints, Mask


class Exclusion(NamedTuple):
    """Which stored rows each query must not find: one by its place, or a group."""

    left_out: Ints | None = None
    row_groups: Ints | None = None
    query_groups: Ints | None = None

    def bars(self, queries: Ints, rows: Ints) -> Mask:
        """Return whether each query of the batch must not find each row. The two broadcast."""
        if self.row_groups is not None and self.query_groups is not None:
            return self.row_groups[rows] == self.query_groups[queries]
        if self.left_out is not None:
            return rows == self.left_out[queries]
        return np.zeros(np.broadcast_shapes(queries.shape, rows.shape), bool)

    def most_barred(self) -> int:
        """Return the most rows that are barred to any one query."""
        if self.row_groups is None or self.query_groups is None:
            return int(self.left_out is not None)
        return int(np.bincount(self.row_groups).take(self.query_groups, mode="clip").max())

    def of_rows(self, first: int, last: int) -> "Exclusion":
        """Return the same exclusion for a search of just the rows between these places."""
        left_out, row_groups, query_groups = self
        return Exclusion(
            None if left_out is None else np.where(left_out < last, left_out - first, -1).clip(-1),
            None if row_groups is None else row_groups[first:last],
            query_groups,
        )

    def of_queries(self, piece: slice | Ints) -> "Exclusion":
        left_out, row_groups, query_groups = self
        return Exclusion(
            None if left_out is None else left_out[piece],
            row_groups,
            None if query_groups is None else query_groups[piece],
        )


class Nearest(NamedTuple):
    """The k nearest rows of each query. A search orders them by distance, and then by place.

    A query with fewer repeats its first at infinite distance, and one with none has row −1.
    """

    distances: Floats
    indices: Ints

    @classmethod
    def empty(cls, n_queries: int, k: int) -> "Nearest":
        _core.require_memory(16 * n_queries * k)
        return cls(np.empty((n_queries, k)), np.empty((n_queries, k), np.int64))

    def of_queries(self, piece: slice | Ints) -> "Nearest":
        return Nearest(self.distances[piece], self.indices[piece])

    def first(self, k: int) -> "Nearest":
        """Return a contiguous copy of each query's first k rows."""
        return Nearest(self.distances[:, :k].copy(), self.indices[:, :k].copy())

    def without(self, dropped: Mask, k: int) -> "Nearest":
        """Return each query's first k rows that are not dropped, in the order that they have.

        A query that would be left with none keeps its first.
        """
        kept = ~dropped & np.isfinite(self.distances)
        kept[:, 0] |= ~kept.any(axis=1)
        out = Nearest.empty(len(kept), k)
        Ragged(self.distances[kept], self.indices[kept], kept.sum(axis=1)).write_first(out)
        return out


class Ragged(NamedTuple):
    """Any number of rows for each query, end to end, and ordered as in `Nearest`."""

    distances: Floats
    indices: Ints
    counts: Ints

    @classmethod
    def ordered(cls, queries: Ints, rows: Ints, distances: Floats, n_queries: int) -> "Ragged":
        """Sort pairs of a query and a row, which may come in any order."""
        order = np.lexsort((rows, distances, queries))
        counts = np.bincount(queries, minlength=n_queries)
        return cls(distances[order].astype(np.float64), rows[order].astype(np.int64), counts)

    def write_first(self, out: Nearest) -> None:
        """Write each query's first rows, as many as `out` has room for."""
        places, counts = np.arange(out.indices.shape[1]), self.counts[:, None]
        starts = np.where(counts > 0, np.cumsum(counts, axis=0) - counts, len(self.indices))
        at = starts + places * (places < counts)
        out.indices[:] = np.append(self.indices, -1)[at]
        out.distances[:] = np.where(places < counts, np.append(self.distances, 0)[at], np.inf)


def write_smallest(values: Floats, out: Nearest, rows: Ints | None = None) -> None:
    """Write each query's k smallest values, passing over NaN.

    A value's row is its column, unless `rows` are given. Those must ascend among equal values.
    """
    k = min(out.indices.shape[1], values.shape[1])
    last = np.partition(values, k - 1, axis=1)[:, k - 1 : k]
    tied = values == last
    chosen = np.where(np.isnan(last), ~np.isnan(values), values < last)
    queries, columns = np.nonzero(chosen | (tied & (np.cumsum(tied, axis=1) <= k)))
    numbers = columns if rows is None else rows[queries, columns]
    Ragged.ordered(queries, numbers, values[queries, columns], len(values)).write_first(out)


def write_merged(found: Sequence[Nearest], out: Nearest) -> None:
    """Write the nearest rows of several searches, each over later places than the one before."""
    distances, indices = (np.hstack(part) for part in zip(*found, strict=True))
    write_smallest(np.where(np.isinf(distances), np.nan, distances), out, indices)


def ragged_matrix(values: Floats, columns: Ints, counts: Ints, width: int) -> Csr:
    """Build a CSR matrix from its rows' entries end to end, with 32-bit indices where they fit."""
    index_type = np.int32 if max(len(values), width) < 2**31 else np.int64
    offsets = np.zeros(len(counts) + 1, index_type)
    np.cumsum(counts, out=offsets[1:])
    return sparse.csr_array((values, columns.astype(index_type), offsets), (len(counts), width))


def neighbor_matrix(values: Floats, indices: Ints, width: int, stored: Mask | None = None) -> Csr:
    """Build a matrix whose row i has values[i] in the columns indices[i], where `stored`."""
    if stored is None:
        counts = np.full(len(indices), indices.shape[1])
        return ragged_matrix(values.ravel(), indices.ravel(), counts, width)
    return ragged_matrix(values[stored], indices[stored], stored.sum(axis=1), width)
