"""What an index last saw of each file, so that its save does not undo another writer's."""

import errno
import os
from pathlib import Path
from typing import NamedTuple

from nnklearn._util.types import FilePath


class _Seen(NamedTuple):
    signatures: tuple[bytes, ...]  # The file should have one of these.
    changes: int  # How many changes the index had had by then.


class KnownFiles:
    """The files that an index has loaded or saved.

    A snapshot, which is a copy of the index, saves on its behalf. So the two share what they have
    seen, until the snapshot is changed and becomes an index of its own.
    """

    def __init__(
        self, seen: dict[Path, _Seen] | None = None, changes: int = 0, is_own: bool = True
    ) -> None:
        self._seen, self._changes, self._is_own = {} if seen is None else seen, changes, is_own

    def for_snapshot(self) -> "KnownFiles":
        return KnownFiles(self._seen, self._changes, False)

    def after_change(self) -> "KnownFiles":
        if self._is_own:
            return KnownFiles(self._seen, self._changes + 1)
        own = {path: self._expected(seen) for path, seen in self._seen.copy().items()}
        fresh = {path: _Seen(signatures, 0) for path, signatures in own.items()}
        return KnownFiles(fresh, self._changes + 1)

    def _expected(self, seen: _Seen) -> tuple[bytes, ...]:
        """Return the signatures that may be saved over: none, if a later state was saved there."""
        return seen.signatures if seen.changes <= self._changes else ()

    def check_unchanged(self, path: FilePath, signature: bytes) -> None:
        seen = self._seen.get(Path(path).resolve())
        if seen is not None and signature and signature not in self._expected(seen):
            raise FileExistsError(
                errno.EEXIST,
                "The file has changed since this index loaded or saved it, and saving would undo "
                "that. Load it again and repeat your change, or pass overwrite=True",
                os.fspath(path),
            )

    def note(self, path: FilePath, *signatures: bytes) -> None:
        self._seen[Path(path).resolve()] = _Seen(signatures, self._changes)
