"""Rows as an estimator or an application keeps them."""

import copy
from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Table
from nnklearn._search.backends.matrices import KernelMatrix
from nnklearn._search.backends.proposed import recall_under, with_candidates
from nnklearn._search.index import Index, searcher_of
from nnklearn._search.protocols import Backend
from nnklearn._search.searcher import Searcher
from nnklearn._util.types import Array, Ints


class Stored(NamedTuple):
    """A searcher, and the index behind it unless the values are someone else's."""

    searcher: Searcher
    index_or_none: Index | None = None
    candidates: object = None

    @classmethod
    def of_index(
        cls,
        index: Index,
        candidates: object = None,
        n_queries: int | None = None,
        own_rows: bool = False,
    ) -> "Stored":
        """Wrap an index. The last two arguments describe the queries of a `candidates` array."""
        searcher = with_candidates(searcher_of(index), candidates, n_queries, own_rows)
        return cls(searcher, index, candidates)

    @classmethod
    def of_matrix(cls, backend: Backend, numbering: tuple[Ints, int] | None = None) -> "Stored":
        """Wrap a back end. `numbering` has its rows' numbers, and how many there have ever been."""
        if numbering is None:
            return cls(Searcher(backend))
        numbers, count = numbering
        catalog = _core.Catalog([_core.RowNames(len(numbers), 0, numbers)], [None], count)
        return cls(Searcher(backend, catalog=catalog))

    def recalling(self, recall: float) -> "Stored":
        searcher = self.searcher._replace(recall=recall_under(self.candidates, recall))
        return self._replace(searcher=searcher)

    def numbers(self) -> Ints:
        """Return the numbers of the rows that are present."""
        return self.searcher.numbered(np.arange(self.searcher.rows.shape[0]))

    def ids(self) -> Array | None:
        """Return the ids of the rows that are present, if they came in an index that has ids."""
        catalog = self.searcher.catalog
        return catalog.ids_at(np.arange(len(catalog))) if catalog and catalog.has_ids else None

    def _changeable(self, index: Index) -> Index:
        if self.candidates is not None:
            raise ValueError(
                "partial_fit, forget and a sample weight of 0 cannot be combined with "
                "candidates, because rows cannot be added to or removed from the searcher that "
                "you gave."
            )
        return copy.copy(index)

    def extended(self, table: Table) -> "Stored":
        if self.index_or_none is not None:
            index = self._changeable(self.index_or_none)
            index.add(table)
            return Stored.of_index(index)
        matrix, first = self.searcher.backend, self.searcher.n_numbers
        assert isinstance(matrix, KernelMatrix)
        numbers = np.append(self.numbers(), np.arange(first, end := first + table.shape[0]))
        return Stored.of_matrix(matrix.extended(table), (numbers, end))

    def without(self, places: Ints) -> "Stored":
        if not len(places):
            return self
        if self.index_or_none is None:
            kept = np.delete(np.arange(self.searcher.rows.shape[0]), places)
            numbering = self.searcher.numbered(kept), self.searcher.n_numbers
            return Stored.of_matrix(self.searcher.subset(kept).backend, numbering)
        index = self._changeable(self.index_or_none)
        assert self.searcher.catalog is not None
        index.remove(self.searcher.catalog.ids_at(places))
        return Stored.of_index(index)
