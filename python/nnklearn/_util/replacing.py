"""Replacing a file in one step, one writer at a time, and keeping who may read it."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

if sys.platform != "win32":
    import fcntl

FilePath: TypeAlias = str | os.PathLike[str]


@contextmanager
def _locked(file: BinaryIO) -> Iterator[None]:
    if sys.platform == "win32":  # There, a file that is open cannot be deleted by another writer.
        yield
        return
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do: a forked child may have it open.


def _close_on_windows(file: BinaryIO) -> None:
    """There it cannot be renamed or deleted while it is open. Elsewhere its lock must last."""
    if sys.platform == "win32":
        file.close()


def _is_named(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.lstat())
    return False


def _created(path: Path, private: bool) -> BinaryIO:
    mode = 0o600 if private else 0o666
    return open(path, "xb+", opener=lambda name, flags: os.open(name, flags, mode))


@contextmanager
def _new_draft(draft: Path, private: bool) -> Iterator[BinaryIO]:
    """The draft has one name, so it is the writers' lock too. One that nobody holds is deleted."""
    while True:
        if draft.is_symlink():
            draft.unlink(missing_ok=True)
        try:
            file, is_new = _created(draft, private), True
        except FileExistsError:
            try:
                file, is_new = open(draft, "rb"), False  # noqa: SIM115
            except FileNotFoundError:
                continue
            except PermissionError:  # Another user's, who was killed before opening it to others.
                draft.unlink(missing_ok=True)
                continue
        with file, _locked(file):
            if not _is_named(file, draft):
                continue
            try:
                if is_new:
                    yield file
                    return
            finally:
                if not file.closed and _is_named(file, draft):
                    _close_on_windows(file)
                    draft.unlink()


def _take_access_from(target: Path, draft: Path) -> None:
    old = target.stat()
    if sys.platform != "win32":
        with suppress(PermissionError):  # Only root may give a file away.
            os.chown(draft, old.st_uid, -1)
        try:
            os.chown(draft, -1, old.st_gid)
        except PermissionError as error:
            if old.st_mode >> 3 & 7 != old.st_mode & 7:
                error.strerror = f"Cannot keep the group {old.st_gid}, which you are not in, of"
                raise
    shutil.copystat(target, draft)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file beside the old, which takes its name only once it is whole on the disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save an index as {os.fspath(path)!r}, which is not a regular file.")
    stem = f".{target.name[:48]}"
    try:
        with _new_draft(draft := target.with_name(f"{stem}.nnklearn.tmp"), target.exists()) as file:
            # Earlier releases gave each draft a random name.
            for stale in target.parent.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 16}.tmp"):
                stale.unlink(missing_ok=True)
            if target.exists():
                _take_access_from(target, draft)
            yield file
            file.flush()
            sync_file(file.fileno())
            _close_on_windows(file)
            draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    with suppress(OSError):  # The save has happened, and not every system syncs a folder.
        sync_folder(target.parent)


def sync_file(descriptor: int) -> None:
    """Put what has been written to a file on the disk, so that it survives a power cut."""
    if sys.platform == "darwin":
        # There, fsync stops at the disk's own cache. Some file systems can do no better.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    """Put a folder's list of files on the disk. Windows has no way to do so, and no need."""
    if os.name != "nt":
        folder = os.open(path, os.O_RDONLY)
        try:
            sync_file(folder)
        finally:
            os.close(folder)
