"""An index's rows: a list of segments that never change, with tombstones for the removed rows.

A row has a *number* for life, and perhaps an id. Back ends, and whatever keeps a value for each
row, see only the rows that are present, as one table. A row's *place* is where it stands in that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._data.columns import Names
from nnklearn._data.rows import LazyRows, Table, stack
from nnklearn._search.metrics import Metric
from nnklearn._search.segments.storage import stored_type
from nnklearn._util.types import Ints

# Some rows as a back end keeps them, and what it has built to search them, which only it reads.
Held: TypeAlias = tuple[Table, object]


class Recipe(NamedTuple):
    """How an index makes its segments."""

    metric: Metric
    device: str = "cpu"
    n_jobs: int | None = None
    columns: Names = None  # The column names of the frame that the rows came in.


@dataclass(frozen=True, eq=False)
class Segment:
    """Some rows as a back end holds them, with their numbers and ids."""

    rows: Table
    built: object
    names: _core.RowNames
    # This is called once the segment has its graphs. A store then writes them to its cache.
    keep_graphs: Callable[[], None] = lambda: None


class Layout:
    """Segments, oldest first. The catalog has their tombstones, and finds rows by their names."""

    def __init__(
        self,
        segments: Sequence[Segment],
        tombstones: Sequence[_core.Tombstones | None] | None = None,
        next_number: int | None = None,
    ) -> None:
        self.segments = tuple(segments)
        self.catalog = _core.Catalog(
            [segment.names for segment in segments],
            [None] * len(segments) if tombstones is None else tombstones,
            sum(segment.rows.shape[0] for segment in segments)
            if next_number is None
            else next_number,
        )
        self.core: _core.Index | None = None  # The CPU back end makes it when first needed.

    @property
    def layout(self) -> "Layout":
        return self

    def part(self, run: slice) -> "Layout":
        return Layout(self.segments[run], self.catalog.tombstones[run], self.catalog.next_number)

    def spliced(self, run: slice, other: "Layout") -> "Layout":
        """Return this layout with the segments of `other` in place of this run."""
        segments, tombstones = list(self.segments), self.catalog.tombstones
        segments[run], tombstones[run] = other.segments, other.catalog.tombstones
        return Layout(
            segments, tombstones, max(self.catalog.next_number, other.catalog.next_number)
        )

    def without(self, places: Ints) -> "Layout":
        return Layout(self.segments, self.catalog.tombstones_with(places), self.catalog.next_number)

    def edges(self) -> list[int]:
        """Return the first place of each segment, and the end of the last."""
        return np.cumsum([0, *self.catalog.sizes]).tolist()

    def present_in(self, segment: int) -> Ints | None:
        """Return where a segment stores its rows that are present, or None if all are."""
        if self.catalog.tombstones[segment] is None:
            return None
        return self.catalog.split(np.arange(*self.edges()[segment : segment + 2]))[1]

    def tables_by_type(self) -> list[Table]:
        """Return the rows present, in a table for each run of segments with one type of values."""
        runs = groupby(range(len(self.segments)), lambda i: self.segments[i].rows.dtype)
        ends = [list(run) for _, run in runs]
        return [rows_in(self.part(slice(run[0], run[-1] + 1))) for run in ends]


class HasLayout(Protocol):
    """The layout may be replaced at any time by another with the same rows in the same places."""

    @property
    def layout(self) -> Layout: ...


def rows_in(source: HasLayout) -> Table:
    """Return the rows that are present in a layout of at least one segment."""
    layout = source.layout
    whole = len(layout.segments) == 1 and len(layout.catalog) == layout.segments[0].rows.shape[0]
    return layout.segments[0].rows if whole else PresentRows(source)


class PresentRows(LazyRows):
    """The rows that are present in several segments, as one table that is indexed by place."""

    def __init__(self, source: HasLayout) -> None:
        self._source, layout = source, source.layout
        self.shape = (len(layout.catalog), layout.segments[0].rows.shape[1])
        self.dtype = stored_type(np.result_type(*{part.rows.dtype for part in layout.segments}))

    @property
    def like(self) -> Table:
        return self._source.layout.segments[0].rows

    def __getitem__(self, rows: slice | Ints) -> Table:
        layout, is_slice = self._source.layout, isinstance(rows, slice)
        places = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        owners, offsets = layout.catalog.split(np.ravel(places))
        parts = []
        for owner in np.flatnonzero(np.bincount(owners)):
            own = offsets[owners == owner]
            is_run = is_slice and own[-1] - own[0] == len(own) - 1
            parts.append(layout.segments[owner].rows[slice(own[0], own[-1] + 1) if is_run else own])
        table = stack(parts) if len(parts) > 1 else parts[0] if parts else self.like[:0]
        if (owners[1:] < owners[:-1]).any():
            table = table[np.argsort(np.argsort(owners, kind="stable"))]
        return table if np.ndim(places) == 1 else np.asarray(table).reshape(*np.shape(places), -1)
