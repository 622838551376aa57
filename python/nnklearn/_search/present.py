"""An index with removed rows, as the rest of the package sees it: just the rows that are present.

They are counted from 0 in their order, and that count is a row's *place*. So whatever keeps one
value for each row, or searches the rows among themselves, need not know of removal.
"""

from collections.abc import Sequence

import numpy as np

from nnklearn._data.chosen import ChosenRows
from nnklearn._data.rows import Table
from nnklearn._search.backend import Backend, Batch, Radius, Rule, Weighed
from nnklearn._search.catalog import Catalog
from nnklearn._search.selection import Exclusion, Nearest, Ragged
from nnklearn._util.types import Ints, Mask


class Present(Backend):
    def __init__(self, stored: Backend, catalog: Catalog) -> None:
        self._stored, self._catalog, self._absent = stored, catalog, catalog.absent()
        self.metric, self.label, self.device = stored.metric, stored.label, stored.device
        self.rows = stored.rows
        if len(self._absent):
            self.rows = ChosenRows(stored.rows, len(catalog), self.positions)

    def positions(self, places: Ints) -> Ints:
        """Negative values, which are padding, stay."""
        return places + np.searchsorted(self._catalog.places_of_absent(), places, "right")

    def places(self, positions: Ints) -> Ints:
        return positions - np.searchsorted(self._absent, positions)

    def numbered(self, indices: Ints) -> Ints:
        return self._catalog.numbers_at(self.positions(indices))

    def n_numbers(self) -> int:
        return self._catalog.next_number

    def _translated(self, batch: Batch) -> Batch:
        left_out, row_groups, query_groups = batch.exclusion
        if left_out is not None:
            left_out = self.positions(left_out)
        if row_groups is not None:
            row_groups = np.insert(row_groups, self._catalog.places_of_absent(), 0)
        exclusion = Exclusion(left_out, row_groups, query_groups)
        return batch._replace(
            exclusion=exclusion, own_rows=batch.own_rows and not self._absent.size
        )

    def search(self, batch: Batch, out: Nearest) -> None:
        self._stored.search(self._translated(batch), out)
        out.indices[:] = self.places(out.indices)

    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        found = self._stored.search_within(self._translated(batch), radius)
        return found._replace(indices=self.places(found.indices))

    def rank(self, batch: Batch, proposals: Ints, out: Nearest) -> None:
        self._stored.rank(self._translated(batch), self.positions(proposals), out)
        out.indices[:] = self.places(out.indices)

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        stored = Nearest(found.distances, self.positions(found.indices))
        return self._stored.weigh(stored, rules, threads)

    def search_and_weigh(self, batch: Batch, out: Nearest, rules: Sequence[Rule]) -> list[Weighed]:
        weighed = self._stored.search_and_weigh(self._translated(batch), out, rules)
        out.indices[:] = self.places(out.indices)
        return weighed

    def among(self, mask: Mask, n_queries: int, threads: int) -> Backend:
        stored = np.insert(mask, self._catalog.places_of_absent(), False)
        return Present(self._stored.among(stored, n_queries, threads), self._catalog)

    def subset(self, numbers: Ints, threads: int) -> Backend:
        return self._stored.subset(self.positions(numbers), threads)

    def prepare(self, table: Table) -> Table:
        return self._stored.prepare(table)

    def query_bytes(self, table: Table, k: int) -> int:
        return self._stored.query_bytes(table, k)
