"""Rows as an estimator or an application keeps them."""

import copy
from typing import Any, NamedTuple

from nnklearn._data.rows import Table
from nnklearn._search.index import Index, searcher_of
from nnklearn._search.proposed import with_candidates
from nnklearn._search.searcher import Searcher


class Store(NamedTuple):
    """A searcher, and the index behind it unless the values are someone else's."""

    searcher: Searcher
    index_or_none: Index | None = None
    candidates: object = None

    @classmethod
    def of_index(
        cls,
        index: Index,
        candidates: Any = None,
        n_queries: int | None = None,
        own_rows: bool = False,
    ) -> "Store":
        """The last arguments describe the queries that an array of `candidates` is for."""
        backend, n_jobs = searcher_of(index)
        proposed = with_candidates(backend, candidates, n_queries, own_rows)
        return cls(Searcher(proposed, n_jobs), index, candidates)

    def extended(self, table: Table) -> "Store":
        if self.index_or_none is None:
            return Store(self.searcher.extended(table))
        if not isinstance(self.candidates, str | None):
            raise ValueError("partial_fit cannot extend a given searcher.")
        index = copy.copy(self.index_or_none)
        index.add(table)
        return Store.of_index(index, self.candidates)
