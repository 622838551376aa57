"""The operations on files, for Windows. posix.py says what each of them does.

Windows renames an open file only if everybody who opened it allowed that, which Python's `open`
does not. Even then it may refuse to delete or replace a file that is mapped. But it can always be
told to delete a file once the last user has closed it, which also happens if that user is killed.
So a file is first renamed out of the way, and then left to Windows to delete.
"""

import sys

assert sys.platform == "win32"  # This also tells a type checker to skip the file elsewhere.

import ctypes
import functools
import glob
import msvcrt
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPDWORD, LPVOID
from pathlib import Path
from typing import BinaryIO, Literal

from nnklearn import _core
from nnklearn._util.interrupts import always
from nnklearn._util.types import FilePath

# These are Windows' own numbers.
_ACCESS_LIST, _LOCK_VIOLATION = 4, 33

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.LockFile.argtypes = _kernel.UnlockFile.argtypes = HANDLE, DWORD, DWORD, DWORD, DWORD
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_security.GetFileSecurityW.argtypes = LPCWSTR, DWORD, LPVOID, DWORD, LPDWORD
_security.SetFileSecurityW.argtypes = LPCWSTR, DWORD, LPVOID

# A lock keeps others from reading its bytes, so it is on one byte far beyond the end of any file.
_LOCKED_BYTE = 0, 1 << 30, 1, 0
_POLL_SECONDS = 0.002


def _last_error(path: FilePath) -> OSError:
    error = ctypes.WinError(ctypes.get_last_error())
    error.filename = os.fspath(path)
    return error


def _open(path: FilePath, mode: Literal["rb", "xb+"]) -> BinaryIO:
    return open(os.fsdecode(path), mode, opener=_core.shared_opener)


def create(path: Path, *, private: bool = False) -> BinaryIO:
    """A new file has its folder's access list, until `take_access_from` gives it another."""
    return _open(path, "xb+")


def _aside(target: Path) -> Path:
    return target.with_name(f"{target.name}.nnklearn.old")


def open_to_read(path: FilePath) -> BinaryIO:
    """A file that is being replaced stands aside for a moment, or longer if that was killed."""
    with suppress(FileNotFoundError):
        return _open(path, "rb")
    aside = _aside(Path(path).resolve())
    for name in [aside, path] * 3 + [aside]:  # Another writer may come between any two attempts.
        with suppress(FileNotFoundError):
            return _open(name, "rb")
    return _open(path, "rb")


@contextmanager
def locked(file: BinaryIO) -> Iterator[None]:
    """This polls, since Ctrl-C cannot end Windows' own wait for a lock."""
    handle = msvcrt.get_osfhandle(file.fileno())
    while not _kernel.LockFile(handle, *_LOCKED_BYTE):
        if ctypes.get_last_error() != _LOCK_VIOLATION:
            raise _last_error(file.name)
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        _kernel.UnlockFile(handle, *_LOCKED_BYTE)


@functools.lru_cache(maxsize=4096)  # Each name is used only once, and telling Windows once will do.
def _delete_when_closed(path: Path) -> None:
    path.chmod(stat.S_IWRITE)
    os.close(os.open(path, os.O_RDONLY | os.O_TEMPORARY))


def delete(path: Path) -> None:
    """Until its last user has closed it, the file stays under a name that ends in .deleted."""
    with suppress(FileNotFoundError):
        if path.suffix != ".deleted":
            if path.is_symlink():
                return path.unlink()
            path = path.rename(path.with_name(f"{path.name[:200]}.{secrets.token_hex(8)}.deleted"))
        with suppress(PermissionError):  # Another process has told it, so it refuses any use.
            _delete_when_closed(path)


def replace(draft: Path, target: Path) -> None:
    aside = _aside(target)

    def swap() -> None:
        delete(aside)
        target.rename(aside)
        draft.rename(target)

    def put_back_if_missing() -> None:
        with suppress(FileExistsError, FileNotFoundError):
            aside.rename(target)

    # The writer before this one keeps its file locked until it has finished with `aside`.
    with suppress(FileNotFoundError), _open(target, "rb") as earlier, locked(earlier):
        pass
    try:
        draft.replace(target)  # This is one step, but works only if nobody has the target open.
    except PermissionError:
        always(swap, put_back_if_missing)
    for old in [*target.parent.glob(f"{glob.escape(aside.name)}.*.deleted"), aside]:
        delete(old)


def _copy_access_list(source: Path, to: Path) -> None:
    size = DWORD()
    _security.GetFileSecurityW(str(source), _ACCESS_LIST, None, 0, size)
    description = ctypes.create_string_buffer(size.value)
    if not _security.GetFileSecurityW(str(source), _ACCESS_LIST, description, size, size):
        raise _last_error(source)
    if not _security.SetFileSecurityW(str(to), _ACCESS_LIST, description):
        raise _last_error(to)


def make_folder(path: Path, like: Path) -> None:
    path.mkdir()
    _copy_access_list(like, path)


def take_access_from(target: Path, draft: Path) -> None:
    shutil.copystat(target, draft)
    _copy_access_list(target, draft)


def sync_file(descriptor: int) -> None:
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    """NTFS logs changes of names in order, and the next sync of a file writes that log out."""
