"""Vectors as a matrix: a column that holds one in each row, or an array of a type that NumPy lacks.

A missing vector is a row of NaN.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nnklearn._util.types import Array, Mask

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa


def library_of(X: object) -> str:
    return type(X).__module__.partition(".")[0]


def widened(X: Any) -> Any:
    """Turn an array or tensor of bfloat16, or a list of those, into float32, which is exact.

    Anything else stays as it is.
    """
    if isinstance(X, list | tuple):
        return list(map(widened, X)) if X and widened(X[0]) is not X[0] else X
    dtype = getattr(X, "dtype", None)
    if dtype is None or getattr(dtype, "kind", "V") != "V" or "bfloat16" not in str(dtype):
        return X
    return X.detach().float() if hasattr(X, "detach") else np.asarray(X).astype(np.float32)


def _matrix(flat: Array, lengths: Array, present: Mask, what: str) -> Array:
    """Build a matrix from the values of the vectors present, end to end, and their lengths."""
    if len(lengths) and lengths.min() != lengths.max():
        odd = np.flatnonzero(present)[[0, int(np.argmax(lengths != lengths[0]))]]
        raise ValueError(
            f"{what} holds vectors of different lengths, as in rows {odd[0]} and {odd[1]}."
        )
    if flat.dtype.kind not in "biuf":
        try:
            flat = flat.astype(np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{what} holds lists of something other than numbers.") from None
    rows = flat.reshape(len(lengths), int(lengths[0]) if len(lengths) else 0)
    if present.all():
        return rows
    whole = np.full((len(present), rows.shape[1]), np.nan, np.result_type(rows, np.float32))
    whole[present] = rows
    return whole


def _from_arrow(column: pa.ChunkedArray, what: str) -> Array | None:
    import pyarrow.compute as pc

    column = column.cast(getattr(column.type, "storage_type", column.type))  # A tensor has one.
    if not hasattr(column.type, "value_field"):
        return None
    present = np.asarray(column.is_valid())
    lengths = np.asarray(pc.list_value_length(column).drop_null())
    flat = pc.list_flatten(column)
    if hasattr(flat.type, "value_field"):  # A grid in each row is read line by line.
        return _from_objects(column.to_pylist(), what)
    return _matrix(np.asarray(flat), lengths, present, what)


def _from_polars(column: pl.Series, what: str) -> Array | None:
    if not hasattr(column.dtype, "inner"):
        return None
    present, kept = column.is_not_null().to_numpy(), column.drop_nulls()
    if hasattr(column.dtype, "size"):
        rows = kept.to_numpy()
        return _matrix(rows.ravel(), np.full(len(rows), np.prod(rows.shape[1:])), present, what)
    if hasattr(column.dtype.inner, "inner"):
        return _from_objects(column.to_list(), what)
    lengths = kept.list.len().to_numpy()
    flat = kept.filter(kept.list.len() > 0).explode().to_numpy()
    return _matrix(flat, lengths, present, what)


def written_vector(value: object) -> object:
    """Parse a vector that a CSV file holds as text, such as "[0.1, 0.2]".

    Other values stay as they are.
    """
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(ValueError):
            return np.array(value.strip("[] ").replace(",", " ").split(), np.float64)
    return value


def is_vector(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _from_objects(values: list[object] | Array, what: str) -> Array | None:
    if not any(map(is_vector, values)):
        return None
    values = [written_vector(value) for value in values]
    present = np.fromiter(map(is_vector, values), bool)
    if not all(pd.isna(values[row]) is True for row in np.flatnonzero(~present)):
        raise ValueError(f"{what} holds both vectors and single values.")
    try:
        vectors = [np.asarray(widened(values[row])).ravel() for row in np.flatnonzero(present)]
    except ValueError:
        raise ValueError(f"{what} holds lists of lists that differ in length.") from None
    return _matrix(
        np.concatenate(vectors), np.array([len(vector) for vector in vectors]), present, what
    )


def as_matrix(column: Any, what: str) -> Array | None:
    """Return a column's vectors as a matrix, or None if it has none. `what` names it in errors."""
    if isinstance(column, pd.Series):
        column = column.array
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        column = column.__arrow_array__()
    if library_of(column) == "pyarrow":
        return _from_arrow(column, what)
    if library_of(column) == "polars":
        return _from_polars(column, what)
    if isinstance(column, list):
        return _from_objects(column, what)
    return _from_objects(np.asarray(column), what) if str(column.dtype) == "object" else None


def lone_vectors(X: Any, name: str) -> Any:
    """Turn a column of vectors, or a frame of only that, into a matrix.

    Anything else stays as it is.
    """
    column, library = X, library_of(X)
    if library not in ("pandas", "polars", "pyarrow", "numpy"):
        return X
    shape = getattr(X, "shape", (0,) if hasattr(X, "type") else ())
    if shape[1:] == (1,) and library != "numpy":
        column = X.iloc[:, 0] if library == "pandas" else X[:, 0] if library == "polars" else X[0]
    elif len(shape) != 1:
        return X
    matrix = as_matrix(column, name)
    return X if matrix is None else matrix
