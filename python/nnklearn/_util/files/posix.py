"""The operations on files, for Linux and macOS."""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnklearn._util.types import FilePath


def create(path: Path, *, private: bool = False) -> BinaryIO:
    """Open a file that does not exist yet. Only its owner may read one that is `private`."""
    mode = 0o600 if private else 0o666
    return open(path, "xb+", opener=lambda name, flags: os.open(name, flags, mode))


def open_to_read(path: FilePath) -> BinaryIO:
    return open(path, "rb")


@contextmanager
def locked(file: BinaryIO) -> Iterator[None]:
    """Wait until no other opening of the file is locked, and lock this one."""
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do: a forked child may have it open.


def delete(path: Path) -> None:
    """Delete a file, if there is one."""
    path.unlink(missing_ok=True)


def replace(draft: Path, target: Path) -> None:
    """Give a file another's name, so that `open_to_read` always finds one of the two there."""
    draft.replace(target)


def make_folder(path: Path, like: Path) -> None:
    """Make a folder that nobody may read who may not read the folder `like`."""
    path.mkdir(mode=0o700)


def take_access_from(target: Path, draft: Path) -> None:
    """Let those read and write the draft who may read and write the target."""
    old = target.stat()
    with suppress(PermissionError):  # Only root may give a file away.
        os.chown(draft, old.st_uid, -1)
    try:
        os.chown(draft, -1, old.st_gid)
    except PermissionError as error:
        if old.st_mode >> 3 & 7 != old.st_mode & 7:
            error.strerror = f"Cannot keep the group {old.st_gid}, which you are not in, of"
            raise
    shutil.copystat(target, draft)


def sync_file(descriptor: int) -> None:
    """Put what has been written to a file on the disk, so that it survives a power cut."""
    if sys.platform == "darwin":
        # There, fsync stops at the disk's own cache. Some file systems can do no better.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    """Put a folder's list of files on the disk."""
    folder = os.open(path, os.O_RDONLY)
    try:
        sync_file(folder)
    finally:
        os.close(folder)
