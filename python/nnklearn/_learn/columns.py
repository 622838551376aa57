"""The columns of a frame or an array, read whatever their types, and turned into numbers."""

import contextlib
import datetime
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from nnklearn._data.rows import Table, TableLike, as_table, is_sparse, sparse_rows
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

LARGEST = 1e100  # Sums of squares of such values still fit a float64.
_DAY = 86_400
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|rownames))$|[a-z]I[dD]$|^Unnamed: \d+$")
_MOST_NUMERALS = 64  # Text with more distinct numbers than this is taken for measurements.
_FEW_LEVELS = 12  # Among more categories than this, one that occurs once is taken for a name.
_DATE_PARTS = 5  # The instant, and its time of day and day of the week, month and year.


class Kind(IntEnum):
    NUMBER = 0
    DATE = 1
    CATEGORY = 2
    IGNORED = 3


class ColumnTypeError(ValueError, TypeError):
    """Of both kinds, since scikit-learn expects either of a value that is no number."""


class Column(NamedTuple):
    """Numbers, seconds since 1970 (UTC), or places in `levels`; NaN where a value is missing."""

    name: object
    kind: Kind
    values: Array
    levels: Sequence[str] = ()
    free_text: bool = False  # The user has not declared these to be categories.


def _is_missing(value: object) -> bool:
    same = value == value  # False for NaN and NaT, and no boolean for pandas' NA.
    return value is None or not (same is True or same is np.True_)


def _as_text(value: object) -> str:
    """The same text for 1, 1.0 and True, since a gap turns a column of one into the other."""
    if isinstance(value, Real | np.bool_):
        return str(int(value)) if float(value).is_integer() else repr(float(value))  # type: ignore[arg-type]
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _seconds(values: Array) -> Floats:
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(values / np.timedelta64(1, "s"), np.float64)


def _as_number(value: object) -> tuple[Kind, float] | None:
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return Kind.DATE, value.timestamp()
    if isinstance(value, datetime.date | np.datetime64):
        return Kind.DATE, float(_seconds(np.array(value, "datetime64[us]")))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return Kind.NUMBER, float(_seconds(np.array(value, "timedelta64[us]")))
    if isinstance(value, datetime.time):
        return Kind.NUMBER, 3600.0 * value.hour + 60 * value.minute + value.second
    if isinstance(value, Real | Decimal | np.bool_):
        return Kind.NUMBER, float(value)
    return None


def _refused(name: object, what: str) -> ColumnTypeError:
    return ColumnTypeError(
        f"Column {name!r} holds {what}, but each value of the argument must be a string, a date, "
        "a boolean or a real number. Drop the column, or spread it over several."
    )


def _object_column(name: object, values: Array, categorical: bool) -> Column:
    items = values.tolist()
    try:
        distinct = [value for value in dict.fromkeys(items) if not _is_missing(value)]
    except TypeError:
        raise _refused(name, "lists or other containers") from None
    numbers = [None if categorical else _as_number(value) for value in distinct]
    kinds = {number[0] if number else Kind.CATEGORY for number in numbers}
    levels: list[str] = []
    if len(kinds) < 2 and Kind.CATEGORY not in kinds:
        kind = kinds.pop() if kinds else Kind.NUMBER
        found = {value: n[1] for value, n in zip(distinct, numbers, strict=True) if n}
    else:
        for value, number in zip(distinct, numbers, strict=True):
            if not (categorical or number or isinstance(value, str | bytes)):
                raise _refused(name, f"a {type(value).__name__}")
        texts = [_as_text(value) for value in distinct]
        kind, levels = Kind.CATEGORY, sorted(set(texts))
        places = {level: float(place) for place, level in enumerate(levels)}
        found = {value: places[text] for value, text in zip(distinct, texts, strict=True)}
    values = np.fromiter(map(found.get, items, itertools.repeat(np.nan)), np.float64, len(items))
    return Column(name, kind, values, levels, not categorical)


def _column(name: object, values: Array, categorical: bool = False) -> Column:
    kind = values.dtype.kind
    if values.ndim > 1 or kind == "V":
        raise _refused(name, "lists or other containers")
    if kind in "Mm" and not categorical:
        return Column(name, Kind.DATE if kind == "M" else Kind.NUMBER, _seconds(values))
    if kind in "biuf" and not categorical:
        exact = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        return Column(name, Kind.NUMBER, values.astype(exact, copy=False))
    if kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    return _object_column(name, values, categorical)


