"""A pandas, polars or Arrow frame, or an array of any type, taken apart into columns."""

from __future__ import annotations

import datetime
import re
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy import sparse

from nnklearn._data.columns import column_order
from nnklearn._data.frames.column import Column, exceeds_floats, zone_name
from nnklearn._data.frames.spellings import folded
from nnklearn._data.rows import Table, TableLike, as_table, is_sparse, sparse_rows
from nnklearn._data.vectors import is_vector, library_of, lone_vectors, widened
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Ints

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa
# Up to this many rows are read as Python values, since a library's call on a column costs more.
_FEW_ROWS = 8


def _extension(column: pa.ChunkedArray) -> str:
    """Return the name of an Arrow column's extension type, such as pandas' periods have."""
    dtype = column.type.value_type if hasattr(column.type, "index_type") else column.type
    return getattr(dtype, "extension_name", "")


def _usual_type(dtype: pa.DataType) -> pa.DataType:
    """Return a type with the same values, for a newer type that few of Arrow's functions take."""
    import pyarrow as pa

    if str(dtype).startswith(("decimal32", "decimal64")):
        return pa.decimal128(dtype.precision, dtype.scale)
    others = {"string_view": "large_string", "binary_view": "large_binary", "halffloat": "float32"}
    return pa.type_for_alias(others[str(dtype)]) if str(dtype) in others else dtype


def _from_arrow(column: pa.ChunkedArray) -> Array | ExtensionArray | pa.ChunkedArray:
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(column, pa.Array):  # A record batch has these for its columns.
        column = pa.chunked_array([column])
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if hasattr(column.type, "index_type"):
        dtype = _usual_type(column.type.value_type)
        chunks = [chunk.dictionary.cast(dtype).take(chunk.indices) for chunk in column.chunks]
        column = pa.chunked_array(chunks, dtype)
    elif (dtype := _usual_type(column.type)) != column.type:
        column = column.cast(dtype)
    if _extension(column).startswith("pandas."):
        objects = np.full(len(column), None)  # pandas would give a missing interval some ends.
        objects[np.asarray(column.is_valid())] = column.drop_null().to_pandas().astype(object)
        return objects
    if _extension(column):
        return _from_arrow(column.cast(column.type.storage_type))
    if hasattr(column.type, "value_field"):
        return column
    if str(column.type) == "null":
        return np.fromiter(column.to_pylist(), object, len(column))
    if hasattr(column.type, "tz") or str(column.type).startswith("duration"):
        return column.to_pandas().array
    if str(column.type).startswith("date"):
        return column.to_pandas(date_as_object=False).array
    return pd.arrays.ArrowExtensionArray(column)


def _from_pandas(column: pd.Series) -> Array | ExtensionArray | pa.ChunkedArray:
    values = column.array
    if isinstance(values, pd.arrays.ArrowExtensionArray) and not isinstance(
        column.dtype, pd.StringDtype
    ):
        return _from_arrow(values.__arrow_array__())
    if isinstance(column.dtype, np.dtype | pd.SparseDtype):
        return np.asarray(values)
    return values


def _from_polars(column: pl.Series) -> Array | ExtensionArray | pl.Series:
    dtype = column.dtype
    if hasattr(dtype, "inner"):
        return column
    if dtype.is_nested() or dtype.is_decimal() or str(dtype).endswith("Int128"):
        return np.fromiter(column.to_list(), object, len(column))
    if dtype.is_integer() and column.has_nulls():  # Floats would lose some of its 64 bits.
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if zone := getattr(dtype, "time_zone", None):
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(zone).array
    return column.to_numpy()


def _from_numpy(column: Array) -> Array:
    return column.astype(object) if column.dtype.kind in "UST" else column


class Declared(NamedTuple):
    """What the user's frame said of each column, apart from its values."""

    categorical: list[bool]  # Whether its type declared categories.
    follows_index: list[bool]  # Whether it was a pandas frame's integer index, plus a constant.

    @classmethod
    def nothing(cls, n_columns: int) -> Declared:
        return cls([False] * n_columns, [False] * n_columns)


def _follows(column: Column, index: Array) -> bool:
    if column.letter not in "iu" or index.dtype.kind != "i" or len(index) < 2:
        return False
    # Two rows rule out most columns.
    first, second = column.values[0], column.values[1]
    if first is pd.NA or second is pd.NA or int(second) - int(first) != index[1] - index[0]:
        return False
    return len(pd.unique(column.values - index)) == 1


