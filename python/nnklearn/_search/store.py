"""Rows as an estimator or an application keeps them."""

import copy
from typing import Any, NamedTuple

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._search.backend import Backend
from nnklearn._search.index import Index, searcher_of
from nnklearn._search.proposed import recall_under, with_candidates
from nnklearn._search.renumbered import Renumbered
from nnklearn._search.searcher import Searcher
from nnklearn._util.types import Ints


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
        backend, n_jobs, _ = searcher_of(index)
        proposed = with_candidates(backend, candidates, n_queries, own_rows, n_jobs=n_jobs)
        return cls(Searcher(proposed, n_jobs), index, candidates).recalling(1.0)

    @classmethod
    def of_matrix(cls, backend: Backend, numbering: tuple[Ints, int] | None = None) -> "Store":
        return cls(Searcher(backend if numbering is None else Renumbered(backend, *numbering)))

    def recalling(self, recall: float) -> "Store":
        searcher = self.searcher._replace(recall=recall_under(self.candidates, recall))
        return self._replace(searcher=searcher)

    def numbers(self) -> Ints:
        """Of the rows that are present."""
        return self.searcher.numbered(np.arange(self.searcher.rows.shape[0]))

    def numbering(self) -> tuple[Ints, int] | None:
        """Those numbers, and how many there have been; None if no row was removed."""
        count = self.searcher.n_numbers
        return None if count == self.searcher.rows.shape[0] else (self.numbers(), count)

    def _changeable(self, index: Index) -> Index:
        if self.candidates is not None:
            raise ValueError(
                "Rows cannot be added to or dropped from a searcher given as candidates, as "
                "partial_fit, forget and a sample weight of 0 would need."
            )
        return copy.copy(index)

    def extended(self, table: Table) -> "Store":
        if self.index_or_none is None:
            return Store(self.searcher.extended(table))
        index = self._changeable(self.index_or_none)
        index.add(table)
        return Store.of_index(index, self.candidates)

    def without(self, places: Ints) -> "Store":
        if not len(places):
            return self
        if self.index_or_none is None:
            kept = np.delete(np.arange(self.searcher.rows.shape[0]), places)
            numbering = self.searcher.numbered(kept), self.searcher.n_numbers
            return Store.of_matrix(self.searcher.subset(kept).backend, numbering)
        index = self._changeable(self.index_or_none)
        index.remove(index.ids[places])
        return Store.of_index(index, self.candidates)
