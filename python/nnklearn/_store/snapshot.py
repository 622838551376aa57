"""The rows as one version of the database has them, ready to be searched.

Each is made from the last and shares its segments, so catching up costs what has changed.
"""

import threading
from functools import reduce
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Table, check_values
from nnklearn._search.backends.cpu import CpuBackend, unbuilt
from nnklearn._search.index.state import named
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.segments.segment import Layout, PresentRows, Recipe, Segment
from nnklearn._store import filters, records
from nnklearn._store.database import Damage, Database, Settings, State, numbers_from, patiently
from nnklearn._store.filters import Comparison, Filter, Junction
from nnklearn._store.segment_files import Entry, Part, SegmentFiles
from nnklearn._util.checks import thread_count
from nnklearn._util.types import Array, Floats, Ints, Mask

# The filters that are remembered take a byte for each row, and perhaps one for each value that
# passes. They get this much, and as much again as two filters that pass every row.
_FILTER_BYTES, _MOST_FILTERS = 1 << 26, 1024


class _Passing(NamedTuple):
    """Which rows of some version pass a filter. It holds no segment, and so no deleted file."""

    state: State
    sealed: _core.Catalog
    catalog: _core.Catalog
    mask: Mask  # By place.
    n_passing: int


class _Prepared(NamedTuple):
    """A search among the rows that pass a filter."""

    state: State
    backend: CpuBackend
    planned: int  # The queries that it was prepared for.
    asked: int


class Snapshot(NamedTuple):
    state: State
    settings: Settings
    entries: list[Entry]
    sealed: Layout  # The segments that are files.
    fresh: tuple[Ints, Array]  # The numbers and values of the rows that are not in them yet.
    layout: Layout  # Both.
    backend: CpuBackend | None  # None if there are no rows.

    def rows(self, numbers: Ints) -> Array:
        if not len(numbers):
            return np.empty((0, self.settings.width or 0), self.settings.type)
        places = self.layout.catalog.find_numbers(numbers)
        if places.min() < 0:
            raise Damage(f"the values of row {numbers[places.argmin()]} are lost")
        return np.asarray(PresentRows(self.layout)[places], self.settings.type)

    def present_in(self, run: slice) -> Part:
        part = self.sealed.part(run)
        return Part(part.catalog.numbers_at(np.arange(len(part.catalog))), PresentRows(part))


def _carried(old: _Passing, snapshot: Snapshot) -> Mask:
    """Where the rows that passed now stand."""
    catalog, start = snapshot.layout.catalog, 0
    mask = np.zeros(len(catalog), bool)
    if old.state.layout == snapshot.state.layout:
        start, removed = len(old.sealed), old.sealed.removed_by(snapshot.sealed.catalog.tombstones)
        mask[: start - len(removed)] = np.delete(old.mask[:start], removed)
    places = catalog.find_numbers(old.catalog.numbers_at(start + np.flatnonzero(old.mask[start:])))
    mask[places[places >= 0]] = True
    return mask


def _compared(db: Connection, where: Comparison, old: _Passing | None, snapshot: Snapshot) -> Mask:
    """Only the rows that have come since the `old` answer are looked at."""
    state, catalog = snapshot.state, snapshot.layout.catalog
    filters.check_key(db, where)
    if old is None or not (
        old.state.version < state.version
        and state.next_number - old.state.next_number < state.n_rows
    ):
        return filters.passing(db, where, catalog, 0)
    added = catalog.find_numbers(np.arange(old.state.next_number, state.next_number))
    mask, start = _carried(old, snapshot), len(catalog) - int(np.count_nonzero(added >= 0))
    mask[start:] = filters.passing(db, where, catalog, start)
    return mask


