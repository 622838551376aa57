"""The schema of a table: its columns' names and fields."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtrc

from nnklearn._data.frames.categories import UNLISTED
from nnklearn._data.frames.choosing import (
    ALL_DIFFERENT,
    BLANK,
    SERIAL,
    ColumnKinds,
    field_for,
    serial_places,
    told_kinds,
    value_matrix,
)
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.description import Columns, ColumnSummary
from nnklearn._data.frames.field import Field, IgnoredField, codes_of
from nnklearn._data.frames.frame import Frame, check_width, read
from nnklearn._data.frames.numbers import LARGEST, NumberField
from nnklearn._data.rows import Table, TableLike, is_sparse
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints, Mask

_NUMBER = NumberField()
_MANY_ROWS = 100_000
# A column is not reported as blank if its share of missing values at fit would give as many of
# them this often.
_BY_CHANCE = 1e-3


def _count_missing(table: Table, rows: Ints | None) -> Ints:
    if is_sparse(table):
        taken = table if rows is None else table[rows]
        return np.bincount(taken.indices[np.isnan(taken.data)], minlength=table.shape[1])
    counts = np.zeros(table.shape[1], np.int64)
    for piece in pieces(table.shape[0] if rows is None else len(rows), 8 * table.shape[1]):
        counts += np.isnan(np.asarray(table[piece if rows is None else rows[piece]])).sum(axis=0)
    return counts


def _blank_and_unseen(field: Field, codes: Array) -> tuple[Mask, Mask]:
    first = codes if codes.ndim == 1 else codes[0]
    if field.size:
        return first == field.size - 1, first == UNLISTED
    if field.n_flags:
        is_stray = codes[-field.n_flags :].sum(axis=0) > 0
        return np.isnan(first) & ~is_stray, is_stray
    return np.isnan(first), first == (0 if field.kind == "text" else np.nan)


def _shown(column: Column) -> Array:
    values = column.simple()
    if values.ndim == 2:
        return np.full(len(values), f"<{values.shape[1]} values>", object)
    return values.copy() if isinstance(values, np.ndarray) else column.objects()


@dataclass(frozen=True, eq=False)
class Schema:
    """Turns a table into *codes*: a matrix of numbers, in which NaN is a missing number.

    Each column gives as many codes as its field is wide. An ignored one gives a zero.
    """

    names: Sequence[Hashable]
    named: bool  # If not, the names are places, and columns are matched by position.
    fields: Sequence[Field]  # Empty for an array of numbers, which is its own codes.
    n_rows: int  # This and the next two were counted at fit. It is 0 if it is not known.
    n_missing: Ints
    unseen: Ints  # Rows with an unlisted category, a stray, or no known word.

    @classmethod
    def fitted(
        cls, table: Table | Frame, rows: Ints | None = None, columns: ColumnKinds = None
    ) -> Schema:
        """Choose a field for each column, from these rows alone and the user's `columns=`."""
        if rows is not None and np.array_equal(rows, np.arange(table.shape[0])):
            rows = None
        n_rows = table.shape[0] if rows is None else len(rows)
        if not isinstance(table, Frame) and not any(told_kinds(columns, range(table.shape[1]))):
            missing = _count_missing(table, rows)
            return cls(range(table.shape[1]), False, (), n_rows, missing, np.zeros_like(missing))
        frame = Frame.of(table)
        if not frame.columns:
            raise ValueError("X has no columns, and at least 1 is required.")
        told = told_kinds(columns, frame.names)
        frame = frame if rows is None else frame.take(rows)
        fields = list(map(field_for, frame.columns, told, frame.declared.categorical))
        serial = serial_places(frame, fields, told)
        counts = np.zeros((2, len(fields)), np.int64)
        for at, column in enumerate(frame.columns):
            if at in serial:
                fields[at] = IgnoredField(reason=SERIAL)
            masks = _blank_and_unseen(fields[at], codes_of(column, fields[at]))
            counts[:, at] = [np.count_nonzero(mask) for mask in masks]
            if getattr(fields[at], "reason", "") == BLANK:
                counts[0, at] = n_rows
        return cls(frame.names, frame.named, fields, n_rows, *counts)

    @classmethod
    def of_numbers(cls, names: Sequence[Hashable]) -> Schema:
        """Return the schema of rows that are their own codes.

        A `range` of names stands for none.
        """
        none = np.zeros(len(names), np.int64)
        return cls(names, not isinstance(names, range), (), 0, none, none)

    @property
    def every_field(self) -> Sequence[Field]:
        return self.fields or [_NUMBER] * len(self.names)

    @cached_property
    def starts(self) -> Ints:
        """Each column's first code, and then the number of codes."""
        return np.cumsum([0, *(field.width for field in self.every_field)])

    @cached_property
    def sources(self) -> Ints:
        """The user's column behind each code."""
        return np.repeat(np.arange(len(self.names)), np.diff(self.starts))

    @property
    def parts(self) -> Ints:
        """Each code's place among those of its column."""
        return np.arange(self.starts[-1]) - self.starts[self.sources]

    @property
    def sizes(self) -> Ints:
        """For each code, how many categories it has with the missing one; 0 for numbers."""
        return np.array([field.size for field in self.every_field], np.int64)[self.sources]

    @property
    def kinds(self) -> Array:
        """The kind of the column behind each code. The indicator of a stray is a "number"."""
        kinds = np.array([field.kind for field in self.every_field])[self.sources]
        if not self.fields:
            return kinds
        n_own = np.array([field.width - field.n_flags for field in self.fields])
        return np.where(self.parts < n_own[self.sources], kinds, "number")

    @cached_property
    def _ignored(self) -> set[int]:
        return {at for at, field in enumerate(self.fields) if field.kind == "ignore"}

    def matched(self, table: Table | Frame, name: str = "X") -> list[Column]:
        """Return the table's columns in the schema's order.

        Those that are ignored may be absent.
        """
        if not isinstance(table, Frame):
            check_width(table.shape[1], len(self.names), name)
        return Frame.of(table).matched(self.names, self.named, name, self._ignored)

    def codes(self, table: Table | Frame, *, warn: bool = False, name: str = "X") -> Table:
        """Read a table.

        `warn` names the columns that are mostly blank or unseen, and were not at fit.
        """
        if isinstance(table, Frame) or self.fields:
            columns = self.matched(table, name)
            table = self._joined_codes(columns, table.shape[0])
        else:
            check_width(table.shape[1], len(self.names), name)
        values = table.data if is_sparse(table) else np.asarray(table)
        low, high = (
            float(extreme.reduce(values, None)) if values.size else 0
            for extreme in (np.fmin, np.fmax)
        )
        if low < -LARGEST or high > LARGEST:
            table = self._without_infinities(table)
            self._check_range(table)
        if warn and self.n_rows and (self.fields or (values.size and np.isnan(values.min()))):
            self._warn_of_losses(table)
        return table

    def _joined_codes(self, columns: list[Column], n_rows: int) -> Array:
        parts = [codes.ravel() for codes in map(codes_of, columns, self.every_field)]
        if n_rows < _MANY_ROWS:
            return np.concatenate(parts).reshape(-1, n_rows).T
        # Each part is let go once it is copied, so that a large table is never held twice.
        codes = np.empty((self.starts[-1], n_rows), np.result_type(*{part.dtype for part in parts}))
        for at in reversed(range(len(parts))):
            codes[self.starts[at] : self.starts[at + 1]] = parts.pop().reshape(-1, n_rows)
            columns[at].fitted_codes = None
        return codes.T

    def _without_infinities(self, codes: Table) -> Table:
        """Put an extreme value in place of each infinity in a column of numbers."""
        if not self.fields:
            return codes
        finite = np.asarray(codes, np.float64)  # These codes are the schema's own, not the user's.
        for start, field in zip(self.starts, self.fields, strict=False):
            if isinstance(field, NumberField):
                own = finite[:, start]
                own[own == -np.inf], own[own == np.inf] = field.lowest, field.highest
        return finite

    def _check_range(self, codes: Table) -> None:
        values = codes.data[:, None] if is_sparse(codes) else np.asarray(codes)
        for piece in pieces(len(values), 8 * values.shape[1]):
            if (bad := np.abs(values[piece]) > np.float64(LARGEST)).any():
                row, code = np.argwhere(bad)[0] + (piece.start, 0)
                what = "infinity" if np.isinf(values[row, code]) else f"a value beyond ±{LARGEST:g}"
                if is_sparse(codes):
                    row, code = np.searchsorted(codes.indptr, row, "right") - 1, codes.indices[row]
                name = self.names[self.sources[code]]
                raise ValueError(f"Column {name!r} contains {what} in row {row}.")

    @cached_property
    def _lost_codes(self) -> Floats:
        """For each column, the two values of its first code that mean blank or unseen, or NaN."""
        by_kind = {"text": (0, np.nan)}
        return np.array(
            [
                (field.size - 1, UNLISTED)
                if field.size
                else by_kind.get(field.kind, (np.nan, np.nan))
                for field in self.fields
            ]
        ).T

    def _warn_of_losses(self, codes: Table) -> None:
        n_rows = codes.shape[0]
        if self.fields:
            first, (blank, unseen) = np.asarray(codes)[:, self.starts[:-1]], self._lost_codes
            is_lost = (first != first) | (first == blank) | (first == unseen)
            if not np.count_nonzero(is_lost):
                return
            lost = is_lost.sum(axis=0)
        else:
            lost = _count_missing(codes, None)
        if 2 * lost.max() <= n_rows:
            return
        usual = (self.n_missing + self.unseen) / self.n_rows
        unusual = bdtrc(np.maximum(lost - 1, 0), n_rows, usual) < _BY_CHANCE
        unusual &= lost > np.maximum(0.5, 2 * usual) * n_rows
        said = [
            f"{self.names[at]!r} ({lost[at] / n_rows:.0%} of rows, against {usual[at]:.0%} at fit)"
            for at in np.flatnonzero(unusual).tolist()
        ]
        if said:
            more = f", and {len(said) - 20} more" if said[20:] else ""
            message = (
                "These columns are mostly blank or hold values unseen at fit, far more often "
                "than in the training rows"
            )
            warnings.warn(f"{message}: {', '.join(said[:20])}{more}.", UserWarning, stacklevel=4)

    def value_numbers(self, table: Table | Frame) -> Array:
        """Give each cell a number that it shares with the equal cells of its column.

        This is the form in which `first_equal_rows` compares a frame. A column of names is kept,
        although models ignore it, since it tells rows apart. Other ignored columns are left out.
        """
        kept = [
            (column, field)
            for column, field in zip(self.matched(table), self.every_field, strict=True)
            if not isinstance(field, IgnoredField) or field.reason == ALL_DIFFERENT
        ]
        return value_matrix(kept, table.shape[0])

    def shown(self, table: Table | Frame) -> list[Array]:
        """Return each column's values as the user gave them, as plain data."""
        return [_shown(column) for column in self.matched(table)]

    def describe(self, used: Ints | None = None) -> Columns:
        """Say how each column is read.

        `used` lists the codes that a model kept, if it dropped some.
        """
        widths = np.diff(self.starts)
        kept = widths if used is None else np.bincount(self.sources[used], minlength=len(widths))
        summaries = []
        for at, (name, field) in enumerate(zip(self.names, self.every_field, strict=True)):
            parsed, reason = field.describe(), ""
            if field.kind == "ignore":
                parsed, reason = "", parsed
            elif kept[at] < widths[at]:
                part = f"{widths[at] - kept[at]} of its {widths[at]} parts are " * bool(kept[at])
                reason = f"{part}cut by the cap on columns, as others say more of the target"
            summaries.append(
                ColumnSummary(
                    name=name,
                    kind=field.kind,
                    parsed=parsed,
                    gaps=int(self.n_missing[at]),
                    reason=reason,
                )
            )
        return Columns(summaries=tuple(summaries))


def describe_columns(X: TableLike, *, columns: ColumnKinds = None) -> Columns:
    """Report how nnklearn reads each column of a table.

    Every function and estimator that accepts a frame with text, categories or dates reads it in
    this way. Use this function to check those guesses before you fit.

    Parameters
    ----------
    X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
        A pandas, polars or Arrow frame, or an array of any dtype.
    columns : dict, default=None
        Overrides how some columns are read, as in `{"zip": "category"}`. The kinds are "number",
        "date", "category", "text", "vector" and "ignore". To settle how text is parsed as well,
        give "decimal point", "decimal comma" or the format of a date, such as "%d/%m/%Y".

    Returns
    -------
    Columns
        For each column, this holds its name and kind, how many of its values are missing, how it
        was parsed, and the reason if it is ignored.

    Examples
    --------
    >>> import pandas as pd
    >>> from nnklearn import describe_columns
    >>> describe_columns(pd.DataFrame({"id": [1, 2], "paid": ["$1,234.50", "n/a"]}))
    column  kind    gaps  notes
    id      ignore     0  a serial number
    paid    number     1  from text, decimal point, in $
    """
    return Schema.fitted(read(X), columns=columns).describe()
