"""Exact nearest-neighbour search."""

import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnklearn import _core
from nnklearn._checks import check_choice, check_count, check_number, thread_count
from nnklearn._engine import Engine, Exclusion
from nnklearn._gpu import GpuEngine
from nnklearn._records import brief
from nnklearn._rows import (
    Floats,
    Ints,
    RemoteRows,
    Table,
    as_rows,
    as_table,
    naming_bad_rows,
    pieces,
    row_bytes,
)
from nnklearn._saving import stamp, unstamp

POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}


class Neighbors(NamedTuple):
    """Each query's neighbours, by ascending (distance, row number).

    Attributes
    ----------
    distances : ndarray of float64, shape (n_queries, n_neighbors)
    indices : ndarray of int64, shape (n_queries, n_neighbors)
        After a radius search, both are object arrays that hold one array a query.
    """

    distances: NDArray[Any]
    indices: NDArray[Any]

    def __repr__(self) -> str:
        return f"Neighbors(distances={brief(self.distances)}, indices={brief(self.indices)})"


class Index:
    """Rows prepared for exact nearest-neighbour search.

    Results are those of a float64 computation from the differences of the given values. Their bits
    do not depend on threads, batches, memory layout or instruction set. Any number of threads may
    search while another adds.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        Finite values, at most 1e152 in magnitude.
    metric : {"euclidean", "cosine", "manhattan", "chebyshev", "minkowski"}
        Cosine distance is 1 − cos; a zero row is at distance 1 from every row.
    p : float
        The power of the Minkowski metric, from 1 to infinity.
    copy : bool
        If False, a uint8, float32 or float64 array with contiguous rows is borrowed, memory-mapped
        or not, and **must not be changed** while the index is in use.
    device : {"cpu", "cuda"}
    n_jobs : int or None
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
        X: Any,
        *,
        metric: str = "euclidean",
        p: float = 2,
        copy: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        check_choice(metric, "metric", [*POWERS, "cosine", "minkowski"])
        check_choice(device, "device", ["cpu", "cuda"])
        power = check_number(p, "p", 1, ends="[]")
        if metric != "minkowski" and power not in (2, POWERS.get(metric)):
            raise ValueError(f"p={p!r} applies to metric='minkowski' only, not to {metric!r}.")
        power = POWERS.get(metric, power)
        self._engine: Any = self._build(X, power, metric == "cosine", copy, device, n_jobs)
        self._metric, self._device, self._n_jobs = metric, device, n_jobs
        self._adding = threading.Lock()

    @staticmethod
    def _build(X: Any, p: float, cosine: bool, copy: bool, device: str, n_jobs: int | None) -> Any:
        table, threads = rows_of(X, "X"), thread_count(n_jobs)
        if device == "cuda":
            return GpuEngine([table], p, cosine, copy)
        rows = as_rows(table, copy=copy)
        with naming_bad_rows(rows, "X"):
            return Engine(rows, p, cosine, threads)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return tuple(self._engine.rows.shape)

    @property
    def metric(self) -> str:
        """The metric's name, as given."""
        return self._metric

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        power = f", p={self._engine.p:g}" if self._metric == "minkowski" else ""
        device = f", device={self._device!r}" if self._device != "cpu" else ""
        return f"Index(shape={self.shape}, metric={self._metric!r}{power}{device})"

    def search(self, Q: Any = None, n_neighbors: int = 5, *, progress: bool = False) -> Neighbors:
        """Find each query's nearest rows.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_columns), optional
            None searches every stored row among the others. A row is left out by its number, so
            its duplicates are found.
        n_neighbors : int
            At most the number of rows that a query can find.
        progress : bool
            Show a progress bar.
        """
        engine, threads = self._engine, thread_count(self._n_jobs)
        table = query_table(engine, Q)
        k = check_neighbor_count(n_neighbors, engine.rows.shape[0], Q is None)
        distances, indices = empty_neighbors(table.shape[0], k)
        for piece, queries, exclusion in query_pieces(engine, table, Q is None, progress=progress):
            with naming_bad_rows(queries, "Q", piece.start):
                engine.search(queries, distances[piece], indices[piece], exclusion, threads)
        return Neighbors(distances, indices)

    def radius_search(self, Q: Any, radius: float, *, progress: bool = False) -> Neighbors:
        """Find the rows at distance `radius` or less from each query. `Q` is as in `search`."""
        engine, threads = self._engine, thread_count(self._n_jobs)
        table = query_table(engine, Q)
        radius = check_number(radius, "radius", ends="[]")
        found, size = [], 0
        for piece, queries, exclusion in query_pieces(engine, table, Q is None, progress=progress):
            with naming_bad_rows(queries, "Q", piece.start):
                found.append(engine.search_within(queries, radius, exclusion, threads))
            size += 16 * len(found[-1][0])
            _core.require_memory(size * max(1.5, table.shape[0] / piece.stop / 4))
        return ragged_neighbors(found)

    def add(self, X: Any) -> None:
        """Append rows, numbered on from the last. Results equal those of an index built anew.

        The first call copies borrowed rows into memory that the index owns.
        """
        table = as_table(X, "X", width=self.shape[1])
        with self._adding:
            self._engine = self._engine.extended(table, thread_count(self._n_jobs))

    def __copy__(self) -> "Index":
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _adding=threading.Lock())
        return other

    def __getstate__(self) -> dict[str, Any]:
        engine = self._engine
        options = {"metric": self._metric, "p": engine.p, "device": self._device}
        return stamp({"rows": plain_rows(engine.rows), "n_jobs": self._n_jobs, **options})

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = unstamp(state, self)
        Index.__init__(self, restored_rows(options.pop("rows")), **options)


