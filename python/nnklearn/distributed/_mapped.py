"""Rows in a memory-mapped file, which each worker maps for itself."""

import mmap
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnklearn._search.index.files import checksum_of
from nnklearn._util.types import Array


def map_behind(array: object) -> "np.memmap[tuple[int, ...], np.dtype[np.generic]] | None":
    """Return the memory map that the array is a view of, unless it may differ from its file."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array if array.filename and array.mode != "c" else None
        array = array.base
    return None


class FileIdentity(NamedTuple):
    inode: int
    size: int
    changed: int


def identity_of(path: str) -> FileIdentity | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return FileIdentity(status.st_ino, status.st_size, status.st_mtime_ns)


class RowsInFile:
    """Where contiguous rows lie in a file."""

    def __init__(self, path: str, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.path, self.offset, self.shape, self.dtype = path, offset, shape, np.dtype(dtype)

    @classmethod
    def of(cls, array: object) -> "RowsInFile | None":
        whole = map_behind(array)
        if whole is None or not (isinstance(array, np.ndarray) and array.flags.c_contiguous):
            return None
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        rows = cls(str(whole.filename), offset, array.shape, array.dtype)
        # The name may have passed to another file since it was mapped.
        try:
            return rows if checksum_of(rows[:], 1) == checksum_of(array, 1) else None
        except (OSError, ValueError):
            return None

    def between(self, first: int, last: int) -> "RowsInFile":
        offset = self.offset + first * self.shape[1] * self.dtype.itemsize
        return RowsInFile(self.path, offset, (last - first, self.shape[1]), self.dtype)

    def __getitem__(self, places: slice) -> Array:
        return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[places])
