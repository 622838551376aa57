"""Which kind of field reads a column."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nnklearn._data.columns import listed
from nnklearn._data.copies import Copies
from nnklearn._data.equal_rows import first_equal_rows
from nnklearn._data.frames.categories import CategoryField, identities, texts_in
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.dates import DateField
from nnklearn._data.frames.field import (
    FEW_VALUES,
    Field,
    IgnoredField,
    VectorField,
    first_value,
    vectors_in,
)
from nnklearn._data.frames.frame import is_written_index
from nnklearn._data.frames.numbers import DECIMAL_MARKS, NumberField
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
# A serial number is shared by at most so many rows on average, and those must be copies. A few ids
# that were given twice by mistake do not make the column a measurement, so this share is forgiven.
_MOST_ROWS_AN_ID, _MISTAKEN_SHARE = 5, 0.05


def told_kinds(columns: ColumnKinds, names: Sequence[object]) -> list[str | None]:
    """Return the kind that the user has given for each column, or None where none was given."""
    if columns is None:
        return [None] * len(names)
    if not isinstance(columns, Mapping):
        raise ValueError(f"columns must be a dict, such as {{'zip': 'category'}}, not {columns!r}.")
    known, told = set(map(str, names)), {str(name): kind for name, kind in columns.items()}
    if absent := [name for name in columns if str(name) not in known]:
        raise ValueError(f"columns names {listed(absent)}, but X has only {listed(names)}.")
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


def _told_field(column: Column, told: str) -> Field | None:
    if told == "category":
        return CategoryField.fitted(column)
    if told == "text":
        return TextField.fitted(column) or IgnoredField(reason="no word occurs twice")
    if told == "vector":
        raise ValueError(f"Column {column.name!r} was said to hold vectors, but does not.")
    if told == "date" or "%" in told:
        return DateField.fitted(column, told)
    return NumberField.fitted(column, told)


def _holds_hashes(column: Column, field: NumberField) -> bool:
    """Return whether the column repeats whole numbers that are not round and exceed floats."""
    if column.letter not in "iuO":
        return False
    sizes = np.abs(codes_of(column, field))
    if np.mean((sizes >= 2**53) & (sizes <= 2**64)) < 0.1:
        return False
    texts = set(texts_in(column)) - {""}
    return 2 * len(texts) <= len(sizes) and not all(text.endswith("000") for text in texts)


def _compact_dates(column: Column, field: NumberField) -> DateField | None:
    """Return a field for dates if the column has many whole numbers, all like 20181019."""
    codes = codes_of(column, field)
    low, high = np.fmin.reduce(codes), np.fmax.reduce(codes)
    for form, unit in ("%Y%m%d", 1e4), ("%Y%m%d%H%M%S", 1e10):
        if 1900 * unit < low and high < 2100 * unit and len(column.sample()) > FEW_VALUES:
            some = [f"{code:.15g}" for code in codes[~np.isnan(codes)][:100]]
            if pd.to_datetime(some, format=form, errors="coerce").notna().all():
                return DateField.fitted(column, form)
    return None


def _parsed_field(column: Column, categorical: bool) -> Field | None:
    """Return a field for numbers, dates or free text, or None if the column is a category."""
    # Whole frames are made categorical to save memory, with their amounts, dates and titles.
    if categorical and not (isinstance(first_value(column), str) and is_varied(column)):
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
        raise ValueError(f"Complex data not supported, in column {column.name!r}.")
    if told in (None, "vector") and not categorical and (matrix := vectors_in(column)) is not None:
        # Two numbers in brackets that often repeat are an interval.
        bands = column.matrix is None and matrix.shape[1] == 2 and not told
        if not (bands and len(column.distinct().values) < len(matrix) / 2):
            return (
                VectorField(length=matrix.shape[1]) if matrix.size else IgnoredField(reason=BLANK)
            )
    if _is_empty(column):
        return IgnoredField(reason=BLANK)
    if field := _told_field(column, told) if told else _parsed_field(column, categorical):
        return field
    category = CategoryField.fitted(column)
    return category if category.levels else IgnoredField(reason=ALL_DIFFERENT)


def value_numbers(column: Column, field: Field) -> Ints:
    """Give each row a number that it shares with the rows that hold the same value."""
    if column.letter in "iu":  # Floats would lose some of their 64 bits.
        return np.asarray(pd.factorize(column.values)[0])
    if field.kind in ("category", "text", "ignore"):
        return identities(column)
    codes = np.atleast_2d(codes_of(column, field))[: 1 if field.kind == "date" else None]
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


def codes_of(column: Column, field: Field) -> Array:
    """Return a column's codes, and keep them for the call that usually follows a fit."""
    if column.fitted_codes is None or column.fitted_codes[0] is not field:
        column.fitted_codes = field, field.codes(column)
    return column.fitted_codes[1]


def is_named_like_an_id(name: object) -> bool:
    return is_written_index(name) or _ID_NAME.search(str(name)) is not None


def is_serial(place: int, columns: Sequence[Column], fields: Sequence[Field]) -> bool:
    """Return whether a column is named like an id, and tells apart all rows but copies.

    In a table sorted by its target, such a column would predict everything and nothing.
    """
    column, field = columns[place], fields[place]
    if field.kind in ("date", "vector") or not is_named_like_an_id(column.name):
        return False
    if isinstance(field, IgnoredField):
        return field.reason == ALL_DIFFERENT
    if field.kind == "number" and np.nansum(codes_of(column, field) % 1):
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
