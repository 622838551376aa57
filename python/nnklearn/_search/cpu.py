"""The CPU back end: rows in this process's memory, and the core's structure over them."""

from collections.abc import Sequence
from copy import copy

from nnklearn import _core
from nnklearn._data.rows import Table, check_size, is_sparse, naming_bad_rows
from nnklearn._search.backend import Backend, Batch, Radius, Rule, Stamps, Weighed
from nnklearn._search.metrics import Metric, simd_setting
from nnklearn._search.selection import Nearest, Ragged
from nnklearn._search.storage import Storage, storage_of
from nnklearn._util.types import Ints, Mask

# Rows from a file are measured one by one until so many queries have come, which takes about as
# long as building their screens. So no use costs much over twice the better choice for it.
_QUERIES_WORTH_A_BUILD = 8


class CpuBackend(Backend):
    metric: Metric
    label = "device='cpu'"

    def __init__(self, storage: Storage, metric: Metric) -> None:
        """Over rows whose values are known to be good. It builds nothing until that pays."""
        self.rows, self.metric, self.storage = storage.rows, metric, storage
        self.simd = _core.simd_level(simd_setting())
        self.space = metric.space(storage.for_core, self.simd)
        self.built: _core.Index | None = None
        self.asked = 0
        self.removed: tuple[Stamps, int] | None = None

    @classmethod
    def over(cls, rows: Table, name: str, metric: Metric, threads: int) -> "CpuBackend":
        backend = cls(storage_of(rows), metric)
        with naming_bad_rows(rows, name):
            backend.built = _core.Index(backend.space, threads)
        return backend

    def core(self, n_queries: int, threads: int) -> _core.Index:
        if self.built is not None:
            return self.built
        self.asked += n_queries
        builds = self.asked > _QUERIES_WORTH_A_BUILD
        core = _core.Index(self.space, threads) if builds else _core.Index.unscreened(self.space)
        core = core.without(*self.removed) if self.removed else core
        if builds:
            self.built = core
        return core

    def search(self, batch: Batch, out: Nearest) -> None:
        core = self.core(batch.rows.shape[0], batch.threads)
        core.search(batch.rows, *out, batch.threads, *batch.exclusion, batch.recall)

    def search_own(self, out: Nearest, recall: float, threads: int) -> bool:
        core = self.core(self.rows.shape[0], threads)
        if faster := core.has_own_order():
            core.search_own_rows(*out, threads, recall)
        return faster

    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        core, left_out = self.core(batch.rows.shape[0], batch.threads), batch.exclusion.left_out
        return Ragged(*core.search_within(batch.rows, radius, batch.threads, left_out))

    def rank(self, batch: Batch, proposals: Ints, out: Nearest) -> None:
        self.space.rank(batch.rows, proposals, *out, batch.threads)

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return _core.weigh_candidates(self.space, *found, rules, threads)

    def extended(self, table: Table, threads: int) -> "CpuBackend":
        added, grown = self.prepare(table), copy(self)
        count = self.rows.shape[0] + added.shape[0]
        check_size((count, added.shape[1]), "The index", is_sparse(added))
        with naming_bad_rows(added, "X"):  # First, so that a refusal uses up no spare room.
            self.metric.space(added, self.simd).check(threads)
        grown.storage = self.storage.extended(added)
        grown.rows = grown.storage.rows
        grown.space = self.metric.space(grown.storage.for_core, self.simd, self.space)
        grown.built = self.built and _core.Index(grown.space, threads, self.built)
        return grown

    def without(self, stamps: Stamps, removals: int) -> "CpuBackend":
        rest = copy(self)
        rest.built = self.built and self.built.without(stamps, removals)
        rest.removed = stamps, removals
        return rest

    def among(self, mask: Mask, n_queries: int, threads: int) -> "CpuBackend":
        some = copy(self)
        some.built = self.core(n_queries, threads).among(mask, n_queries, threads)
        return some

    def subset(self, numbers: Ints, threads: int) -> "CpuBackend":
        return self.over(self.rows[numbers], "X", self.metric, threads)
