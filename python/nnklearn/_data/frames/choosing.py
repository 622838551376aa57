"""Which kind of field reads a column."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nnklearn._data.columns import listed
from nnklearn._data.copies import Copies
from nnklearn._data.equal_rows import first_equal_rows
from nnklearn._data.frames.categories import CategoryField, identities, texts_in
from nnklearn._data.frames.column import EXACT_FLOATS, Column
from nnklearn._data.frames.dates import DateField
from nnklearn._data.frames.field import (
    FEW_VALUES,
    Field,
    IgnoredField,
    VectorField,
    codes_of,
    first_value,
    vectors_in,
)
from nnklearn._data.frames.frame import Frame, is_written_index
from nnklearn._data.frames.numbers import NumberField
from nnklearn._data.frames.numerals import DECIMAL_MARKS
from nnklearn._data.frames.spellings import trimmed
from nnklearn._data.frames.text import TextField, is_free_text, is_varied
from nnklearn._util.types import Array, Ints

ColumnKinds: TypeAlias = Mapping[Any, str] | None

SERIAL, ALL_DIFFERENT, BLANK = "a serial number", "no value occurs twice", "every value is missing"
_KINDS = ("number", "date", "category", "text", "vector", "ignore", *DECIMAL_MARKS)
_COUNTED = (
    "row|serial|record|order|invoice|case|ticket|transaction|account|customer|client|user|member"
    "|patient|subject|employee|student|item|product|sample"
)
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|key|pk|rownames|uuid|guid|serial|no\.?|nr\.?)"
    rf"|^(row|#|obs|record|ref|seq|number|id[\W_].*|({_COUNTED})[\W_]?(id|no|num|number)|))\s*$"
    r"|[a-z]I[dD]\s*$"
)
_TIME_NAME = re.compile(
    r"(?i)^t$|(^|[\W_])(seconds|(time|(time)?step|period|minute|hour|day|week|month|quarter|year)s?)"
    r"($|[\W_])"
)
# A serial number is shared by at most so many rows on average, and those must be copies. A few ids
# that were given twice by mistake do not make the column a measurement, so this share is forgiven.
_MOST_ROWS_AN_ID, _MISTAKEN_SHARE = 5, 0.05
# A row counter has at least the first number of values. One that begins later than the rows do has
# at least the second, skips nothing, and does not end in one of these years.
_FEWEST_COUNTED, _FEWEST_COUNTED_ON, _YEARS = 20, 100, range(1900, 2101)
_SAMPLE_STEP = 10  # A counter's usual step, at most, in a sample of rows that kept its index.


def told_kinds(columns: ColumnKinds, names: Sequence[object]) -> list[str | None]:
    """Return the kind that the user has given for each column, or None where none was given."""
    if columns is None:
        return [None] * len(names)
    if not isinstance(columns, Mapping):
        raise ValueError(f"columns must be a dict, such as {{'zip': 'category'}}, not {columns!r}.")
    known, told = set(map(str, names)), {str(name): kind for name, kind in columns.items()}
    if absent := [name for name in columns if str(name) not in known]:
        raise ValueError(
            f"The columns argument names {listed(absent)}, but X has only the columns "
            f"{listed(names)}."
        )
    for name, kind in columns.items():
        if not (isinstance(kind, str) and (kind in _KINDS or "%" in kind)):
            raise ValueError(
                f"columns[{name!r}] must be one of {', '.join(map(repr, _KINDS))}, or a date's "
                f"format such as '%d/%m/%Y', not {kind!r}."
            )
    return [told.get(str(name)) for name in names]


def _is_empty(column: Column) -> bool:
    if column.letter != "O":
        return bool(pd.isna(column.values).all())
    return first_value(column) is None


def _holds_a_mark(column: Column) -> bool:
    """Return whether a column of nothing but placeholders, such as * or no value, has two kinds."""
    if column.letter != "O":
        return False
    texts = zip(texts_in(column), column.distinct().counts(), strict=True)
    return len({trimmed(text) for text, count in texts if count}) > 1


def _told_field(column: Column, told: str, categorical: bool) -> Field | None:
    if told == "category":
        return CategoryField.fitted(column, categorical)
    if told == "text":
        return TextField.fitted(column) or IgnoredField(reason="no word occurs twice")
    if told == "vector":
        raise ValueError(
            f"The columns argument says that column {column.name!r} holds vectors, but it does not."
        )
    if told == "date" or "%" in told:
        return DateField.fitted(column, told)
    return NumberField.fitted(column, told)


def _numbers(column: Column, field: Field) -> Array:
    """Return the first code of each row, which is all that a number has but for its indicators."""
    return np.atleast_2d(codes_of(column, field))[0]


def _holds_hashes(column: Column, field: NumberField) -> bool:
    """Return whether the column repeats whole numbers that are not round and exceed floats."""
    if column.letter not in "iuO" or max(-field.lowest, field.highest) < EXACT_FLOATS:
        return False
    if np.mean(np.abs(numbers := _numbers(column, field)) >= EXACT_FLOATS) < 0.1:
        return False
    values, texts = column.distinct().values, texts_in(column)
    digits = {
        text
        for value, text in zip(values, texts, strict=True)
        if not isinstance(value, float) and text.strip().removeprefix("-").isdecimal()
    }
    return 2 * len(set(texts) - {""}) <= len(numbers) and not all(t.endswith("000") for t in digits)


def _compact_dates(column: Column, field: NumberField) -> DateField | None:
    """Return a field for dates if the column has many whole numbers, all like 20181019."""
    if field.highest < 1900 * 1e4:
        return None
    codes = _numbers(column, field)
    low, high = np.fmin.reduce(codes), np.fmax.reduce(codes)
    for form, unit in ("%Y%m%d", 1e4), ("%Y%m%d%H%M%S", 1e10):
        if 1900 * unit < low and high < 2100 * unit and len(column.sample()) > FEW_VALUES:
            some = [f"{code:.15g}" for code in codes[~np.isnan(codes)][:100]]
            if pd.to_datetime(some, format=form, errors="coerce").notna().all():
                dates = DateField.fitted(column, form)
                # One number that is no date shows the column to hold something else.
                return dates if dates and set(dates.strays) <= set(field.strays) else None
    return None


def _is_mostly_unique(column: Column) -> bool:
    """Return whether the column is text, and most of its rows have a value of their own."""
    if not (isinstance(first_value(column), str) and is_varied(column)):
        return False
    counts = column.distinct().counts()[:-1]
    return bool(2 * np.count_nonzero(counts == 1) > counts.sum())


def _parsed_field(column: Column, categorical: bool) -> Field | None:
    """Return a field for numbers, dates or free text, or None if the column is a category."""
    # A categorical type is believed, unless most rows would then be lost as values that occur once.
    # That happens when a whole frame is made categorical, with its amounts, dates and titles.
    if categorical and not _is_mostly_unique(column):
        return None
    number = None if column.letter == "M" else NumberField.fitted(column, None)
    if number is None:
        dates = DateField.fitted(column, None)
        return dates or (TextField.fitted(column) if is_free_text(column) else None)
    if _holds_hashes(column, number) or (categorical and not (number.mark or number.units)):
        return None
    return _compact_dates(column, number) or number


def field_for(column: Column, told: str | None, categorical: bool) -> Field:
    """Choose the field that reads a column.

    `categorical` says whether its type declares categories.
    """
    if told == "ignore":
        return IgnoredField(reason="as asked")
    if column.letter == "c":
        raise ValueError(
            f"Complex data not supported: column {column.name!r} holds complex numbers."
        )
    if told in (None, "vector") and not categorical and (matrix := vectors_in(column)) is not None:
        # Two numbers in brackets that often repeat are an interval.
        bands = column.matrix is None and matrix.shape[1] == 2 and not told
        if not (bands and len(column.distinct().values) < len(matrix) / 2):
            return (
                VectorField(length=matrix.shape[1]) if matrix.size else IgnoredField(reason=BLANK)
            )
    if _is_empty(column):
        if told not in (None, "category") or not _holds_a_mark(column):
            return IgnoredField(reason=BLANK)
    elif field := (
        _told_field(column, told, categorical) if told else _parsed_field(column, categorical)
    ):
        return field
    category = CategoryField.fitted(column, categorical)
    return category if category.levels else IgnoredField(reason=ALL_DIFFERENT)


def value_numbers(column: Column, field: Field) -> Ints:
    """Give each row a number that it shares with the rows that hold the same value."""
    if column.letter in "iu" and column.values.ndim == 1:  # Floats would lose some of 64 bits.
        return np.asarray(pd.factorize(column.values)[0])
    if field.kind in ("category", "text", "ignore"):
        return identities(column, getattr(field, "typed", False))
    codes = np.atleast_2d(codes_of(column, field))
    if column.letter == "O" and field.kind != "vector":
        # The codes do not tell apart all strays, nor long numerals.
        is_stray = codes[len(codes) - field.n_flags :].any(axis=0)
        if (is_vague := is_stray | (np.abs(codes[0]) >= EXACT_FLOATS)).any():
            return first_equal_rows(np.c_[codes[0], np.where(is_vague, identities(column), -1)])
    codes = codes[: 1 if field.kind == "date" else None]
    if len(codes) == 1:
        return np.asarray(pd.factorize(codes[0] + 0.0)[0])
    return first_equal_rows(codes.T)


def value_matrix(columns: Sequence[tuple[Column, Field]], n_rows: int) -> Array:
    """Return the `value_numbers` of several columns, side by side."""
    # No number exceeds the count of rows, and float32 holds whole numbers up to 2²⁴ exactly.
    numbers = np.empty((n_rows, len(columns)), np.float32 if n_rows <= 2**24 else np.float64)
    for place, (column, field) in enumerate(columns):
        numbers[:, place] = value_numbers(column, field)
    return numbers


def is_named_like_an_id(name: object) -> bool:
    return is_written_index(name) or _ID_NAME.search(str(name)) is not None


def _integers(column: Column) -> Array | None:
    """Return the values of a column that has an integer in every row, typed or written."""
    if column.letter in "iu" and column.values.ndim == 1:
        return None if pd.isna(column.values).any() else np.asarray(column.values)
    with contextlib.suppress(ValueError, OverflowError):
        if column.letter == "O":
            values, places = column.distinct()
            if places.min() >= 0 and all(type(v) in (int, str) for v in values[: places.max() + 1]):
                return np.array(values[: places.max() + 1], object).astype(np.int64)[places]
    return None


def _counts_rows(column: Column, follows_index: bool) -> bool:
    """Return whether the column has a row counter's values: integers that rise, mostly by 1.

    Some rows may have been dropped or repeated, or shuffled along with the frame's index. Floats
    that rise so are left alone, since they are more often the steps of a measurement, and so is a
    column that is named for a time, such as "day", since that is the axis of a series.
    """
    if len(column.values) < _FEWEST_COUNTED or _TIME_NAME.search(str(column.name)):
        return False
    # The first few rows rule out most columns.
    head = _integers(Column(column.name, column.values[:_FEWEST_COUNTED]))
    seen = [] if head is None else list(dict.fromkeys(head.tolist()))
    if not seen or not (follows_index or seen == sorted(seen)):
        return False
    if (integers := _integers(column)) is None:
        return False
    numbers = np.unique(integers) if follows_index else pd.unique(integers)
    steps = np.diff(numbers.astype(np.float64))
    if len(numbers) < _FEWEST_COUNTED or steps.min() <= 0:
        return False
    if np.median(steps) > (_SAMPLE_STEP if follows_index else 1):
        return False
    if 0 <= numbers[0] <= steps.max():
        return True
    is_unbroken = follows_index or steps.max() == 1
    is_long = len(numbers) >= _FEWEST_COUNTED_ON and numbers[0] > 0
    return bool(is_unbroken and is_long) and int(numbers[-1]) not in _YEARS


def may_be_serial(frame: Frame) -> list[bool]:
    """Say for each column whether it is named like an id, or has the values of a row counter."""
    return [
        is_named_like_an_id(column.name) or _counts_rows(column, follows_index)
        for column, follows_index in zip(frame.columns, frame.declared.follows_index, strict=True)
    ]


def serial_places(frame: Frame, fields: Sequence[Field], told: Sequence[str | None]) -> list[int]:
    """Return the places of the columns that only number the rows.

    In a table sorted by its target, such a column would predict everything and nothing.
    """
    candidates = [at for at, may in enumerate(may_be_serial(frame)) if may and not told[at]]
    places = [at for at in candidates if _tells_rows_apart(at, frame.columns, fields)]
    if any(field.kind != "ignore" for at, field in enumerate(fields) if at not in places):
        return places
    # A counter that is all there is to learn from is an axis, such as the step of a series.
    return [at for at in places if is_named_like_an_id(frame.names[at])]


def _tells_rows_apart(place: int, columns: Sequence[Column], fields: Sequence[Field]) -> bool:
    """Return whether a column has no fractions, and tells apart all rows but copies."""
    column, field = columns[place], fields[place]
    if field.kind in ("date", "vector"):
        return False
    if isinstance(field, IgnoredField):
        return field.reason == ALL_DIFFERENT
    if field.kind == "number" and np.nansum(np.abs(np.modf(_numbers(column, field))[0])):
        return False
    own = value_numbers(column, field)
    own = own[present := ~np.asarray(pd.isna(column.values))]
    _, first, inverse = np.unique(own, return_index=True, return_inverse=True)
    if len(first) == len(own):
        return bool(2 * len(own) > len(present))
    used = [pair for pair in zip(columns, fields, strict=True) if pair[1].kind != "ignore"]
    if len(first) * _MOST_ROWS_AN_ID < len(own) or len(used) < 2:
        return False
    copies = Copies(value_matrix(used, len(present))[present]).suspected()
    return bool(np.mean(copies != copies[first][inverse]) <= _MISTAKEN_SHARE)
