"""The right to merge segments and to delete their files, which one thread of all processes has.

It is the write lock of a second database, which stays empty.
"""

from collections.abc import Callable

import apsw

from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import MERGE_LOCK, Connection, patiently, uri_of
from nnklearn._store.database.forking import between_forks
from nnklearn._util.interrupts import always


def with_merge_lock(database: Database, work: Callable[[], object], *, wait: bool) -> None:
    """Do the work under the lock. Without `wait`, skip it if another thread has the lock."""
    path = database.folder / MERGE_LOCK
    opened: list[Connection] = []

    def attempt() -> None:
        opened.append(db := Connection(uri_of(path)))
        try:
            db.execute("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE").fetchall()
        except BaseException:
            opened.pop().close()
            raise

    def acquire() -> bool:
        database.refuse_if_read_only()
        database.source()  # This refuses a store that is closed or replaced.
        if path.is_file() and path.stat().st_size:  # Whatever is in it is damage.
            path.write_bytes(b"")
        try:
            patiently(attempt) if wait else attempt()
        except apsw.BusyError:
            if wait:
                raise
        return bool(opened)

    def release() -> None:
        for db in opened:
            db.close()

    always(lambda: database.using_sqlite(acquire) and work(), lambda: between_forks(release))
