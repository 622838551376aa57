"""Exact nearest-neighbour search."""

import os
import threading
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnklearn._data.columns import Names, column_names, column_order
from nnklearn._data.ids import BadId, IdsLike, checked_ids, ids_for_rows, refuse_repeats
from nnklearn._data.rows import (
    Csr,
    Table,
    TableLike,
    as_table,
    is_sparse,
    plain_rows,
    restored_rows,
)
from nnklearn._search import files
from nnklearn._search.catalog import Catalog
from nnklearn._search.cpu import CpuBackend
from nnklearn._search.metrics import Metric, checked_metric
from nnklearn._search.results import Neighbors, checked_radius, ragged_neighbors
from nnklearn._search.searcher import Queries, Searcher, check_enough_rows, checked_recall
from nnklearn._search.selection import Nearest
from nnklearn._search.state import IndexState, Recipe, local_backend, trim_if_reclaimed
from nnklearn._search.storage import storage_of
from nnklearn._util.checks import check_choice, check_count, thread_count
from nnklearn._util.saving import State, stamp, unstamp
from nnklearn._util.types import Array, Ints


class Index:
    """Rows prepared for exact nearest-neighbour search.

    Results are those of a float64 computation from the differences of the given values. Their bits
    do not depend on threads, batches, memory layout or instruction set. Rows can be added, replaced
    and removed, and results always equal those of an index built from the rows that remain. A
    search beside a change sees the state before it or after it.

    A row keeps its number for life: removal renumbers nothing, and `add` goes on counting. If
    the rows came in a frame, later frames are matched to it by their columns' names.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        Finite values, at most 1e152 in magnitude. There may be no rows.
    ids : sequence of int or of str, default=None
        A unique name for each row. A row that is given none has its number as its id.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev" or "minkowski"; "cosine", which is 1 − cos, with a
        zero row at distance 1 from every row; "inner_product", which is −x·q; SciPy's "hamming" and
        "jaccard"; or "haversine", the angle between two (latitude, longitude) in radians.
    p : float, default=2
        The power of the Minkowski metric, from 1 to infinity.
    copy : bool, default=False
        If False, a uint8, float32 or float64 array with contiguous rows is borrowed, memory-mapped
        or not, and **must not be changed** while the index is in use. Sparse rows are copied, and
        so are boolean, int8 and float16 ones, which are kept at their own size.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every usable core, and obeys threadpoolctl and OMP_NUM_THREADS.

    Examples
    --------
    >>> from nnklearn import Index
    >>> distances, indices = Index([[0, 0], [3, 4], [9, 9]]).search([[0, 0]], n_neighbors=2)
    >>> distances.tolist(), indices.tolist()
    ([[0.0, 5.0]], [[0, 1]])
    >>> index = Index([[0, 0], [3, 4], [9, 9]], ids=["a", "b", "c"])
    >>> index.remove(["a"])
    >>> index.add([[1, 1]], ids=["c"], replace=True)
    >>> index.search([[0, 0]], 2).ids.tolist()
    [['c', 'b']]
    """

    def __init__(
        self,
        X: TableLike,
        *,
        ids: IdsLike | None = None,
        metric: str = "euclidean",
        p: float = 2,
        copy: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self._start(X, "X", checked_metric(metric, p), copy, device, n_jobs, ids)

    # Where a subclass keeps its rows, and how it reads the user's.
    _backend_for = staticmethod(local_backend)

    @staticmethod
    def _table(X: Any, name: str, width: int | None = None) -> Table:
        return rows_of(X, name, width=width, may_be_empty=True)

    def _start(
        self,
        X: Any,
        name: str,
        metric: Metric,
        copy: bool,
        device: str,
        n_jobs: int | None,
        ids: IdsLike | None = None,
    ) -> Self:
        check_choice(device, "device", ["cpu", "cuda"])
        thread_count(n_jobs)
        table, recipe = (
            self._table(X, name),
            Recipe(self._backend_for, metric, device, n_jobs, columns_of(X)),
        )
        catalog = Catalog.of(
            table.shape[0], None if ids is None else ids_for_rows(ids, table.shape[0])
        )
        return self._hold(IndexState(recipe, recipe.backend(table, name, copy=copy), catalog))

    def _hold(self, state: IndexState) -> Self:
        self._state = state
        self._locks: dict[int, threading.Lock] = {}
        return self

    def _changing(self) -> threading.Lock:
        """One for each process: a forked child must not wait for a thread that it does not have."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows that are present, and of columns."""
        return len(self), self._state.backend.rows.shape[1]

    @property
    def metric(self) -> str:
        """The metric's name, as given."""
        return self._state.recipe.metric.name

    @property
    def ids(self) -> Array:
        """The ids of the rows that are present, by ascending row number."""
        catalog = self._state.catalog
        return catalog.ids_at(catalog.present())

    def __len__(self) -> int:
        return len(self._state.catalog)

    def __repr__(self) -> str:
        _, metric, device, *_ = self._state.recipe
        power = f", p={metric.p:g}" if metric.name == "minkowski" else ""
        place = f", device={device!r}" if device != "cpu" else ""
        return f"Index(shape={self.shape}, metric={metric.name!r}{power}{place})"

    def _matched(self, X: TableLike, name: str) -> Table:
        return _in_order(self._table(X, name, self.shape[1]), X, columns_of(self), name)

    def _queries(self, Q: TableLike | None, progress: bool) -> Queries:
        return Queries(None if Q is None else self._matched(Q, "Q"), progress=progress)

    def search(
        self,
        Q: TableLike | None = None,
        n_neighbors: int = 5,
        *,
        among: IdsLike | None = None,
        recall: float = 1.0,
        progress: bool = False,
    ) -> Neighbors:
        """Find each query's nearest rows.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            None searches every row that is present, in the order of `ids`, among the others. A
            row is left out by its number, so its duplicates are found.
        n_neighbors : int, default=5
            At most the number of rows that a query can find.
        among : collection of ids, or boolean mask over row numbers, default=None
            Find only these rows. That loses no neighbours.
        recall : float, default=1.0
            The mean share of the true neighbours to find, to within 0.01. Below 1, a sample of
            `Q` is searched exactly and shows how little work will do. Distances stay exact.
            Where nothing would be gained, as for a few hundred queries, the search is exact.
        progress : bool, default=False
            Show a progress bar.

        Returns
        -------
        Neighbors
            The distances and row numbers, which unpack as a pair, and the `ids`.
        """
        state, k = self._state, check_count(n_neighbors, "n_neighbors")
        searcher, queries, n_rows = state.asked(self._queries(Q, progress), among)
        searcher = searcher._replace(recall=checked_recall(recall))
        if Q is not None and searcher.n_queries(queries) == 0:
            distances, positions = Nearest.empty(0, k)
        else:
            check_enough_rows(
                k, n_rows, Q is None, "stored rows" if among is None else "rows in among"
            )
            distances, positions = searcher.nearest(queries, k)
        catalog = state.catalog
        ids = None if catalog.ids is None else catalog.ids_at(positions)
        return Neighbors(distances, catalog.numbers_at(positions), ids)

    def radius_search(
        self,
        Q: TableLike | None,
        radius: ArrayLike,
        *,
        among: IdsLike | None = None,
        progress: bool = False,
    ) -> Neighbors:
        """Find the rows at distance `radius` or less from each query.

        Parameters
        ----------
        Q : array-like, sparse matrix or None
            As in `search`.
        radius : float or array-like of shape (n_queries,)
        among : collection of ids, or boolean mask over row numbers, default=None
            Find only these rows.
        progress : bool, default=False
            Show a progress bar.

        Returns
        -------
        Neighbors
            Object arrays that hold one array a query.
        """
        state = self._state
        searcher, queries, _ = state.asked(self._queries(Q, progress), among)
        n_queries = searcher.n_queries(queries)
        radii = checked_radius(radius, n_queries, state.recipe.metric.least)
        return ragged_neighbors(searcher.within(queries, radii) if n_queries else [], state.catalog)

    def add(self, X: TableLike, *, ids: IdsLike | None = None, replace: bool = False) -> None:
        """Append copies of rows, numbered on from the last.

        The first call also copies borrowed or mapped rows into memory that the index owns.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_added, n_columns)
        ids : sequence of int or of str, default=None
            Of the same kind as those that the index has. None gives each row its number.
        replace : bool, default=False
            If an id is in use, remove its row in the same step. The new row gets a new number.
            Without this, an id in use is an error.
        """
        table = self._matched(X, "X")
        if replace and ids is None:
            raise ValueError("replace=True needs ids, to know which rows to replace.")
        names = None if ids is None else ids_for_rows(ids, table.shape[0])
        if table.shape[0]:
            with self._changing():
                state = self._state
                if not (state.catalog.next_number or state.recipe.columns):  # The first rows ever.
                    state = state._replace(recipe=state.recipe._replace(columns=columns_of(X)))
                size, state = state.catalog.size, state.added(table, names, replace)
                self._state = state
                trim_if_reclaimed(size + table.shape[0], state)

    def remove(self, ids: IdsLike) -> None:
        """Take rows out. The others keep their numbers.

        Parameters
        ----------
        ids : collection of int or of str
            An unknown or repeated one is an error, and then nothing is removed.
        """
        names = checked_ids(ids)
        refuse_repeats(names)
        with self._changing():
            size = self._state.catalog.size
            self._state = self._state.without(self._state.catalog.positions_of(names))
            trim_if_reclaimed(size, self._state)

    def get(self, ids: IdsLike) -> Array | Csr:
        """Copy rows out of the index.

        Parameters
        ----------
        ids : sequence of int or of str

        Returns
        -------
        ndarray or scipy.sparse.csr_array of shape (len(ids), n_columns)
            In the order asked for, and in the type that they are stored in.
        """
        _, backend, catalog = self._state
        rows = backend.rows[catalog.positions_of(checked_ids(ids))]
        return rows if is_sparse(rows) else np.asarray(rows)

    def save(self, path: files.FilePath) -> None:
        """Write the rows that are present, with their numbers and ids, to one file.

        An earlier file of that name is replaced only once the new one is whole on the disk.

        Parameters
        ----------
        path : str or path-like
        """
        state = self._state
        catalog, searcher = state.catalog, state.searcher()
        contents = files.Contents(
            searcher.rows,
            state.recipe.metric,
            *catalog.saved(),
            catalog.next_number,
            state.recipe.columns,
        )
        files.write(path, contents, searcher.threads)

    @classmethod
    def load(cls, path: files.FilePath, *, mmap: bool = True) -> Self:
        """Open a file that `save` wrote, on the CPU. No file can make it run code.

        A file that is cut, damaged or from a later release is a ValueError. The first few queries
        measure every row, and the screens are built once more have come.

        Parameters
        ----------
        path : str or path-like
        mmap : bool, default=True
            Leave the rows in the file, which may then be saved over or deleted, but **must not be
            changed in place**. False reads them into memory.

        Returns
        -------
        Index
        """
        if cls._backend_for is not local_backend:
            raise ValueError(f"{cls.__module__} has no way to load: use nnklearn.Index.load.")
        rows, metric, ids, numbers, next_number, columns = files.read(
            path, mmap, thread_count(None)
        )
        recipe = Recipe(local_backend, metric, "cpu", None, columns)
        catalog = Catalog.of(rows.shape[0], ids, numbers, next_number)
        state = IndexState(recipe, CpuBackend(storage_of(rows), metric), catalog)
        return object.__new__(cls)._hold(state)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other._hold(other._state)

    def __getstate__(self) -> State:
        state = self._state
        (_, metric, device, n_jobs, columns), (ids, numbers) = state.recipe, state.catalog.saved()
        saved: State = {"rows": plain_rows(state.searcher().rows), "n_jobs": n_jobs}
        saved |= {"metric": metric.name, "p": metric.p, "device": device}
        if ids is not None:
            saved["ids"] = ids
        if columns is not None:
            saved["columns"] = columns
        if numbers is not None:
            saved["numbering"] = numbers, state.catalog.next_number
        return stamp(saved)

    def __setstate__(self, state: State) -> None:
        options = unstamp(state, self)
        ids, numbering = options.pop("ids", None), options.pop("numbering", ())
        columns = options.pop("columns", None)
        Index.__init__(self, restored_rows(options.pop("rows")), **options)
        self._state = with_columns(self, columns)._state._replace(
            catalog=Catalog.of(len(self), ids, *numbering)
        )


RowsLike: TypeAlias = TableLike | Index


def searcher_of(index: Index) -> Searcher:
    """The index as it is now. Later changes to it do not reach the result."""
    return index._state.searcher()


def places_of(index: Index, numbers: IdsLike, name: str = "rows") -> Ints:
    """Where these row numbers stand among the rows that are present."""
    catalog, wanted = index._state.catalog, checked_ids(numbers, name)
    refuse_repeats(wanted, name)
    positions = catalog.find_numbers(wanted)
    if (positions < 0).any():
        unknown = wanted[positions < 0][:1].item()
        raise BadId(f"{name} has {unknown!r}, which is not the number of a row that is present.")
    return positions - np.searchsorted(catalog.absent(), positions)


def columns_of(X: object) -> Names:
    """The column names of a frame, or of the frame that an index was built from."""
    return X._state.recipe.columns if isinstance(X, Index) else column_names(X)


def with_columns(index: Index, columns: Names) -> Index:
    """A copy that knows these names, unless it has some."""
    other, recipe = index.__copy__(), index._state.recipe
    other._state = other._state._replace(recipe=recipe._replace(columns=recipe.columns or columns))
    return other


def _in_order(table: Table, X: object, columns: Names, name: str) -> Table:
    order = column_order(columns_of(X), columns, name) if columns else None
    return table if order is None else table[:, order]


def rows_of(
    X: Any,
    name: str,
    *,
    width: int | None = None,
    columns: Names = None,
    may_be_empty: bool = False,
) -> Table:
    """A table from data or from an index. A frame is matched by name to any `columns` given."""
    rows = searcher_of(X).rows if isinstance(X, Index) else X
    return _in_order(as_table(rows, name, width=width, may_be_empty=may_be_empty), X, columns, name)


def index_over(
    X: Any,
    metric: Metric,
    *,
    name: str = "X",
    device: str,
    n_jobs: int | None,
    needed_by: str = "",
    kind: type[Index] = Index,
) -> Index:
    """Build an index, or take a user's. Later changes to theirs do not reach the result."""
    given = isinstance(X, Index)
    index = (
        X.__copy__()
        if given
        else object.__new__(kind)._start(X, name, metric, False, device, n_jobs)
    )
    recipe = index._state.recipe
    if recipe.metric.distance != metric.distance:
        raise ValueError(f"{needed_by} needs the metric {metric.name!r}, but the index is {X!r}.")
    if device not in ("cpu", recipe.device):
        raise ValueError(f"device={device!r} was asked for, but the index is {X!r}.")
    if len(index) == 0:
        raise ValueError(f"{name} has no rows (shape={index.shape}), and at least 1 is required.")
    if n_jobs is not None:
        thread_count(n_jobs)
        index._state = index._state._replace(recipe=recipe._replace(n_jobs=n_jobs))
    return index
