"""From what SQLite and the system report to an error that names the store and the cause."""

import errno
import os
from contextlib import ExitStack
from pathlib import Path

import apsw

# A wait for a lock is given up only after a write of tens of millions of rows would have ended.
PATIENCE_SECONDS = 600


class Damage(ValueError):
    """Says what is wrong with the folder. `named` adds the store's name."""


class Replaced(ValueError):
    """The folder no longer holds the store that was opened."""


class ReadOnly(PermissionError, ValueError):
    """It is of both kinds, as the error for writing to a file that is open for reading is."""


# Python fails to decode a damaged text, and SQLite's message if that quotes a damaged schema.
FAULTS = apsw.Error, Damage, Replaced, OSError, UnicodeDecodeError

_SYSTEM_FAULTS: dict[type, int] = {
    apsw.FullError: errno.ENOSPC,
    apsw.IOError: errno.EIO,
    apsw.ProtocolError: errno.EIO,
    apsw.ReadOnlyError: errno.EACCES,
    apsw.PermissionsError: errno.EACCES,
    apsw.CantOpenError: errno.EACCES,
}
# A connection opens the database, its log and the log's index, and a sync opens the folder.
_DESCRIPTORS_A_CONNECTION = 4


def _lack_of_descriptors() -> OSError | None:
    """SQLite does not say why it could not open a file, so this tries to open some others."""
    try:
        with ExitStack() as files:
            for _ in range(_DESCRIPTORS_A_CONNECTION):
                files.enter_context(open(os.devnull, "rb"))
    except OSError as error:
        return error if error.errno in (errno.EMFILE, errno.ENFILE) else None
    return None


def named(error: BaseException, name: str, file: Path) -> BaseException:
    """Return the error to raise for one of the FAULTS in the store whose database is `file`."""
    if isinstance(error, Replaced):
        return ValueError(
            f"The store {name!r} has been deleted, moved or replaced since it was opened. Open it "
            "again."
        )
    if isinstance(error, apsw.CantOpenError):
        error = _lack_of_descriptors() or error
    if isinstance(error, OSError):
        return OSError(error.errno, error.strerror, name) if error.errno else error
    if isinstance(error, apsw.BusyError):
        return TimeoutError(f"The store {name!r} was locked for {PATIENCE_SECONDS} s.")
    if isinstance(error, apsw.ConnectionClosedError):
        return ValueError(f"This use of the store {name!r} began before a fork or a close.")
    may_write = os.access(
        file.parent, os.W_OK, effective_ids=os.access in os.supports_effective_ids
    )
    if isinstance(error, apsw.CantOpenError) and may_write and not file.exists():
        return ValueError(f"The store {name!r} is damaged: {file.name} is missing.")
    if code := _SYSTEM_FAULTS.get(type(error)):
        advice = " (a store that cannot be written needs read_only=True)" * (code == errno.EACCES)
        return OSError(code, f"SQLite says: {error}{advice}", name)
    return ValueError(f"The store {name!r} is damaged: {str(error).rstrip('.')}.")
