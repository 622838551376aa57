"""The rows as one version of the database has them, ready to be searched.

Each snapshot is made from the last and shares its segments, so catching up costs what has changed.
"""

from _thread import RLock
from typing import NamedTuple

import numpy as np

from nnklearn._search.backends.cpu import CpuBackend, unbuilt
from nnklearn._search.index.state import named
from nnklearn._search.segments.segment import Layout, PresentRows
from nnklearn._store.database import records
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.errors import Damage, Replaced
from nnklearn._store.database.forking import renew_after_fork
from nnklearn._store.database.records import numbers_from
from nnklearn._store.database.schema import Settings, State
from nnklearn._store.segment_files import Entry, Part, SegmentFiles
from nnklearn._util.growing import Growing
from nnklearn._util.interrupts import holding
from nnklearn._util.types import Array, Ints


class Fresh(NamedTuple):
    """The rows that are in no file yet."""

    numbers: Growing
    rows: Growing


class Snapshot(NamedTuple):
    state: State
    settings: Settings
    entries: list[Entry]
    sealed: Layout  # The segments that are files.
    fresh: Fresh
    layout: Layout  # Both together.
    backend: CpuBackend | None  # It is None if there are no rows.

    def places_of(self, numbers: Ints) -> Ints:
        """Return the places of rows that the database says are present."""
        places = self.layout.catalog.find_numbers(numbers)
        if places.min(initial=0) < 0:
            raise Damage(f"the values of row {numbers[places.argmin()]} are lost")
        return places

    def rows(self, numbers: Ints) -> Array:
        if not len(numbers):
            return np.empty((0, self.settings.width or 0), self.settings.type)
        return np.asarray(PresentRows(self.layout)[self.places_of(numbers)], self.settings.type)

    def present_in(self, run: slice) -> Part:
        part = self.sealed.part(run)
        return Part(part.catalog.numbers_at(np.arange(len(part.catalog))), PresentRows(part))


BEFORE_ANY = Snapshot(
    State(-1, -1, 0, 0, 0, "", 0, 0, 0),
    Settings(""),
    [],
    Layout([]),
    Fresh(Growing(np.arange(0)), Growing(np.empty((0, 0)))),
    Layout([]),
    None,
)


def _fresh_since(db: Connection, old: Snapshot, state: State, removed: Ints) -> Fresh:
    numbers, rows = old.fresh
    if len(removed) and max(removed.tolist()) >= state.first_fresh:
        kept = ~np.isin(numbers.array, removed)
        numbers, rows = Growing(numbers.array[kept]), Growing(rows.array[kept])
    if state.next_number == old.state.next_number:
        return Fresh(numbers, rows)
    more_numbers, more_rows = records.read_fresh(db, old.state.next_number, old.settings)
    return Fresh(numbers.extended(more_numbers), rows.extended(more_rows))


def _opened(
    files: SegmentFiles, entries: list[Entry], settings: Settings, end: int, old: Snapshot
) -> Layout:
    """Segments that were open already keep their tombstones."""
    held = zip(old.sealed.segments, old.sealed.catalog.tombstones, strict=True)
    known = dict(zip(old.entries, held, strict=True))
    width = settings.width or 0
    pairs = [known.get(entry) or (files.open(entry, width), None) for entry in entries]
    return Layout([segment for segment, _ in pairs], [tombstones for _, tombstones in pairs], end)


def _caught_up(db: Connection, files: SegmentFiles, old: Snapshot, state: State) -> Snapshot:
    """Return the snapshot of a later state than `old`, which `db` sees."""
    same_settings = state.settings == old.state.settings
    settings = old.settings if same_settings else Settings.parsed(state.settings)
    same_files = same_settings and state.layout == old.state.layout
    if same_files and (state.next_number, state.n_rows) == (
        old.state.next_number,
        old.state.n_rows,
    ):
        return old._replace(state=state)  # Only metadata have changed.

    removed = numbers_from(db, "tombstones WHERE version > ?", [old.state.version])
    if same_files:
        entries, sealed, fresh = old.entries, old.sealed, _fresh_since(db, old, state, removed)
    else:
        fresh = Fresh(*map(Growing, records.read_fresh(db, state.first_fresh, settings)))
        entries = list(map(Entry._make, db.run("SELECT * FROM segments")))
        sealed = _opened(files, entries, settings, state.first_fresh, old)
        if new := [entry.first for entry in entries if entry not in old.entries]:
            removed = np.union1d(removed, numbers_from(db, "tombstones WHERE number >= ?", new[:1]))
    if len(removed) and len(places := (found := sealed.catalog.find_numbers(removed))[found >= 0]):
        sealed = sealed.without(places)

    numbers, rows = fresh.numbers.array, fresh.rows.array
    tail = named([unbuilt(rows, files.recipe.metric)], numbers) if len(rows) else []
    tombstones = sealed.catalog.tombstones + [None] * len(tail)
    layout = Layout([*sealed.segments, *tail], tombstones, state.next_number)
    if len(layout.catalog) != state.n_rows:
        raise Damage(f"it has {len(layout.catalog):,} of its {state.n_rows:,} rows")
    backend = CpuBackend(layout, files.recipe) if state.n_rows else None
    return Snapshot(state, settings, entries, sealed, fresh, layout, backend)


class Snapshots:
    """Holds the newest snapshot that any thread has seen."""

    def __init__(self, files: SegmentFiles, newest: Snapshot = BEFORE_ANY) -> None:
        self._files, self.newest = files, newest
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self._catching_up = RLock()

    def current(self, db: Connection) -> Snapshot:
        """Return the rows as `db` sees them. It starts a read transaction if it is not in any."""
        if may_restart := not db.sqlite.in_transaction:
            db.execute("BEGIN")
        state, newest = State.read(db), self.newest
        if state == newest.state:
            return newest
        return holding(self._catching_up, lambda: self._advanced(db, state, may_restart))

    def _advanced(self, db: Connection, state: State, may_restart: bool) -> Snapshot:
        def restarted() -> State:
            db.execute("ROLLBACK; BEGIN")
            return State.read(db)

        old = self.newest
        if may_restart and state.version < old.state.version:  # Another thread has got ahead.
            state = restarted()
        if state == old.state:
            return old
        is_successor = state.identity == old.state.identity and state.version > old.state.version
        if not (is_successor or old is BEFORE_ANY):
            raise Replaced
        while True:
            try:
                self.newest = _caught_up(db, self._files, old, state)
                return self.newest
            except FileNotFoundError as error:  # A merge may have deleted the file just now.
                layout, state = state.layout, restarted() if may_restart else state
                if state.layout == layout:
                    raise Damage(f"{error.filename} is missing") from None
