"""One unchanging state of an index. A change makes the next, and the index swaps it in whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from nnklearn import _core
from nnklearn._data.ids import BadId, IdsLike, holds_text, ids_or_mask, refuse_mask_of_integers
from nnklearn._data.rows import Table, as_rows, check_size, is_sparse
from nnklearn._search.backends.cpu import CpuBackend
from nnklearn._search.protocols import Backend, SegmentBackend
from nnklearn._search.searcher import Searcher
from nnklearn._search.segments.merging import SegmentList
from nnklearn._search.segments.segment import Held, Layout, Recipe, Segment
from nnklearn._search.segments.storage import narrowed, stored_type
from nnklearn._util.types import Array, Ints, Mask


def named(
    held: Sequence[Held], numbers: Ints | int | None, ids: Array | None = None
) -> list[Segment]:
    """Make segments of the held rows, dealing out these numbers and ids from first to last.

    A single number is that of the first row, from which the others count on. None counts from 0.
    """
    numbers = 0 if numbers is None else numbers
    segments, start = [], 0
    for rows, built in held:
        count = rows.shape[0]
        own = slice(start, start := start + count)
        own_ids = None if ids is None else np.ascontiguousarray(ids[own])
        if isinstance(numbers, int):
            names = _core.RowNames(count, numbers + own.start, None, own_ids)
        elif numbers[own.stop - 1] - numbers[own.start] == count - 1:
            names = _core.RowNames(count, numbers[own.start], None, own_ids)
        else:
            names = _core.RowNames(count, 0, numbers[own], own_ids)
        segments.append(Segment(rows, built, names))
    return segments


def _none_of(table: Table, recipe: Recipe) -> Table:
    """Return a table with no rows, of the kind and type that these rows are stored as."""
    shape = 0, table.shape[1]
    if is_sparse(table) and not recipe.metric.width:
        return sparse.csr_array(shape)
    return np.empty(shape, stored_type(table.dtype))


@dataclass(frozen=True, eq=False)
class IndexState:
    kind: type[SegmentBackend]
    recipe: Recipe
    # This table has no rows. It is dense or sparse as the index is, and of its first rows' type.
    like: Table
    segments: SegmentList
    _searcher: list[Searcher] = field(default_factory=list, init=False)

    @classmethod
    def empty(cls, kind: type[SegmentBackend], recipe: Recipe, like: Table) -> "IndexState":
        return cls(kind, recipe, _none_of(like, recipe), SegmentList(Layout([])))

    @property
    def catalog(self) -> _core.Catalog:
        return self.segments.layout.catalog

    @property
    def searcher(self) -> Searcher:
        # cached_property has a lock, which a forked child could inherit while it is held.
        if not self._searcher:
            recipe, catalog = self.recipe, self.catalog
            if len(catalog):
                backend: Backend = self.kind(self.segments, recipe)
            else:  # There is nothing to put on a device or on workers.
                backend = CpuBackend.over(self.like, "X", recipe.metric, 1)
            self._searcher.append(Searcher(backend, recipe.n_jobs, catalog=catalog))
        return self._searcher[0]

    def places_of(self, ids: Array, name: str = "ids") -> Ints:
        places = self.catalog.find_ids(np.ascontiguousarray(ids))
        if places.min(initial=0) < 0:
            unknown = ids[places < 0][:1].tolist()[0]
            raise BadId(f"{name} has the id {unknown!r}, which is not in the index.")
        return places

    def mask_for(self, among: IdsLike) -> Mask:
        """Return a mask over the places that is true for the rows that the user asks for."""
        wanted, catalog = ids_or_mask(among, "among"), self.catalog
        if wanted.dtype != bool:
            refuse_mask_of_integers(wanted, "among", (len(catalog), catalog.next_number))
            mask = np.zeros(len(catalog), bool)
            mask[self.places_of(wanted, "among")] = True
            return mask
        if len(wanted) != catalog.next_number:
            raise ValueError(
                f"among is a mask of length {len(wanted)}, but it needs {catalog.next_number} "
                "values: one for each row number so far, including those of removed rows."
            )
        return catalog.by_place(wanted)

    def saved_names(self) -> tuple[Array | None, Ints | None]:
        """Return the ids and the numbers of the rows present, or None where they are the usual."""
        return _names_in(self.catalog)

    def hold(self, table: Table, name: str, copy: bool) -> list[Held]:
        """Check these rows, and prepare them to be searched."""
        self.recipe.metric.check_width(table.shape[1], name)
        if table.shape[0] == 0:
            return []
        if is_sparse(table) != is_sparse(self.like):
            table, copy = as_rows(table, like=self.like), False
        return self.kind.hold(table, name, self.recipe, copy)

    def appended(self, segments: Sequence[Segment], next_number: int) -> "IndexState":
        more = Layout(segments, None, next_number)
        end = slice(2**31, None)
        return replace(self, segments=self.segments.changed(lambda old: old.spliced(end, more)))

    def without(self, places: Ints) -> "IndexState":
        return replace(self, segments=self.segments.changed(lambda old: old.without(places)))

    def added(self, table: Table, ids: Array | None, replaces: bool) -> "IndexState":
        layout, count = self.segments.layout, table.shape[0]
        first = layout.catalog.next_number
        ids, state = self._checked(ids, count), self
        if ids is not None and (taken := (places := layout.catalog.find_ids(ids)) >= 0).any():
            if not replaces:
                raise BadId(
                    f"The id {ids[taken][:1].item()!r} is already in the index. To replace its "
                    "row, pass it in ids with replace=True."
                )
            state = self.without(places[taken])
        if first == 0:  # The first rows ever decide whether the index is sparse.
            state = replace(state, like=_none_of(table, self.recipe))
        check_size((len(state.catalog) + count, table.shape[1]), "The index", is_sparse(state.like))
        largest = max(layout.segments, key=lambda segment: segment.rows.shape[0], default=None)
        table = table if largest is None else narrowed(table, largest.rows.dtype)
        return state.appended(named(state.hold(table, "X", True), first, ids), first + count)

    def _checked(self, ids: Array | None, count: int) -> Array | None:
        """Check the ids of new rows. They stay None while every row's id is its number."""
        catalog = self.catalog
        has_text = len(catalog) > 0 and holds_text(catalog.ids_at(np.zeros(1, np.int64)))
        if ids is None and has_text:
            raise ValueError(
                "The rows of this index have strings as ids, so new rows need ids too. Pass them "
                "as ids."
            )
        if ids is None:
            first = catalog.next_number
            return np.arange(first, first + count) if catalog.has_ids else None
        if len(catalog) and holds_text(ids) != has_text:
            kind = "strings" if has_text else "integers"
            raise ValueError(
                f"The ids of this index are {kind}, and {ids[:1].item()!r} is not. One index "
                "cannot mix integers and strings as ids."
            )
        return ids

    def compacted(self) -> "IndexState":
        """Return this state with its segments merged and purged, or with that work started."""
        kind, recipe = self.kind, self.recipe  # A thread must not keep this state's rows alive.

        def join(run: Layout, beside: bool) -> Segment:
            ids, numbers = _names_in(run.catalog)
            (segment,) = named([kind.join(run, recipe, beside)], numbers, ids)
            return segment

        segments = self.segments.compacted(
            join, growth=kind.segment_growth, in_background=kind.merges_in_background
        )
        return replace(self, segments=segments)


def _names_in(catalog: _core.Catalog) -> tuple[Array | None, Ints | None]:
    places = np.arange(len(catalog))
    numbers = None if len(catalog) == catalog.next_number else catalog.numbers_at(places)
    return catalog.ids_at(places) if catalog.has_ids else None, numbers