class Frame:
    """A table as a list of columns. `named` says whether they have names, or only places.

    `source` is the user's frame, or what that `Declared`, or None. `of_records` says that the rows
    were dicts, in which a key that is absent is a missing value.
    """

    def __init__(
        self, columns: list[Column], n_rows: int, named: bool, source: Any, of_records: bool = False
    ) -> None:
        self.columns, self.named, self._source = columns, named, source
        self._of_records = of_records
        self.names: list[Hashable] = [column.name for column in columns]
        self.shape = (n_rows, len(columns))

    @cached_property
    def declared(self) -> Declared:
        if (source := self._source) is None or isinstance(source, Declared):
            return source or Declared.nothing(self.shape[1])
        types = source.schema.types if library_of(source) == "pyarrow" else source.dtypes
        names = ["" if isinstance(dtype, np.dtype) else str(dtype).lower() for dtype in types]
        index = np.asarray(source.index if isinstance(source, pd.DataFrame) else [])
        return Declared(
            [name.startswith(("categor", "enum", "dictionary")) for name in names],
            [_follows(column, index) for column in self.columns],
        )

    @classmethod
    def of(cls, table: Table | Frame) -> Frame:
        """Return an array of any type, or a sparse matrix, as a frame."""
        if isinstance(table, Frame):
            return table
        array = table.toarray() if is_sparse(table) else np.asarray(table)
        if array.ndim < 2 and array.size and array.dtype.kind in "OU":
            raise ValueError(
                "Expected 2D array or a frame, but got a single row or a single column. Reshape "
                "your data: pass one row as frame.iloc[[i]] or as a dict, pass one column as "
                "frame[[name]], and convert a dict of columns to a frame."
            )
        if array.ndim != 2 or not array.size:
            as_table(np.broadcast_to(0.0, array.shape), "X")  # For the usual errors about shapes.
        columns = [Column(place, _from_numpy(values)) for place, values in enumerate(array.T)]
        return cls(columns, len(array), False, None)

    def matched(
        self, names: Sequence[Hashable], named: bool, name: str, optional: Container[int] = ()
    ) -> list[Column]:
        """Return the columns that stand for those `names`.

        One whose place is `optional` may be absent, and so may any key of a record.
        """
        columns = self.columns
        if not (named and self.named) or self.names == names:
            check_width(len(columns), len(names), name)
            return columns
        stored = tuple(map(str, names))
        columns = [c for c in columns if c.name in stored or not is_written_index(c.name)]
        found = tuple(str(column.name) for column in columns)
        spellings = {folded(known): known for known in stored}
        if len(spellings) == len(stored):
            found = tuple(spellings.get(folded(spelled), spelled) for spelled in found)
        given, optional = set(found), range(len(names)) if self._of_records else optional
        absent = [known for at, known in enumerate(stored) if at in optional and known not in given]
        columns = columns + [Column(missing, np.full(self.shape[0], None)) for missing in absent]
        order = column_order((*found, *absent), stored, name)
        return columns if order is None else [columns[at] for at in order]

    def renamed(self, names: Sequence[Hashable]) -> Frame:
        columns = [
            Column(name, column.values) for name, column in zip(names, self.columns, strict=True)
        ]
        return Frame(columns, self.shape[0], True, self._source)

    def take(self, rows: Ints) -> Frame:
        """Return a copy of these rows that keeps no trace of the others."""
        columns = [column.take(rows) for column in self.columns]
        return Frame(columns, len(rows), self.named, self.declared, self._of_records)

    def joined(self, other: Table | Frame) -> Frame:
        """Return these rows and then the other's, which are blank in the columns that it lacks."""
        more = Frame.of(other).matched(self.names, self.named, "X", range(self.shape[1]))
        columns = list(map(Column.joined, self.columns, more))
        return Frame(columns, self.shape[0] + other.shape[0], self.named, self.declared)

    def plain(self) -> State:
        columns = [column.plain() for column in self.columns]
        return {"columns": columns, "named": self.named} | self.declared._asdict()

    @classmethod
    def restored(cls, saved: State) -> Frame:
        columns = [Column.restored(column) for column in saved["columns"]]
        declared = Declared(saved["categorical"], saved["follows_index"])
        return cls(columns, len(columns[0].values), saved["named"], declared)


def is_written_index(name: object) -> bool:
    """Return whether that is what pandas' index is called in a CSV file or an Arrow table."""
    return re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", str(name)) is not None


def check_width(found: int, expected: int, name: str) -> None:
    if found != expected:
        raise ValueError(
            f"{name} has {found} features, but nnklearn is expecting {expected} features as input."
        )


def _pandas_values(X: pd.DataFrame) -> list[list[object]]:
    # A row is twice as quick to take, but it turns integers into floats unless it holds objects.
    if len(X) == 1 and (row := X.iloc[0]).dtype == object:
        return [[value] for value in row.values]
    if X.shape[1] == 1:  # A lone categorical would pass its integers through floats.
        return [X.iloc[:, 0].array.astype(object).tolist()]
    return list(X.to_numpy(object).T.tolist())


