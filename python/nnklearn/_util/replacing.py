"""Replacing a file in one step, one writer at a time, and keeping who may read it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnklearn._util import files
from nnklearn._util.types import FilePath


def _is_named(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.lstat())
    return False


@contextmanager
def _new_draft(draft: Path, private: bool) -> Iterator[BinaryIO]:
    """The draft has one name, so it is the writers' lock too. One that nobody holds is deleted."""
    while True:
        if draft.is_symlink():
            files.delete(draft)
        try:
            file, is_new = files.create(draft, private=private), True
        except FileExistsError:
            try:
                file, is_new = files.open_to_read(draft), False
            except FileNotFoundError:
                continue
            except PermissionError:  # Another user's, who was killed before opening it to others.
                files.delete(draft)
                continue
        with file, files.locked(file):
            if not _is_named(file, draft):
                continue
            try:
                if is_new:
                    yield file
                    return
            finally:
                if _is_named(file, draft):
                    files.delete(draft)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file beside the old, which takes its name only once it is whole on the disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save an index as {os.fspath(path)!r}, which is not a regular file.")
    draft = target.with_name(f".{target.name[:48]}.nnklearn.tmp")
    try:
        with _new_draft(draft, target.exists()) as file:
            if target.exists():
                files.take_access_from(target, draft)
            yield file
            file.flush()
            files.sync_file(file.fileno())
            files.replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    with suppress(OSError):  # The save has happened, and not every system syncs a folder.
        files.sync_folder(target.parent)
