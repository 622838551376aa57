"""How the imputer turns a frame into a matrix with missing values, and writes it back."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from nnklearn._data.frames import Frame, Schema
from nnklearn._data.frames.choosing import BLANK
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.dates import DateField
from nnklearn._data.frames.field import Field, is_blank
from nnklearn._data.frames.numbers import NumberField
from nnklearn._data.frames.spellings import trimmed
from nnklearn._data.frames.writing import blank_column, column_at, filled, frame_like
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints, Mask

# A column helps to fill the others through at most so many predictors: its commonest categories, or
# directions of its text or vector.
_MOST_PREDICTORS = 12
_MOST_EXAMPLES = 4096

# The *form* of a number or a date says how a cell holds it. The first entry that fits counts.
_FORMS: list[tuple[str, type | tuple[type, ...]]] = [
    ("text", str),
    ("bool", (bool, np.bool_)),
    ("duration", (datetime.timedelta, np.timedelta64)),
    ("integer", Integral),
    ("decimal", Decimal),
    ("time", datetime.time),
    ("instant", (datetime.datetime, np.datetime64, pd.Period)),
    ("day", datetime.date),
    ("float", object),
]
_FORM_OF_LETTER = {"b": "bool", "m": "duration", "i": "integer", "u": "integer", "M": "instant"}
# Cells of these forms are filled with one of the fitted column's own, and so are dates as integers.
_BY_EXAMPLE = ("text", "decimal", "time", "day")


def _form(column: Column) -> str | None:
    """Return the form of the column's cells, or None if it has none to tell by."""
    if column.letter != "O":
        is_void = column.letter == "f" and pd.isna(column.values).all()
        return None if is_void else _FORM_OF_LETTER.get(column.letter, "float")
    cells = [value for value in column.sample() if not is_blank(value)] or [
        value for value in column.distinct().values if isinstance(value, str)
    ]
    forms = {
        next(form for form, types in _FORMS if issubclass(kind, types))
        for kind in set(map(type, cells))
    }
    if len(forms) > 1:  # Among other objects, a text is a stray.
        forms.discard("text")
    return "float" if len(forms) > 1 else next(iter(forms), None)


def _examples(column: Column, values: Floats) -> tuple[Floats, list[object]]:
    """Return evenly ranked values of a column, in order, and a cell that holds each."""
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[np.unique(values[rows], return_index=True)[1]]
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_EXAMPLES)).round().astype(int)]
    return values[rows], Column(column.name, column.values[rows]).objects().tolist()


def _has_value(column: Column) -> Mask:
    """Say for each row whether its cell is other than missing or a placeholder."""
    if column.letter != "O":
        return ~np.asarray(pd.isna(column.values))
    if column.matrix is not None:
        return np.asarray(~np.isnan(column.matrix).all(axis=1))
    values, places = column.distinct()
    return ~np.fromiter(map(is_blank, values), bool, len(values))[places]


def dates_of(field: DateField, instants: Floats) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(np.round(instants * 1e6).astype(np.int64).astype("M8[us]"))
    zone = field.named_zone
    return dates if zone is None else dates.tz_localize("UTC").tz_convert(zone)


def _dates_like(column: Column, dates: pd.DatetimeIndex) -> Sequence[object]:
    """Return the dates in the column's own zone, or as periods if it holds those."""
    cell = next((value for value in column.sample() if not is_blank(value)), None)
    if isinstance(cell, pd.Period):
        return dates.tz_localize(None).to_period(cell.freq).tolist()
    if (zone := getattr(cell, "tzinfo", None)) is not None:
        on_its_clock = {"ambiguous": np.zeros(len(dates), bool), "nonexistent": "shift_forward"}
        dates = dates.tz_convert(zone) if dates.tz else dates.tz_localize(zone, **on_its_clock)
    return dates.to_pydatetime().tolist()


