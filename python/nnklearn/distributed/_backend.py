"""The back end over shards that live on Dask workers.

Everything is a task whose inputs the scheduler can make again, and nothing is scattered. So when a
worker dies, its shards are rebuilt elsewhere and the call carries on.
"""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike
from sklearn.utils import gen_even_slices

from nnklearn import _core
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Table, check_values, dense_rows, gathered
from nnklearn._search.index import index_over, searcher_of
from nnklearn._search.protocols import (
    Backend,
    Batch,
    Radius,
    RadiusSearch,
    Ranking,
    Rule,
    SegmentBackend,
    Weighed,
)
from nnklearn._search.segments.segment import HasLayout, Held, Recipe, rows_in
from nnklearn._search.selection import Nearest, Ragged
from nnklearn._util.types import Array, Ints, Mask
from nnklearn.distributed import _shards
from nnklearn.distributed._mapped import RowsInFile, identity_of
from nnklearn.distributed._sending import current_client, literal

_FETCH_BYTES = 1 << 27  # The most bytes of rows that one task gathers.

_Given = TypeVar("_Given")


class DaskRows(RemoteRows):
    def __init__(self, array: da.Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows: slice | Ints) -> "DaskRows":
        return DaskRows(self.array[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.array.compute(), dtype)

    def above(self, others: Sequence[object]) -> "DaskRows":
        arrays = [cast(DaskRows, other).array for other in others]
        return DaskRows(da.concatenate([self.array, *arrays]))


def lazily(X: _Given, name: str) -> _Given | DaskRows:
    """Keep a Dask array from being computed whole. Anything else is returned as it is."""
    if not isinstance(X, da.Array):
        return X
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(
            f"{name} must be a 2D array with at least one column, but its shape is {X.shape}."
        )
    return DaskRows(X.compute_chunk_sizes() if np.isnan(X.shape).any() else X)


def _worker_threads() -> dict[str | None, int]:
    """Return each worker's threads by its address, or without a client, the local scheduler's."""
    client = current_client()
    return {None: CPU_COUNT} if client is None else dict(client.nthreads()) or {None: 1}


def _compute(tasks: list[Delayed]) -> list[Any]:
    return dask.compute(tasks, optimize_graph=False)[0]


def _shared_file(table: Table) -> RowsInFile | None:
    """Return where the rows lie, if they are mapped from a file that every worker sees too."""
    rows, client = RowsInFile.of(table), current_client()
    if rows is None or client is None:
        return rows
    seen = set(client.run(identity_of, rows.path).values())
    return rows if seen == {identity_of(rows.path)} else None


def _blocks_of(table: Table, copy: bool) -> list[tuple[object, int]]:
    """Return what each shard is built from, with its count of rows.

    `da.from_array` would copy a memory map whole, and Dask would count its blocks as memory.
    """
    if isinstance(table, DaskRows):
        array = table.array.rechunk({1: -1})
        blocks = zip(array.to_delayed()[:, 0], array.chunks[0], strict=True)
        return [block for block in blocks if block[1]]
    if not copy and (mapped := _shared_file(table)):
        parts = gen_even_slices(mapped.shape[0], sum(_worker_threads().values()))
        return [(mapped.between(part.start, part.stop), part.stop - part.start) for part in parts]
    return [(literal(dense_rows(table, copy=True)), table.shape[0])]


def _task_threads(recipe: Recipe) -> int:
    return recipe.n_jobs if recipe.n_jobs and recipe.n_jobs > 0 else 1


class _Replicas(NamedTuple):
    """What this back end builds for a segment: the same shard on one or more workers."""

    shards: list[Delayed]
    report: _shards.Report


class _Member(NamedTuple):
    """A shard as one state of the index sees it."""

    replicas: list[Delayed]
    part: _shards.ShardState
    last: int  # The place after its last row.

    def among(self, mask: Mask) -> "_Member":
        """Return this shard with its share of a mask over the whole index."""
        own = np.packbits(mask[self.part.first : self.last])
        return self._replace(part=self.part._replace(among=own))

    def call(self, task: Callable[..., object], turn: int, *arguments: object) -> Delayed:
        """Make a task for the replica whose turn it is."""
        shard = self.replicas[turn % len(self.replicas)]
        return dask.delayed(task)(shard, literal(self.part), *arguments)


class ShardedBackend(SegmentBackend, RadiusSearch, Ranking):
    """Each chunk of rows is a segment, whose shard lives on a worker.

    With fewer shards than workers, each has several replicas, among which the queries are divided.
    """

    label, segment_growth = "nnklearn.distributed", 0

    def __init__(self, segments: HasLayout, recipe: Recipe) -> None:
        self.rows, self.metric, self.device = rows_in(segments), recipe.metric, recipe.device
        self._threads, layout = _task_threads(recipe), segments.layout
        self.most_neighbors = cast(_Replicas, layout.segments[0].built).report.most_neighbors
        self._members = []
        for i, (first, last) in enumerate(pairwise(layout.edges())):
            segment, removed = layout.segments[i], None
            replicas = cast(_Replicas, segment.built)
            if (present := layout.present_in(i)) is not None:
                removed = np.packbits(~np.isin(np.arange(segment.rows.shape[0]), present))
            part = _shards.ShardState(replicas.report.checksum, first, removed)
            self._members.append(_Member(replicas.shards, part, last))

    @staticmethod
    def hold(table: Table, name: str, recipe: Recipe, copy: bool) -> list[Held]:
        options = literal(recipe._replace(n_jobs=_task_threads(recipe)))
        # A task's result may be anybody's array, but what was sent from here is a copy already.
        copies = copy and isinstance(table, DaskRows)
        blocks, workers = _blocks_of(table, copy), list(_worker_threads())
        replicas, first, tasks = max(1, len(workers) // len(blocks)), 0, []
        for number, (block, size) in enumerate(blocks):
            for replica in range(replicas):
                # Left alone, the scheduler would put all replicas beside their one block.
                worker = workers[(number * replicas + replica) % len(workers)]
                place = {"workers": [worker], "allow_other_workers": True} if replicas > 1 else {}
                with dask.annotate(**place):
                    tasks.append(dask.delayed(_shards.Shard)(block, first, name, options, copies))
            first += size
        built = dask.persist(*tasks, optimize_graph=False)
        reports = _compute([dask.delayed(_shards.report)(shard) for shard in built])
        held: list[Held] = []
        for number, (_, size) in enumerate(blocks):
            shards = list(built[number * replicas :][:replicas])
            report = reports[number * replicas]
            if isinstance(report, ValueError):
                raise report
            # The rows are read from the shard, since their source may change.
            rows = dask.delayed(_shards.stored_rows)(
                shards[0], literal(_shards.ShardState(report.checksum))
            )
            array = da.from_delayed(rows, (size, table.shape[1]), report.dtype)
            held.append((DaskRows(array), _Replicas(shards, report)))
        return held

    def optimize(self, threads: int, progress: bool) -> None:
        """Each task keeps its own count of threads, and progress shows on Dask's dashboard."""
        _compute(
            [
                member.call(_shards.optimize, turn)
                for member in self._members
                for turn in range(len(member.replicas))
            ]
        )

    def among(self, mask: Mask, n_queries: int, threads: int) -> "ShardedBackend":
        some = copy.copy(self)
        vars(some).update(_members=[member.among(mask) for member in self._members])
        return some

    def subset(self, places: Ints, threads: int) -> Backend:
        rows = np.asarray(self.rows[places])
        index = index_over(rows, self.metric, device=self.device, n_jobs=threads, copy=False)
        return searcher_of(index).backend

    def prepare(self, table: Table) -> Table:
        table = gathered(table)
        return table if isinstance(table, DaskRows) else dense_rows(table)

    @staticmethod
    def _node(queries: Table) -> Delayed:
        if isinstance(queries, DaskRows):
            return queries.array.rechunk(-1).to_delayed()[0, 0]
        return literal(queries)

    def _for_shard(self, batch: Batch, block: slice, member: _Member) -> Delayed:
        """Return a block of the batch without its rows, which travel as a node of their own."""
        exclusion = batch.exclusion.of_queries(block).of_rows(member.part.first, member.last)
        return literal(batch._replace(rows=np.empty(0), exclusion=exclusion, threads=self._threads))

    def _find(self, batch: Batch, proposals: Ints | None, out: Nearest) -> None:
        queries, (count, k) = batch.rows, out.indices.shape
        busy = -(-sum(_worker_threads().values()) // len(self._members))
        size = count * queries.shape[1] * queries.dtype.itemsize
        blocks, tasks = list(gen_even_slices(count, max(busy, -(-size // _FETCH_BYTES)))), []
        for turn, block in enumerate(blocks):
            node = self._node(queries[block])
            proposed = literal(None if proposals is None else proposals[block])
            found = [
                member.call(
                    _shards.search, turn, node, self._for_shard(batch, block, member), k, proposed
                )
                for member in self._members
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
        node, radii = self._node(batch.rows), literal(radius)
        found = _compute(
            [
                member.call(
                    _shards.search_within,
                    0,
                    node,
                    self._for_shard(batch, slice(None), member),
                    radii,
                )
                for member in self._members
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
            ends = np.searchsorted(winners, [member.last for member in self._members[:-1]])
            rows = [
                member.call(_shards.fetch, turn, wanted)
                for member, wanted in zip(self._members, np.split(winners, ends), strict=True)
                if len(wanted)
            ]
            local = literal(Nearest(distances, places.reshape(indices.shape)))
            tasks.append(dask.delayed(_shards.weigh)(rows, local, *shared))
        by_rule = zip(*_compute(tasks), strict=True)
        return [
            cast(Weighed, tuple(map(np.concatenate, zip(*parts, strict=True)))) for parts in by_rule
        ]
