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
from nnklearn._util.replacing import replacing
from nnklearn._util.saving import State, stamp, unstamp
from nnklearn._util.types import Array, FilePath


class Index:
    """A set of rows that is prepared for fast and exact nearest-neighbour search.

    The distances are those that a float64 computation from the differences of the given values
    would give. Not one bit of a result depends on the number of threads, the size of a batch, the
    layout in memory or the processor's instruction set.

    Rows can be added, replaced and removed, and the results always equal those of a new index of
    the rows that remain. A search that runs during a change sees the index as it was before the
    change, or as it is after it.

    Rows are numbered from 0 in the order in which they were added. A row keeps its number: `remove`
    renumbers nothing, and `add` goes on counting. If the rows came in a data frame, the columns of
    later frames are matched to it by name.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows to search, of which there may be none yet. Their values must be finite, and at most
        1e152 in magnitude. If `X` is another index, its rows keep their numbers and ids, and
        `metric` must be the metric of that index.
    ids : sequence of int or of str, default=None
        A unique name for each row. Without ids, each row's id is its number.
    metric : str, default="euclidean"
        The distance between rows. It can be "euclidean", "manhattan", "chebyshev" or "minkowski",
        or SciPy's "hamming" or "jaccard". "cosine" is 1 − cos, and puts a row of zeros at distance
        1 from every row. "inner_product" is −x·q, so the largest product is the nearest.
        "haversine" is the angle between two points on a sphere, each given as a latitude and a
        longitude in radians.
    p : float, default=2
        The power of the Minkowski metric, from 1 to infinity.
    copy : bool or None, default=None
        Whether the index keeps its own copy of the rows. With None it does, unless `X` is a
        read-only memory map. With True it copies even that. With False it uses a uint8, float32 or
        float64 array with contiguous rows where it lies, and you **must then not change** that
        array while the index is in use.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads. None uses every core that the process may use, within any limit that
        threadpoolctl or OMP_NUM_THREADS sets.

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
                    f"{recipe.metric.name!r}. Pass the same metric. To change the metric, build "
                    f"the new index from {name}.get({name}.ids) with ids={name}.ids."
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
        """The number of rows that are present, and the number of columns."""
        return len(self), self._state.like.shape[1]

    @property
    def metric(self) -> str:
        """The name of the metric, as it was given."""
        return self._state.recipe.metric.name

    @property
    def ids(self) -> Array:
        """The ids of the rows that are present, in the order of their row numbers."""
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
            The queries. With None, every row of the index is a query, in the order of `ids`. A row
            then does not find itself, but it does find other rows that are identical to it.
        n_neighbors : int, default=5
            How many rows to find for each query. It cannot exceed the number of rows that a query
            may find.
        among : collection of ids, or boolean mask over row numbers, default=None
            Search only these rows. The result is the same as that of an index that holds no others.
        recall : float, default=1.0
            The share of the true neighbours that the search must find, on average and to within
            0.01. At 1 the search is exact. A lower value makes it faster, and the distances to the
            rows that it finds are still exact.

            The index learns how little work reaches this share by answering some queries exactly:
            about the first 300, then a small share, and 300 more whenever the queries or the rows
            have changed enough to matter. It gets faster still once it has built a graph of its
            rows, which it does in the background, or at once if you call `optimize`.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        Neighbors
            The distances and the row numbers, which unpack as a pair. The `ids` attribute has the
            ids of the same rows.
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
        """Build now the structures that make a search with `recall` below 1 fast.

        These are a clustering of the rows, and a graph that links each row to its neighbours. You
        do not have to call this method, since the index builds both in the background once it has
        had enough queries to repay the work. Other threads can search and change the index during
        the build, and Ctrl-C stops it.

        Parameters
        ----------
        n_jobs : int or None, default=None
            The number of threads. None uses the `n_jobs` of the index.
        progress : bool, default=False
            Whether to show a progress bar.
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
            The queries. With None, every row of the index is a query, as in `search`.
        radius : float or array-like of shape (n_queries,)
            The largest distance at which a row is found. Give one number, or one for each query.
        among : collection of ids, or boolean mask over row numbers, default=None
            Search only these rows.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        Neighbors
            Each attribute is an object array that holds one array for each query, since the queries
            find different numbers of rows.
        """
        searcher, queries, _ = self._asked(Q, among, progress)
        n_queries = searcher.n_queries(queries)
        radii = checked_radius(radius, n_queries, self._state.recipe.metric.least)
        found = searcher.within(queries, radii) if n_queries else []
        return ragged_neighbors(found, searcher.catalog)

    def add(self, X: TableLike, *, ids: IdsLike | None = None, replace: bool = False) -> None:
        """Add copies of some rows to the index. They get the next row numbers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_added, n_columns)
            The rows to add.
        ids : sequence of int or of str, default=None
            A unique name for each new row. The ids of one index are either all integers or all
            strings. Without ids, each row's id is its number.
        replace : bool, default=False
            What to do if an id is already in use. With False that is an error. With True the old
            row is removed in the same step, and the new row gets a new number.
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
        """Remove rows from the index. The other rows keep their numbers.

        Parameters
        ----------
        ids : collection of int or of str
            The ids of the rows to remove. If an id is unknown or is given twice, an error is raised
            and nothing is removed.
        """
        names = checked_ids(ids)
        refuse_repeats(names)
        self._change(lambda state: state.without(state.places_of(names)))

    def get(self, ids: IdsLike) -> Array | Csr:
        """Return copies of the rows that have these ids.

        Parameters
        ----------
        ids : sequence of int or of str
            The ids of the rows.

        Returns
        -------
        ndarray or scipy.sparse.csr_array of shape (len(ids), n_columns)
            The rows, in the order of `ids`. They have the dtype of the first rows that the index
            was given, or a wider one if later rows needed it.
        """
        state = self._state
        rows = state.searcher.rows[state.places_of(checked_ids(ids))]
        if is_sparse(rows):
            return rows
        return np.asarray(rows, np.promote_types(rows.dtype, state.like.dtype))

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the rows that are present, with their numbers and ids, to one file.

        An existing file of that name is replaced only once the new one is completely on the disk,
        so a crash leaves one or the other.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        overwrite : bool, default=False
            What to do if something else has changed the file since this index loaded or saved it.
            Saving would lose that change, so with False it raises FileExistsError. With True the
            file is replaced all the same.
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
        """Open a file that `save` wrote, as an index on the CPU.

        Unlike a pickle, no file can make this method run code. A file that is incomplete, damaged
        or written in a later release's format raises ValueError.

        The first few queries compare themselves with every row. The structures that speed up the
        search are built once more queries have come.

        Parameters
        ----------
        path : str or path-like
            The file to open.
        mmap : bool, default=False
            Whether to map the rows from the file instead of reading them into memory. You may then
            still `save` over the file or, except on Windows, delete it. But it **must not be
            changed in place**, which is what copying another file over it does.
        n_jobs : int or None, default=None
            The number of threads. None uses every core that the process may use.

        Returns
        -------
        Index
        """
        if cls._backend_on("cpu") is not CpuBackend:
            raise ValueError(
                f"The Index of {cls.__module__} cannot load a file. Use nnklearn.Index.load "
                "instead."
            )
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
