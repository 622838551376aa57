"""New columns for a user's frame, in the frame's own library."""

import contextlib
import re
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from nnklearn._data.frames.column import EXACT_FLOATS
from nnklearn._data.vectors import library_of
from nnklearn._util.types import Array, Ints


def column_at(X: Any, place: int) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, place]
    return X.column(place) if library_of(X) == "pyarrow" else X[:, place]


def blank_column(X: Any) -> Any:
    """Return a column of missing values that is as long as X, in X's library."""
    if library_of(X) == "pyarrow":
        import pyarrow as pa

        return pa.nulls(len(X))
    if library_of(X) == "polars":
        return type(X[:, 0])([None] * len(X))
    blank = np.full(len(X), None)
    return pd.Series(blank, X.index, object) if isinstance(X, pd.DataFrame) else blank


def _type_name(column: Any) -> str:
    dtype = column.type if library_of(column) == "pyarrow" else column.dtype
    return str(dtype).lower().removeprefix("sparse[")


def _objects(values: Sequence[object]) -> Array:
    return np.fromiter(values, object, len(values))


def _filled_pandas(column: pd.Series, rows: Ints, values: Sequence[object]) -> pd.Series:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        new = [value for value in dict.fromkeys(values) if value not in dtype.categories]
        column = column.cat.add_categories(new)
    # A column with no value has the type float or object only for want of a better one.
    has_type = column.notna().any() or not (isinstance(dtype, np.dtype) and dtype.kind in "fO")
    if has_type or (dtype.kind == "f" and isinstance(values[0], float)):
        with contextlib.suppress(ValueError, TypeError, OverflowError, NotImplementedError):
            array = column.array.copy()
            array[rows] = pd.Series(_objects(values), dtype=object).astype(column.dtype).array
            result = pd.Series(array, column.index, column.dtype)
            # pandas holds booleans as objects only while some are missing.
            is_boolean = pd.api.types.infer_dtype(result) == "boolean"
            return result.infer_objects() if is_boolean else result
    objects = _objects(list(column))
    objects[rows] = _objects(values)
    result = pd.Series(objects, column.index, object)
    if isinstance(dtype, pd.SparseDtype):  # Its cells cannot be set.
        return result.astype(dtype)
    return result if has_type else result.infer_objects()


def _filled_in_its_type(column: Any, rows: Ints, values: Sequence[object]) -> Any:
    """Fill a polars or Arrow column within its library, so that no other cell is converted."""
    order = np.arange(len(column))
    order[rows] = len(column) + np.arange(len(rows))
    if library_of(column) == "polars":
        more = type(column)(column.name, values).cast(column.dtype)
        return column.clone().append(more).gather(order)
    import pyarrow as pa

    dtype = column.type
    if "extension<pandas." in str(dtype):  # Only pandas can write its periods and intervals.
        return pa.array(_filled_pandas(column.to_pandas(), rows, values))
    if pa.types.is_dictionary(dtype):
        more = pa.array(values).dictionary_encode().cast(dtype)
    else:
        more = pa.array(values).cast(dtype, safe=not pa.types.is_temporal(dtype))
    return pa.concat_arrays([*getattr(column, "chunks", [column]), more]).take(order)


def filled(column: Any, rows: Ints, values: Sequence[Any]) -> Any:
    """Copy a column with these values in these rows, keeping its type if that can hold them.

    Numbers are rounded for a column of integers.
    """
    type_name = _type_name(column)
    if re.match(r"u?int\d", type_name):
        values = [round(value) if isinstance(value, float) else value for value in values]
    if isinstance(column, pd.Series):
        return _filled_pandas(column, rows, values)
    if isinstance(column, np.ndarray):
        objects = column.astype(object)
        objects[rows] = _objects(values)
        return objects
    with contextlib.suppress(Exception):  # Each library has its own errors for a wrong type.
        if type_name != "null":
            return _filled_in_its_type(column, rows, values)
    in_arrow = library_of(column) == "pyarrow"
    listed = column.to_pylist() if in_arrow else column.to_list()
    for row, value in zip(rows, values, strict=True):
        listed[row] = value
    kinds = set(map(type, listed)) - {type(None)}
    if len(kinds) > 1 and str in kinds:  # A column has one type, and text can hold any value.
        listed = [value if value is None else str(value) for value in listed]
    if not in_arrow:
        return type(column)(listed, strict=False)
    import pyarrow as pa

    with contextlib.suppress(pa.ArrowException):  # Arrow cannot take rows of some newer types.
        return pa.array(listed, column.type)
    return pa.array(listed)


def floats_if_exact(table: Array) -> Array:
    """Return an array of objects as floats, if it holds only numbers that those leave unchanged."""
    if all(
        isinstance(value, float | np.float32 | np.float16)
        or (isinstance(value, Integral | np.bool_) and abs(int(value)) <= EXACT_FLOATS)
        or value is None
        for value in table.flat
    ):
        return table.astype(np.float64)
    return table


def frame_like(X: Any, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
    """Build a frame of X's library from its columns, NumPy arrays and pandas' date arrays."""
    if isinstance(X, pd.DataFrame):
        # Objects stay in their series, since pandas would guess a new type for an array of them.
        arrays = (c.array if isinstance(c, pd.Series) and c.dtype != object else c for c in columns)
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
