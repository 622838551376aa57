"""Merging segments and purging their removed rows, on another thread if it takes any time."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

from nnklearn import _core
from nnklearn._data.rows import row_bytes
from nnklearn._search.segments.segment import Layout, Segment

# Makes one segment of the rows that are present. It is told whether it runs beside its caller.
Join: TypeAlias = Callable[[Layout, bool], Segment]

# A segment is purged once it has a removed row for every eight present. So a scan is never over an
# eighth longer than it need be, and a removal pays for building eight rows again.
_PRESENT_FOR_EACH_REMOVED = 8
# Merging segments of two types widens the one's values. That is done only to keep their count
# within bounds, and only to a small share of the rows at a time.
_MOST_SEGMENTS_APART, _WIDENED_ONE_IN = 24, 8
# A merge of so many bytes takes a few milliseconds. Each row counts for some more than its values.
_MOST_BYTES_AT_ONCE, _BYTES_A_ROW = 1 << 22, 256
_MOST_THREADS = 2  # One for the largest segments, and one for those that pile up meanwhile.


def runs_to_merge(
    stored: Sequence[int],
    present: Sequence[int],
    types: Sequence[object],
    busy: Sequence[bool],
    growth: int = 2,
) -> Iterator[slice]:
    """The runs of segments to build anew, the newest first, from each one's counts of rows.

    A segment swallows those before it that are not `growth` times its size. At 2 there are at most
    log₂ n of one type, and a row is built about that many times. At 0 segments are only purged.
    """
    most_widened = sum(present) // _WIDENED_ONE_IN if len(present) > _MOST_SEGMENTS_APART else 0
    last = len(present)
    while last:
        first, size, mixed = last - 1, present[last - 1], False
        while first and not (busy[first] or busy[first - 1]) and present[first - 1] < growth * size:
            mixed |= types[first - 1] != types[first]
            if mixed and size + present[first - 1] > most_widened:
                break
            first, size = first - 1, size + present[first - 1]
        wasteful = (stored[first] - size) * _PRESENT_FOR_EACH_REMOVED > size
        if not busy[first] and (last - first > 1 or wasteful):
            yield slice(first, last)
        last = first


class Merge:
    """A run of segments that a thread is making into one."""

    def __init__(self, run: Layout, join: Join, growth: int) -> None:
        self.names = [segment.names for segment in run.segments]
        self.waiting: list[weakref.ref[SegmentList]] = []
        self._catalog, self._process = run.catalog, os.getpid()
        self._merged: Segment | None = None
        self._has_ended = False
        # The thread must be able to let go of the old rows before it returns their memory.
        thread = threading.Thread(
            target=self._run, args=([run], join, growth), name="nnklearn merge"
        )
        thread.daemon = True
        try:
            thread.start()
        except RuntimeError:  # No thread can start now. A later change will try again.
            self._has_ended = True

    def _run(self, run: list[Layout], join: Join, growth: int) -> None:
        _core.bypass_heap()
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

    def is_over(self) -> bool:
        """In a forked child the thread is gone, so it is over whether or not it got anywhere."""
        return self._has_ended or self._process != os.getpid()

    def applied_to(self, layout: Layout) -> Layout:
        """The rows that have been removed since the merge began get tombstones in its segment."""
        if self._merged is None:
            return layout
        first = [segment.names for segment in layout.segments].index(self.names[0])
        run = slice(first, first + len(self.names))
        removed = self._catalog.removed_by(layout.catalog.tombstones[run])
        return layout.spliced(run, Layout([self._merged], None, 0).without(removed))


class SegmentList:
    """The segments of one state of an index. A merge that ends swaps its own in for some."""

    def __init__(self, layout: Layout, merges: Sequence[Merge] = ()) -> None:
        self._hold(layout, merges)

    def _hold(self, layout: Layout, merges: Sequence[Merge]) -> None:
        self._current = layout, tuple(merges)
        for merge in merges:
            merge.waiting.append(weakref.ref(self))

    def settle(self) -> tuple[Layout, tuple[Merge, ...]]:
        """Threads may race here, since whichever pair stays holds the same rows."""
        layout, merges = self._current
        for over in [merge for merge in merges if merge.is_over()]:
            layout, merges = over.applied_to(layout), tuple(m for m in merges if m is not over)
            self._current = layout, merges
        return layout, merges

    @property
    def layout(self) -> Layout:
        layout, merges = self._current
        return self.settle()[0] if merges else layout

    def changed(self, change: Callable[[Layout], Layout]) -> "SegmentList":
        """`change` may add segments and tombstones."""
        layout, merges = self.settle()
        return SegmentList(change(layout), merges)

    def go_on(self, join: Join, growth: int) -> None:
        """Start the work that came due during a merge, since the changes may have stopped."""
        with suppress(MemoryError):
            self._hold(*self.tidied(join, growth=growth, in_background=True).settle())

    def tidied(self, join: Join, *, growth: int, in_background: bool) -> "SegmentList":
        layout, merges = self.settle()
        taken = {id(names) for merge in merges for names in merge.names}
        stored = [segment.rows.shape[0] for segment in layout.segments]
        present, types = layout.catalog.sizes, [one.rows.dtype for one in layout.segments]
        busy = [id(segment.names) in taken for segment in layout.segments]
        for run in runs_to_merge(stored, present, types, busy, growth):
            part = layout.part(run)
            rows = part.segments[0].rows
            size = len(part.catalog) * (row_bytes(rows, rows) + _BYTES_A_ROW)
            if size <= _MOST_BYTES_AT_ONCE or not in_background:
                layout = layout.spliced(run, Layout([join(part, False)] if size else [], None, 0))
            elif len(merges) < _MOST_THREADS:
                merges = (*merges, Merge(part, join, growth))
        return SegmentList(layout, merges)
