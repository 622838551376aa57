"""New columns for a user's frame, in the frame's own library."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nnklearn._data.vectors import library_of
from nnklearn._util.types import Array, Ints


def column_at(X: Any, place: int) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, place]
    return X.column(place) if library_of(X) == "pyarrow" else X[:, place]


def _filled_pandas(column: pd.Series, rows: Ints, values: Sequence[object]) -> pd.Series:
    objects, dtype = np.array(column.astype(object)), column.dtype
    objects[rows] = np.fromiter(values, object, len(values))
    if isinstance(dtype, pd.CategoricalDtype):
        new = [value for value in dict.fromkeys(values) if value not in dtype.categories]
        dtype = pd.CategoricalDtype([*dtype.categories, *new], dtype.ordered) if new else dtype
    filled = pd.Series(objects, column.index, object)
    with contextlib.suppress(ValueError, TypeError):
        return (
            filled.astype(dtype)
            if column.notna().any() or dtype.kind != "f"
            else filled.infer_objects()
        )
    return filled


def filled(column: Any, rows: Ints, values: Sequence[object]) -> Any:
    """Copy a column with these values in these rows, keeping its type if that can hold them."""
    if isinstance(column, pd.Series):
        return _filled_pandas(column, rows, values)
    in_arrow = library_of(column) == "pyarrow"
    listed = column.to_pylist() if in_arrow else list(column)
    for row, value in zip(rows, values, strict=True):
        listed[row] = value
    if isinstance(column, np.ndarray):
        return np.fromiter(listed, object, len(listed))
    if in_arrow:
        import pyarrow as pa
    make: Callable[..., object] = (
        pa.array if in_arrow else lambda values, dtype=None: type(column)(values, dtype=dtype)
    )
    kinds = set(map(type, listed)) - {type(None)}
    if len(kinds) > 1 and str in kinds:  # A column has one type, and text can hold any value.
        return make([str(value) for value in listed])
    with contextlib.suppress(Exception):  # Each library has its own errors for a wrong type.
        if (
            not (in_arrow and pa.types.is_null(column.type))
            and str(getattr(column, "dtype", "")) != "Null"
        ):
            return make(listed, column.type if in_arrow else column.dtype)
    return make(listed)


def frame_like(X: Any, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
    """Build a frame of X's library from its columns, NumPy arrays and pandas' date arrays."""
    if isinstance(X, pd.DataFrame):
        arrays = (column.array if isinstance(column, pd.Series) else column for column in columns)
        frame = pd.DataFrame(dict(enumerate(arrays)), X.index)
        return frame.set_axis(X.columns if list(X.columns) == names else names, axis=1)
    if library_of(X) in ("polars", "pyarrow"):
        plain = [_plain(column) for column in columns]
        named = dict(zip(map(str, names), plain, strict=True))
        return X.from_pydict(named) if library_of(X) == "pyarrow" else type(X)(named)
    table: Array = np.empty((len(X), len(columns)), object)
    for place, column in enumerate(columns):
        table[:, place] = np.asarray(column, object)
    return table


def _plain(column: Any) -> Any:
    if library_of(column) != "pandas":
        return column
    return np.asarray(column) if column.tz is None else column.to_pydatetime().tolist()
