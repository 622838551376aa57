"""The store's SQLite database: its tables, connections, transactions and errors."""

import errno
import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnklearn._search.metrics import checked_metric
from nnklearn._store.forking import FORK_GATE
from nnklearn._util.types import Ints

T = TypeVar("T")

STORE_VERSION = 1
DATABASE = "store.sqlite"
_APPLICATION_ID = int.from_bytes(b"NNKS")
# SQLite polls for a lock ever more rarely, and cannot be interrupted. So it waits only briefly, and
# is asked again until a write of tens of millions of rows would have ended.
_POLL_SECONDS, _PATIENCE_SECONDS = 0.02, 600
_LOG_BYTES = 1 << 22  # SQLite's own 1,000 pages, after which it empties the log.
_CHECKED_BYTES = 1 << 22  # Checking every page and index of so large a database takes 80 ms.
_VALUES_A_STATEMENT = 500

FIELDS = "(key, kind, value, number, PRIMARY KEY (key, kind, value, number)) WITHOUT ROWID"
_SCHEMA = [
    "CREATE TABLE state (version, layout, next_number, first_fresh, n_rows, settings)",
    "CREATE TABLE records (number INTEGER PRIMARY KEY, id UNIQUE, metadata, checksum)",
    f"CREATE TABLE fields {FIELDS}",
    "CREATE TABLE fresh (number INTEGER PRIMARY KEY, type, row, checksum)",
    "CREATE TABLE segments "
    "(first INTEGER PRIMARY KEY, name, n_rows, type, numbers_checksum, rows_checksum)",
    "CREATE TABLE tombstones (number INTEGER PRIMARY KEY, version)",
    "CREATE INDEX tombstones_by_version ON tombstones (version)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {STORE_VERSION}",
]


class Damage(ValueError):
    """What is wrong with the folder. `Database.naming_errors` adds the store's name."""


class State(NamedTuple):
    """The one row of the table `state`."""

    version: int  # Counts the transactions.
    layout: int  # Counts those that changed the list of segments.
    next_number: int
    first_fresh: int  # Rows from this number on are in the table `fresh`.
    n_rows: int
    settings: str

    @classmethod
    def read(cls, db: Connection) -> "State":
        row = db.execute("SELECT * FROM state").fetchone()
        if row is None or tuple(map(type, row)) != (int, int, int, int, int, str):
            raise Damage("its table of state is lost")
        return cls(*row)

    def write(self, db: Connection) -> None:
        """As the next version."""
        db.execute(
            "UPDATE state SET (version, layout, next_number, first_fresh, n_rows, settings) "
            "= (? + 1, ?, ?, ?, ?, ?)",
            self,
        )


class Settings(NamedTuple):
    """The first rows decide all but the metric."""

    metric: str
    width: int | None = None
    type: str | None = None  # The narrowest that holds every value so far.
    column_names: Sequence[str] | None = None
    text_ids: bool | None = None

    @classmethod
    @lru_cache(64)
    def parsed(cls, text: str) -> "Settings":
        try:
            settings = cls(**json.loads(text))
            checked_metric(settings.metric)
            np.empty((0, settings.width or 0), settings.type)
        except (TypeError, ValueError):
            raise Damage("its settings cannot be read") from None
        return settings

    def text(self) -> str:
        return json.dumps(self._asdict())


def numbers_from(db: Connection, source: str, values: Sequence[object] = ()) -> Ints:
    """The column `number` of a table. As one text it comes five times as fast as row by row."""
    (text,) = db.execute(f"SELECT group_concat(number) FROM {source}", values).fetchone()
    return np.fromstring(text or "", np.int64, sep=",")


def in_lists(values: Sequence[T]) -> Iterator[tuple[str, Sequence[T]]]:
    """The values, as many at a time as a statement takes, each time with its `(VALUES (?), …)`."""
    for start in range(0, len(values), _VALUES_A_STATEMENT):
        some = values[start : start + _VALUES_A_STATEMENT]
        yield f"(VALUES {'(?),' * (len(some) - 1)}(?))", some


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def patiently(attempt: Callable[[], T]) -> T:
    """Try again for as long as another connection holds the lock that is needed."""
    deadline = None
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.001)


