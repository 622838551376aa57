"""The public `Index`, and the functions through which the other layers reach into one."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace as with_changes
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnklearn._data.columns import Names, column_names, column_order
from nnklearn._data.ids import IdsLike, checked_ids, ids_for_rows, refuse_repeats
from nnklearn._data.rows import (
    Csr,
    Table,
    TableLike,
    as_table,
    is_sparse,
)
from nnklearn._search.backends.cpu import CpuBackend
from nnklearn._search.backends.cuda import CudaBackend
from nnklearn._search.index import files
from nnklearn._search.index.contents import Contents, pickled, unpickled
from nnklearn._search.index.known_files import KnownFiles
from nnklearn._search.index.state import IndexState
from nnklearn._search.metrics import Metric, checked_metric
from nnklearn._search.protocols import SegmentBackend
from nnklearn._search.results import Neighbors, checked_radius, ragged_neighbors
from nnklearn._search.searcher import Queries, Searcher, check_enough_rows, checked_recall
from nnklearn._search.segments.segment import Recipe
from nnklearn._search.segments.storage import must_copy
from nnklearn._search.selection import Nearest
from nnklearn._util.checks import check_choice, check_count, thread_count
from nnklearn._util.replacing import FilePath, replacing
from nnklearn._util.saving import State, stamp, unstamp
from nnklearn._util.types import Array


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
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        Finite values, at most 1e152 in magnitude. There may be no rows. The rows of an index keep
        their numbers and ids, and `metric` must be that index's.
    ids : sequence of int or of str, default=None
        A unique name for each row. A row that is given none has its number as its id.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev" or "minkowski"; "cosine", which is 1 − cos, with a
        zero row at distance 1 from every row; "inner_product", which is −x·q; SciPy's "hamming" and
        "jaccard"; or "haversine", the angle between two (latitude, longitude) in radians.
    p : float, default=2
        The power of the Minkowski metric, from 1 to infinity.
    copy : bool or None, default=None
        None copies the rows, unless they are a read-only memory map. True copies even that. False
        borrows a uint8, float32 or float64 array with contiguous rows, which **must then not be
        changed** while the index is in use.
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
        copy: bool | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self._start(X, "X", Recipe(checked_metric(metric, p), device, n_jobs), copy, ids)

    @staticmethod
    def _backend_on(device: str) -> type[SegmentBackend]:
        """Choose where the rows are kept. A subclass may keep them elsewhere."""
        return CudaBackend if device == "cuda" else CpuBackend

    @staticmethod
    def _table(X: RowsLike, name: str, width: int | None = None) -> Table:
        """Read the user's rows. A subclass may take more kinds of them."""
        return rows_of(X, name, width=width, may_be_empty=True)

    def _start(
        self, X: RowsLike, name: str, recipe: Recipe, copy: bool | None, ids: IdsLike | None = None
    ) -> Self:
        """Do the work of `__init__`, for rows that the user calls `name`."""
        check_choice(recipe.device, "device", ["cpu", "cuda"])
        thread_count(recipe.n_jobs)
        if isinstance(X, Index):
            if X._state.recipe.metric.distance != recipe.metric.distance:
                raise ValueError(
                    f"{name} is {X!r}, but the new index would have the metric "
                    f"{recipe.metric.name!r}. Pass the same metric, or for another one pass "
                    f"{name}.get({name}.ids) and ids={name}.ids."
                )
            contents = Contents.of(X._state)
            contents = contents._replace(tables=[self._table(old, name) for old in contents.tables])
        else:
            table = self._table(X, name)
            contents = Contents([table], recipe.metric, None, None, table.shape[0], columns_of(X))
        if ids is not None:
            count = sum(table.shape[0] for table in contents.tables)
            contents = contents._replace(ids=ids_for_rows(ids, count))
        copies = [must_copy(table, copy) for table in contents.tables]
        state = contents.checked_state(self._backend_on(recipe.device), recipe, name, copies)
        return self._hold(state, KnownFiles())

    def _hold(self, state: IndexState, known_files: KnownFiles) -> Self:
        self._state, self._known_files = state, known_files
        self._locks: dict[int, threading.Lock] = {}
        return self

    def _lock(self) -> threading.Lock:
        """Return this process's lock. A forked child must not wait for a thread that it lacks."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _change(self, change: Callable[[IndexState], IndexState]) -> None:
        with self._lock():
            self._state = change(self._state).compacted()
            self._known_files = self._known_files.after_change()

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows that are present, and of columns."""
        return len(self), self._state.like.shape[1]

    @property
    def metric(self) -> str:
        """The metric's name, as given."""
        return self._state.recipe.metric.name

    @property
    def ids(self) -> Array:
        """The ids of the rows that are present, by ascending row number."""
        catalog = self._state.catalog
        return catalog.ids_at(np.arange(len(catalog)))

    def __len__(self) -> int:
        return len(self._state.catalog)

    def __contains__(self, id: object) -> bool:
        """Whether a row with this id is present."""
        if isinstance(id, bool) or not isinstance(id, str | int | np.integer):
            return False
        return bool(self._state.catalog.find_ids(checked_ids(id))[0] >= 0)

    def __repr__(self) -> str:
        metric, device, *_ = self._state.recipe
        power = f", p={metric.p:g}" if metric.name == "minkowski" else ""
        place = f", device={device!r}" if device != "cpu" else ""
        return f"Index(shape={self.shape}, metric={metric.name!r}{power}{place})"

    def _matched(self, X: TableLike, name: str) -> Table:
        state = self._state
        return _in_order(self._table(X, name, state.like.shape[1]), X, state.recipe.columns, name)

    def _asked(
        self, Q: TableLike | None, among: IdsLike | None, progress: bool
    ) -> tuple[Searcher, Queries, int]:
        """Return what to search, the queries, and how many rows they can find."""
        state = self._state
        searcher = state.searcher
        queries = Queries(None if Q is None else self._matched(Q, "Q"), progress=progress)
        if among is None:
            return searcher, queries, searcher.rows.shape[0]
        mask = state.mask_for(among)
        count = int(np.count_nonzero(mask))
        return searcher.among(mask, searcher.n_queries(queries)), queries, count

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
            The mean share of the true neighbours to find, to within 0.01. Distances stay exact.
            Below 1, the index learns how little work will do from queries that it answers exactly:
            the first 300, then a small share, and again whenever the queries change in kind. It
            gets faster once it has built its graph, which `optimize` does at once.
        progress : bool, default=False
            Show a progress bar.

        Returns
        -------
        Neighbors
            The distances and row numbers, which unpack as a pair, and the `ids`.
        """
        k, recall = check_count(n_neighbors, "n_neighbors"), checked_recall(recall)
        if (
            type(Q) is np.ndarray
            and among is None
            and not progress
            and k <= sys.maxsize
            and (found := self._state.searcher.answer(Q, k, recall))
        ):
            return Neighbors(*found)
        searcher, queries, n_rows = self._asked(Q, among, progress)
        backend, n_jobs, _, catalog = searcher
        assert catalog is not None
        if Q is not None and searcher.n_queries(queries) == 0:
            distances, places = Nearest.empty(0, k)
        else:
            check_enough_rows(
                k, n_rows, Q is None, "stored rows" if among is None else "rows in among"
            )
            distances, places = Searcher(backend, n_jobs, recall).nearest(queries, k)
        ids = catalog.ids_at(places) if catalog.has_ids else None
        return Neighbors(distances, catalog.numbers_at(places), ids)

    def optimize(self, *, n_jobs: int | None = None, progress: bool = False) -> None:
        """Build now the cells and the graph that make `recall=` fast.

        No call is needed: the index builds them behind its queries, once enough have come to pay
        for that. Searches and changes go on meanwhile, and Ctrl-C stops the build.

        Parameters
        ----------
        n_jobs : int or None, default=None
            Threads. None uses the index's own.
        progress : bool, default=False
            Show a progress bar.
        """
        state = self._state
        threads = thread_count(state.recipe.n_jobs if n_jobs is None else n_jobs)
        state.segments.finish()
        if len(state.catalog):
            state.kind(state.segments, state.recipe).optimize(threads, progress)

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
        searcher, queries, _ = self._asked(Q, among, progress)
        n_queries = searcher.n_queries(queries)
        radii = checked_radius(radius, n_queries, self._state.recipe.metric.least)
        found = searcher.within(queries, radii) if n_queries else []
        return ragged_neighbors(found, searcher.catalog)

    def add(self, X: TableLike, *, ids: IdsLike | None = None, replace: bool = False) -> None:
        """Append copies of rows, numbered on from the last.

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

        def added(state: IndexState) -> IndexState:
            if not (state.catalog.next_number or state.recipe.columns):  # The first rows ever.
                state = with_changes(state, recipe=state.recipe._replace(columns=columns_of(X)))
            return state.added(table, names, replace)

        if table.shape[0]:
            self._change(added)

    def remove(self, ids: IdsLike) -> None:
        """Take rows out. The others keep their numbers.

        Parameters
        ----------
        ids : collection of int or of str
            An unknown or repeated one is an error, and then nothing is removed.
        """
        names = checked_ids(ids)
        refuse_repeats(names)
        self._change(lambda state: state.without(state.places_of(names)))

    def get(self, ids: IdsLike) -> Array | Csr:
        """Copy rows out of the index.

        Parameters
        ----------
        ids : sequence of int or of str

        Returns
        -------
        ndarray or scipy.sparse.csr_array of shape (len(ids), n_columns)
            In the order asked for, and in the type of the first rows or else a wider one.
        """
        state = self._state
        rows = state.searcher.rows[state.places_of(checked_ids(ids))]
        if is_sparse(rows):
            return rows
        return np.asarray(rows, np.promote_types(rows.dtype, state.like.dtype))

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the rows that are present, with their numbers and ids, to one file.

        An earlier file of that name is replaced only once the new one is whole on the disk.

        Parameters
        ----------
        path : str or path-like
        overwrite : bool, default=False
            If another writer has changed the file since this index loaded or saved it, saving
            would lose that change, and so raises FileExistsError. True saves all the same.
        """
        with replacing(path) as file:
            with self._lock():
                snapshot = self.__copy__()
            known, before = snapshot._known_files, files.signature_of(path)
            if not overwrite:
                known.check_unchanged(path, before)
            after = files.write(
                file, Contents.of(snapshot._state), snapshot._state.searcher.threads
            )
            # Either file may be found there later, since the last step of the save may yet fail.
            known.note(path, after, before)

    @classmethod
    def load(cls, path: FilePath, *, mmap: bool = False, n_jobs: int | None = None) -> Self:
        """Open a file that `save` wrote, on the CPU. No file can make it run code.

        A file that is cut, damaged or from a later release is a ValueError. The first few queries
        measure every row, and the screens are built once more have come.

        Parameters
        ----------
        path : str or path-like
        mmap : bool, default=False
            Leave the rows in the file, which may then be saved over or deleted, but **must not be
            changed in place**, as copying another file over it does.
        n_jobs : int or None, default=None
            Threads. None uses every usable core.

        Returns
        -------
        Index
        """
        if cls._backend_on("cpu") is not CpuBackend:
            raise ValueError(f"{cls.__module__} has no way to load: use nnklearn.Index.load.")
        contents, signature = files.read(path, mmap, thread_count(n_jobs))
        state = contents.trusted_state(CpuBackend, Recipe(contents.metric, "cpu", n_jobs))
        known_files = KnownFiles()
        known_files.note(path, signature)
        return object.__new__(cls)._hold(state, known_files)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other._hold(other._state, other._known_files.for_snapshot())

    def __getstate__(self) -> State:
        return stamp(pickled(self._state))

    def __setstate__(self, state: State) -> None:
        contents, recipe = unpickled(unstamp(state, self))
        kind, copies = self._backend_on(recipe.device), [False] * len(contents.tables)
        self._hold(contents.checked_state(kind, recipe, "X", copies), KnownFiles())


RowsLike: TypeAlias = TableLike | Index


def searcher_of(index: Index) -> Searcher:
    """Return a searcher over the index as it is now. Later changes do not reach it."""
    return index._state.searcher


def state_of(index: Index) -> IndexState:
    return index._state


def columns_of(X: object) -> Names:
    """Return the column names of a frame, or of the frame that an index was built from."""
    return X._state.recipe.columns if isinstance(X, Index) else column_names(X)


def with_columns(index: Index, columns: Names) -> Index:
    """Return a copy of the index that has these column names, unless it has its own."""
    other, recipe = index.__copy__(), index._state.recipe
    recipe = recipe._replace(columns=recipe.columns or columns)
    other._state = with_changes(other._state, recipe=recipe)
    return other


def _in_order(table: Table, X: object, columns: Names, name: str) -> Table:
    order = column_order(columns_of(X), columns, name) if columns else None
    return table if order is None else table[:, order]


def rows_of(
    X: RowsLike,
    name: str,
    *,
    width: int | None = None,
    columns: Names = None,
    may_be_empty: bool = False,
) -> Table:
    """Return the table in the user's data or index. A frame is matched by name to `columns`."""
    rows = searcher_of(X).rows if isinstance(X, Index) else X
    return _in_order(as_table(rows, name, width=width, may_be_empty=may_be_empty), X, columns, name)


def index_over(
    X: RowsLike,
    metric: Metric,
    *,
    name: str = "X",
    device: str,
    n_jobs: int | None,
    copy: bool | None = None,
    needed_by: str = "",
    kind: type[Index] = Index,
) -> Index:
    """Build an index, or take a user's. Later changes to theirs do not reach the result."""
    if isinstance(X, Index):
        index = X.__copy__()
    else:
        index = object.__new__(kind)._start(X, name, Recipe(metric, device, n_jobs), copy)
    recipe = index._state.recipe
    if recipe.metric.distance != metric.distance:
        raise ValueError(f"{needed_by} needs the metric {metric.name!r}, but the index is {X!r}.")
    if device not in ("cpu", recipe.device):
        raise ValueError(f"device={device!r} was asked for, but the index is {X!r}.")
    if len(index) == 0:
        raise ValueError(f"{name} has no rows (shape={index.shape}), and at least 1 is required.")
    if n_jobs is not None:
        thread_count(n_jobs)
        index._state = with_changes(index._state, recipe=recipe._replace(n_jobs=n_jobs))
    return index