def _frame(X: Any) -> "nw.DataFrame[Any] | None":
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Collect or compute it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def row_labels(X: object) -> Array | None:
    """A pandas frame's index, as an array that needs no pandas to open."""
    frame = _frame(X)
    if frame is None or (index := nw.maybe_get_index(frame)) is None:
        return None

    def plain(label: object) -> object:
        if isinstance(label, tuple):
            return tuple(map(plain, label))
        if isinstance(label, datetime.datetime):
            return np.datetime64(label.replace(tzinfo=None) - (label.utcoffset() or no_time))
        known = isinstance(label, str | bytes | Real | np.generic) or type(label) is datetime.date
        return label if known else str(label)

    labels, no_time = np.array(index), datetime.timedelta()
    return labels if labels.dtype != object else np.fromiter(map(plain, labels), object)


def _as_array(X: Any) -> Array:
    if np.ma.is_masked(X):
        return np.where(X.mask, np.nan, X.data if X.dtype.kind in "biuf" else X.data.astype(object))
    array = np.asarray(X)
    # NumPy would turn the numbers of a list into text if it held any.
    return np.array(X, object) if array.dtype.kind in "US" and isinstance(X, Sequence) else array


def read_columns(X: object) -> list[Column]:
    """The columns of a pandas or polars frame, or of a dense array of any type."""
    if (frame := _frame(X)) is not None:
        shape: tuple[int, ...] = frame.shape
        columns = [
            _column(one.name, one.to_numpy(), one.dtype in (nw.Categorical, nw.Enum))
            for one in frame.iter_columns()
        ]
    else:
        array = _as_array(X)
        shape = array.shape
        columns = [_column(*one) for one in enumerate(array.T)] if array.ndim == 2 else []
    as_table(np.broadcast_to(0.0, shape), "X")  # For the usual errors about shapes.
    return columns


def read(X: TableLike) -> Table | list[Column]:
    """An array or sparse matrix of numbers as it is, and anything else as its columns."""
    if sparse.issparse(X):
        return sparse_rows(as_table(X, "X"))
    if _frame(X) is None and (X := _as_array(X)).dtype.kind in "biuf":
        return as_table(X, "X")
    return read_columns(X)


def _parsed(column: Column, kind: Kind) -> Floats:
    """A column of text as numbers or as dates. A blank is a gap."""
    texts = [level.strip() for level in column.levels]
    if kind == Kind.NUMBER:
        values = np.array([float(text or "nan") for text in texts])
    elif bad := [text for text in texts if text and not _ISO_DATE.fullmatch(text)]:
        raise ValueError(f"{bad[0]!r} is no date")
    else:
        values = _seconds(np.array(texts, "datetime64[us]"))
    return _looked_up(column, values, np.nan)


def _looked_up(column: Column, of_levels: Floats, of_missing: float) -> Floats:
    places = np.nan_to_num(column.values, nan=len(of_levels)).astype(np.int64)
    return np.append(of_levels, of_missing)[places]


def _kind_for(column: Column) -> Kind:
    values = column.values
    if np.isnan(values).all():
        return Kind.IGNORED
    if column.kind == Kind.CATEGORY:
        for kind in (Kind.DATE, Kind.NUMBER) if column.free_text else ():
            with contextlib.suppress(ValueError):
                _parsed(column, kind)
                if len(column.levels) > (1 if kind == Kind.DATE else _MOST_NUMERALS):
                    return kind
    # In a table sorted by its target, a serial number would predict everything and nothing.
    elif column.kind == Kind.NUMBER and _ID_NAME.search(str(column.name)):
        whole = np.array_equal(values, np.round(values))
        return Kind.IGNORED if whole and len(np.unique(values)) == len(values) else Kind.NUMBER
    return column.kind


