"""`Engine` over shards that live on Dask workers.

Everything is a task whose inputs the scheduler can make again, and nothing is scattered. So when a
worker dies, its shards are rebuilt elsewhere and the call carries on.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from distributed import get_client
from numpy.typing import NDArray

from nnklearn import _core
from nnklearn._engine import Exclusion
from nnklearn._index import rows_of
from nnklearn._matrices import by_distance
from nnklearn._rows import Floats, Ints, RemoteRows, Table, as_rows
from nnklearn.distributed import _shards

_FETCH_BYTES = 1 << 27  # The most rows that one task gathers.


class DaskRows(RemoteRows):
    def __init__(self, array: da.Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows: Any) -> Table:
        return DaskRows(self.array[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self.array.compute(), dtype)


def lazily(X: Any, name: str) -> Any:
    """Keep a Dask array from being computed whole. Anything else passes."""
    if not isinstance(X, da.Array):
        return X
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"{name} must be a 2D array with columns, not of shape {X.shape}.")
    return DaskRows(X.compute_chunk_sizes() if np.isnan(X.shape).any() else X)


def _worker_threads() -> dict[str | None, int]:
    """By address; without a client, the local scheduler's threads."""
    try:
        return dict(get_client().nthreads()) or {None: 1}
    except ValueError:
        return {None: CPU_COUNT}


def _literal(value: Any) -> Any:
    """One node of the graph, neither hashed nor searched for Dask objects."""
    return dask.delayed(value, traverse=False)


def _quietly() -> Any:
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})


def _compute(tasks: Any) -> Any:
    with _quietly():
        return dask.compute(tasks, optimize_graph=False)[0]


def _even(count: int, number: int) -> list[slice]:
    edges = np.unique(np.linspace(0, count, number + 1).astype(int)).tolist()
    return [slice(*ends) for ends in pairwise(edges)]