class Snapshots:
    """The newest snapshot that this process has seen, and what it knows of its latest filters."""

    def __init__(self, database: Database, recipe: Recipe) -> None:
        self.files, self._recipe = SegmentFiles(database, recipe), recipe
        # They are held only along with a connection, and so never across a fork.
        self._catching_up, self._remembering = threading.Lock(), threading.Lock()
        self.forget()

    def forget(self) -> None:
        nothing = Layout([]), (np.arange(0), np.empty((0, 0))), Layout([])
        never = State(-1, -1, 0, 0, 0, "")
        self._newest = Snapshot(never, Settings(self._recipe.metric.name), [], *nothing, None)
        self._passing: dict[Filter, _Passing] = {}
        self._prepared: dict[Filter, _Prepared] = {}

    def begin(self, db: Connection) -> Snapshot:
        """Start a read transaction, and give the rows as it sees them."""
        failed = None
        # No thread sees an older version than the last did, as they start one after another.
        with self._catching_up:
            while True:
                db.execute("BEGIN")
                state = patiently(lambda: State.read(db))
                try:
                    return self._at(db, state)
                except FileNotFoundError as error:  # A merge may have replaced it just now.
                    if failed == state.layout:
                        raise Damage(f"{error.filename} is missing") from None
                    failed = state.layout
                    db.rollback()

    def within(self, db: Connection) -> Snapshot:
        """The rows as a write transaction sees them, before it has changed anything."""
        with self._catching_up:
            return self._at(db, State.read(db))

    def _at(self, db: Connection, state: State) -> Snapshot:
        old = self._newest
        if state == old.state:
            return old
        same = state.settings == old.state.settings
        settings = old.settings if same else Settings.parsed(state.settings)
        removed = numbers_from(db, "tombstones WHERE version > ?", [old.state.version])
        entries, sealed = old.entries, old.sealed
        if same and state.layout == old.state.layout:
            added = records.read_fresh(db, old.state.next_number, settings)
            is_stale = removed.max(initial=-1) >= state.first_fresh
            kept = ~np.isin(old.fresh[0], removed) if is_stale else slice(None)
            numbers, rows = (
                np.concatenate([a[kept], b]) for a, b in zip(old.fresh, added, strict=True)
            )
        else:
            numbers, rows = records.read_fresh(db, state.first_fresh, settings)
            entries = list(map(Entry._make, db.execute("SELECT * FROM segments").fetchall()))
            sealed = self._layout(entries, settings.width or 0, state.first_fresh)
            if new := [entry.first for entry in entries if entry not in old.entries]:
                removed = np.union1d(
                    removed, numbers_from(db, "tombstones WHERE number >= ?", new[:1])
                )
        if len(places := (found := sealed.catalog.find_numbers(removed))[found >= 0]):
            sealed = sealed.without(places)
        tail = named([unbuilt(rows, self._recipe.metric)], numbers) if len(rows) else []
        layout = sealed.spliced(slice(len(entries), None), Layout(tail, None, state.next_number))
        if len(layout.catalog) != state.n_rows:
            raise Damage(f"it has {len(layout.catalog):,} of its {state.n_rows:,} rows")
        backend = CpuBackend(layout, self._recipe) if state.n_rows else None
        self._newest = Snapshot(state, settings, entries, sealed, (numbers, rows), layout, backend)
        if entries[:1] != old.entries[:1]:  # They would keep the largest deleted file mapped.
            self._prepared = {}
        return self._newest

    def _layout(self, entries: list[Entry], width: int, end: int) -> Layout:
        """Segments that were open already keep their tombstones."""
        old = self._newest
        held = zip(old.sealed.segments, old.sealed.catalog.tombstones, strict=True)
        known = dict(zip(old.entries, held, strict=True))
        pairs: list[tuple[Segment, _core.Tombstones | None]] = [
            known.get(entry) or (self.files.open(entry, width), None) for entry in entries
        ]
        return Layout([segment for segment, _ in pairs], [stones for _, stones in pairs], end)

    def passing(self, db: Connection, snapshot: Snapshot, where: Filter) -> _Passing:
        """Its parts are remembered too, as many filters share some."""
        state, catalog, old = snapshot.state, snapshot.layout.catalog, self._passing.get(where)
        if old is not None and old.state == state:
            return self._remember(where, old, snapshot)
        if isinstance(where, Junction):
            masks = (self.passing(db, snapshot, part).mask for part in where.parts)
            mask = reduce(np.logical_and if where.operator == "$and" else np.logical_or, masks)
        else:
            mask = _compared(db, where, old, snapshot)
        found = _Passing(state, snapshot.sealed.catalog, catalog, mask, int(np.count_nonzero(mask)))
        return self._remember(where, found, snapshot)

    def _remember(self, where: Filter, found: _Passing, snapshot: Snapshot) -> _Passing:
        """As the one that was used last."""
        with self._remembering:
            is_new = self._passing.pop(where, None) is None
            self._passing[where] = found
            if is_new:
                self._evict(snapshot)
        return found

    def _evict(self, snapshot: Snapshot) -> None:
        width = snapshot.settings.width or 0
        budget = _FILTER_BYTES + 2 * width * snapshot.state.n_rows
        size = sum(len(one.mask) + width * one.n_passing for one in self._passing.values())
        while size > budget or len(self._passing) > _MOST_FILTERS:
            oldest = self._passing.pop(where := next(iter(self._passing)))
            size -= len(oldest.mask) + width * oldest.n_passing
            self._prepared.pop(where, None)

    def _among(
        self, state: State, whole: CpuBackend, where: Filter, mask: Mask, n_queries: int
    ) -> CpuBackend:
        """The more queries a filter has had, the more it pays to prepare for those to come."""
        its_state, backend, planned, asked = self._prepared.get(where, (None, None, 0, 0))
        asked += n_queries
        if backend is None or its_state != state or asked >= 8 * planned:
            threads = thread_count(self._recipe.n_jobs)
            backend, planned = whole.among(mask, asked, threads, backend), asked
        self._prepared[where] = _Prepared(state, backend, planned, asked)
        return backend

    def nearest(
        self,
        db: Connection,
        snapshot: Snapshot,
        queries: Table,
        k: int,
        where: Filter | None,
        recall: float,
    ) -> tuple[Floats, Ints]:
        """The distances and numbers of k rows for each query, or of all that pass."""
        backend, count, n_queries = snapshot.backend, snapshot.state.n_rows, queries.shape[0]
        if where is not None:
            *_, mask, count = self.passing(db, snapshot, where)
            if backend is not None and n_queries and 0 < count < len(mask):
                backend = self._among(snapshot.state, backend, where, mask, n_queries)
        if backend is None or not count or not n_queries:
            check_values(queries, "Q")
            return np.empty((n_queries, 0)), np.empty((n_queries, 0), np.int64)
        k, n_jobs = min(k, count), self._recipe.n_jobs
        if type(queries) is np.ndarray and (
            found := backend.answer(queries, k, recall, thread_count(n_jobs))
        ):
            return found[:2]
        distances, places = Searcher(backend, n_jobs, recall).nearest(Queries(queries), k)
        return distances, snapshot.layout.catalog.numbers_at(places)
