"""Exact nearest-neighbour search."""

import threading
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from nnklearn._data.rows import (
    Table,
    TableLike,
    as_rows,
    as_table,
    naming_bad_rows,
    plain_rows,
    restored_rows,
)
from nnklearn._search.backend import Backend
from nnklearn._search.cpu import CpuBackend
from nnklearn._search.cuda import CudaBackend
from nnklearn._search.metrics import Metric, checked_metric
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Ragged
from nnklearn._util.checks import check_choice, check_number, thread_count
from nnklearn._util.records import brief
from nnklearn._util.saving import State, stamp, unstamp
from nnklearn._util.types import Array


class Neighbors(NamedTuple):
    """Each query's neighbours, by ascending (distance, row number).

    Attributes
    ----------
    distances : ndarray of float64, shape (n_queries, n_neighbors)
    indices : ndarray of int64, shape (n_queries, n_neighbors)
        After a radius search, both are object arrays that hold one array a query.
    """

    distances: Array
    indices: Array

    def __repr__(self) -> str:
        return f"Neighbors(distances={brief(self.distances)}, indices={brief(self.indices)})"


def local_backend(
    table: Table, name: str, metric: Metric, copy: bool, device: str, n_jobs: int | None
) -> Backend:
    if device == "cuda":
        return CudaBackend([table], metric, name, copy)
    rows = as_rows(table, copy=copy)
    with naming_bad_rows(rows, name):
        return CpuBackend(rows, metric, thread_count(n_jobs))


class Index:
    """Rows prepared for exact nearest-neighbour search.

    Results are those of a float64 computation from the differences of the given values. Their bits
    do not depend on threads, batches, memory layout or instruction set. Any number of threads may
    search while another adds.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        Finite values, at most 1e152 in magnitude.
    metric : {"euclidean", "cosine", "manhattan", "chebyshev", "minkowski"}, default="euclidean"
        Cosine distance is 1 − cos; a zero row is at distance 1 from every row.
    p : float, default=2
        The power of the Minkowski metric, from 1 to infinity.
    copy : bool, default=False
        If False, a uint8, float32 or float64 array with contiguous rows is borrowed, memory-mapped
        or not, and **must not be changed** while the index is in use.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every usable core, and obeys threadpoolctl and OMP_NUM_THREADS.

    Examples
    --------
    >>> from nnklearn import Index
    >>> distances, indices = Index([[0, 0], [3, 4], [9, 9]]).search([[0, 0]], n_neighbors=2)
    >>> distances.tolist(), indices.tolist()
    ([[0.0, 5.0]], [[0, 1]])
    """

    def __init__(
        self,
        X: TableLike,
        *,
        metric: str = "euclidean",
        p: float = 2,
        copy: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self._start(X, "X", checked_metric(metric, p), copy, device, n_jobs)

    # Where a subclass keeps its rows, and how it reads the user's.
    _backend_for = staticmethod(local_backend)

    @staticmethod
    def _table(X: Any, name: str, width: int | None = None) -> Table:
        return rows_of(X, name, width=width)

    def _start(
        self, X: Any, name: str, metric: Metric, copy: bool, device: str, n_jobs: int | None
    ) -> Self:
        check_choice(device, "device", ["cpu", "cuda"])
        thread_count(n_jobs)
        backend = self._backend_for(self._table(X, name), name, metric, copy, device, n_jobs)
        self._searcher, self._metric = Searcher(backend, n_jobs), metric
        self._adding = threading.Lock()
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows and of columns."""
        return tuple(self._searcher.rows.shape)

    @property
    def metric(self) -> str:
        """The metric's name, as given."""
        return self._metric.name

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        power = f", p={self._metric.p:g}" if self.metric == "minkowski" else ""
        device = self._searcher.backend.device
        place = f", device={device!r}" if device != "cpu" else ""
        return f"Index(shape={self.shape}, metric={self.metric!r}{power}{place})"

    def _queries(self, Q: TableLike | None, progress: bool) -> Queries:
        return Queries(None if Q is None else self._table(Q, "Q", self.shape[1]), progress=progress)

    def search(
        self, Q: TableLike | None = None, n_neighbors: int = 5, *, progress: bool = False
    ) -> Neighbors:
        """Find each query's nearest rows.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            None searches every stored row among the others. A row is left out by its number, so
            its duplicates are found.
        n_neighbors : int, default=5
            At most the number of rows that a query can find.
        progress : bool, default=False
            Show a progress bar.

        Returns
        -------
        Neighbors
            The distances and row numbers, which unpack as a pair.
        """
        return Neighbors(*self._searcher.nearest(self._queries(Q, progress), n_neighbors))

    def radius_search(
        self, Q: TableLike | None, radius: float, *, progress: bool = False
    ) -> Neighbors:
        """Find the rows at distance `radius` or less from each query.

        Parameters
        ----------
        Q : array-like, sparse matrix or None
            As in `search`.
        radius : float
        progress : bool, default=False
            Show a progress bar.

        Returns
        -------
        Neighbors
            Object arrays that hold one array a query.
        """
        queries, radius = self._queries(Q, progress), check_number(radius, "radius", ends="[]")
        return ragged_neighbors(self._searcher.within(queries, radius))

    def add(self, X: TableLike) -> None:
        """Append rows, numbered on from the last. Results equal those of an index built anew.

        The first call copies borrowed rows into memory that the index owns.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_added, n_columns)
        """
        table = self._table(X, "X", self.shape[1])
        with self._adding:
            self._searcher = self._searcher.extended(table)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _adding=threading.Lock())
        return other

    def __getstate__(self) -> State:
        backend, n_jobs = self._searcher
        options = {"metric": self.metric, "p": self._metric.p, "device": backend.device}
        return stamp({"rows": plain_rows(backend.rows), "n_jobs": n_jobs, **options})

    def __setstate__(self, state: State) -> None:
        options = unstamp(state, self)
        Index.__init__(self, restored_rows(options.pop("rows")), **options)


RowsLike: TypeAlias = TableLike | Index


def searcher_of(index: Index) -> Searcher:
    """The index as it is now. Later changes to it do not reach the result."""
    return index._searcher


def rows_of(X: Any, name: str, *, width: int | None = None) -> Table:
    """A table from data or from an index."""
    return as_table(searcher_of(X).rows if isinstance(X, Index) else X, name, width=width)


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
    if not isinstance(X, Index):
        return object.__new__(kind)._start(X, name, metric, False, device, n_jobs)
    if X._metric.distance != metric.distance:
        raise ValueError(f"{needed_by} needs the metric {metric.name!r}, but the index is {X!r}.")
    if device not in ("cpu", X._searcher.backend.device):
        raise ValueError(f"device={device!r} was asked for, but the index is {X!r}.")
    index = X.__copy__()
    if n_jobs is not None:
        thread_count(n_jobs)
        index._searcher = index._searcher._replace(n_jobs=n_jobs)
    return index


def ragged_neighbors(found: list[Ragged]) -> Neighbors:
    def split(field: int) -> Array:
        arrays = (a for one in found for a in np.split(one[field], np.cumsum(one.counts[:-1])))
        return np.fromiter(arrays, object)

    return Neighbors(split(0), split(1))