def is_records(X: object) -> bool:
    """Return whether X has a dict for each row, as JSON gives it, or is one such dict.

    A dict that has nothing but lists is not taken for a row, since it may as well hold columns.
    """
    if isinstance(X, list | tuple):
        return bool(X) and all(isinstance(row, Mapping) for row in X)
    return isinstance(X, Mapping) and not all(
        is_vector(value) or isinstance(value, Mapping | range) for value in X.values()
    )


def _rows_of(records: Any) -> Sequence[Mapping[Hashable, object]]:
    return [records] if isinstance(records, Mapping) else records


def framed_records(records: Any) -> pd.DataFrame:
    frame = pd.DataFrame(rows := _rows_of(records))
    for name, column in frame.items():
        # A missing value makes floats of integers, which would round those of 64 bits.
        if column.dtype.kind == "f" and exceeds_floats(column.to_numpy()):
            frame[name] = np.fromiter((row.get(name) for row in rows), object, len(rows))
    return frame


def _records(records: Any) -> Frame:
    rows = _rows_of(records)
    if len(rows) <= _FEW_ROWS:
        names = dict.fromkeys(name for row in rows for name in row)
        columns = [Column(name, [row.get(name) for row in rows]) for name in names]
    else:
        columns = [Column(name, _from_pandas(c)) for name, c in framed_records(rows).items()]
    return Frame(columns, len(rows), True, None, of_records=True)


def _frame(X: Any) -> Frame | None:
    library = "pandas" if isinstance(X, pd.DataFrame) else library_of(X)
    if library == "numpy" or isinstance(X, Sequence):
        return None
    shape = getattr(X, "shape", None) if library in ("pandas", "polars", "pyarrow") else None
    if shape is None:
        other = nw.from_native(X, pass_through=True)
        if isinstance(other, nw.LazyFrame):
            raise ValueError("X is a lazy frame. Collect or compute it first.")
        return _frame(other.to_pandas()) if isinstance(other, nw.DataFrame) else None
    if len(shape) != 2:
        return None
    n_rows, n_columns = shape
    if not (n_rows and n_columns):
        as_table(np.empty(X.shape), "X")
    few = n_rows <= _FEW_ROWS
    values: Iterable[object]
    if library == "pandas":
        names = X.columns.tolist()
        values = _pandas_values(X) if few else [_from_pandas(c) for _, c in X.items()]
    elif library == "polars":
        names = X.columns
        values = map(list, zip(*X.rows(), strict=True)) if few else map(_from_polars, X)
    else:
        names = X.column_names
        values = [
            column.to_pylist() if few and not _extension(column) else _from_arrow(column)
            for column in X.columns
        ]
    return Frame(list(map(Column, names, values)), n_rows, True, X)


def _as_array(X: Any) -> Array:
    if np.ma.is_masked(X):
        return np.where(X.mask, np.nan, X.data if X.dtype.kind in "biuf" else X.data.astype(object))
    array = np.asarray(X)
    # NumPy would turn the numbers of a list into text if it held any.
    return np.array(X, object) if array.dtype.kind in "US" and isinstance(X, Sequence) else array


def read(X: TableLike | Frame) -> Table | Frame:
    """Read numbers as a table and anything else as a frame.

    A table of numbers is an array, a sparse matrix or a lone column of vectors.
    """
    if isinstance(X, Frame):
        return X
    if sparse.issparse(X):
        return sparse_rows(as_table(X, "X"))
    if (frame := _records(X) if is_records(X) else _frame(X)) is not None:
        return frame
    array = _as_array(widened(lone_vectors(X, "X")))
    return as_table(array, "X") if array.dtype.kind in "biuf" else Frame.of(array)


def row_labels(X: object) -> Array | None:
    """Return a pandas frame's index, as an array that needs no pandas to open.

    A time with a zone keeps that zone, or is given in UTC if the zone has no name. Either way it
    finds its row in the frame.
    """
    if not isinstance(X, pd.DataFrame):
        return None

    zones: dict[str, datetime.tzinfo] = {}

    def zoned(label: datetime.datetime) -> datetime.datetime:
        if (given := str(label.tzinfo)) not in zones:
            zones[given] = ZoneInfo(name) if (name := zone_name([label])) else datetime.UTC
        own = datetime.datetime.combine(label.date(), label.timetz())
        return own.astimezone(zones[given])

    def plain(label: object) -> object:
        if isinstance(label, tuple):
            return tuple(map(plain, label))
        if label is pd.NaT:
            return np.datetime64("NaT", "us")
        if isinstance(label, datetime.datetime):
            return np.datetime64(label) if label.tzinfo is None else zoned(label)
        known = isinstance(label, str | bytes | Real | np.generic) or type(label) is datetime.date
        return label if known else str(label)

    labels = np.array(X.index)
    return labels if labels.dtype != object else np.fromiter(map(plain, labels), object)
