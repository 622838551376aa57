"""The one way to the database: it lends connections, keeps writers in turn, and names errors."""

import errno
import os
import sys
import traceback
import weakref
from _thread import RLock
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw

from nnklearn._store.database import schema, sources
from nnklearn._store.database.connections import DATABASE, LOG, Connection
from nnklearn._store.database.errors import (
    FAULTS,
    PATIENCE_SECONDS,
    Damage,
    ReadOnly,
    Replaced,
    named,
)
from nnklearn._store.database.forking import between_forks, letting_forks_pass, renew_after_fork
from nnklearn._store.database.sources import Source
from nnklearn._util.interrupts import acquire_within, always, holding, release_if_held

T = TypeVar("T")

_CHECKED_BYTES = 1 << 22  # Checking every page and index of so large a database takes 80 ms.


def _identity(path: str) -> tuple[int, int] | None:
    """Return what tells a file from one that takes its name, and None if there is no file."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _let_go_of_files(error: BaseException | None) -> None:
    """Drop the variables in an error's traceback, which may keep a damaged store's files mapped.

    Windows would not let whoever catches the error delete that folder, to put a backup there.
    """
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__ if error.__suppress_context__ else None


def _close_all(open_sources: list[Source]) -> None:
    while open_sources:
        between_forks(open_sources.pop().close)


class Database:
    """A store's database, as one `Store` object uses it from any number of threads."""

    def __init__(self, name: str, *, read_only: bool) -> None:
        self.name, self.read_only, self.is_closed = name, read_only, False
        # The path keeps its links, so that a link which comes to point elsewhere is noticed.
        self.path, self.folder = Path(name).absolute(), Path(name).resolve()
        self._file, self._log = str(self.path / DATABASE), str(self.folder / LOG)
        # Windows lets nobody move or delete an open database, and is slow to describe a file.
        self._is_pinned = sys.platform == "win32" and self.path == self.folder
        self.identity = self._log_identity = _identity(self._file)
        self._log_checked_at = 0  # The folder's time of change when the log was last seen in it.
        # How often what had been read has turned out to be outdated or untrustworthy.
        self.restarts = 0
        self._sources: list[Source] = []  # There is at most one.
        weakref.finalize(self, _close_all, self._sources)
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self._sources.clear()
        self._opening = RLock()
        self._queue = RLock()  # Threads wait here to write, which is fairer than polling.

    def open(self, metric: str, *, is_used: bool) -> None:
        """Create or migrate the database if that is needed, and refuse what cannot be read.

        `is_used` says that the folder has segments, so that a missing database is damage.
        """
        if self.read_only and not is_used and not os.path.exists(self._file):
            raise FileNotFoundError(errno.ENOENT, "There is no store to read at", self.name)

        def prepare(db: Connection) -> None:
            if not (is_used or self.read_only or schema.format_version(db)):
                schema.create(db, metric)
            self._check(db)
            if schema.format_version(db) < schema.STORE_VERSION:
                schema.upgrade(db)

        def open_files() -> None:
            if not self.read_only:
                self.folder.mkdir(parents=True, exist_ok=True)
            source = sources.opened(self.folder, read_only=self.read_only, may_create=not is_used)
            self._sources.append(source)
            self.identity = self.identity or _identity(self._file)
            source.lend(prepare)
            source.join_log()
            self._log_identity = _identity(self._log)

        self.using_sqlite(open_files)

    def _check(self, db: Connection) -> None:
        if not (version := schema.format_version(db)):
            raise Damage(f"{DATABASE} is empty")
        if version > schema.STORE_VERSION:
            raise ValueError(
                f"The store {self.name!r} has format version {version}, and this nnklearn reads "
                f"versions up to {schema.STORE_VERSION}. Upgrade nnklearn to open it."
            )
        is_small = os.stat(self._file).st_size <= _CHECKED_BYTES
        if is_small and (fault := db.value("PRAGMA integrity_check(1)")) != "ok":
            raise Damage(fault.splitlines()[-1])

    def is_replaced(self) -> bool:
        """Whether the file that was opened has been deleted, or another has taken its name."""
        if self._is_pinned and self._sources:
            return False
        return _identity(self._file) != self.identity

    def refuse_if_replaced(self) -> None:
        if self.is_replaced():
            raise Replaced

    def refuse_if_read_only(self) -> None:
        if self.read_only:
            raise ReadOnly(f"The store {self.name!r} was opened with read_only=True.")

    def using_sqlite(self, work: Callable[[], T]) -> T:
        """Return the result of work that calls SQLite, which no fork may come between."""
        return self.naming_errors(lambda: between_forks(work))

    def naming_errors(self, work: Callable[[], T]) -> T:
        """Return the result of work on the store's files, or an error that names the store."""
        try:
            return work()
        except FAULTS as error:
            if isinstance(error, Damage):
                _let_go_of_files(error)
            # Whatever else goes wrong in a folder that has been replaced follows from that.
            cause = Replaced() if self.identity and self.is_replaced() else error
            raise named(cause, self.name, self.folder / DATABASE) from error

    def source(self) -> Source:
        """Return a source that has every write that has returned."""
        if self.is_closed:
            raise ValueError(f"The store {self.name!r} is closed.")
        self.refuse_if_replaced()
        for source in self._sources:
            if not source.is_outdated():
                return source
        return holding(self._opening, self._reopened)

    def _reopened(self) -> Source:
        if self._sources and (source := self._sources[0]).is_outdated():
            self._discard(source)
        if not self._sources:
            self._sources.append(sources.opened(self.folder, read_only=self.read_only))
            self._log_identity = _identity(self._log)
            self.refuse_if_replaced()
        return self._sources[0]

    def read(self, work: Callable[[Connection], T]) -> T:
        """Return the result of `work`, which is lent a connection and may be run more than once."""

        def until_undisturbed() -> T:
            while True:
                source = self.source()
                try:
                    result = source.lend(work)
                except FAULTS:
                    if not source.is_outdated():
                        raise
                else:
                    if not source.is_disturbed():
                        return result
                self._discard(source)

        return self.using_sqlite(until_undisturbed)

    def _discard(self, source: Source) -> None:
        self.restarts += 1
        with suppress(ValueError):  # Another thread has done so.
            self._sources.remove(source)
            source.close()

    def in_turn(self, work: Callable[[], T]) -> T:
        """Return the result of `work`, once the threads that came earlier to write have done so."""
        self.refuse_if_read_only()
        queue = self._queue

        def queued() -> T:
            wait = partial(acquire_within, queue, PATIENCE_SECONDS)
            if not (queue.acquire(blocking=False) or letting_forks_pass(wait)):
                raise apsw.BusyError
            return work()

        return self.using_sqlite(lambda: always(queued, lambda: release_if_held(queue)))

    def commit(self, db: Connection) -> None:
        """A write is acknowledged only if it is in the files that the store's path names."""
        self.refuse_if_replaced()
        db.execute("COMMIT")
        if self.is_replaced() or self._has_lost_log():
            raise Replaced

    def _has_lost_log(self) -> bool:
        """A stat of the log makes its next sync slower, so that waits until the folder changes."""
        changed = os.stat(self.folder).st_mtime_ns
        if changed == self._log_checked_at and os.access(self._log, os.F_OK):
            return False
        if _identity(self._log) != self._log_identity:
            return True
        self._log_checked_at = changed
        return False

    def write(self, work: Callable[[Connection], T]) -> T:
        """Return the result of `work`, whose changes are then on the disk, or else undone."""

        def transaction(db: Connection) -> T:
            db.begin_write(may_spill=True)
            result = work(db)
            self.commit(db)
            return result

        return self.in_turn(lambda: self.source().lend(transaction))

    def close(self) -> None:
        self.is_closed = True
        _close_all(self._sources)