class Database:
    """A connection for each call that is under way. Those that are idle are used again."""

    def __init__(self, given: str) -> None:
        self.name, self.folder = given, Path(given).resolve()
        self._file, self.closed = self.folder / DATABASE, False
        self._idle: list[Connection] = []
        self._opened: os.stat_result | None = None
        self._writer = threading.Lock()  # Threads queue here, which is fairer than polling.
        with FORK_GATE:
            FORK_GATE.databases.add(self)
        weakref.finalize(self, _close_all, self._idle)

    def is_gone(self) -> bool:
        """Whether the file that was opened has been deleted, or another has taken its name."""
        try:
            return bool(self._opened and not os.path.samestat(self._opened, self._file.stat()))
        except FileNotFoundError:
            return True

    def _refuse_if_gone(self) -> None:
        """A write would be lost, and tidying would delete the other store's segments."""
        if self.is_gone():
            raise ValueError(
                f"The store {self.name!r} has been deleted, moved or replaced since it was opened. "
                "Open it again."
            )

    def _connect(self, mode: str = "rw") -> Connection:
        self._refuse_if_gone()
        db = sqlite3.connect(
            f"{self._file.as_uri()}?mode={mode}",
            _POLL_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            patiently(lambda: db.execute("PRAGMA synchronous = FULL"))
            db.execute("PRAGMA fullfsync = ON")  # On macOS, a plain sync stops at the disk's cache.
            db.execute("PRAGMA secure_delete = OFF")  # Compaction writes the whole file anew.
            db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            db.execute("PRAGMA cache_size = -32768")  # In KiB. Ids come in no order.
            db.execute(f"CREATE TEMP TABLE few_fields {FIELDS}")
        except BaseException:
            db.close()
            raise
        return db

    def prepare(self, metric: str, has_segments: Callable[[], bool]) -> None:
        """Create the tables if there are none, and refuse what is not a store that can be read."""

        def marks() -> tuple[int, int, int]:
            query = "SELECT *, (SELECT count(*) FROM sqlite_master) "
            query += "FROM pragma_application_id, pragma_user_version"
            return patiently(lambda: db.execute(query).fetchone())

        with FORK_GATE, self.naming_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            used = has_segments()
            with closing(self._connect("rw" if used else "rwc")) as db:
                if not used and marks() == (0, 0, 0):
                    patiently(lambda: db.execute("PRAGMA journal_mode = WAL"))
                    patiently(lambda: db.execute("BEGIN IMMEDIATE"))
                    if marks() == (0, 0, 0):  # Another process may have been quicker.
                        for statement in _SCHEMA:
                            db.execute(statement)
                        first = State(0, 0, 0, 0, 0, Settings(metric).text())
                        db.execute("INSERT INTO state VALUES (?, ?, ?, ?, ?, ?)", first)
                    db.execute("COMMIT")
                application, version, _ = marks()
                if application != _APPLICATION_ID or version < 1:
                    raise Damage(f"{DATABASE} is not a store's database")
                if version > STORE_VERSION:
                    raise ValueError(
                        f"The store {self.name!r} has format version {version}, and this nnklearn "
                        f"reads versions up to {STORE_VERSION}. Upgrade nnklearn to open it."
                    )
                self._opened = self._file.stat()
                if self._opened.st_size <= _CHECKED_BYTES:
                    (fault,) = patiently(lambda: db.execute("PRAGMA integrity_check(1)").fetchone())
                    if fault != "ok":
                        raise Damage(fault.splitlines()[-1])
                self._idle.append(self._connect())  # So that closing the other keeps the log.

    def named(self, error: BaseException) -> BaseException:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        lost = code == sqlite3.SQLITE_CANTOPEN and not self._file.exists()
        lost = lost and os.access(self.folder, os.W_OK)
        if isinstance(error, OSError):
            return OSError(error.errno, error.strerror, self.name) if error.errno else error
        if code == sqlite3.SQLITE_BUSY:
            return TimeoutError(f"The store {self.name!r} was locked for {_PATIENCE_SECONDS} s.")
        if code in _SYSTEM_FAULTS and not lost:
            return OSError(_SYSTEM_FAULTS[code], f"SQLite says: {error}", self.name)
        fault = f"{DATABASE} is missing" if lost else str(error).rstrip(".")
        return ValueError(f"The store {self.name!r} is damaged: {fault}.")

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            raise self.named(error) from error

    def connection(self) -> "_Loan":
        """For a `with` block. Whatever that leaves uncommitted is rolled back."""
        if self.closed:
            raise ValueError(f"The store {self.name!r} is closed.")
        return _Loan(self)

    def take(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            with self.naming_errors():
                return self._connect()

    def give_back(self, db: Connection) -> None:
        db.rollback()
        self._idle.append(db)
        if self.closed:
            self.close_idle()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is on the disk once the block has ended."""
        with self.connection() as db, self._writer:
            patiently(lambda: db.execute("BEGIN IMMEDIATE"))
            self._refuse_if_gone()
            yield db
            db.execute("COMMIT")

    @contextmanager
    def tidying(self, *, wait: bool) -> Iterator[bool]:
        """Whether this thread, of all processes' threads, has the right to merge and delete files.

        The lock is that of a second database, which stays empty.
        """
        self._refuse_if_gone()
        path = self.folder / "tidying.lock"
        with FORK_GATE, self.naming_errors():
            timeout = _POLL_SECONDS * wait
            with closing(sqlite3.connect(path, timeout, isolation_level=None)) as db:

                def lock() -> None:
                    db.execute("PRAGMA journal_mode = OFF")
                    db.execute("BEGIN IMMEDIATE")

                try:
                    patiently(lock) if wait else lock()
                except sqlite3.OperationalError as error:
                    if wait or not _is_busy(error):
                        raise
                yield db.in_transaction

    def shorten_log(self) -> None:
        """SQLite cannot empty its log while reads overlap, unless the writers stand still."""
        if (self.folder / f"{DATABASE}-wal").stat().st_size > 4 * _LOG_BYTES:
            with self.connection() as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def rewrite(self) -> None:
        """Write the database anew and empty its log, so that neither holds what was deleted."""

        def empty_log() -> None:
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                error: Any = sqlite3.OperationalError("database is locked")
                error.sqlite_errorcode = sqlite3.SQLITE_BUSY
                raise error

        with self.connection() as db, self._writer:
            patiently(lambda: db.execute("VACUUM"))
            patiently(empty_log)

    def close_idle(self) -> None:
        _close_all(self._idle)

    def close(self) -> None:
        with FORK_GATE:
            self.closed = True
            self.close_idle()


class _Loan:
    """One use of a connection. As generators, these blocks would add 20 µs to every search."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __enter__(self) -> Connection:
        FORK_GATE.__enter__()
        try:
            self._db = self._database.take()
        except BaseException:
            FORK_GATE.__exit__()
            raise
        return self._db

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self._database.give_back(self._db)
        finally:
            FORK_GATE.__exit__()
        if isinstance(error, _FAULTS):
            raise self._database.named(error) from error


# Python fails to decode SQLite's message if that quotes a damaged schema.
_FAULTS = sqlite3.DatabaseError, Damage, OSError, UnicodeDecodeError
_SYSTEM_FAULTS = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_PROTOCOL: errno.EIO,
    sqlite3.SQLITE_READONLY: errno.EACCES,
    sqlite3.SQLITE_PERM: errno.EACCES,
    sqlite3.SQLITE_CANTOPEN: errno.EACCES,
}


def _close_all(connections: list[Connection]) -> None:
    while True:
        try:
            connections.pop().close()
        except IndexError:
            return
