"""From what users hold to the rows that the core reads.

A *table* is any 2-D numeric array or CSR matrix. *Rows* are a table in one of the core's own types
and layouts. Queries stay a table, and become rows one piece at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from tqdm.auto import tqdm

from nnklearn import _core

Table: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]

_PIECE_BYTES = 1 << 25
_MOST_ROWS = 2**31 - 1
_MOST_DENSE_COLUMNS = 2**22


class RemoteRows:
    """A table that is not in this process's memory. Slices stay where they are, and `np.asarray`
    fetches the values."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: Any) -> Table:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        raise NotImplementedError


def as_table(X: Any, name: str, *, width: int | None = None) -> Table:
    """Check the shape and type, copying nothing that is already an array."""
    if hasattr(X, "__cuda_array_interface__"):
        from nnklearn._gpu import DeviceRows

        X = DeviceRows.over(X, name)
    # check_array alone would cost more than a whole small search.
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    if not (plain or isinstance(X, RemoteRows)):
        X = check_array(
            X, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=0, input_name=name
        )
    if X.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold numbers, not {X.dtype}.")
    if X.shape[0] == 0:
        raise ValueError(f"{name} has no rows (shape={X.shape}), and at least 1 is required.")
    if width is not None and X.shape[1] != width:
        raise ValueError(f"{name} has {X.shape[1]} columns, but the stored rows have {width}.")
    check_size(X.shape, name, sparse.issparse(X))
    return X


def check_size(shape: tuple[int, ...], name: str, is_sparse: bool) -> None:
    most_columns = _MOST_ROWS if is_sparse else _MOST_DENSE_COLUMNS
    if shape[0] > _MOST_ROWS or shape[1] > most_columns:
        raise ValueError(
            f"{name} has shape {shape}; "
            f"the limit is {_MOST_ROWS:,} rows of {most_columns:,} columns."
        )


def storage_type(dtype: np.dtype[Any]) -> type[np.generic]:
    """The smallest of the core's types that holds every value of `dtype`."""
    if dtype.kind in "bu" and dtype.itemsize == 1:
        return np.uint8
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def as_rows(table: Table, *, like: Table = None, copy: bool = False) -> Table:
    """Rows that are dense or sparse as `like` is, or else as the table is."""
    if isinstance(table, RemoteRows):
        table = np.asarray(table)
    if sparse.issparse(table if like is None else like):
        values = table if sparse.issparse(table) else table.astype(np.float64, copy=False)
        rows = sparse.csr_array(values, dtype=np.float64)
        if copy or not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return rows
    if sparse.issparse(table):
        table = table.toarray()
    dtype = storage_type(table.dtype)
    fits = table.dtype == dtype and table.flags.aligned and table.strides[1] == table.itemsize
    if fits and not copy:
        return table
    _core.require_memory(table.size * np.dtype(dtype).itemsize)
    return np.array(table, dtype=dtype, order="C")


def row_bytes(table: Table, like: Table) -> int:
    """About what one row of the table takes once converted."""
    if isinstance(table, RemoteRows):
        return 32  # Its pieces are converted where they are.
    if sparse.issparse(table) and sparse.issparse(like):
        return 12 * table.nnz // table.shape[0] + 8
    return 8 * table.shape[1] + 32  # With what the core keeps for each query.


def pieces(count: int, bytes_each: int, *, progress: bool = False) -> Iterator[slice]:
    """Even slices of `range(count)`, each with a bounded working set."""
    size = max(1, _PIECE_BYTES // bytes_each)
    if progress:
        size = min(size, max(1024, count // 50))
    number = -(-count // size)
    slices = (slice(count * i // number, count * (i + 1) // number) for i in range(number))
    if not progress:
        yield from slices
        return
    with tqdm(total=count, unit="row") as bar:
        for piece in slices:
            yield piece
            bar.update(piece.stop - piece.start)


def bad_row_error(values: Table, name: str, row: int) -> ValueError:
    values = values.data if sparse.issparse(values) else np.asarray(values)
    if np.isnan(values).any():
        return ValueError(f"{name} contains NaN in row {row}.")
    if np.isinf(values).any():
        return ValueError(f"{name} contains infinity in row {row}.")
    return ValueError(
        f"{name} contains a value in row {row} beyond the supported range of "
        f"±{_core.LARGEST_VALUE:g}. Scale the data down."
    )


@contextmanager
def naming_bad_rows(rows: Table, name: str, first: int = 0, *, offset: int = 0) -> Iterator[None]:
    """Turn the core's refusal of a row into a message.

    `rows[0]` is the user's row `first`, and the core's row `offset`.
    """
    try:
        yield
    except _core.BadRow as error:
        row = error.args[0] - offset
        raise bad_row_error(rows[row : row + 1], name, first + row) from None


@contextmanager
def naming(**names: str) -> Iterator[None]:
    """In errors about the pipeline's `X` or `Q`, use the name that the caller knows it by."""
    try:
        yield
    except ValueError as error:
        subject, _, rest = str(error).partition(" ")
        if subject in names:
            error.args = (f"{names[subject]} {rest}",)
        raise


def check_values(table: Table, name: str, first: int = 0) -> None:
    """Refuse what an index would refuse, for rows that no index will see."""
    for piece in pieces(
        table.shape[0], row_bytes(table, table) if sparse.issparse(table) else 8 * table.shape[1]
    ):
        rows = as_rows(table[piece])
        with naming_bad_rows(rows, name, first + piece.start):
            _core.Space(rows, 2.0, False, "").check(1)


def dense_values(X: Any, name: str, *, width: int | None = None) -> Floats:
    """A checked, dense float64 array, for the small inputs that are used whole."""
    table = as_table(X, name, width=width)
    check_values(table, name)
    return np.asarray(table.toarray() if sparse.issparse(table) else table, dtype=np.float64)


def stack(tables: list[Table]) -> Table:
    return sparse.vstack(tables, format="csr") if sparse.issparse(tables[0]) else np.vstack(tables)
