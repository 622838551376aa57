"""The CPU back end's rows: their type, whose memory they are in, and how they grow."""

import mmap
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from nnklearn import _core
from nnklearn._data.rows import Table, dense_rows, is_sparse, sparse_rows, storage_type
from nnklearn._util.growing import Growing
from nnklearn._util.types import Array, Ints

# The core reads these as they are, but arithmetic in Python would round or wrap. So they are
# stored at their own size, and `as_rows` widens them for any other use.
_NARROW_TYPES = tuple(map(np.dtype, (np.bool_, np.int8, np.float16)))


def _is_mapped(array: Array) -> bool:
    """Whether it is part of a file that is mapped for reading only."""
    base: object = array
    while isinstance(base, np.ndarray) and not base.flags.writeable:
        base = base.base
    return isinstance(base, mmap.mmap)


def stored_type(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    native = dtype.newbyteorder("=")
    return native if native in _NARROW_TYPES else np.dtype(storage_type(dtype))


def stored_rows(table: Table, copy: bool) -> Table:
    """Unless copied, suitable dense rows are borrowed. The other kinds are only if mapped."""
    if is_sparse(table):
        return sparse_rows(table, copy=copy or not _is_mapped(table.data))
    if (dtype := stored_type(table.dtype)) not in _NARROW_TYPES:
        return dense_rows(table, copy=copy)
    array = np.asarray(table)
    if copy or not _is_mapped(array):
        _core.require_memory(array.nbytes)
        return np.array(array, dtype, order="C")
    return np.require(array, dtype, ["C", "A"])


class DenseStorage(NamedTuple):
    values: Growing

    @property
    def rows(self) -> Table:
        return self.values.array

    @property
    def for_core(self) -> Table:
        return self.values.array

    def extended(self, table: Table) -> "DenseStorage":
        """The type widens only for a value that it cannot hold."""
        added, values = dense_rows(table), self.values
        if not np.can_cast(added.dtype, dtype := values.array.dtype):
            with np.errstate(all="ignore"):
                narrowed = added.astype(dtype)
            if np.array_equal(narrowed, added):
                return DenseStorage(values.extended(narrowed))
            dtype = stored_type(np.promote_types(dtype, added.dtype))
            values = Growing(values.array.astype(dtype))
        return DenseStorage(values.extended(added.astype(dtype, copy=False)))


class CoreCsr(NamedTuple):
    """What the core reads of a CSR matrix, in the types that it takes without a copy."""

    data: Array
    indices: Array
    indptr: Ints
    shape: tuple[int, ...]


class SparseStorage(NamedTuple):
    """SciPy wants offsets of the columns' type and the core wants 64 bits, so there are both."""

    values: Growing
    columns: Growing
    offsets: Growing
    short_offsets: Growing
    rows: Table

    @classmethod
    def of(cls, rows: sparse.csr_array) -> "SparseStorage":
        end = rows.indptr[-1]
        columns, offsets = rows.indices[:end].astype(np.int32, copy=False), rows.indptr
        arrays = rows.data[:end], columns, offsets.astype(np.int64, copy=False), _short(offsets)
        values, *others = map(Growing, arrays)
        return cls(values, others[0], others[1], others[2], rows)

    @property
    def for_core(self) -> CoreCsr:
        return CoreCsr(self.values.array, self.columns.array, self.offsets.array, self.rows.shape)

    def extended(self, table: Table) -> "SparseStorage":
        added = sparse_rows(table)
        ends = added.indptr[1:] + self.offsets.array[-1:]
        values = self.values.extended(added.data[: added.nnz])
        columns = self.columns.extended(added.indices[: added.nnz].astype(np.int32, copy=False))
        offsets, short = self.offsets.extended(ends), self.short_offsets.extended(_short(ends))
        shape = len(offsets.array) - 1, added.shape[1]
        rows = sparse.csr_array((values.array, columns.array, short.array), shape)
        rows.has_canonical_format = True
        return SparseStorage(values, columns, offsets, short, rows)


def _short(offsets: Array) -> Array:
    return offsets.astype(np.int32 if offsets[-1] < 2**31 else np.int64, copy=False)


Storage: TypeAlias = DenseStorage | SparseStorage


def storage_of(rows: Table) -> Storage:
    return SparseStorage.of(rows) if is_sparse(rows) else DenseStorage(Growing(np.asarray(rows)))
