"""A copy of one version of a store, made while others read and write."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nnklearn._store.database import schema
from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import DATABASE, Connection, uri_of, with_connection
from nnklearn._store.segment_files import SegmentFiles
from nnklearn._store.snapshot import Snapshot
from nnklearn._store.view import View
from nnklearn._util.files import make_folder, sync_folder
from nnklearn._util.interrupts import always

_PAGES_A_STEP = 4096  # Ctrl-C is heard between the steps.


def _copy_database(view: View, folder: Path) -> Snapshot:
    """Copy the database as the view's transaction sees it, and return that version's snapshot."""

    def copy(target: Connection) -> None:
        backup = target.sqlite.backup("main", view.db.sqlite, "main")
        while not backup.step(_PAGES_A_STEP):
            pass
        backup.finish()
        target.run("UPDATE state SET identity = ?", [schema.new_identity()])
        target.run("PRAGMA journal_mode = WAL")

    with_connection(uri_of(folder / DATABASE), copy)
    return view.snapshot


def back_up(
    database: Database, files: SegmentFiles, view_of: Callable[[Connection], View], path: str
) -> None:
    """The copy is made in a folder beside the target, which takes its name once it is whole."""
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(errno.EEXIST, "A backup needs a new or empty folder", path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:48]}.{secrets.token_hex(8)}.tmp")

    def make() -> None:
        make_folder(draft, like=database.folder)
        snapshot = database.read(lambda db: _copy_database(view_of(db), draft))
        for entry, segment in zip(snapshot.entries, snapshot.sealed.segments, strict=True):
            files.copy_to(draft, entry, segment, snapshot.state.next_number)
        # Nobody may read the copy who could not read the store.
        for file in draft.iterdir():
            file.chmod((database.folder / DATABASE).stat().st_mode & 0o777 | 0o600)
        draft.chmod((target if target.exists() else database.folder).stat().st_mode & 0o777 | 0o700)
        sync_folder(draft)
        with suppress(FileNotFoundError):
            target.rmdir()
        os.rename(draft, target)
        sync_folder(target.parent)

    always(make, lambda: shutil.rmtree(draft, ignore_errors=True))
