"""Writing the whole store anew, so that no file holds what was removed."""

import apsw

from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import (
    DATABASE,
    Connection,
    ScratchInFolder,
    patiently,
    uri_of,
    with_connection,
)
from nnklearn._store.database.merge_lock import with_merge_lock
from nnklearn._store.merging import Merger
from nnklearn._store.scanning import detach_scans
from nnklearn._util.interrupts import always


def _rebuild_words(db: Connection) -> None:
    """The index of words only marks a text as removed, and its words stay."""
    db.execute("INSERT INTO words (words) VALUES ('rebuild')")


def _vacuum(database: Database) -> None:
    """SQLite builds the new database in a temporary file, which here is in the store's folder."""
    files = ScratchInFolder(database.folder)
    uri = f"{uri_of(database.folder / DATABASE)}?mode=rw&vfs={files.name}"

    def vacuum(db: Connection) -> None:
        database.refuse_if_replaced()
        db.run("PRAGMA temp_store = FILE")
        db.run("VACUUM")

    always(lambda: with_connection(uri, vacuum), files.unregister)


def _empty_log(db: Connection) -> None:
    """This waits for the reads that still need the old pages."""

    def attempt() -> None:
        if db.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise apsw.BusyError

    patiently(attempt)


def compact(database: Database, merger: Merger) -> None:
    def rewrite() -> None:
        detach_scans(database)
        merger.merge_all()
        database.write(_rebuild_words)
        database.in_turn(lambda: _vacuum(database))
        detach_scans(database)  # More may have begun meanwhile.
        database.read(_empty_log)

    with_merge_lock(database, rewrite, wait=True)
