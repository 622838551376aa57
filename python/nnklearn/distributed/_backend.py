"""The back end over shards that live on Dask workers.

Everything is a task whose inputs the scheduler can make again, and nothing is scattered. So when a
worker dies, its shards are rebuilt elsewhere and the call carries on.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike
from sklearn.utils import gen_even_slices

from nnklearn import _core
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Table, check_values, dense_rows
from nnklearn._search.backend import Backend, Batch, Radius, Rule, Stamps, Weighed
from nnklearn._search.index import RowsLike
from nnklearn._search.metrics import Metric
from nnklearn._search.selection import Nearest, Ragged
from nnklearn._search.state import local_backend
from nnklearn._util.types import Array, Ints, Mask
from nnklearn.distributed import _shards
from nnklearn.distributed._mapped import MappedRows, identity_of
from nnklearn.distributed._sending import current_client, literal

_FETCH_BYTES = 1 << 27  # The most rows that one task gathers.


class DaskRows(RemoteRows):
    def __init__(self, array: da.Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows: slice | Ints) -> "DaskRows":
        return DaskRows(self.array[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.array.compute(), dtype)


def lazily(X: RowsLike, name: str) -> Any:
    """Keep a Dask array from being computed whole. Anything else passes."""
    if not isinstance(X, da.Array):
        return X
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"{name} must be a 2D array with columns, not of shape {X.shape}.")
    return DaskRows(X.compute_chunk_sizes() if np.isnan(X.shape).any() else X)


def _worker_threads() -> dict[str | None, int]:
    """By address; without a client, the local scheduler's threads."""
    client = current_client()
    return {None: CPU_COUNT} if client is None else dict(client.nthreads()) or {None: 1}


def _compute(tasks: list[Delayed]) -> list[Any]:
    return dask.compute(tasks, optimize_graph=False)[0]


def _shared_file(table: Table) -> MappedRows | None:
    """Where the rows lie, if they are mapped from a file that every worker sees too."""
    rows, client = MappedRows.of(table), current_client()
    if rows is None or client is None:
        return rows
    seen = set(client.run(identity_of, rows.path).values())
    return rows if seen == {identity_of(rows.path)} else None


def _in_blocks(table: Table, copy: bool) -> tuple[da.Array, list[tuple[object, int]]]:
    """The rows as a Dask array, and what each shard is built from, with its count of rows.

    `da.from_array` would copy a memory map whole, and Dask would count its blocks as memory.
    """
    if isinstance(table, DaskRows):
        array = table.array.rechunk({1: -1})
    elif not copy and (mapped := _shared_file(table)):
        parts = list(gen_even_slices(mapped.shape[0], sum(_worker_threads().values())))
        sizes = tuple(part.stop - part.start for part in parts)
        meta = np.empty((0, 0), mapped.dtype)
        array = da.from_array(mapped, (sizes, -1), name=False, fancy=False, meta=meta)
        return array, [(mapped.between(p.start, p.stop), p.stop - p.start) for p in parts]
    else:
        rows = dense_rows(table, copy=current_client() is None)  # Sending makes its own copy.
        array = da.from_delayed(literal(rows), rows.shape, rows.dtype)
    blocks = zip(array.to_delayed()[:, 0], array.chunks[0], strict=True)
    return array, [block for block in blocks if block[1]]


