"""The CPU back end: rows in this process's memory, and the core's structure over them."""

import threading
from collections.abc import Sequence

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Table, as_rows, check_size, is_sparse, naming_bad_rows, stack
from nnklearn._search.backend import Backend, Batch, Rule, Weighed
from nnklearn._search.metrics import Metric, simd_setting
from nnklearn._search.selection import Nearest, Ragged
from nnklearn._util.types import Array, Ints


class _Reserve:
    """An array with room to grow, shared by the back ends whose rows are a prefix of it."""

    def __init__(self, rows: Table, capacity: int, dtype: np.dtype[np.generic]) -> None:
        _core.require_memory(capacity * rows.shape[1] * dtype.itemsize)
        self.array, self.used = np.empty((capacity, rows.shape[1]), dtype), rows.shape[0]
        self.array[: self.used] = rows
        self.lock = threading.Lock()

    def claim(self, after: int, rows: Table) -> Array | None:
        """The longer prefix, unless the room is too small or another back end has taken it."""
        end = after + rows.shape[0]
        with self.lock:
            fits = end <= len(self.array) and np.can_cast(rows.dtype, self.array.dtype)
            if self.used != after or not fits:
                return None
            self.used = end
        self.array[after:end] = rows
        return self.array[:end]


class CpuBackend(Backend):
    metric: Metric
    label = "device='cpu'"

    def __init__(
        self, rows: Table, metric: Metric, threads: int, base: "CpuBackend | None" = None
    ) -> None:
        self.rows, self.metric = rows, metric
        self.simd: str = base.simd if base else _core.simd_level(simd_setting())
        self.reserve: _Reserve | None = None
        self.space = metric.space(rows, self.simd)
        self.core: _core.Index = _core.Index(self.space, threads, base.core if base else None)

    def search(self, batch: Batch, out: Nearest) -> None:
        self.core.search(batch.rows, *out, batch.threads, *batch.exclusion)

    def search_within(self, batch: Batch, radius: float) -> Ragged:
        left_out = batch.exclusion.left_out
        return Ragged(*self.core.search_within(batch.rows, radius, batch.threads, left_out))

    def rank(self, batch: Batch, proposals: Ints, out: Nearest) -> None:
        self.space.rank(batch.rows, proposals, *out, batch.threads)

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return _core.weigh_candidates(self.space, *found, rules, threads)

    def extended(self, table: Table, threads: int) -> "CpuBackend":
        added, count, reserve = self.prepare(table), self.rows.shape[0], self.reserve
        check_size((count + added.shape[0], added.shape[1]), "The index", is_sparse(added))
        rows = stack([self.rows, added]) if is_sparse(added) else None
        while rows is None and (reserve is None or (rows := reserve.claim(count, added)) is None):
            dtype = np.promote_types(self.rows.dtype, added.dtype)
            reserve = _Reserve(self.rows, count + max(added.shape[0], count // 2), dtype)
        with naming_bad_rows(added, "X", offset=count):
            backend = CpuBackend(rows, self.metric, threads, base=self)
        backend.reserve = reserve
        return backend

    def subset(self, numbers: Ints, threads: int) -> "CpuBackend":
        return CpuBackend(as_rows(self.rows[numbers]), self.metric, threads)
