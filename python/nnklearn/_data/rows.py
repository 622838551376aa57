"""From what users hold to the rows that the core reads.

A *table* is any 2-D numeric array or CSR matrix. *Rows* are a table in one of the core's own types
and layouts. Queries stay a table, and become rows one piece at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from nnklearn import _core
from nnklearn._data.columns import numbers_in
from nnklearn._data.remote import DeviceRows, RemoteRows, is_on_gpu
from nnklearn._data.vectors import lone_vectors
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats

_MOST_ROWS = 2**31 - 1
_MOST_DENSE_COLUMNS = 2**22

Csr: TypeAlias = sparse.csr_array
TableLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix  # Frames and tensors count too.


class Table(Protocol):
    """An array, a CSR matrix, `RemoteRows` or `LazyRows`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...
    def __getitem__(self, rows: Any, /) -> "Table": ...


class LazyRows(ABC):
    """Rows that are gathered only as they are asked for. `[:]` gives them all."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    @property
    @abstractmethod
    def like(self) -> Table:
        """A table of the kind that they come from."""

    @abstractmethod
    def __getitem__(self, rows: Any, /) -> Table: ...

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def is_sparse(table: object) -> TypeGuard[Csr]:
    # Testing for an abstract class is slow enough to show in a quick query.
    return type(table) is not np.ndarray and sparse.issparse(table)


def _is_lazy(table: object) -> TypeGuard[LazyRows]:
    return type(table) is not np.ndarray and isinstance(table, LazyRows)


def gathered(table: Table) -> Table:
    return table[:] if _is_lazy(table) else table


def as_table(X: Any, name: str, *, width: int | None = None, may_be_empty: bool = False) -> Table:
    """Check the shape and type, copying nothing that is already an array."""
    X = gathered(X)
    if may_be_empty and width and isinstance(X, list | tuple) and not X:
        X = np.empty((0, width))
    # check_array alone would cost more than a whole small search.
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    if not plain and is_on_gpu(X):
        X = DeviceRows.over(X, name)
    if not (plain or isinstance(X, RemoteRows)):
        X = numbers_in(lone_vectors(X, name), name, accept_sparse="csr", ensure_min_samples=0)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {X.dtype}.")
    if X.shape[0] == 0 and not may_be_empty:
        raise ValueError(f"{name} has no rows (shape={X.shape}), and at least 1 is required.")
    if width is not None and X.shape[1] != width:
        raise ValueError(f"{name} has {X.shape[1]} columns, but the stored rows have {width}.")
    check_size(X.shape, name, is_sparse(X))
    return X


def check_size(shape: tuple[int, ...], name: str, in_csr: bool) -> None:
    most_columns = _MOST_ROWS if in_csr else _MOST_DENSE_COLUMNS
    if shape[0] > _MOST_ROWS or shape[1] > most_columns:
        raise ValueError(
            f"{name} has shape {shape}, but the limit is {_MOST_ROWS:,} rows of {most_columns:,} "
            "columns."
        )


def storage_type(dtype: np.dtype[np.generic]) -> type[np.generic]:
    """Return the smallest of the core's types that holds every value of `dtype`."""
    if dtype.kind in "bu" and dtype.itemsize == 1:
        return np.uint8
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def dense_rows(table: Table, *, copy: bool = False) -> Array:
    array = table.toarray() if is_sparse(table) else np.asarray(table)
    dtype = storage_type(table.dtype)
    fits = array.dtype == dtype and array.flags.aligned and array.strides[1] == array.itemsize
    if fits and not copy:
        return array
    _core.require_memory(array.size * np.dtype(dtype).itemsize)
    return np.array(array, dtype=dtype, order="C")


