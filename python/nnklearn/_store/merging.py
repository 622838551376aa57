"""Merging a store's segments, dropping removed rows from them, and deleting the files left over.

The policy and the thread are the index's own. A merge reads segments that never change, so it holds
no lock on the database until the short transaction that swaps its result in. Rows that are removed
meanwhile keep their tombstones.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from nnklearn._search.segments.merging import Pace, runs_to_merge
from nnklearn._search.segments.worker import Worker
from nnklearn._store import writing
from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import LOG, LOG_BYTES, Connection
from nnklearn._store.database.merge_lock import with_merge_lock
from nnklearn._store.database.schema import State
from nnklearn._store.segment_files import Entry, SegmentFiles, new_name
from nnklearn._store.snapshot import Snapshot
from nnklearn._store.writing import Changes
from nnklearn._util.interrupts import always

# At rest most rows are in one segment, which is quickest to search. Under large writes, merges are
# put off, and leave alone a segment that is so many times the latest, so that a row is merged once.
_AT_REST, _WHILE_LOADING, _LEFT_ALONE_FROM = Pace(growth=4), Pace(fewest=48), 8
# Loading counts as over after this pause, and the time that another such write could take.
_REST_SECONDS, _SECONDS_A_ROW = 1.0, 4e-5
_MOST_SEGMENTS = 128  # Beyond this, writers wait for the merging to catch up.

_log = logging.getLogger("nnklearn")


def _due_run(snapshot: Snapshot, pace: Pace) -> slice | None:
    """Return the oldest run that is due. A merge may widen values, so all types count as one."""
    stored, present = [entry.n_rows for entry in snapshot.entries], snapshot.sealed.catalog.sizes

    def runs(busy: list[bool], pace: Pace) -> list[slice]:
        return list(runs_to_merge(stored, present, [None] * len(stored), busy, pace))

    large = [pace is _WHILE_LOADING and n > _LEFT_ALONE_FROM * stored[-1] for n in present]
    # A segment that is left alone is still compacted once enough of its rows are removed.
    due = runs(large, pace) or runs([False] * len(stored), Pace(growth=0))
    return due[-1] if due else None


class Merger:
    """A large write does what is urgent before it returns. A worker does the rest."""

    def __init__(
        self, database: Database, files: SegmentFiles, snapshot: Callable[[], Snapshot]
    ) -> None:
        self._database, self._files, self._snapshot = database, files, snapshot
        self._due_at: float | None = None
        self._worker: Worker | None = None
        self._is_watching = False  # Whether the worker is sure to look at `_due_at` again.

    def after(self, changes: Changes) -> None:
        """The write has happened, so nothing here may fail it."""
        if not (changes.may_merge or changes.n_loaded):
            return
        if changes.n_loaded:
            self._due_at = None  # The time that merging takes is no rest.
        self._logging_failure(partial(self._merge_if_urgent, bool(changes.n_loaded)))
        pause = bool(changes.n_loaded) * (_REST_SECONDS + changes.n_loaded * _SECONDS_A_ROW)
        self._due_at = max(self._due_at or 0, time.monotonic() + pause)
        if not self._is_watching or self._worker is None or self._worker.is_over():
            self._is_watching = True
            self._worker = Worker(self._watch, "nnklearn.Store", daemon=False)

    def _merge_if_urgent(self, is_loading: bool) -> None:
        is_behind = self._files.count() > _MOST_SEGMENTS
        if is_loading or is_behind:
            self._merge_due(_AT_REST if is_behind else _WHILE_LOADING, wait=is_behind)

    def _watch(self) -> None:
        while True:
            if (due_at := self._due_at) is None:
                self._is_watching = False
                if self._due_at is None:  # Or a write has come between the last two lines.
                    return
            elif due_at <= time.monotonic() or not threading.main_thread().is_alive():
                self._due_at = None
                self._logging_failure(partial(self._merge_due, _AT_REST, wait=True))
            else:
                time.sleep(0.02)

    def finish(self) -> None:
        """Do at once the merging that is due, or wait for it."""
        if self._due_at is not None:
            self._due_at = 0
        if self._worker is not None:
            self._worker.finish()

    def _logging_failure(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (OSError, ValueError, MemoryError) as error:
            if not (self._database.is_closed or self._database.is_replaced()):
                _log.warning("Merging is put off until a later write: %s", error)

    def _merge_due(self, pace: Pace, *, wait: bool) -> None:
        def merge() -> None:
            self._sweep()
            while run := _due_run(snapshot := self._snapshot(), pace):
                self._merge(snapshot, run)
            self._shorten_log()

        with_merge_lock(self._database, merge, wait=wait)

    def merge_all(self) -> None:
        """Leave one segment, with no removed row. The caller holds the merge lock."""
        changes = Changes()
        seal = partial(writing.seal, files=self._files, changes=changes)
        always(partial(self._database.write, seal), partial(self._files.discard, changes.drafts))
        snapshot = self._snapshot()
        stored = [entry.n_rows for entry in snapshot.entries]
        if len(stored) > 1 or stored != snapshot.sealed.catalog.sizes:
            self._merge(snapshot, slice(0, len(stored)))
        else:
            self._sweep()

    def _merge(self, snapshot: Snapshot, run: slice) -> None:
        edges = [entry.first for entry in snapshot.entries] + [snapshot.state.first_fresh]
        first, last = edges[run.start], edges[run.stop] - 1
        drafts: list[str] = []

        def swap(written: Entry | None, db: Connection) -> None:
            # Both hold unless the lock's file was deleted, which lets two merges run at once.
            listed = db.run("SELECT * FROM segments WHERE first BETWEEN ? AND ?", [first, last])
            if listed != snapshot.entries[run] or (written and not self._files.is_there(written)):
                raise OSError("Another process is merging the same segments.")
            db.execute("DELETE FROM segments WHERE first BETWEEN ? AND ?", [first, last])
            if written:
                written.insert(db)
            db.execute(
                "DELETE FROM tombstones WHERE number BETWEEN ? AND ? AND +version <= ?",
                [first, last, snapshot.state.version],
            )
            state = State.read(db)
            state._replace(layout=state.layout + 1).write(db)

        def merge() -> None:
            parts, dtype = [snapshot.present_in(run)], str(snapshot.settings.type)
            write = partial(
                self._files.write, new_name(drafts), first, parts, dtype, snapshot.sealed.part(run)
            )
            self._database.write(partial(swap, self._database.naming_errors(write)))
            drafts.clear()

        always(merge, partial(self._files.discard, drafts))
        self._sweep()

    def _sweep(self) -> None:
        """No other merge is under way, and no add while this writes, so no other file is wanted."""
        self._database.write(lambda db: self._files.delete(self._files.unlisted(db)))

    def _shorten_log(self) -> None:
        """SQLite cannot empty its log while reads overlap, unless the writers stand still."""
        if (self._database.folder / LOG).stat().st_size > 4 * LOG_BYTES:
            self._database.read(lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())