def plain_rows(rows: Table) -> Any:
    """Rows as arrays alone, so that what is saved does not depend on SciPy's classes."""
    if sparse.issparse(rows):
        return rows.data, rows.indices, rows.indptr, rows.shape
    return np.asarray(rows) if isinstance(rows, RemoteRows) else rows


def restored_rows(saved: Any) -> Table:
    return sparse.csr_array(saved[:3], shape=saved[3]) if isinstance(saved, tuple) else saved


def index_over(
    X: Any, metric: str, p: float = 2, *, device: str, n_jobs: int | None, needed_by: str
) -> Index:
    """Build an index, or take a user's. Later additions to theirs do not reach the result."""
    if not isinstance(X, Index):
        return Index(X, metric=metric, p=p, device=device, n_jobs=n_jobs)
    if (X._engine.p, X._engine.cosine) != (POWERS.get(metric, p), metric == "cosine"):
        raise ValueError(f"{needed_by} needs the metric {metric!r}, but the index is {X!r}.")
    if device not in ("cpu", X._device):
        raise ValueError(f"device={device!r} was asked for, but the index is {X!r}.")
    thread_count(n_jobs)
    index = X.__copy__()
    index._n_jobs = X._n_jobs if n_jobs is None else n_jobs
    return index


def rows_of(X: Any, name: str, *, width: int | None = None) -> Table:
    """A table from data or from an index."""
    return as_table(X._engine.rows if isinstance(X, Index) else X, name, width=width)


def query_table(engine: Engine, Q: Any) -> Table:
    return engine.rows if Q is None else rows_of(Q, "Q", width=engine.rows.shape[1])


def query_pieces(
    engine: Engine,
    table: Table,
    own_rows: bool,
    *,
    groups: Ints | None = None,
    extra_bytes: int = 0,
    progress: bool = False,
) -> Iterator[tuple[slice, Table, Exclusion]]:
    """The queries, ready for the engine. The caller needs `extra_bytes` for each."""
    size = row_bytes(table, engine.rows) + extra_bytes
    for piece in pieces(table.shape[0], size, progress=progress):
        exclusion = Exclusion.of_own_rows(piece, groups) if own_rows else Exclusion()
        yield piece, engine.prepare(table[piece]), exclusion


def check_neighbor_count(n_neighbors: int, n_rows: int, own_rows: bool) -> int:
    k = check_count(n_neighbors, "n_neighbors")
    if k > n_rows - own_rows:
        raise ValueError(
            f"Expected n_neighbors {'<' if own_rows else '<='} n_samples_fit, but "
            f"n_neighbors = {k} and there are too few stored rows (n_samples = {n_rows})."
        )
    return k


def empty_neighbors(n_queries: int, k: int) -> tuple[Floats, Ints]:
    _core.require_memory(16 * n_queries * k)
    return np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)


def ragged_neighbors(found: list[tuple[Floats, Ints, Ints]]) -> Neighbors:
    """From pieces of (distances end to end, indices end to end, counts)."""

    def split(field: int) -> NDArray[Any]:
        arrays = (a for piece in found for a in np.split(piece[field], np.cumsum(piece[2][:-1])))
        return np.fromiter(arrays, object)

    return Neighbors(split(0), split(1))
