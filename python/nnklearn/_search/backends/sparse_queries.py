"""Sparse queries against a few wide, dense rows, at the cost of the queries' entries."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from nnklearn._data.equal_rows import first_equal_rows
from nnklearn._data.rows import Table, as_floats, as_rows, check_values, row_bytes
from nnklearn._search.backends.cpu import CpuBackend
from nnklearn._search.protocols import Batch, Rule, Weighed, Weighing
from nnklearn._search.searcher import Searcher
from nnklearn._search.selection import Nearest, write_smallest
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Floats

# Where more than ten bits of ‖x‖² + ‖a‖² − 2 x·a cancel, the query is made dense after all.
LEAST_SHARE = 2.0**-10


def _in_own_span(rows: Floats, threads: int) -> Floats:
    """Return rows with the same dot products, but only as many columns as there are rows."""
    values, vectors = linalg.eigh(rows @ rows.T)
    narrow = vectors * np.sqrt(np.maximum(values, 0)) * np.any(rows, axis=1, keepdims=True)
    # Equal rows must stay exactly equal, whatever the factorisation has rounded.
    return np.ascontiguousarray(narrow[first_equal_rows(rows, threads=threads)])


def for_sparse_queries(searcher: Searcher) -> Searcher:
    """Adapt a search of a few dense rows so that, on the CPU, sparse queries stay sparse."""
    if not isinstance(searcher.backend, CpuBackend):
        return searcher
    return searcher._replace(backend=SparseQueries(searcher.backend, searcher.threads))


class SparseQueries(Weighing):
    """Distances come from products, and Gram matrices from the rows in a basis of their span."""

    label = "Sparse queries"

    def __init__(self, exact: CpuBackend, threads: int) -> None:
        self.rows, self.metric, self._exact = exact.rows, exact.metric, exact
        self._unit_rows = exact.metric.unit_rows
        rows = normalize(as_floats(exact.rows)) if self._unit_rows else as_floats(exact.rows)
        self._columns, self._squares = np.ascontiguousarray(rows.T), row_norms(rows, squared=True)
        offsets = np.ascontiguousarray(rows if self._unit_rows else rows - rows[0])
        self._narrow = CpuBackend.over(_in_own_span(offsets, threads), "X", exact.metric, threads)

    def prepare(self, table: Table) -> Table:
        return as_rows(table)

    def query_bytes(self, table: Table, k: int) -> int:
        return 2 * row_bytes(table, table) + 48 * self.rows.shape[0]

    def search(self, batch: Batch, out: Nearest) -> None:
        if batch.own_rows:
            return self._exact.search(batch, out)
        check_values(batch.rows, batch.name, batch.piece.start)
        queries = normalize(batch.rows) if self._unit_rows else batch.rows
        own = row_norms(queries, squared=True)
        both = own[:, None] + self._squares
        with np.errstate(invalid="ignore", over="ignore"):
            squares = np.maximum(both - 2 * (queries @ self._columns), 0)
        doubtful = ~(squares > LEAST_SHARE * both + 2.0**-900).all(axis=1)
        if self._unit_rows:  # A zero row is at distance 1 from every row.
            squares[:, self._squares == 0] = 2
            doubtful |= np.abs(own - 1) > 1e-9
        write_smallest(squares / 2 if self._unit_rows else np.sqrt(squares), out)

        again = np.flatnonzero(doubtful)
        for piece in pieces(len(again), 8 * self.rows.shape[1]) if len(again) else ():
            rows = self._exact.prepare(batch.rows[again[piece]])
            found = Nearest.empty(rows.shape[0], out.indices.shape[1])
            self._exact.search(batch._replace(rows=rows), found)
            out.distances[again[piece]], out.indices[again[piece]] = found

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return self._narrow.weigh(found, rules, threads)
