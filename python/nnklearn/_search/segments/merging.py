"""When and how segments are merged, and their removed rows dropped.

`runs_to_merge` is the one policy, and `Worker` the one thread. An `Index` keeps its segments in a
`SegmentList`, which is below. A `Store` keeps them in files, and hands the same policy their sizes.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from nnklearn import _core
from nnklearn._data.rows import row_bytes
from nnklearn._search.segments.segment import Layout, Segment
from nnklearn._search.segments.worker import Worker

# Makes one segment of the rows that are present. It is told whether it runs beside its caller.
Join: TypeAlias = Callable[[Layout, bool], Segment]

# A segment is compacted once it has a removed row for every eight that are present. So a scan is
# never over an eighth longer than it need be, and a removal pays for building eight rows again.
_PRESENT_FOR_EACH_REMOVED = 8
# Merging segments of two types widens the values of the narrower. That is done only to keep the
# count of segments within bounds, and only to a small share of the rows at a time.
_MOST_SEGMENTS_APART, _WIDENED_ONE_IN = 24, 8
# A merge of so many bytes takes a few milliseconds. Each row counts for some more than its values.
_MOST_BYTES_AT_ONCE, _BYTES_A_ROW = 1 << 22, 256
# One thread merges the largest segments, and another those that pile up meanwhile.
_MOST_THREADS = 2


class Pace(NamedTuple):
    """How eagerly segments are merged.

    A segment takes in those before it that are not `growth` times its size. At 2 there are at most
    log₂ n segments of one type, and a row is built about that many times. At 0 segments are only
    compacted. A merge is put off until it would join `fewest` segments.
    """

    growth: float = 2
    fewest: int = 2


def runs_to_merge(
    stored: Sequence[int],
    present: Sequence[int],
    types: Sequence[object],
    busy: Sequence[bool],
    pace: Pace,
) -> Iterator[slice]:
    """Yield the runs of segments to build anew, the newest first.

    Each segment is given by how many rows it stores, how many of those are present, the type of
    its values, and whether it is being merged already.
    """
    most_widened = sum(present) // _WIDENED_ONE_IN if len(present) > _MOST_SEGMENTS_APART else 0
    last = len(present)
    while last:
        first, size, mixed = last - 1, present[last - 1], False
        while first and not (busy[first] or busy[first - 1]):
            if present[first - 1] >= pace.growth * size:
                break
            mixed |= types[first - 1] != types[first]
            if mixed and size + present[first - 1] > most_widened:
                break
            first, size = first - 1, size + present[first - 1]
        if last - first < pace.fewest:
            first, size = last - 1, present[last - 1]
        wasteful = (stored[first] - size) * _PRESENT_FOR_EACH_REMOVED > size
        if not busy[first] and (last - first > 1 or wasteful):
            yield slice(first, last)
        last = first


class Merge:
    """A run of an index's segments that a worker is making into one."""

    def __init__(self, run: Layout, join: Join, growth: int) -> None:
        self.names = [segment.names for segment in run.segments]
        self.waiting: list[weakref.ref[SegmentList]] = []
        self._catalog, self._has_ended = run.catalog, False
        self._merged: Segment | None = None
        # The run is in a list so that the job can let go of the old rows once it has read them.
        job = partial(self._merge, [run], join, growth)
        self._worker = Worker(job, "nnklearn merge", daemon=True)

    def _merge(self, run: list[Layout], join: Join, growth: int) -> None:
        try:
            with suppress(MemoryError):  # The segments serve as they are.
                self._merged = join(run.pop(), True)
        finally:
            self._has_ended = True
        newest = None
        for reference in self.waiting:
            if (segments := reference()) is not None:
                (newest := segments).settle()
        if newest is not None and self._merged is not None:
            newest.go_on(join, growth)
        _core.trim_heap()  # The heap would keep a fifth of the old segments' size, or more.

    def finish(self) -> None:
        self._worker.finish()

    def is_over(self) -> bool:
        """A merge that has no thread is over too, and a later change will try again."""
        return self._has_ended or self._worker.is_over()

    def applied_to(self, layout: Layout) -> Layout:
        """The rows that have been removed since the merge began get tombstones in its segment."""
        if self._merged is None:
            return layout
        first = [segment.names for segment in layout.segments].index(self.names[0])
        run = slice(first, first + len(self.names))
        removed = self._catalog.removed_by(layout.catalog.tombstones[run])
        return layout.spliced(run, Layout([self._merged], None, 0).without(removed))


class SegmentList:
    """The segments of one state of an index. A merge that ends puts its segment in here."""

    def __init__(self, layout: Layout, merges: Sequence[Merge] = ()) -> None:
        self._hold(layout, merges)

    def _hold(self, layout: Layout, merges: Sequence[Merge]) -> None:
        self._current = layout, tuple(merges)
        for merge in merges:
            merge.waiting.append(weakref.ref(self))

    def settle(self) -> tuple[Layout, tuple[Merge, ...]]:
        """Apply the merges that have ended. Threads may race: all outcomes have the same rows."""
        layout, merges = self._current
        for over in [merge for merge in merges if merge.is_over()]:
            layout, merges = over.applied_to(layout), tuple(m for m in merges if m is not over)
            self._current = layout, merges
        return layout, merges

    @property
    def layout(self) -> Layout:
        layout, merges = self._current
        return self.settle()[0] if merges else layout

    def finish(self) -> None:
        """Wait for the merges that are under way, and for those that they lead to."""
        while merges := self.settle()[1]:
            for merge in merges:
                merge.finish()

    def changed(self, change: Callable[[Layout], Layout]) -> "SegmentList":
        """Return the next state's list. `change` may add segments and tombstones."""
        layout, merges = self.settle()
        return SegmentList(change(layout), merges)

    def go_on(self, join: Join, growth: int) -> None:
        """Start the work that came due during a merge, since the changes may have stopped."""
        with suppress(MemoryError):
            self._hold(*self.compacted(join, growth=growth, in_background=True).settle())

    def compacted(self, join: Join, *, growth: int, in_background: bool) -> "SegmentList":
        layout, merges = self.settle()
        taken = {id(names) for merge in merges for names in merge.names}
        stored = [segment.rows.shape[0] for segment in layout.segments]
        present = layout.catalog.sizes
        types = [segment.rows.dtype for segment in layout.segments]
        busy = [id(segment.names) in taken for segment in layout.segments]
        for run in runs_to_merge(stored, present, types, busy, Pace(growth)):
            part = layout.part(run)
            rows = part.segments[0].rows
            size = len(part.catalog) * (row_bytes(rows, rows) + _BYTES_A_ROW)
            if size <= _MOST_BYTES_AT_ONCE or not in_background:
                layout = layout.spliced(run, Layout([join(part, False)] if size else [], None, 0))
            elif len(merges) < _MOST_THREADS:
                merges = (*merges, Merge(part, join, growth))
        return SegmentList(layout, merges)
