"""One unchanging state of an index. A change makes the next, and the index swaps it in whole."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._data.chosen import ChosenRows
from nnklearn._data.columns import Names
from nnklearn._data.ids import BadId, IdsLike
from nnklearn._data.rows import Table, check_values, dense_rows, is_sparse
from nnklearn._search.backend import Backend
from nnklearn._search.catalog import NO_ROWS, Catalog
from nnklearn._search.cpu import CpuBackend
from nnklearn._search.cuda import CudaBackend
from nnklearn._search.metrics import Metric
from nnklearn._search.present import Present
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.storage import stored_rows
from nnklearn._util.checks import thread_count
from nnklearn._util.types import Array, Ints

# Space is reclaimed once there is a removed row for every eight present. So a scan is never over an
# eighth longer than it need be, and a removal pays for building eight rows again.
_PRESENT_FOR_EACH_REMOVED = 8
# Trimming walks the whole process's heap, so it follows only a rebuild that takes milliseconds.
_FEWEST_ROWS_TO_TRIM = 10_000

# From a table, its name, the metric, whether to copy, the device and n_jobs.
Build: TypeAlias = Callable[[Table, str, Metric, bool, str, int | None], Backend]


def local_backend(
    table: Table, name: str, metric: Metric, copy: bool, device: str, n_jobs: int | None
) -> Backend:
    if device == "cuda":
        return CudaBackend(table, metric, name, copy)
    if metric.width and is_sparse(table):
        table = dense_rows(table)
    return CpuBackend.over(stored_rows(table, copy), name, metric, thread_count(n_jobs))


class Recipe(NamedTuple):
    """How an index gets a back end."""

    build: Build
    metric: Metric
    device: str
    n_jobs: int | None
    columns: Names = None  # Those of the frame that the rows came in.

    def backend(self, table: Table, name: str = "X", *, copy: bool = False) -> Backend:
        """With no rows there is nothing to put on a device or on workers."""
        self.metric.check_width(table.shape[1], name)
        if table.shape[0] == 0:
            return local_backend(table, name, self.metric, True, "cpu", 1)
        return self.build(table, name, self.metric, copy, self.device, self.n_jobs)


class IndexState(NamedTuple):
    recipe: Recipe
    backend: Backend  # It counts rows by position, and passes over the removed ones.
    catalog: Catalog

    def searcher(self) -> Searcher:
        """Over the rows that are present, counted from 0."""
        untouched = len(self.catalog) == self.catalog.next_number
        backend = self.backend if untouched else Present(self.backend, self.catalog)
        return Searcher(backend, self.recipe.n_jobs)

    def asked(self, queries: Queries, among: IdsLike | None) -> tuple[Searcher, Queries, int]:
        """A search by position, which needs no list of the removed rows; and the rows it has."""
        searcher, count = Searcher(self.backend, self.recipe.n_jobs), len(self.catalog)
        if queries.table is None and (among is not None or self.catalog.removed):
            own = self.catalog.present()
            rows = ChosenRows(self.backend.rows, len(own), own.__getitem__)
            queries = queries._replace(table=rows, left_out=own)
        if among is not None:
            mask = self.catalog.mask_for(among)
            searcher = searcher.among(mask, searcher.n_queries(queries))
            count = int(np.count_nonzero(mask))
        return searcher, queries, count

    def added(self, table: Table, ids: Array | None, replace: bool) -> "IndexState":
        ids, replaced = self.catalog.default_ids(table.shape[0]) if ids is None else ids, NO_ROWS
        if ids is not None:
            self.catalog.check_kind(ids)
            positions = self.catalog.find(ids)
            replaced = positions[positions >= 0]
            if len(replaced) and not replace:
                taken = ids[positions >= 0][:1].item()
                raise BadId(
                    f"The id {taken!r} is already in the index. To replace its row, pass it in "
                    "ids with replace=True."
                )
        state = self
        if len(replaced):
            check_values(table, "X")  # Before the work of removing, which a refusal would waste.
            state = self.without(replaced, table.shape[0])
        if state.catalog.size == 0:
            # The first rows ever decide whether the index is sparse.
            like = state.backend.rows if state.catalog.next_number else table
            rows = table if is_sparse(like) == is_sparse(table) else state.backend.prepare(table)
            backend = self.recipe.backend(rows, copy=True)
        else:
            backend = state.backend.extended(table, thread_count(self.recipe.n_jobs))
        return IndexState(self.recipe, backend, state.catalog.extended(table.shape[0], ids))

    def without(self, positions: Ints, to_come: int = 0) -> "IndexState":
        if not len(positions):
            return self
        catalog = self.catalog.without(positions)
        removed, kept = catalog.removed, len(catalog)
        if removed and kept and removed.count * _PRESENT_FOR_EACH_REMOVED <= kept + to_come:
            backend = self.backend.without(removed.stamps, removed.removals)
            return IndexState(self.recipe, backend, catalog)
        backend = self.recipe.backend(self.backend.rows[catalog.present()])
        return IndexState(self.recipe, backend, catalog.compacted())


def trim_if_reclaimed(unreclaimed_size: int, state: IndexState) -> None:
    """Once the old state is dropped. The heap would keep a fifth of an index's size, or more."""
    if unreclaimed_size >= _FEWEST_ROWS_TO_TRIM and state.catalog.size < unreclaimed_size:
        _core.trim_heap()
