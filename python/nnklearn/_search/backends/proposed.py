"""Candidates from someone else's search, ranked exactly by another back end."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnklearn._data.rows import Table, as_rows, check_values
from nnklearn._search.backends.faiss_index import Search, given_search
from nnklearn._search.protocols import (
    Backend,
    Batch,
    Filtering,
    Ranking,
    Rule,
    Subsetting,
    Weighed,
    Weighing,
)
from nnklearn._search.searcher import Searcher, checked_recall
from nnklearn._search.selection import Nearest
from nnklearn._util.threads import safe_after_fork
from nnklearn._util.types import Array, Ints, Mask

# Given a batch and about how many rows each query should get, this returns their places. It returns
# None if it has no rows for these queries.
Find: TypeAlias = Callable[[Batch, int], Array | None]


def recall_under(candidates: object, recall: float) -> float:
    """Check the user's `recall`, which must be 1 if they also give `candidates`."""
    recall = checked_recall(recall)
    if recall < 1 and candidates is not None:
        raise ValueError(
            f"recall={recall} is for nnklearn's own search, not for given candidates. Leave "
            "recall at 1, or do not pass candidates."
        )
    return recall


class Proposed(Weighing, Filtering, Subsetting):
    """Ranks the rows that `find` proposes. A filter or a subset is searched exactly instead."""

    label = "A given searcher"

    def __init__(self, exact: Backend, find: Find, n_listed: int | None = None) -> None:
        """`n_listed` is how many rows each query has, if they were given in an array."""
        self.rows, self.metric = exact.rows, exact.metric
        self.most_neighbors, self.n_listed = exact.most_neighbors, n_listed
        self._exact, self._find = exact, find

    def prepare(self, table: Table) -> Table:
        return self._exact.prepare(table)

    def search(self, batch: Batch, out: Nearest) -> None:
        first, n_rows = batch.piece.start, self.rows.shape[0]
        check_values(batch.rows, batch.name, first)
        found = self._find(batch, min(out.indices.shape[1] + batch.exclusion.most_barred(), n_rows))
        if found is None:
            return self._exact.search(batch, out)
        found = np.asarray(found)
        outside = (found < -1) | (found >= n_rows)
        if outside.any():
            query, column = np.argwhere(outside)[0]
            raise ValueError(
                f"Candidate {found[query, column]} of query {first + query} is out of range. "
                f"There are {n_rows} rows, and the only negative value allowed is −1, which marks "
                "an empty place."
            )
        proposals = np.array(found, np.int64, order="C")
        proposals[batch.exclusion.bars(np.arange(len(found))[:, None], proposals)] = -1
        Ranking.of(self._exact).rank(batch, proposals, out)
        if out.indices[:, 0].min() < 0:
            raise ValueError(f"Query {first + out.indices[:, 0].argmin()} has no candidates.")

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return Weighing.of(self._exact).weigh(found, rules, threads)

    def among(self, mask: Mask, n_queries: int, threads: int) -> Backend:
        return Filtering.of(self._exact).among(mask, n_queries, threads)

    def subset(self, places: Ints, threads: int) -> Backend:
        return Subsetting.of(self._exact).subset(places, threads)


def _finding(search: Search) -> Find:
    return lambda batch, count: search(batch.rows, count, batch.threads)


def _places_of_candidates(exact: Searcher, given: Array) -> Array:
    """Turn the user's row numbers into places.

    A removed row becomes padding. A number that no row ever had stays, and is refused later.
    """
    present = exact.numbered(np.arange(exact.rows.shape[0]))
    places = np.searchsorted(present, given)
    places[present.take(places, mode="clip") != given] = -1
    return np.where((given < 0) | (given >= exact.n_numbers), given.astype(np.int64), places)


def with_candidates(
    exact: Searcher,
    candidates: Any,
    n_queries: int | None = None,
    own_rows: bool = False,
    chosen: Ints | slice = slice(None),
) -> Searcher:
    """Return a searcher that takes its rows from the user's `candidates`, if there are any.

    An array of row numbers is accepted only with `n_queries` and `own_rows`, which describe the
    queries that it is for. Of those, only the `chosen` will be asked.
    """
    if candidates is None:
        return exact
    if exact.backend.metric is None:
        raise ValueError("candidates cannot be combined with a precomputed or callable kernel.")

    def proposing(find: Find, n_listed: int | None = None) -> Searcher:
        return exact._replace(backend=Proposed(exact.backend, find, n_listed))

    def check_shape(*shape: int) -> None:
        if shape != exact.rows.shape:
            raise ValueError(
                f"The searcher given as candidates holds rows of shape {shape}, but X has "
                f"{exact.rows.shape}. They must be the same rows."
            )

    if hasattr(candidates, "ntotal"):
        check_shape(candidates.ntotal, candidates.d)
        return proposing(_finding(given_search(candidates, exact.rows, exact.threads)))
    if hasattr(candidates, "kneighbors"):
        check_shape(
            getattr(candidates, "n_samples_fit_", exact.rows.shape[0]),
            getattr(candidates, "n_features_in_", exact.rows.shape[1]),
        )
        return proposing(
            lambda batch, k: safe_after_fork(
                lambda: candidates.kneighbors(as_rows(batch.rows), k)[1]
            ),
        )
    given = np.asarray(candidates)
    if given.ndim != 2 or given.dtype.kind not in "iu":
        raise ValueError(
            "candidates must be a faiss index, a fitted searcher with a kneighbors method, or a "
            "2-D array of row numbers. For nnklearn's own approximate search, set recall."
        )
    if n_queries is None:
        raise ValueError(
            "candidates must be a faiss index or a fitted searcher here. Only nnk_neighbors "
            "accepts an array of row numbers."
        )
    if len(given) != n_queries:
        raise ValueError(
            f"candidates has {len(given)} rows for {n_queries} queries. It needs one row for each "
            "query."
        )
    given = given[chosen]
    if exact.n_numbers > exact.rows.shape[0]:
        given = _places_of_candidates(exact, given)
    # An array for other queries says nothing of the stored rows' own candidates.
    return proposing(
        lambda batch, _: given[batch.piece] if batch.own_rows == own_rows else None, given.shape[1]
    )
