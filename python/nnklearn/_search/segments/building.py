"""Building the cells and the graph behind `recall=`: on another thread, on request, or in a merge.

The core counts what each segment's queries lose by doing without them, and says when a build is
due. Queries go on meanwhile with what there is, and change over once the build is whole.
"""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from nnklearn import _core
from nnklearn._search.segments.segment import Layout, Segment
from nnklearn._search.segments.worker import Worker
from nnklearn._util.pieces import progress_of

# A merge builds a graph if one in so many of its rows was in one. Where fewer were, the queries so
# far say little about whether a graph of them all will pay.
_LINKED_ONE_IN = 3


class _UnwantedError(Exception):
    """Nothing holds the segment any more, so its build stops."""


def in_core(built: object) -> _core.Segment:
    """Return what the CPU back end built for a segment, which the other layers hold as opaque."""
    return cast(_core.Segment, built)


def core_index(layout: Layout) -> _core.Index:
    """Return the core's index over a layout. It starts the builds that its queries make due."""
    if layout.core is None:
        start = partial(_start, [weakref.ref(segment) for segment in layout.segments])
        built = tuple(in_core(segment.built) for segment in layout.segments)
        layout.core = _core.Index.of(built, layout.catalog, start)
    return layout.core


def _start(
    segments: Sequence[weakref.ref[Segment]], position: int, graphs: bool, threads: int
) -> None:
    if (segment := segments[position]()) is not None:
        job = partial(_build, segments[position], in_core(segment.built), graphs, threads)
        Worker(job, "nnklearn build", daemon=True)


def _build(holder: weakref.ref[Segment], built: _core.Segment, graphs: bool, threads: int) -> None:
    def stop_if_unwanted(_: float) -> None:
        if holder() is None:
            raise _UnwantedError

    # Without the build the segment serves as it is. A bad row is named by the query that reads it.
    with suppress(MemoryError, _UnwantedError, _core.BadRow):
        if not graphs:
            built.build_probes(threads)
            return
        built.build_graphs(max(1, threads // 2), stop_if_unwanted)
        if (segment := holder()) is not None:
            # If the store is closed or cannot be written, the graphs serve this process alone.
            with suppress(OSError, ValueError):
                segment.keep_graphs()
    _core.trim_heap()


def optimize(layout: Layout, threads: int, progress: bool) -> None:
    """Build now all that the segments' queries could make due."""
    with progress_of(sum(segment.rows.shape[0] for segment in layout.segments), progress) as reach:
        done = 0
        for segment in layout.segments:
            built, count = in_core(segment.built), segment.rows.shape[0]
            built.build_graphs(threads, partial(_report, reach, done, count))
            if built.has_graphs:
                segment.keep_graphs()
            reach(done := done + count)
    _core.trim_heap()


def _report(reach: Callable[[int], None], done: int, count: int, share: float) -> None:
    reach(done + int(share * count))


def carry_over(run: Layout, merged: _core.Segment, threads: int) -> None:
    """Give the segment that replaces a run what the run had, so that no query gets slower."""
    old = [in_core(segment.built) for segment in run.segments]
    if any(built.has_probes for built in old):
        merged.build_probes(threads)
    sizes = zip(old, run.catalog.sizes, strict=True)
    if _LINKED_ONE_IN * sum(size for built, size in sizes if built.has_graphs) >= len(run.catalog):
        merged.build_graphs(threads, lambda _: None, core_index(run))