@saved_as("frame layout", "schema", "projections", "levels", "forms", "examples")
@dataclass(frozen=True)
class FrameLayout:
    """Where each column of a frame lies in the matrix.

    Each column has a span of the matrix. Its value is the span's first entry: a number, an instant
    or a category's code. The rest of a category's span is its indicators.
    """

    schema: Schema
    # These matrices give a column's predictors, from a category's code or from a vector's values.
    projections: dict[int, Floats]
    levels: dict[int, list[object]]  # Each category as it was given.
    forms: dict[int, str | None]  # The form of each column of numbers or dates.
    examples: dict[int, tuple[Floats, list[object]]]  # As `_examples` gives them.

    @classmethod
    def fitted(cls, schema: Schema, frame: Frame, missing_value: float) -> "FrameLayout":
        codes = np.asarray(schema.codes(frame))
        layout = cls(schema, {}, {}, {}, {})
        for at, (field, column) in enumerate(zip(schema.fields, frame.columns, strict=True)):
            own = codes[:, schema.starts[at]]
            if field.kind == "category":
                layout._add_category(at, field, column, own.astype(np.int64))
            elif field.kind == "vector" and field.width > _MOST_PREDICTORS:
                shape = field.width, _MOST_PREDICTORS
                layout.projections[at] = np.random.default_rng(0).normal(size=shape)
            elif field.kind in ("number", "date"):
                layout.forms[at] = form = _form(column)
                if form in _BY_EXAMPLE or (form, field.kind) == ("integer", "date"):
                    values = layout._values(at, column, own, missing_value)
                    layout.examples[at] = _examples(column, values)
        return layout

    def _add_category(self, at: int, field: Field, column: Column, codes: Ints) -> None:
        used, first, counts = np.unique(codes, return_index=True, return_counts=True)
        listed = (used >= 0) & (used < field.size - 1)
        # A category's first cell may be a slip, which is not worth repeating.
        cells = zip(column.objects()[first[listed]], getattr(field, "levels", ()), strict=True)
        self.levels[at] = [
            level if type(cell) is str and trimmed(cell) != level else cell for cell, level in cells
        ]
        common = used[listed][np.argsort(-counts[listed], kind="stable")]
        table = 1.0 * (np.arange(field.size + 1)[:, None] == common[:_MOST_PREDICTORS])
        table[field.size - 1] = np.nan
        self.projections[at] = table

    @property
    def is_empty(self) -> Mask:
        return np.array([getattr(field, "reason", "") == BLANK for field in self.schema.fields])

    @cached_property
    def is_filled(self) -> Mask:
        return np.array(
            [field.kind in ("number", "date", "category") for field in self.schema.fields]
        )

    def _values(self, at: int, column: Column, codes: Array, missing_value: float) -> Floats:
        """Return a column's values, given its first codes, as `matrices` describes them."""
        field, values = self.schema.fields[at], codes.astype(np.float64)
        if field.kind == "category":
            values[codes == field.size - 1] = np.nan
        elif getattr(field, "reason", "") == BLANK:
            values = np.where(self._unread(column), np.inf, np.nan)
        elif column.letter == "O" and self.is_filled[at] and (is_nan := np.isnan(values)).any():
            values[is_nan & self._unread(column)] = np.inf
        if isinstance(field, NumberField):
            values[(values == field.lowest) | (values == field.highest)] = np.inf
            values[codes == missing_value] = np.nan
        return values

    def _unread(self, column: Column) -> Mask:
        """Say for each row whether its cell is to be kept, should it give no number or date."""
        return _has_value(column)

    def matrices(
        self, frame: Frame, missing_value: float, warn: bool
    ) -> tuple[Floats, Ints, Floats]:
        """Return the predictors, the column that owns each of them, and each column's values.

        A missing value is NaN. A cell that is not missing, but cannot help to fill another in its
        column, is −1 for a category that was not listed at fit, and otherwise infinite.
        """
        schema, parts = self.schema, []
        codes = np.asarray(schema.codes(frame, warn=warn))
        values = np.empty((len(codes), len(schema.fields)))
        for at, (field, column) in enumerate(
            zip(schema.fields, schema.matched(frame), strict=True)
        ):
            own = codes[:, schema.starts[at] : schema.starts[at + 1]].astype(np.float64)
            values[:, at] = self._values(at, column, own[:, 0], missing_value)
            if field.kind == "category":
                own = self.projections[at][own[:, 0].astype(np.int64)]
            elif field.kind == "number":
                own[own[:, 0] == missing_value, 0] = np.nan
            elif at in self.projections:
                own = np.einsum("ij,jk->ik", own, self.projections[at])
            parts.append(own[:, : 0 if field.kind == "ignore" else _MOST_PREDICTORS])
        owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        return np.hstack(parts), owners, values

    def written(
        self, X: Any, frame: Frame, values: Floats, missing: Mask, kept: Mask, flagged: Mask
    ) -> Any:
        """Write a frame like `X`: the `kept` columns, filled from `values`, and then indicators."""
        source = X if frame.named else np.asarray(X, object)
        places, columns = {id(column): at for at, column in enumerate(frame.columns)}, []
        is_empty, is_filled = self.is_empty, self.is_filled
        for at, column in enumerate(self.schema.matched(frame)):
            if not kept[at]:
                continue
            place, rows = places.get(id(column)), np.flatnonzero(missing[:, at])
            if is_empty[at] and len(rows) == len(values):
                columns.append(np.zeros(len(values)))
            elif place is None and not is_filled[at]:
                columns.append(np.full(len(values), np.nan))
            else:
                given = blank_column(source) if place is None else column_at(source, place)
                if is_empty[at] and len(rows):
                    given = filled(given, rows, [0.0] * len(rows))
                elif is_filled[at]:
                    given = self._column(at, column, given, rows, values[:, at])
                columns.append(given)
        names = list(self.schema.names)
        flags = [f"missingindicator_{names[at]}" for at in np.flatnonzero(flagged)]
        names = [name for name, is_kept in zip(names, kept, strict=True) if is_kept]
        return frame_like(source, names + flags, columns + list(1.0 * missing[:, flagged].T))

    def _column(self, at: int, column: Column, given: Any, rows: Ints, values: Floats) -> Any:
        """Return the `given` column with these rows filled, and every other cell as it was."""
        field, rows = self.schema.fields[at], rows[~np.isnan(values[rows])]
        if not len(rows):
            return given
        if field.kind != "category":
            return filled(given, rows, self._cells(at, column, values[rows]))
        levels = self._levels(at, field, column, given)
        return filled(given, rows, [levels[int(code)] for code in values[rows]])

    def _cells(self, at: int, column: Column, values: Floats) -> Sequence[object]:
        """Write numbers or dates in the column's form, or else in that of the column at fit."""
        field, fitted_form = self.schema.fields[at], self.forms[at]
        form = _form(column) or fitted_form
        if form == fitted_form and at in self.examples:
            known, cells = self.examples[at]
            return [cells[place] for place in np.searchsorted((known[1:] + known[:-1]) / 2, values)]
        if isinstance(field, DateField):
            dates = dates_of(field, values)
            if form in ("integer", "float"):
                has_time = field.formats and "%H" in field.formats[0]
                return list(map(int, dates.strftime("%Y%m%d%H%M%S" if has_time else "%Y%m%d")))
            if form == "text":
                return [date.isoformat() for date in dates]
            return dates.date.tolist() if form == "day" else _dates_like(column, dates)
        if form == "duration":
            return [datetime.timedelta(seconds=value) for value in values.tolist()]
        if "bool" in (form, fitted_form):
            numbers = (values > 0.5).astype(bool if form in ("bool", "text") else int).tolist()
        else:
            numbers = (
                list(map(round, values.tolist())) if fitted_form == "integer" else values.tolist()
            )
        if form == "text":
            return [
                str(number).replace(".", getattr(field, "mark", "") or ".") for number in numbers
            ]
        return numbers

    def _levels(self, at: int, field: Field, column: Column, given: Any) -> list[object]:
        """Return each category as this column holds it, or else as the column at fit held it."""
        levels = list(self.levels[at])
        is_categorical = isinstance(getattr(given, "dtype", None), pd.CategoricalDtype)
        own = given.dtype.categories.tolist() if is_categorical else column.distinct().values
        for value, code in zip(own, field.codes(Column(column.name, own)).tolist(), strict=True):
            if 0 <= code < len(levels) and (is_categorical or type(value) is not str):
                levels[int(code)] = value
        return levels
