"""Merging segments, dropping removed rows from them, and deleting the files that none needs.

A merge reads segments that never change, so it holds no lock on the database until the short
transaction that swaps its result in. Rows that are removed meanwhile keep their tombstones.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from nnklearn import _core
from nnklearn._store import records, writing
from nnklearn._store.database import Database, Settings, State
from nnklearn._store.forking import FORK_GATE
from nnklearn._store.segment_files import Part
from nnklearn._store.snapshot import Snapshot, Snapshots
from nnklearn._store.writing import Work

# From each segment's rows that are present and that are removed, to the segments to rewrite.
Policy: TypeAlias = Callable[[Sequence[int], Sequence[int]], slice | None]

# A segment is merged with all the later ones once they hold so many times its rows. At rest that
# keeps most rows in one segment, which is quickest to search. Under large writes it waits longer,
# so that loading writes a row about twice.
_AT_REST, _WHILE_LOADING = 1 / 4, 48
# Loading counts as over after this pause, and the time that another such write could take.
_REST_SECONDS, _SECONDS_A_ROW = 1.0, 4e-5
# A cache takes up to 0.45 of the room of float32 rows, so the folder stays under twice their size.
_PRESENT_FOR_EACH_REMOVED = 5
_MOST_SEGMENTS = 128  # Beyond this, writers wait for the merging to catch up.

_log = logging.getLogger("nnklearn")


def _due(times: float, present: Sequence[int], removed: Sequence[int]) -> slice | None:
    later = sum(present)
    for place, count in enumerate(present[:-1]):
        later -= count
        if count and later >= times * count:
            return slice(place, len(present))
    for place, count in enumerate(present):
        if removed[place] * _PRESENT_FOR_EACH_REMOVED > count:
            return slice(place, place + 1)
    return None


def _everything(present: Sequence[int], removed: Sequence[int]) -> slice | None:
    return slice(0, len(present)) if len(present) > 1 or any(removed) else None


class Tidier:
    """A large write tidies up before it returns. Small ones leave that to a thread."""

    def __init__(self, database: Database, snapshots: Snapshots) -> None:
        self._database, self._snapshots, self._files = database, snapshots, snapshots.files
        # Changed only within the fork gate, so that no child inherits the lock while it is held.
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._due_at: float | None = None

    def after(self, work: Work, n_rows: int) -> None:
        """The write has happened, so nothing here may fail it."""
        if work is Work.NONE:
            return
        is_large, behind = work is Work.LARGE, self._files.count() > _MOST_SEGMENTS
        if is_large:
            with FORK_GATE, self._lock:
                self._due_at = None  # The time that this takes is no rest.
        if is_large or behind:
            self._try(_WHILE_LOADING if is_large else _AT_REST, wait=behind)
        with FORK_GATE, self._lock:
            pause = is_large * (_REST_SECONDS + n_rows * _SECONDS_A_ROW)
            self._due_at = max(self._due_at or 0, time.monotonic() + pause)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="nnklearn.Store")
                with suppress(RuntimeError):  # The interpreter is ending. Another will tidy.
                    self._thread.start()

    def _run(self) -> None:
        _core.bypass_heap()
        while True:
            with FORK_GATE, self._lock:
                if self._due_at is None:
                    self._thread = None
                    return
                is_ending = not threading.main_thread().is_alive()
                if ready := is_ending or self._due_at <= time.monotonic():
                    self._due_at = None
            if ready:
                self._try(_AT_REST, wait=True)
            else:
                time.sleep(0.02)

    def finish(self) -> None:
        with FORK_GATE, self._lock:
            thread, self._due_at = self._thread, None if self._due_at is None else 0
        if thread is not None and thread.is_alive():
            thread.join()

    def _try(self, times: float, *, wait: bool) -> None:
        try:
            with self._database.tidying(wait=wait) as allowed:
                if allowed:
                    self._sweep()
                    while self._merge(partial(_due, times)):
                        self._sweep()
                    self._database.shorten_log()
        except (OSError, ValueError, MemoryError) as error:
            if not self._database.is_gone():
                _log.warning("Merging is put off until a later write: %s", error)

    def compact(self) -> None:
        with self._database.tidying(wait=True):
            self._seal()
            self._merge(_everything)
            self._sweep()
            self._database.rewrite()
        self._snapshot()  # This process then maps no deleted file.

    def _seal(self) -> None:
        with self._files.new_name() as name, self._database.writing() as db:
            state = State.read(db)
            if state.first_fresh < state.next_number:
                settings = Settings.parsed(state.settings)
                fresh = Part(*records.read_fresh(db, state.first_fresh, settings))
                written = self._files.write(name, state.first_fresh, [fresh], str(settings.type))
                writing.seal(db, state, written).write(db)

    def _snapshot(self) -> Snapshot:
        with self._database.connection() as db:
            return self._snapshots.begin(db)

    def _merge(self, policy: Policy) -> bool:
        snapshot = self._snapshot()
        entries, n_present = snapshot.entries, snapshot.sealed.catalog.sizes
        n_removed = [one.n_rows - n for one, n in zip(entries, n_present, strict=True)]
        if (run := policy(n_present, n_removed)) is None:
            return False
        edges = [entry.first for entry in entries] + [snapshot.state.first_fresh]
        parts, first, last = [snapshot.present_in(run)], edges[run.start], edges[run.stop] - 1
        with self._files.new_name() as name:
            written = self._files.write(name, first, parts, str(snapshot.settings.type))
            with self._database.writing() as db:
                db.execute("DELETE FROM segments WHERE first BETWEEN ? AND ?", [first, last])
                if written:
                    written.insert(db)
                db.execute(
                    "DELETE FROM tombstones WHERE number BETWEEN ? AND ? AND +version <= ?",
                    [first, last, snapshot.state.version],
                )
                state = State.read(db)
                state._replace(layout=state.layout + 1).write(db)
        return True

    def _sweep(self) -> None:
        """No other merge is under way, and no add while we write: so no other file is wanted."""
        with self._database.writing() as db:
            unwanted = self._files.unlisted(db)
        self._files.delete(unwanted)
