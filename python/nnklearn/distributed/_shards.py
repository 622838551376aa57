"""The tasks that run on workers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnklearn import _core
from nnklearn._engine import Exclusion, simd_setting
from nnklearn._index import Index, empty_neighbors
from nnklearn._rows import Floats, Ints, Table, as_rows, check_values


class Shard:
    """An index over the rows from number `first` on, or else why they were refused."""

    def __init__(self, block: Table, first: int, options: dict[str, Any]) -> None:
        self.first, self.last, self.problem = first, first + len(block), None
        try:
            self.index = Index(block, **options)
        except ValueError as error:
            self.problem = error
            try:
                check_values(block, "X", first)
            except ValueError as renumbered:
                self.problem = renumbered

    def __sizeof__(self) -> int:
        """Tells the scheduler to bring the queries here, and not the shard to them."""
        return 0 if self.problem else 5 * self.index.shape[0] * self.index.shape[1]


def search(
    shard: Shard, queries: Table, k: int, exclusion: Exclusion, proposals: Ints | None, threads: int
) -> tuple[Floats, Ints]:
    """The shard's best k, by global row number. `exclusion` has this shard's groups only."""
    engine = shard.index._engine
    distances, indices = empty_neighbors(len(queries), min(k, shard.last - shard.first))
    if proposals is not None:
        mine = (proposals >= shard.first) & (proposals < shard.last)
        local = np.where(mine, proposals - shard.first, -1)
        engine.rank(engine.prepare(queries), local, distances, indices, threads)
    else:
        engine.search(
            engine.prepare(queries), distances, indices, _local(shard, exclusion), threads
        )
    return distances, indices + shard.first


def _local(shard: Shard, exclusion: Exclusion) -> Exclusion:
    left_out = exclusion.left_out
    return exclusion._replace(left_out=None if left_out is None else left_out - shard.first)


def merge(found: list[tuple[Floats, Ints]], k: int) -> tuple[Floats, Ints]:
    """Shards come in row order, so a stable sort by distance orders ties by row."""
    distances, indices = (np.hstack(part) for part in zip(*found, strict=True))
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    short = ((0, 0), (0, k - order.shape[1]))
    distances = np.pad(np.take_along_axis(distances, order, axis=1), short, constant_values=np.inf)
    indices = np.pad(np.take_along_axis(indices, order, axis=1), short)
    first = np.where(np.isfinite(distances[:, :1]), indices[:, :1], -1)
    return distances, np.where(np.isfinite(distances), indices, first)


def search_within(
    shard: Shard, queries: Table, radius: float, exclusion: Exclusion, threads: int
) -> tuple[Ints, Ints, Floats]:
    """Entries as (query, global row, distance)."""
    engine = shard.index._engine
    found = engine.search_within(engine.prepare(queries), radius, _local(shard, exclusion), threads)
    return np.repeat(np.arange(len(queries)), found[2]), found[1] + shard.first, found[0]


def fetch(shard: Shard, wanted: Ints) -> Table:
    return as_rows(shard.index._engine.rows[wanted - shard.first])


def weigh(
    blocks: list[Table],
    distances: Floats,
    places: Ints,
    settings: Sequence[Any],
    cosine: bool,
    threads: int,
) -> list[tuple[Any, ...]]:
    """`places` are the candidates' positions in the fetched blocks, end to end."""
    space = _core.Space(np.vstack(blocks), 2, cosine, simd_setting())
    return _core.weigh_candidates(space, distances, places, settings, threads)