def sparse_rows(table: Table, *, copy: bool = False) -> Csr:
    values = table if is_sparse(table) else np.asarray(table, np.float64)
    rows = sparse.csr_array(values, dtype=np.float64)
    if copy or not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_rows(table: Table, *, like: Table | None = None, copy: bool = False) -> Table:
    """Return rows that are dense or sparse as `like` is, or else as the table is."""
    table, like = gathered(table), like.like if _is_lazy(like) else like
    convert = sparse_rows if is_sparse(table if like is None else like) else dense_rows
    return convert(table, copy=copy)


def is_read_only_map(array: object) -> bool:
    """Return whether an array is a file that was mapped for reading, or a view of one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.mode == "r":
            return True
        array = array.base
    return False


def kept_rows(table: Table) -> Table:
    """Copy rows that no index holds as they are, unless they are a read-only map."""
    if isinstance(table, np.ndarray) and not is_read_only_map(table):
        _core.require_memory(table.nbytes)
        return np.array(table)
    return table.copy() if is_sparse(table) else table


def as_floats(table: Table) -> Floats:
    table = gathered(table)
    return np.asarray(table.toarray() if is_sparse(table) else table, np.float64)


def row_bytes(table: Table, like: Table) -> int:
    """Return about what one row of the table takes once converted."""
    table = table.like if _is_lazy(table) else table
    like = like.like if _is_lazy(like) else like
    if isinstance(table, RemoteRows):
        return 32  # Its pieces are converted where they are.
    if is_sparse(table) and is_sparse(like):
        return 12 * table.nnz // max(1, table.shape[0]) + 8
    return 8 * table.shape[1] + 32  # The 32 are what the core keeps for each query.


@contextmanager
def naming_bad_rows(rows: Table, name: str, first: int = 0, *, offset: int = 0) -> Iterator[None]:
    """Turn the core's refusal of a row into a message.

    `rows[0]` is the user's row `first`, and the core's row `offset`.
    """
    try:
        yield
    except _core.BadRow as error:
        row = error.args[0] - offset
        bad = rows[row : row + 1]
        values, row = bad.data if is_sparse(bad) else as_floats(bad), first + row
        if np.isfinite(values).all():
            raise ValueError(
                f"{name} contains a value in row {row} beyond the supported range of "
                f"±{_core.LARGEST_VALUE:g}. Scale the data down."
            ) from None
        what = "NaN" if np.isnan(values).any() else "infinity"
        raise ValueError(f"{name} contains {what} in row {row}.") from None


def check_values(table: Table, name: str, first: int = 0) -> None:
    """Refuse what an index would refuse, for rows that no index will see."""
    size = row_bytes(table, table) if is_sparse(table) else 8 * table.shape[1]
    for piece in pieces(table.shape[0], size):
        rows = as_rows(table[piece])
        with naming_bad_rows(rows, name, first + piece.start):
            _core.Space(rows, "minkowski", 2, "").check(1)


def dense_values(X: TableLike | Table, name: str, *, width: int | None = None) -> Floats:
    """Return a checked, dense float64 array, for the small inputs that are used whole."""
    table = as_table(X, name, width=width)
    check_values(table, name)
    return as_floats(table)


def stack(tables: Sequence[Table]) -> Table:
    if is_sparse(tables[0]):
        return sparse.vstack(tables, format="csr")
    if isinstance(tables[0], RemoteRows):
        return tables[0].above(tables[1:])
    return np.vstack([np.asarray(table) for table in tables])


def plain_rows(rows: Table) -> object:
    """Return rows as arrays alone, so that what is saved does not depend on SciPy's classes."""
    rows = gathered(rows)
    if is_sparse(rows):
        return rows.data, rows.indices, rows.indptr, rows.shape
    if isinstance(rows, DeviceRows):
        return np.asarray(rows)
    return np.asarray(rows, storage_type(rows.dtype)) if isinstance(rows, RemoteRows) else rows


def restored_rows(saved: Any) -> Table:
    return sparse.csr_array(saved[:3], shape=saved[3]) if isinstance(saved, tuple) else saved
