"""The tasks that run on workers."""

from collections.abc import Sequence

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Table, as_rows, check_values, stack
from nnklearn._search.backend import Backend, Batch, Radius, Rule, Weighed
from nnklearn._search.index import index_over, searcher_of
from nnklearn._search.metrics import Metric
from nnklearn._search.selection import Nearest, write_smallest
from nnklearn._util.types import Array, Floats, Ints
from nnklearn.distributed._mapped import MappedRows, map_behind

_BYTES_A_ROW = 20  # Its number, and the four terms of its bound.


class Shard:
    """An index over the rows from number `first` on, or else why they were refused."""

    def __init__(
        self,
        block: Table | MappedRows,
        first: int,
        name: str,
        metric: Metric,
        device: str,
        threads: int,
    ) -> None:
        block = block[:] if isinstance(block, MappedRows) else block
        self.first, self.last, self.problem = first, first + block.shape[0], None
        try:
            # An Index, since a shard that moves to another worker is pickled.
            self.index = index_over(block, metric, name=name, device=device, n_jobs=threads)
        except ValueError as error:
            self.problem = error
            try:
                check_values(block, name, first)
            except ValueError as renumbered:
                self.problem = renumbered

    @property
    def backend(self) -> Backend:
        return searcher_of(self.index).backend

    def __sizeof__(self) -> int:
        """Tells the scheduler to bring the queries here, and the worker what memory this holds.

        That is about a byte a value for the codes, and the rows unless they lie in a file.
        """
        if self.problem:
            return 0
        rows = self.backend.rows
        each = 1 if map_behind(rows) is not None else 1 + rows.dtype.itemsize
        return rows.shape[0] * (each * rows.shape[1] + _BYTES_A_ROW)

    def allowing(self, bits: Array | None, batch: Batch) -> Backend:
        """`bits` are a packed mask of this shard's rows, if only some may be found."""
        if bits is None:
            return self.backend
        mask = np.unpackbits(bits, count=self.last - self.first).view(bool)
        return self.backend.among(mask, batch.rows.shape[0], batch.threads)

    def local(self, batch: Batch, queries: Table) -> Batch:
        """The batch with its rows, and in this shard's numbers. It has this shard's groups only."""
        exclusion = batch.exclusion
        if exclusion.left_out is not None:
            exclusion = exclusion._replace(left_out=exclusion.left_out - self.first)
        return batch._replace(rows=self.backend.prepare(queries), exclusion=exclusion)


def search(
    shard: Shard, bits: Array | None, queries: Table, batch: Batch, k: int, proposals: Ints | None
) -> Nearest:
    """The shard's best k, by global row number."""
    found = Nearest.empty(queries.shape[0], min(k, shard.last - shard.first))
    if proposals is None:
        batch = shard.local(batch, queries)
        shard.allowing(bits, batch).search(batch, found)
    else:
        mine = (proposals >= shard.first) & (proposals < shard.last)
        local = np.where(mine, proposals - shard.first, -1)
        shard.backend.rank(shard.local(batch, queries), local, found)
    return Nearest(found.distances, found.indices + shard.first)


def merge(found: list[Nearest], k: int) -> Nearest:
    """Shards come in row order."""
    distances, indices = (np.hstack(part) for part in zip(*found, strict=True))
    out = Nearest.empty(len(indices), k)
    write_smallest(np.where(np.isinf(distances), np.nan, distances), out, indices)
    return out


def search_within(
    shard: Shard, bits: Array | None, queries: Table, batch: Batch, radius: Radius
) -> tuple[Ints, Ints, Floats]:
    """Entries as (query, global row, distance)."""
    batch = shard.local(batch, queries)
    distances, indices, counts = shard.allowing(bits, batch).search_within(batch, radius)
    return np.repeat(np.arange(len(counts)), counts), indices + shard.first, distances


def fetch(shard: Shard, wanted: Ints) -> Table:
    return as_rows(shard.backend.rows[wanted - shard.first])


def weigh(
    blocks: list[Table], found: Nearest, rules: Sequence[Rule], metric: Metric, threads: int
) -> list[Weighed]:
    """The indices are the candidates' positions in the fetched blocks, end to end."""
    return _core.weigh_candidates(metric.space(stack(blocks)), *found, rules, threads)
