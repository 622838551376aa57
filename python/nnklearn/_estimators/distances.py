"""Neighbours under what an `Index` cannot do: other metrics, and precomputed distances."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances

from nnklearn._engine import Exclusion
from nnklearn._index import Neighbors, ragged_neighbors
from nnklearn._matrices import by_distance, exclude, smallest
from nnklearn._rows import Floats, Ints, Table, pieces


def check_distances(table: Table) -> None:
    if table.min() < 0:
        raise ValueError("Negative values in data passed as precomputed distances.")


class DistanceSearch:
    """Measures a piece of the queries against every row, through scikit-learn."""

    def __init__(
        self, rows: Table, metric: Any, options: dict[str, Any], n_jobs: int | None
    ) -> None:
        self.rows, self._metric, self._options, self._n_jobs = rows, metric, options, n_jobs

    def _matrices(
        self, Q: Table, groups: Ints | None, progress: bool
    ) -> Iterator[tuple[slice, Floats]]:
        """NaN marks a row that the query cannot find: excluded, or absent from a sparse graph."""
        table = self.rows if Q is None else Q
        for piece in pieces(table.shape[0], 16 * self.rows.shape[0], progress=progress):
            matrix = self._measure(table[piece])
            exclude(matrix, Exclusion.of_own_rows(piece, groups) if Q is None else Exclusion())
            yield piece, matrix

    def _measure(self, queries: Table) -> Floats:
        if self._metric == "precomputed":
            return np.array(queries, np.float64)
        matrix = pairwise_distances(
            queries, self.rows, self._metric, n_jobs=self._n_jobs, **self._options
        )
        # An undefined distance sorts last, as in scikit-learn.
        return np.where(np.isnan(matrix), np.inf, np.asarray(matrix, np.float64))

    def _graph(self, Q: Table) -> Table | None:
        table = self.rows if Q is None else Q
        return table if self._metric == "precomputed" and sparse.issparse(table) else None

    def candidates(
        self, Q: Table, k: int, groups: Ints | None = None, progress: bool = False
    ) -> Iterator[tuple[slice, Floats, Ints]]:
        graph = self._graph(Q)
        if graph is None:
            for piece, matrix in self._matrices(Q, groups, progress):
                yield piece, *smallest(matrix, k)
            return
        distances, columns, counts = _sorted_entries(graph, Q is None, groups)
        if counts.min() < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but row {counts.argmin()} of the sparse "
                f"distances has only {counts.min()}. Store more, or lower n_neighbors."
            )
        places = (np.cumsum(counts) - counts)[:, None] + np.arange(k)
        yield slice(0, len(counts)), distances[places], columns[places]

    def within(self, Q: Table, radius: float, progress: bool) -> Neighbors:
        graph = self._graph(Q)
        if graph is not None:
            return ragged_neighbors([_sorted_entries(graph, Q is None, None, radius)])
        found = []
        for _, matrix in self._matrices(Q, None, progress):
            rows, columns = np.nonzero(matrix <= radius)
            found.append(by_distance(rows, columns, matrix[rows, columns], len(matrix)))
        return ragged_neighbors(found)


def _sorted_entries(
    graph: Table, own_rows: bool, groups: Ints | None, radius: float = np.inf
) -> tuple[Floats, Ints, Ints]:
    """A stored zero is a neighbour at distance 0; an absent entry is no neighbour."""
    entries = graph.tocoo()
    kept = entries.data <= radius
    if own_rows:
        labels = np.arange(graph.shape[0]) if groups is None else groups
        kept &= labels[entries.row] != labels[entries.col]
    return by_distance(entries.row[kept], entries.col[kept], entries.data[kept], graph.shape[0])
