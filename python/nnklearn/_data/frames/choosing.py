"""Which kind of field reads a column."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from nnklearn._data.columns import listed
from nnklearn._data.frames.categories import CategoryField, identities
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.dates import DateField
from nnklearn._data.frames.field import Field, IgnoredField, VectorField, first_value, vectors_in
from nnklearn._data.frames.numbers import MARKS, NumberField
from nnklearn._data.frames.text import TextField, is_free_text
from nnklearn._util.types import Ints

ColumnKinds: TypeAlias = Mapping[Any, str] | None

SERIAL, ALL_DIFFERENT, BLANK = "a serial number", "no value occurs twice", "every value is missing"
_KINDS = ("number", "date", "category", "text", "vector", "ignore", *MARKS)
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|key|rownames|uuid|guid|serial|no\.?|nr\.?)"
    r"|^(row|#|(row|serial|record|order|invoice|case)[\W_]?(id|num|number)|))\s*$"
    r"|[a-z]I[dD]\s*$|^Unnamed: \d+$|^__index_level_\d+__$"
)
# A repeated id is still a serial number if the rows that share it are copies, up to this many.
_MOST_COPIES = 5


def told_kinds(columns: ColumnKinds, names: Sequence[object]) -> list[str | None]:
    """What the user has said of each column."""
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


def _loses_bits(column: Column, field: NumberField) -> bool:
    """Whether the column has whole numbers so large that floats would confuse them: codes."""
    if column.letter not in "iuO" or not (np.abs(codes := codes_of(column, field)) >= 2**53).any():
        return False
    known = ~np.isnan(codes)
    return (
        len(np.unique(codes[known])) < len(np.unique(identities(column)[known])) <= known.sum() / 2
    )


def field_for(column: Column, told: str | None, categorical: bool) -> Field:
    """`categorical` says whether the column's type declares it so."""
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
    if told and (field := _told_field(column, told)):
        return field
    if not categorical:
        number = None if column.letter == "M" else NumberField.fitted(column, None)
        if number is not None and _loses_bits(column, number):
            return CategoryField.fitted(column)
        if field := number or DateField.fitted(column, None):
            return field
        if is_free_text(column) and (field := TextField.fitted(column)):
            return field
    category = CategoryField.fitted(column)
    return category if category.levels else IgnoredField(reason=ALL_DIFFERENT)


def value_numbers(column: Column, field: Field) -> Ints:
    """A number for each row, which rows share if they hold the same value."""
    if column.letter in "iu":  # Floats would lose some of their 64 bits.
        return np.asarray(pd.factorize(column.values)[0])
    if field.kind in ("category", "text", "ignore"):
        return identities(column)
    codes = np.atleast_2d(codes_of(column, field))[: 1 if field.kind == "date" else None]
    if len(codes) == 1:
        return np.asarray(pd.factorize(codes[0] + 0.0)[0])
    rows = np.ascontiguousarray(np.where(np.isnan(codes), np.nan, codes + 0.0).T)
    return np.asarray(pd.factorize(np.array([row.tobytes() for row in rows], object))[0])


def codes_of(column: Column, field: Field) -> Any:
    """The fit reads every column, and the codes that usually follow need not read it again."""
    if column.fitted_codes is None or column.fitted_codes[0] is not field:
        column.fitted_codes = field, field.codes(column)
    return column.fitted_codes[1]


def is_named_like_an_id(name: object) -> bool:
    return _ID_NAME.search(str(name)) is not None


def is_serial(place: int, columns: Sequence[Column], fields: Sequence[Field]) -> bool:
    """Whether a column is named like an id, and tells apart all rows but copies.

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
    others = [pair for pair in zip(columns, fields, strict=True) if pair[1].kind != "ignore"]
    if len(first) * _MOST_COPIES < len(own) or len(others) < 2:
        return False
    # A few ids that were given twice by mistake do not make the column a measurement.
    differs = np.zeros(len(own), bool)
    for pair in others:
        values = value_numbers(*pair)[present]
        differs |= values != values[first][inverse]
    return bool(differs.mean() <= 0.05)
