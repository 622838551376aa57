"""Opening one connection to SQLite, and waiting for its locks."""

import os
import secrets
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import apsw

from nnklearn import _core
from nnklearn._store.database.errors import PATIENCE_SECONDS
from nnklearn._store.database.forking import letting_forks_pass, renew_after_fork
from nnklearn._util.interrupts import always

T = TypeVar("T")
Line: TypeAlias = tuple[Any, ...]  # SQLite's columns have no fixed types.

DATABASE, MERGE_LOCK = "store.sqlite", "tidying.lock"
LOG, LOG_INDEX = f"{DATABASE}-wal", f"{DATABASE}-shm"
LOG_BYTES = 1 << 22  # This is SQLite's own 1,000 pages, after which it empties the log.

# SQLite polls for a lock ever more rarely, and cannot be interrupted while it does. So it waits
# only briefly, and `patiently` asks again.
_POLL_MILLISECONDS = 20

_SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;  -- On macOS, a plain sync stops at the disk's cache.
    PRAGMA checkpoint_fullfsync = ON;
    PRAGMA secure_delete = OFF;  -- Compaction writes the whole file anew.
    PRAGMA journal_size_limit = {LOG_BYTES};
    PRAGMA cache_size = -32768;  -- This is in KiB. Ids come in no order, so they touch many pages.
    PRAGMA temp_store = MEMORY;  -- Nothing of a store is written outside its folder.
"""


def uri_of(path: Path) -> str:
    """`Path.as_uri` makes a host of the start of some Windows paths, which SQLite refuses."""
    return f"file:{quote(os.fsencode(path))}"


@cache
def own_the_locks() -> None:
    """Give each connection to a store's files locks of its own; see cpp/store/locks.hpp."""
    system = apsw.VFS(f"nnklearn-{secrets.token_hex(8)}", "")
    for name, address in _core.calls_for_own_locks([DATABASE, LOG_INDEX, MERGE_LOCK]).items():
        system.xSetSystemCall(name, address)
    system.unregister()


class Connection:
    """A connection that a forked child closes, without touching the parent's locks.

    It holds APSW's connection and does not inherit from it, because a collection of garbage while
    an instance of a subclass is being freed crashes the process.
    """

    def __init__(self, uri: str) -> None:
        own_the_locks()
        flags = apsw.SQLITE_OPEN_URI | apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        self.sqlite = apsw.Connection(uri, flags)
        self.execute, self.executemany = self.sqlite.execute, self.sqlite.executemany
        self._may_spill: bool | None = True
        renew_after_fork(self)

    def close(self) -> None:
        self.sqlite.close(True)

    after_fork = close

    def run(self, query: str, values: "apsw.Bindings" = ()) -> list[Line]:
        """Execute statements to their end, waiting for any lock, and return the lines found."""
        try:  # The first attempt is made here because it is quicker, and nearly always the last.
            return self.execute(query, values).fetchall()
        except apsw.BusyError:
            return patiently(lambda: self.execute(query, values).fetchall())

    def begin_write(self, *, may_spill: bool) -> None:
        """Wait for the turn to write. Pages that may not spill stay in memory until the commit."""
        if self._may_spill is not may_spill:
            self._may_spill = None  # An interrupt here leaves it unknown.
            self.run(f"PRAGMA cache_spill = {'ON' if may_spill else 'OFF'}")
            self._may_spill = may_spill
        self.run("BEGIN IMMEDIATE")

    def value(self, query: str, values: "apsw.Bindings" = ()) -> Any:
        """Return the first value of a query's result, and None if that is empty."""
        return next((line[0] for line in self.run(query, values)), None)


def connect(uri: str, first: str = "") -> Connection:
    """Open a connection with the store's settings, after the statements in `first`."""
    db = Connection(uri)
    try:
        db.sqlite.set_busy_timeout(_POLL_MILLISECONDS)
        db.run(first + _SETTINGS)
    except BaseException:
        db.close()
        raise
    return db


def with_connection(uri: str, work: Callable[[Connection], object]) -> None:
    """Do some work on a connection of its own, which is then closed."""
    opened: list[Connection] = []

    def connected() -> None:
        opened.append(connect(uri))
        work(opened[0])

    def close() -> None:
        for db in opened:
            db.close()

    always(connected, close)


def patiently(attempt: Callable[[], T]) -> T:
    """Try again for as long as another connection holds the lock that is needed."""
    deadline = None
    while True:
        try:
            return attempt()
        except apsw.BusyError:
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() > deadline:
                raise
        letting_forks_pass(lambda: time.sleep(0.002))


class ScratchInFolder(apsw.VFS):
    """The system's files, except that SQLite's temporary ones are made in a given folder."""

    def __init__(self, folder: Path) -> None:
        self.name, self._folder = f"nnklearn-{secrets.token_hex(8)}", folder
        super().__init__(self.name, "")

    def xOpen(self, name: str | apsw.URIFilename | None, flags: list[int]) -> apsw.VFSFile:
        """A temporary file has no name. SQLite deletes it, on most systems once it is open."""
        return apsw.VFSFile("", name or str(self._folder / f"{secrets.token_hex(8)}.tmp"), flags)
