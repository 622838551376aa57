"""Where connections come from: the store's files, or a view of them that writes nothing.

SQLite's processes share a log and its index, which the first to come creates. A reader that may
not write joins them if they are there. Otherwise it reads alone, and starts again once a writer has
come. It cannot migrate an older format in place either, so it migrates a copy in memory.
"""

import errno
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw

from nnklearn._store.database import schema
from nnklearn._store.database.connections import (
    DATABASE,
    LOG,
    LOG_INDEX,
    Connection,
    connect,
    own_the_locks,
    patiently,
    uri_of,
)
from nnklearn._store.database.forking import renew_after_fork
from nnklearn._util.interrupts import always

T = TypeVar("T")

_MOST_IDLE = 16  # Each connection has three descriptors and a cache of pages.
_WITHOUT_LOCKS = "win32-none" if sys.platform == "win32" else "unix-none"


class Source:
    """Connections to one database. Those that are idle are used again."""

    def __init__(self, new_connection: Callable[[], Connection]) -> None:
        self.connect, self._is_closed = new_connection, False
        # One connection is never lent, since the log or the memory would go with the last one.
        self._anchor = new_connection()
        self._idle: list[Connection] = []
        self.is_inherited = False
        renew_after_fork(self)

    def after_fork(self) -> None:
        self.is_inherited = True  # Its connections close themselves.

    def join_log(self) -> None:
        """Have the anchor open the log of a database that has been created since it was opened."""
        schema.format_version(self._anchor)

    def take(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return self.connect()

    def give_back(self, db: Connection) -> None:
        self._idle.append(db)
        if self._is_closed or len(self._idle) > _MOST_IDLE:
            self._close_idle(down_to=0 if self._is_closed else _MOST_IDLE)

    def _close_idle(self, down_to: int) -> None:
        with suppress(IndexError):  # Another thread has taken the last one.
            while len(self._idle) > down_to:
                self._idle.pop().close()

    def lend(self, work: Callable[[Connection], T]) -> T:
        """Return the result of `work`. What it leaves uncommitted is rolled back."""
        loan = Loan(self)
        return always(lambda: work(loan.connection()), loan.end)

    def is_outdated(self) -> bool:
        """Whether what is read here may lack a write that has returned."""
        return False

    def is_disturbed(self) -> bool:
        """Whether even a read that began before any such write can no longer be trusted."""
        return False

    def close(self) -> None:
        """A connection that is lent is closed when it comes back."""
        self._is_closed = True
        self._close_idle(down_to=0)
        self._anchor.close()


class Loan:
    """One use of a connection. `end` may be called at any point, and more than once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._db: Connection | None = None

    def connection(self) -> Connection:
        if self._db is None:
            self._db = self.source.take()
        return self._db

    def is_inherited(self) -> bool:
        return self.source.is_inherited

    def end(self) -> None:
        if (db := self._db) is not None and not self.source.is_inherited:
            if db.sqlite.in_transaction:
                db.execute("ROLLBACK")
            self._db = None
            self.source.give_back(db)


class _SharedLock:
    """A lock on the database under which no process deletes its log, as the last to close would."""

    def __init__(self, file: Path) -> None:
        own_the_locks()
        flags = [apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_MAIN_DB, 0]
        self._file = apsw.VFSFile("", str(file), flags)
        renew_after_fork(self)
        patiently(lambda: self._file.xLock(apsw.SQLITE_LOCK_SHARED))

    def release(self) -> None:
        self._file.xClose()

    after_fork = release


def _has_shared_log(folder: Path) -> bool:
    return os.path.exists(f"{folder}/{LOG_INDEX}") and os.path.exists(f"{folder}/{LOG}")


class _Alone(Source):
    """Reads a store that no writer has open, and creates no file in its folder."""

    def __init__(self, folder: Path, lock: _SharedLock) -> None:
        self._folder, self._lock = folder, lock
        self._changed = self._last_change()
        uri = uri_of(folder / DATABASE)
        if (folder / LOG).exists():  # A copy may have the log without its index.
            private = f"{uri}?mode=ro&vfs={_WITHOUT_LOCKS}"
            super().__init__(partial(connect, private, "PRAGMA locking_mode = EXCLUSIVE;"))
        else:
            super().__init__(partial(connect, f"{uri}?immutable=1&mode=ro"))

    def _last_change(self) -> int:
        return (self._folder / DATABASE).stat().st_mtime_ns

    def is_outdated(self) -> bool:
        return _has_shared_log(self._folder)

    def is_disturbed(self) -> bool:
        """A writer changes only its log at first, and the database once the log is long."""
        return self._last_change() != self._changed

    def close(self) -> None:
        super().close()
        self._lock.release()


class _MigratedCopy(Source):
    """A copy in memory of an older store's database, in today's format."""

    def __init__(self, original: Source) -> None:
        self._original = original
        self._copied = original.lend(self._version)
        uri = f"file:/nnklearn-{secrets.token_hex(8)}?vfs=memdb"
        super().__init__(partial(connect, uri))
        try:
            original.lend(lambda db: db.run("VACUUM INTO ?", [uri]))
            self.lend(schema.upgrade)
        except apsw.FullError:
            super().close()
            reason = "It has an older format, and is too large to be converted in memory. Open it "
            raise OSError(errno.EFBIG, f"{reason}once without read_only=True") from None

    @staticmethod
    def _version(db: Connection) -> object:
        return db.run("SELECT version, user_version FROM state, pragma_user_version")

    def is_outdated(self) -> bool:
        return self._original.is_outdated() or self._original.lend(self._version) != self._copied

    def close(self) -> None:
        super().close()
        self._original.close()


def _for_reading(folder: Path) -> Source:
    lock = _SharedLock(folder / DATABASE)
    if not _has_shared_log(folder):
        return _Alone(folder, lock)
    shared = partial(connect, f"{uri_of(folder / DATABASE)}?mode=ro")
    return always(lambda: Source(shared), lock.release)


def opened(folder: Path, *, read_only: bool, may_create: bool = False) -> Source:
    """Return the source of connections to a store, which may be empty or have another format."""
    if not read_only:
        uri = uri_of(folder / DATABASE)
        source = Source(partial(connect, f"{uri}?mode={'rwc' if may_create else 'rw'}"))
        source.connect = partial(connect, f"{uri}?mode=rw")
        return source
    source = _for_reading(folder)
    try:
        is_older = 0 < source.lend(schema.format_version) < schema.STORE_VERSION
        return _MigratedCopy(source) if is_older else source
    except BaseException:
        source.close()
        raise
