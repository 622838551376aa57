"""Candidates from someone else's search."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from nnklearn._checks import check_choice
from nnklearn._engine import Exclusion
from nnklearn._index import Index
from nnklearn._rows import Ints, Table, as_rows, check_values, pieces


@dataclass
class Proposer:
    """Checks and filters the row numbers that `find(queries, piece, count)` returns."""

    find: Callable[[Table, slice, int], Any]
    n_rows: int
    searches: bool = True  # False for a fixed array, which answers one set of queries only.
    recipe: str | None = None  # What to pass as `candidates` to build its like on other rows.

    def propose(self, queries: Table, piece: slice, k: int, exclusion: Exclusion) -> Ints:
        check_values(queries, "Q", piece.start)
        spare = int(exclusion.left_out is not None)
        if exclusion.row_groups is not None:
            spare = int(np.bincount(exclusion.row_groups)[exclusion.query_groups].max())
        found = np.asarray(self.find(queries, piece, min(k + spare, self.n_rows)))
        outside = (found < -1) | (found >= self.n_rows)
        if outside.any():
            query, column = np.argwhere(outside)[0]
            raise ValueError(
                f"Candidate {found[query, column]} of query {piece.start + query} is out of range: "
                f"there are {self.n_rows} rows, and −1 is padding."
            )
        proposals = np.array(found, np.int64, order="C")
        if exclusion.left_out is not None:
            proposals[proposals == exclusion.left_out[:, None]] = -1
        if exclusion.row_groups is not None and exclusion.query_groups is not None:
            proposals[exclusion.row_groups[proposals] == exclusion.query_groups[:, None]] = -1
        return proposals


def _for_faiss(rows: Table, unit_length: bool = False) -> Table:
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return np.ascontiguousarray(normalize(rows) if unit_length else rows, np.float32)


def _approximate_search(index: Index) -> Callable[[Table, slice, int], Any]:
    """An inverted file. Wide rows get faiss's fast scan, at 4 bits for two columns.

    That is too coarse to order narrow rows, and needs rows to learn from, so others get 8 bits a
    column.
    """
    try:
        import faiss
    except ImportError as error:
        raise ImportError(
            "candidates='approximate' needs faiss: install the faiss extra."
        ) from error

    rows, cosine = index._engine.rows, index._engine.cosine
    if sparse.issparse(rows):
        raise ValueError("candidates='approximate' needs dense rows.")
    n_rows, width = rows.shape
    cells = max(1, min(math.isqrt(n_rows), n_rows // 40))
    chosen = np.random.default_rng(0).choice(n_rows, min(n_rows, 40 * cells), replace=False)
    sample = np.asarray(rows[np.sort(chosen)], np.float64)
    # faiss works in float32, so it gets rows without their offset and at unit scale.
    centre = 0 if cosine else sample.mean(axis=0)
    scale = 1 if cosine else np.abs(sample - centre).max() or 1
    pairs = (width + 1) // 2

    def convert(some: Table) -> Table:
        scaled = _for_faiss(some if cosine else (np.asarray(some) - centre) / scale, cosine)
        return np.pad(scaled, ((0, 0), (0, width % 2)))

    codes = f"PQ{pairs}x4fs" if width >= 64 and n_rows >= 1000 else "SQ8"
    searcher: Any = faiss.index_factory(2 * pairs, f"IVF{cells},{codes}")
    searcher.cp.min_points_per_centroid = 1
    searcher.train(convert(sample))
    for piece in pieces(n_rows, 16 * width):
        searcher.add(convert(rows[piece]))
    searcher.nprobe = max(8, cells // 100)
    # More than are wanted, so that the exact distances can mend the codes' order.
    return lambda queries, _, count: searcher.search(convert(queries), 2 * count + 20)[1]


def proposer_for(candidates: Any, index: Index, n_queries: int | None = None) -> Proposer | None:
    """An array of row numbers is taken only if the number of queries is known."""
    if candidates is None:
        return None
    n_rows, width = index.shape
    if isinstance(candidates, str):
        check_choice(candidates, "candidates", ["approximate"])
        return Proposer(_approximate_search(index), n_rows, recipe=candidates)

    def check_shape(rows: int, columns: int) -> None:
        if (rows, columns) != (n_rows, width):
            raise ValueError(
                f"candidates holds rows of shape {(rows, columns)}, but X has {index.shape}."
            )

    if hasattr(candidates, "ntotal"):
        check_shape(candidates.ntotal, candidates.d)
        return Proposer(
            lambda queries, _, count: candidates.search(_for_faiss(queries), count)[1], n_rows
        )
    if hasattr(candidates, "kneighbors"):
        check_shape(
            getattr(candidates, "n_samples_fit_", n_rows),
            getattr(candidates, "n_features_in_", width),
        )
        return Proposer(
            lambda queries, _, count: candidates.kneighbors(as_rows(queries), count)[1], n_rows
        )
    given = np.asarray(candidates)
    if given.ndim != 2 or given.dtype.kind not in "iu":
        raise ValueError(
            "candidates must be 'approximate', a faiss index, a fitted searcher with a kneighbors "
            "method, or a 2-D array of row numbers."
        )
    if n_queries is None:
        raise ValueError(
            "candidates must be a searcher here. Only nnk_neighbors takes row numbers."
        )
    if len(given) != n_queries:
        raise ValueError(f"candidates has {len(given)} rows for {n_queries} queries.")
    return Proposer(lambda _, piece, count: given[piece], n_rows, searches=False)
