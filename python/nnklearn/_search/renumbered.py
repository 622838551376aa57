"""What is left of rows that no index holds, once some are removed. They keep their numbers."""

from collections.abc import Sequence

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._search.backend import Backend, Batch, Radius, Rule, Weighed
from nnklearn._search.selection import Nearest, Ragged
from nnklearn._util.types import Floats, Ints, Mask


class Renumbered(Backend):
    """`left` holds the rows with these `numbers`, of the `count` that there have been."""

    def __init__(self, left: Backend, numbers: Ints, count: int) -> None:
        self._left, self._numbers, self._count = left, numbers, count
        self.rows, self.metric, self.label = left.rows, left.metric, left.label

    def numbered(self, indices: Ints) -> Ints:
        return self._numbers[indices]

    def n_numbers(self) -> int:
        return self._count

    def prepare(self, table: Table) -> Table:
        """Precomputed values come with a column for every row number."""
        whole = self._left.precomputed and table.shape[1] == self._count
        return self._left.prepare(table[:, self._numbers] if whole else table)

    def extended(self, table: Table, threads: int) -> "Renumbered":
        count = self._count + table.shape[0]
        numbers = np.append(self._numbers, np.arange(self._count, count))
        return Renumbered(self._left.extended(table, threads), numbers, count)

    def search(self, batch: Batch, out: Nearest) -> None:
        self._left.search(batch, out)

    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        return self._left.search_within(batch, radius)

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return self._left.weigh(found, rules, threads)

    def among(self, mask: Mask, n_queries: int, threads: int) -> Backend:
        return Renumbered(self._left.among(mask, n_queries, threads), self._numbers, self._count)

    def subset(self, numbers: Ints, threads: int) -> Backend:
        return self._left.subset(numbers, threads)

    def query_bytes(self, table: Table, k: int) -> int:
        return self._left.query_bytes(table, k)

    def equals_query(self, batch: Batch, found: Nearest) -> Mask:
        return self._left.equals_query(batch, found)

    def reported(self, distances: Floats) -> Floats:
        return self._left.reported(distances)
