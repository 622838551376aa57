"""The tasks that run on workers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnklearn._data.rows import Table, as_rows, check_values, stack
from nnklearn._search.backends.cpu import CpuBackend
from nnklearn._search.index import index_over, searcher_of, state_of
from nnklearn._search.index.files import checksum_of
from nnklearn._search.metrics import Metric
from nnklearn._search.protocols import Backend, Batch, Radius, RadiusSearch, Ranking, Rule, Weighed
from nnklearn._search.segments.segment import Recipe
from nnklearn._search.selection import Nearest, write_merged
from nnklearn._util.types import Array, Floats, Ints
from nnklearn.distributed._mapped import RowsInFile, map_behind

_BYTES_A_ROW = 20  # A screen keeps each row's number, and the four terms of its bound.


class Shard:
    """An index over one block of rows, or else the reason why they were refused.

    That reason names a bad row by its number in the whole table, where the block starts at `first`.
    """

    def __init__(
        self, block: Table | RowsInFile, first: int, name: str, recipe: Recipe, copy: bool
    ) -> None:
        block = block[:] if isinstance(block, RowsInFile) else block
        metric, device, n_jobs, _ = recipe
        self.problem: ValueError | None = None
        self.checksum = 0
        try:
            # This is a whole Index, since a shard that moves to another worker is pickled.
            self.index = index_over(
                block, metric, name=name, device=device, n_jobs=n_jobs, copy=copy
            )
            self.checksum = checksum_of(np.ascontiguousarray(block), 1)[0]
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
        """Tell the scheduler to bring the queries here, and the worker what memory this holds.

        That is about a byte a value for the codes, and the rows unless they lie in a file.
        """
        if self.problem:
            return 0
        rows = self.backend.rows
        each = 1 if map_behind(rows) is not None else 1 + rows.dtype.itemsize
        return rows.shape[0] * (each * rows.shape[1] + _BYTES_A_ROW)


class ShardState(NamedTuple):
    """What a task needs to know of its shard beside the rows. The masks are packed bits."""

    checksum: int  # The checksum of the rows that the shard was first built from.
    first: int = 0  # The place of its first row that is present.
    removed: Array | None = None  # A bit for each row that the shard stores.
    among: Array | None = None  # A bit for each of its rows that are present.


class Report(NamedTuple):
    """What the client needs to know of a shard that has been built."""

    checksum: int
    dtype: np.dtype[np.generic]  # The type that the rows are kept in.
    most_neighbors: int


def report(shard: Shard) -> Report | ValueError:
    """Describe the shard, or else return the reason why its rows were refused."""
    if shard.problem is not None:
        return shard.problem
    return Report(shard.checksum, shard.backend.rows.dtype, shard.backend.most_neighbors)


def _checked(shard: Shard, part: ShardState) -> Shard:
    if shard.checksum != part.checksum:
        raise RuntimeError(
            "A worker was lost, and the source of its rows has changed since the index read them. "
            "Build the index again."
        )
    return shard


def _backend(shard: Shard, part: ShardState, n_queries: int = 0) -> Backend:
    state = state_of(_checked(shard, part).index)
    if part.removed is not None:
        state = state.without(np.flatnonzero(np.unpackbits(part.removed)))
    if part.among is None:
        return state.searcher.backend
    mask = np.unpackbits(part.among, count=len(state.catalog)).view(bool)
    return state.searcher.among(mask, n_queries).backend


def optimize(shard: Shard, part: ShardState) -> None:
    _checked(shard, part).index.optimize()


def stored_rows(shard: Shard, part: ShardState) -> Table:
    return np.asarray(_checked(shard, part).backend.rows)


def search(
    shard: Shard, part: ShardState, queries: Table, batch: Batch, k: int, proposals: Ints | None
) -> Nearest:
    """Return each query's nearest k in the shard, by their places in the whole index."""
    backend = _backend(shard, part, queries.shape[0])
    batch, count = batch._replace(rows=backend.prepare(queries)), backend.rows.shape[0]
    found = Nearest.empty(queries.shape[0], min(k, count))
    if proposals is None:
        backend.search(batch, found)
    else:
        own = proposals - part.first
        Ranking.of(backend).rank(batch, np.where((own >= 0) & (own < count), own, -1), found)
    return Nearest(found.distances, found.indices + part.first)


def merge(found: list[Nearest], k: int) -> Nearest:
    write_merged(found, out := Nearest.empty(len(found[0].indices), k))
    return out


def search_within(
    shard: Shard, part: ShardState, queries: Table, batch: Batch, radius: Radius
) -> tuple[Ints, Ints, Floats]:
    """Return the query, the place and the distance of each pair within the radius."""
    backend = _backend(shard, part, queries.shape[0])
    batch = batch._replace(rows=backend.prepare(queries))
    distances, indices, counts = RadiusSearch.of(backend).search_within(batch, radius)
    return np.repeat(np.arange(len(counts)), counts), indices + part.first, distances


def fetch(shard: Shard, part: ShardState, places: Ints) -> Table:
    return as_rows(_backend(shard, part._replace(among=None)).rows[places - part.first])


def weigh(
    blocks: list[Table], found: Nearest, rules: Sequence[Rule], metric: Metric, threads: int
) -> list[Weighed]:
    """Weigh candidates whose indices count the rows of the fetched blocks, end to end."""
    return CpuBackend.over(stack(blocks), "X", metric, None).weigh(found, rules, threads)
