"""The rows that an index keeps in this process: their type, and whose memory they are in."""

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import (
    Table,
    dense_rows,
    is_read_only_map,
    is_sparse,
    sparse_rows,
    storage_type,
)

# The core reads these as they are, but arithmetic in Python would round or wrap. So they are
# stored at their own size, and `as_rows` widens them for any other use.
_NARROW_TYPES = tuple(map(np.dtype, (np.bool_, np.int8, np.float16)))


def stored_type(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    native = dtype.newbyteorder("=")
    return native if native in _NARROW_TYPES else np.dtype(storage_type(dtype))


def must_copy(table: Table, copy: bool | None) -> bool:
    """Return whether this table is to be copied, given the user's `copy`."""
    if copy or is_read_only_map(table.data if is_sparse(table) else table):
        return bool(copy)
    return copy is None or is_sparse(table) or stored_type(table.dtype) in _NARROW_TYPES


def stored_rows(table: Table, copy: bool, threads: int) -> Table:
    if is_sparse(table):
        return sparse_rows(table, copy=copy)
    array, dtype = np.asarray(table), stored_type(table.dtype)
    fits = array.dtype == dtype and array.flags.aligned and array.strides[1] == array.itemsize
    if fits and not copy:
        return array
    _core.require_memory(array.size * dtype.itemsize)
    return _core.copy_rows(array, threads) if fits else np.array(array, dtype, order="C")


def narrowed(table: Table, dtype: np.dtype[np.generic]) -> Table:
    """Convert dense rows to `dtype` if that loses nothing, so they can merge with rows of it."""
    if not isinstance(table, np.ndarray) or np.can_cast(table.dtype, dtype):
        return table
    with np.errstate(all="ignore"):
        rows = table.astype(dtype)
    return rows if np.array_equal(rows, dense_rows(table)) else table