class ShardedBackend(Backend):
    """A shard for each chunk of rows. With fewer shards than workers, each has several replicas,
    among which the queries are divided."""

    rows: DaskRows
    metric: Metric
    label = "nnklearn.distributed"

    def __init__(
        self, table: Table, name: str, metric: Metric, copy: bool, device: str, n_jobs: int | None
    ) -> None:
        self.metric, self.device = metric, device
        self._threads = n_jobs if n_jobs and n_jobs > 0 else 1
        self._edges: list[int] = [0]
        self._shards: list[list[Delayed]] = []
        self.allowed: Mask | None = None  # Rows past its end are allowed.
        self.rows = DaskRows(self._append(table, name, copy))

    def _append(self, table: Table, name: str, copy: bool = True) -> da.Array:
        options = name, literal(self.metric), self.device, self._threads
        array, blocks = _in_blocks(table, copy)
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
                    tasks.append(dask.delayed(_shards.Shard)(block, edges[number], *options))
        built = dask.persist(*tasks, optimize_graph=False)
        for problem in _compute([shard.problem for shard in built]):
            if problem is not None:
                raise problem
        self._edges = self._edges + edges[1:]
        self._shards = self._shards + [
            list(built[i : i + replicas]) for i in range(0, len(built), replicas)
        ]
        return array

    def extended(self, table: Table, threads: int) -> "ShardedBackend":
        backend = copy.copy(self)
        backend.rows = DaskRows(da.concatenate([self.rows.array, backend._append(table, "X")]))  # noqa: SLF001
        return backend

    def without(self, stamps: Stamps, removals: int) -> "ShardedBackend":
        return self.among((stamps == 0) | (stamps > removals), 0, 1)

    def among(self, mask: Mask, n_queries: int, threads: int) -> "ShardedBackend":
        backend = copy.copy(self)
        backend.allowed = self._all_rows(mask) & self._all_rows(self.allowed)
        return backend

    def _all_rows(self, mask: Mask | None) -> Mask:
        whole = np.ones(self.rows.shape[0], bool)
        if mask is not None:
            whole[: len(mask)] = mask[: len(whole)]
        return whole

    def _allowed_bits(self) -> list[Delayed | None]:
        """For each shard, its packed mask, or None if all its rows may be found."""
        if self.allowed is None:
            return [None] * len(self._shards)
        masks = np.split(self._all_rows(self.allowed), self._edges[1:-1])
        return [None if mask.all() else literal(np.packbits(mask)) for mask in masks]

    def subset(self, numbers: Ints, threads: int) -> Backend:
        return local_backend(self.rows[numbers], "X", self.metric, False, self.device, threads)

    def prepare(self, table: Table) -> Table:
        return table if isinstance(table, DaskRows) else dense_rows(table)

    @staticmethod
    def _node(queries: Table) -> Delayed:
        if isinstance(queries, DaskRows):
            return queries.array.rechunk(-1).to_delayed()[0, 0]
        return literal(queries)

    def _for_shard(self, batch: Batch, block: slice, ends: tuple[int, int]) -> Delayed:
        """The batch without its rows, which travel as a node of their own."""
        exclusion = batch.exclusion.of_queries(block)
        if exclusion.row_groups is not None:
            exclusion = exclusion._replace(row_groups=exclusion.row_groups[slice(*ends)])
        return literal(batch._replace(rows=np.empty(0), exclusion=exclusion, threads=self._threads))

    def _find(self, batch: Batch, proposals: Ints | None, out: Nearest) -> None:
        queries, (count, k) = batch.rows, out.indices.shape
        busy = -(-sum(_worker_threads().values()) // len(self._shards))
        size = count * queries.shape[1] * queries.dtype.itemsize
        blocks, tasks = list(gen_even_slices(count, max(busy, -(-size // _FETCH_BYTES)))), []
        shards = list(zip(self._shards, self._allowed_bits(), pairwise(self._edges), strict=True))
        for turn, block in enumerate(blocks):
            node = self._node(queries[block])
            proposed = literal(None if proposals is None else proposals[block])
            found = [
                dask.delayed(_shards.search)(
                    replicas[turn % len(replicas)],
                    bits,
                    node,
                    self._for_shard(batch, block, ends),
                    k,
                    proposed,
                )
                for replicas, bits, ends in shards
            ]
            tasks.append(dask.delayed(_shards.merge)(found, k))
        try:
            merged = _compute(tasks)
        except _core.BadRow:  # Its number is within some block, so find it again in the whole.
            check_values(queries, batch.name, batch.piece.start)
            raise
        for block, arrays in zip(blocks, merged, strict=True):
            out.distances[block], out.indices[block] = arrays

    def search(self, batch: Batch, out: Nearest) -> None:
        self._find(batch, None, out)

    def rank(self, batch: Batch, proposals: Ints, out: Nearest) -> None:
        self._find(batch, proposals, out)

    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        node, task = self._node(batch.rows), dask.delayed(_shards.search_within)
        found = _compute(
            [
                task(
                    replicas[0],
                    bits,
                    node,
                    self._for_shard(batch, slice(None), ends),
                    literal(radius),
                )
                for replicas, bits, ends in zip(
                    self._shards, self._allowed_bits(), pairwise(self._edges), strict=True
                )
            ]
        )
        queries, rows, distances = map(np.concatenate, zip(*found, strict=True))
        return Ragged.ordered(queries, rows, distances, batch.rows.shape[0])

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        size, tasks = found.indices.size * self.rows.shape[1] * self.rows.dtype.itemsize, []
        n_blocks = max(sum(_worker_threads().values()), size // _FETCH_BYTES)
        shared = literal(rules), literal(self.metric), self._threads
        for turn, block in enumerate(gen_even_slices(len(found.indices), n_blocks)):
            distances, indices = found.of_queries(block)
            winners, places = np.unique(indices, return_inverse=True)
            by_shard = np.split(winners, np.searchsorted(winners, self._edges[1:-1]))
            rows = [
                dask.delayed(_shards.fetch)(replicas[turn % len(replicas)], wanted)
                for replicas, wanted in zip(self._shards, by_shard, strict=True)
                if len(wanted)
            ]
            local = literal(Nearest(distances, places.reshape(indices.shape)))
            tasks.append(dask.delayed(_shards.weigh)(rows, local, *shared))
        by_rule = zip(*_compute(tasks), strict=True)
        return [
            cast(Weighed, tuple(map(np.concatenate, zip(*parts, strict=True)))) for parts in by_rule
        ]