def _date_parts(seconds: Floats) -> list[Floats]:
    gap = 0 * seconds  # NaN where the date is missing.
    days = np.floor(np.nan_to_num(seconds) / _DAY).astype(np.int64)
    dates = days.astype("datetime64[D]")
    of_month, of_year = ((dates - dates.astype(f"datetime64[{u}]")).astype(int) for u in "MY")
    return [seconds, seconds % _DAY, (days + 3) % 7 + gap, of_month + gap, of_year + gap]


def _check_range(table: Table, names: Sequence[object], sources: Ints) -> None:
    values = table.data[:, None] if is_sparse(table) else np.asarray(table)
    for piece in pieces(len(values), 8 * max(1, values.shape[1])):
        if (bad := np.abs(values[piece]) > np.float64(LARGEST)).any():
            row, column = np.argwhere(bad)[0] + (piece.start, 0)
            what = "infinity" if np.isinf(values[row, column]) else f"a value beyond ±{LARGEST:g}"
            if is_sparse(table):
                row, column = np.searchsorted(table.indptr, row, "right") - 1, table.indices[row]
            raise ValueError(f"Column {names[sources[column]]!r} contains {what} in row {row}.")


@dataclass(frozen=True)
class Encoder:
    """Turns a table into *codes*: a matrix of numbers, in which NaN is a missing number.

    A category's code is its place in its column's `levels`. The next code is for a missing
    category, and −1 for one that is not listed. A date has five codes.
    """

    kinds: Array
    levels: dict[int, list[str]]

    @classmethod
    def fitted(cls, table: Table | list[Column], rows: Ints) -> "Encoder":
        """From those rows alone."""
        if not isinstance(table, list):
            return cls(np.zeros(table.shape[1], np.int8), {})
        kinds, levels = [], {}
        for place, column in enumerate(table):
            column = column._replace(values=column.values[rows])
            if column.kind == Kind.CATEGORY:
                present = ~np.isnan(column.values)
                used, counts = np.unique(column.values[present], return_counts=True)
                texts = [column.levels[int(one)] for one in used]
                values = np.where(present, np.searchsorted(used, column.values), np.nan)
                column = column._replace(values=values, levels=texts)
            kinds.append(_kind_for(column))
            if kinds[-1] == Kind.CATEGORY:
                least = 2 if len(texts) > _FEW_LEVELS else 1
                levels[place] = [text for text, n in zip(texts, counts, strict=True) if n >= least]
        return cls(np.array(kinds, np.int8), levels)

    @property
    def sources(self) -> Ints:
        """The user's column behind each column of codes."""
        widths = np.where(self.kinds == Kind.DATE, _DATE_PARTS, 1)
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def sizes(self) -> Ints:
        """For each column of codes, how many categories it has; 0 for numbers."""
        sizes = np.zeros(len(self.kinds), np.int64)
        sizes[list(self.levels)] = [len(levels) + 1 for levels in self.levels.values()]
        return sizes[self.sources]

    def _encoded(self, place: int, column: Column) -> list[Array]:
        kind, values = Kind(self.kinds[place]), column.values
        if kind == Kind.IGNORED:
            return [np.zeros(len(values), np.float32)]
        if kind == Kind.CATEGORY:
            if column.kind != Kind.CATEGORY:
                column = _object_column(column.name, values, categorical=True)
            known = {level: code for code, level in enumerate(self.levels[place])}
            codes = np.array([known.get(level, -1) for level in column.levels], np.float64)
            return [_looked_up(column, codes, len(known))]
        if column.kind != kind and not np.isnan(values).all():
            held = f"Column {column.name!r} held {kind.name.lower()}s at fit"
            if column.kind != Kind.CATEGORY:
                raise ValueError(f"{held}, and now holds {column.kind.name.lower()}s.")
            try:
                values = _parsed(column, kind)
            except ValueError as error:
                raise ValueError(f"{held}, and now holds other text: {error}.") from None
        return _date_parts(values.astype(np.float64)) if kind == Kind.DATE else [values]

    def codes(self, table: Table | list[Column]) -> Table:
        if not isinstance(table, list) and self.kinds.any():
            table = read_columns(table.toarray() if is_sparse(table) else table)
        names: Sequence[object] = range(len(self.kinds))
        if isinstance(table, list):
            names = [column.name for column in table]
            table = np.array([code for one in enumerate(table) for code in self._encoded(*one)]).T
        _check_range(table, names, self.sources)
        return table
