"""The CPU back end: segments in this process's memory, which the core searches in one call."""

from collections.abc import Sequence
from copy import copy as shallow_copy

from nnklearn import _core
from nnklearn._data.rows import Table, is_sparse, naming_bad_rows, row_bytes
from nnklearn._search.metrics import Metric
from nnklearn._search.protocols import (
    Answer,
    Batch,
    OwnRowsShortcut,
    Radius,
    RadiusSearch,
    Ranking,
    Rule,
    SegmentBackend,
    SmallCallShortcut,
    Weighed,
)
from nnklearn._search.segments.building import carry_over, core_index, in_core, optimize
from nnklearn._search.segments.segment import (
    HasLayout,
    Held,
    Layout,
    PresentRows,
    Recipe,
    Segment,
    rows_in,
)
from nnklearn._search.segments.storage import stored_rows
from nnklearn._search.selection import Nearest, Ragged
from nnklearn._util.checks import thread_count
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Ints, Mask


def unbuilt(rows: Table, metric: Metric) -> tuple[Table, _core.Segment]:
    """Hold rows whose values are known to be good. The core builds screens once that pays."""
    return rows, _core.Segment(metric.space(rows))


def cache_of(held: Held, threads: int) -> list[Array]:
    """Build every screen, and return their bytes, to be written end to end.

    Rows that are searched by a tree, and sparse rows, have nothing to write.
    """
    return in_core(held[1]).cache(threads)


def from_cache(rows: Table, metric: Metric, cache: Array) -> Held:
    """Hold rows with the screens that `cache_of` gave. Neither is copied.

    A cache for other rows or for another CPU is a ValueError. A damaged one is not noticed, so the
    caller must keep a checksum.
    """
    return rows, _core.Segment(metric.space(rows), cache)


def _built(rows: Table, name: str, metric: Metric, threads: int) -> tuple[Table, _core.Segment]:
    _, segment = unbuilt(rows, metric)
    with naming_bad_rows(rows, name):
        segment.build(threads)
    return rows, segment


class CpuBackend(SegmentBackend, RadiusSearch, Ranking, SmallCallShortcut, OwnRowsShortcut):
    label, merges_in_background = "device='cpu'", True

    def __init__(self, segments: HasLayout, recipe: Recipe) -> None:
        self.rows, self.metric, self._segments = rows_in(segments), recipe.metric, segments
        self._chosen: _core.Index | None = None  # The filtered index, in a result of `among`.

    @classmethod
    def over(cls, rows: Table, name: str, metric: Metric, threads: int | None) -> "CpuBackend":
        """Borrow the rows. With `threads=None`, neither check them nor build anything yet."""
        held = unbuilt(rows, metric) if threads is None else _built(rows, name, metric, threads)
        return cls(Layout([Segment(*held, _core.RowNames(rows.shape[0]))]), Recipe(metric))

    @staticmethod
    def hold(table: Table, name: str, recipe: Recipe, copy: bool) -> list[Held]:
        threads = thread_count(recipe.n_jobs)
        return [_built(stored_rows(table, copy, threads), name, recipe.metric, threads)]

    @classmethod
    def join(cls, run: Layout, recipe: Recipe, beside: bool) -> Held:
        present = PresentRows(run)
        threads = max(1, thread_count(recipe.n_jobs) // (2 if beside else 1))
        if is_sparse(present.like):
            rows = stored_rows(present[:], False, threads)
        else:
            size = present.shape[0] * present.shape[1] * present.dtype.itemsize
            rows = array = _core.empty_bytes(size).view(present.dtype).reshape(present.shape)
            for piece in pieces(len(array), 8 * row_bytes(array, array)):
                array[piece] = present[piece]
        _, segment = _built(rows, "X", recipe.metric, threads)
        carry_over(run, segment, threads)
        return rows, segment

    @property
    def _index(self) -> _core.Index:
        return core_index(self._segments.layout) if self._chosen is None else self._chosen

    def optimize(self, threads: int, progress: bool) -> None:
        optimize(self._segments.layout, threads, progress)

    def search(self, batch: Batch, out: Nearest) -> None:
        self._index.search(batch.rows, *out, batch.threads, *batch.exclusion, batch.recall)

    def answer(self, queries: Array, k: int, recall: float, threads: int) -> Answer | None:
        return self._index.answer(queries, k, recall, threads)

    def search_own(self, out: Nearest, recall: float, threads: int) -> None:
        self._index.search_own_rows(*out, threads, recall)

    def search_within(self, batch: Batch, radius: Radius) -> Ragged:
        left_out = batch.exclusion.left_out
        return Ragged(*self._index.search_within(batch.rows, radius, batch.threads, left_out))

    def rank(self, batch: Batch, proposals: Ints, out: Nearest) -> None:
        self._index.rank(batch.rows, proposals, *out, batch.threads)

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return _core.weigh_candidates(self._index, *found, rules, threads)

    def among(
        self, mask: Mask, n_queries: int, threads: int, earlier: "CpuBackend | None" = None
    ) -> "CpuBackend":
        """Filter the rows, reusing any screens of an `earlier` result that cover them."""
        some, built = shallow_copy(self), None if earlier is None else vars(earlier)["_chosen"]
        vars(some).update(_chosen=self._index.among(mask, n_queries, threads, built))
        return some

    def subset(self, places: Ints, threads: int) -> "CpuBackend":
        return self.over(stored_rows(self.rows[places], False, threads), "X", self.metric, threads)
