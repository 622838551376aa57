"""One unchanging state of an index: its rows, and the core's structure over them."""

import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nnklearn import _core
from nnklearn._rows import Floats, Ints, Table, as_rows, check_size, naming_bad_rows, stack


class Exclusion(NamedTuple):
    """Which stored rows each query must not find: one by its number, or a group."""

    left_out: Ints | None = None
    row_groups: Ints | None = None
    query_groups: Ints | None = None

    @classmethod
    def of_own_rows(cls, piece: slice, groups: Ints | None = None) -> "Exclusion":
        if groups is None:
            return cls(left_out=np.arange(piece.start, piece.stop, dtype=np.int64))
        return cls(row_groups=groups, query_groups=groups[piece])


def simd_setting() -> str:
    return os.environ.get("NNKLEARN_SIMD", "")


class _Reserve:
    """An array with room to grow, shared by the engines whose rows are a prefix of it."""

    def __init__(self, rows: Table, capacity: int, dtype: np.dtype[Any]) -> None:
        _core.require_memory(capacity * rows.shape[1] * dtype.itemsize)
        self.array = np.empty((capacity, rows.shape[1]), dtype)
        self.array[: len(rows)] = rows
        self.used = len(rows)
        self.lock = threading.Lock()

    def append(self, after: int, rows: Table) -> Table | None:
        """The longer prefix, unless the room is too small or another engine has taken it."""
        end = after + len(rows)
        with self.lock:
            if self.used != after or end > len(self.array):
                return None
            if not np.can_cast(rows.dtype, self.array.dtype):
                return None
            self.used = end
        self.array[after:end] = rows
        return self.array[:end]


class Engine:
    """The CPU back end. Queries reach its methods through `prepare`, a piece at a time."""

    def __init__(
        self, rows: Table, p: float, cosine: bool, threads: int, base: "Engine | None" = None
    ) -> None:
        self.rows, self.p, self.cosine = rows, p, cosine
        self._simd: str = base._simd if base else _core.simd_level(simd_setting())
        self._reserve: _Reserve | None = None
        self._space = _core.Space(rows, p, cosine, self._simd)
        self._index: _core.Index = _core.Index(self._space, threads, base._index if base else None)

    def extended(self, table: Table, threads: int) -> "Engine":
        """A new engine with more rows. This one stays valid."""
        added, count = self.prepare(table), self.rows.shape[0]
        check_size((count + added.shape[0], added.shape[1]), "The index", sparse.issparse(added))
        reserve = self._reserve
        if sparse.issparse(added):
            rows = stack([self.rows, added])
        elif reserve is None or (rows := reserve.append(count, added)) is None:
            dtype = np.promote_types(self.rows.dtype, added.dtype)
            reserve = _Reserve(self.rows, count + max(len(added), count // 2), dtype)
            rows = reserve.append(count, added)
        with naming_bad_rows(added, "X", offset=count):
            engine = Engine(rows, self.p, self.cosine, threads, base=self)
        engine._reserve = reserve
        return engine

    def prepare(self, table: Table) -> Table:
        return as_rows(table, like=self.rows)

    def search(
        self, queries: Table, distances: Floats, indices: Ints, exclusion: Exclusion, threads: int
    ) -> None:
        self._index.search(queries, distances, indices, threads, *exclusion)

    def search_within(
        self, queries: Table, radius: float, exclusion: Exclusion, threads: int
    ) -> tuple[Floats, Ints, Ints]:
        return self._index.search_within(queries, radius, threads, exclusion.left_out)

    def rank(
        self, queries: Table, proposals: Ints, distances: Floats, indices: Ints, threads: int
    ) -> None:
        self._space.rank(queries, proposals, distances, indices, threads)

    def weigh(
        self, distances: Floats, indices: Ints, settings: Sequence[Any], threads: int
    ) -> list[tuple[Any, ...]]:
        return _core.weigh_candidates(self._space, distances, indices, settings, threads)