class ShardedEngine:
    """A shard for each chunk of rows. With fewer shards than workers, each has several replicas,
    among which the queries are divided."""

    def __init__(
        self, table: Table, p: float, cosine: bool, device: str, n_jobs: int | None
    ) -> None:
        self.p, self.cosine = p, cosine
        self._threads = n_jobs if n_jobs and n_jobs > 0 else 1
        metric = {"metric": "cosine"} if cosine else {"metric": "minkowski", "p": p}
        self._options = {**metric, "device": device, "n_jobs": self._threads}
        self._edges: list[int] = [0]
        self._shards: list[list[Any]] = []
        self.rows = DaskRows(self._append(table))

    def _append(self, table: Table) -> da.Array:
        if isinstance(table, DaskRows):
            array = table.array.rechunk({1: -1})
        else:
            array = da.from_array(as_rows(table, like=np.empty(0)), chunks=-1, name=False)
        blocks = [
            pair for pair in zip(array.to_delayed()[:, 0], array.chunks[0], strict=True) if pair[1]
        ]
        workers = list(_worker_threads())
        replicas = max(1, len(workers) // len(blocks))
        edges = (self._edges[-1] + np.cumsum([0] + [size for _, size in blocks])).tolist()
        tasks = []
        for number, (block, _) in enumerate(blocks):
            for replica in range(replicas):
                # Left alone, the scheduler would put all replicas beside their one block.
                worker = workers[(number * replicas + replica) % len(workers)]
                place = {"workers": [worker], "allow_other_workers": True} if replicas > 1 else {}
                with dask.annotate(**place):
                    tasks.append(dask.delayed(_shards.Shard)(block, edges[number], self._options))
        with _quietly():
            built = dask.persist(*tasks, optimize_graph=False)
        for problem in _compute([shard.problem for shard in built]):
            if problem is not None:
                raise problem
        self._edges = self._edges + edges[1:]
        self._shards = self._shards + [
            list(built[i : i + replicas]) for i in range(0, len(built), replicas)
        ]
        return array

    def extended(self, table: Table, threads: int) -> "ShardedEngine":
        engine = copy.copy(self)
        engine.rows = DaskRows(da.concatenate([self.rows.array, engine._append(table)]))
        return engine

    def prepare(self, table: Table) -> Table:
        return table if isinstance(table, DaskRows) else as_rows(table, like=np.empty(0))

    @staticmethod
    def _node(queries: Table) -> Any:
        if isinstance(queries, DaskRows):
            return queries.array.rechunk(-1).to_delayed()[0, 0]
        return _literal(queries)

    def _find(
        self,
        queries: Table,
        distances: Floats,
        indices: Ints,
        exclusion: Exclusion,
        proposals: Ints | None,
    ) -> None:
        count, k = distances.shape
        busy = -(-sum(_worker_threads().values()) // len(self._shards))
        blocks = _even(
            count, max(busy, -(-count * queries.shape[1] * queries.dtype.itemsize // _FETCH_BYTES))
        )
        left_out, row_groups, query_groups = exclusion
        tasks = []
        for turn, block in enumerate(blocks):
            node, proposed = self._node(queries[block]), _literal(_part(proposals, block))
            found = []
            for replicas, ends in zip(self._shards, pairwise(self._edges), strict=True):
                local = Exclusion(
                    _part(left_out, block),
                    _part(row_groups, slice(*ends)),
                    _part(query_groups, block),
                )
                shard = replicas[turn % len(replicas)]
                found.append(
                    dask.delayed(_shards.search)(
                        shard, node, k, _literal(local), proposed, self._threads
                    )
                )
            tasks.append(dask.delayed(_shards.merge)(found, k))
        try:
            merged = _compute(tasks)
        except _core.BadRow:  # Its number is within some block, so find it again in the whole.
            _core.Space(as_rows(queries), 2, False, "").check(1)
            raise
        for block, arrays in zip(blocks, merged, strict=True):
            distances[block], indices[block] = arrays

    def search(
        self, queries: Table, distances: Floats, indices: Ints, exclusion: Exclusion, threads: int
    ) -> None:
        self._find(queries, distances, indices, exclusion, None)

    def rank(
        self, queries: Table, proposals: Ints, distances: Floats, indices: Ints, threads: int
    ) -> None:
        self._find(queries, distances, indices, Exclusion(), proposals)

    def search_within(
        self, queries: Table, radius: float, exclusion: Exclusion, threads: int
    ) -> tuple[Floats, Ints, Ints]:
        shared = self._node(queries), radius, _literal(exclusion), self._threads
        found = _compute(
            [dask.delayed(_shards.search_within)(one[0], *shared) for one in self._shards]
        )
        asked, rows, distances = map(np.concatenate, zip(*found, strict=True))
        return by_distance(asked, rows, distances, queries.shape[0])

    def weigh(
        self, distances: Floats, indices: Ints, settings: Sequence[Any], threads: int
    ) -> list[tuple[Any, ...]]:
        size = indices.size * self.rows.shape[1] * self.rows.dtype.itemsize
        tasks = []
        for turn, block in enumerate(
            _even(len(indices), max(sum(_worker_threads().values()), size // _FETCH_BYTES))
        ):
            winners, places = np.unique(indices[block], return_inverse=True)
            by_shard = np.split(winners, np.searchsorted(winners, self._edges[1:-1]))
            rows = [
                dask.delayed(_shards.fetch)(replicas[turn % len(replicas)], wanted)
                for replicas, wanted in zip(self._shards, by_shard, strict=True)
                if len(wanted)
            ]
            places = places.reshape(-1, indices.shape[1])
            tasks.append(
                dask.delayed(_shards.weigh)(
                    rows, distances[block], places, _literal(settings), self.cosine, self._threads
                )
            )
        by_setting = zip(*_compute(tasks), strict=True)
        return [tuple(map(np.concatenate, zip(*parts, strict=True))) for parts in by_setting]


def _part(values: Ints | None, part: slice) -> Ints | None:
    return None if values is None else values[part]


def sharded(X: Any, p: float, cosine: bool, device: str, n_jobs: int | None) -> ShardedEngine:
    return ShardedEngine(rows_of(lazily(X, "X"), "X"), p, cosine, device, n_jobs)
