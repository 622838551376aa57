"""Two sets of rows, or two frames, as one table whose encoding is blind to a row's set."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nnklearn._data.columns import column_names
from nnklearn._data.frames import ColumnKinds, Frame, Schema, is_raw, read
from nnklearn._data.frames.choosing import BLANK, SERIAL, may_be_serial, told_kinds
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.field import Field, IgnoredField, codes_of, is_blank
from nnklearn._data.rows import (
    Table,
    as_floats,
    as_rows,
    check_values,
    is_sparse,
    stack,
    storage_type,
)
from nnklearn._search.index import Index, RowsLike, columns_of, rows_of
from nnklearn._util.types import Array, Ints, Mask

# A column's commonest categories get an indicator each, and the others share one.
MOST_CATEGORIES = 100
# Sparse rows are made dense if that takes no more values than this, or five for each stored one.
_FEW_VALUES, _DENSE_SHARE = 1 << 22, 0.2


@dataclass(frozen=True, kw_only=True, eq=False)
class PresenceField(Field):
    """Reads only whether a cell is filled, in a column whose values cannot be compared."""

    kind = "presence"

    def describe(self) -> str:
        return "filled or blank"

    def codes(self, column: Column) -> Array:
        if column.letter == "O":
            values, places = column.distinct()
            blank = np.fromiter(map(is_blank, values), bool, len(values))[places]
        else:
            blank = np.asarray(pd.isna(column.values))
        return np.where(blank, np.float32(np.nan), np.float32(0))


class PooledRows:
    """The rows of X and then the reference's, which are gathered only when they are asked for.

    In a row, a category is a set of indicators. A missing value stands at its column's median,
    beside an indicator of it.
    """

    def __init__(self, new: Table, old: Table, schema: Schema, places: Ints) -> None:
        """`new` and `old` hold the schema's codes, but only those that `places` lists."""
        self.sets, self.schema, self.places = (new, old), schema, places
        self.n_from_X, self.n_rows = new.shape[0], new.shape[0] + old.shape[0]
        self._dtype = storage_type(np.result_type(new.dtype, old.dtype))
        self._fills: Array | None = None
        self._incomplete, self._levels = np.arange(0), list[tuple[int, Array]]()
        codes = numbers = self._numbers = np.arange(len(places))
        if schema.fields:
            self._numbers = numbers = np.flatnonzero(~np.isin(schema.kinds, ["category", "ignore"]))
            columns = map(self.codes, numbers.tolist())
            self._fills = np.array([np.median(values[values == values]) for values in columns])
            has_missing = (schema.n_missing[schema.sources] > 0) & (schema.parts == 0)
            self._incomplete = numbers[has_missing[numbers]]
            self._levels = [
                (code, self._indicators(code)) for code in np.flatnonzero(schema.sizes).tolist()
            ]
            spread = (np.full(table.max() + 1, code) for code, table in self._levels)
            codes = np.concatenate([numbers, self._incomplete, *spread])
        # These three describe each coordinate of a row, starting with the user's column behind it.
        self.sources: Ints = schema.sources[places[codes]]
        self.is_missing: Mask = np.zeros(len(codes), bool)
        self.is_missing[len(numbers) :][: len(self._incomplete)] = True
        start = len(numbers) + len(self._incomplete)
        self.is_category: Mask = np.arange(len(codes)) >= start
        for code, table in self._levels:
            if 0 <= (missing := table[schema.sizes[code] - 1]) < MOST_CATEGORIES:
                self.is_missing[start + missing] = True
            start += table.max() + 1

    def codes(self, code: int) -> Array:
        return np.concatenate([as_floats(table[:, [code]])[:, 0] for table in self.sets])

    def _indicators(self, code: int) -> Ints:
        """Map each code of a category to its indicator's place, or to −1 if it does not occur."""
        size = self.schema.sizes[code] + 1
        counts = np.bincount(self.codes(code).astype(np.int64) % size, minlength=size)
        places = np.argsort(np.argsort(-counts, kind="stable"))
        return np.where(counts > 0, np.minimum(places, MOST_CATEGORIES), -1)

    def _gathered(self, rows: Ints) -> Table:
        (new, old), in_X = self.sets, rows < self.n_from_X
        parts = new[rows[in_X]], old[rows[~in_X] - self.n_from_X]
        if is_sparse(new):
            return stack(parts)[np.argsort(np.argsort(~in_X, kind="stable"))]
        out = np.empty((len(rows), new.shape[1]), self._dtype)
        out[in_X], out[~in_X] = parts
        return out

    def rows(self, rows: Ints) -> Table:
        table = self._gathered(rows)
        if self._fills is None:
            return table
        codes, start = np.asarray(table), len(self._numbers) + len(self._incomplete)
        out = np.zeros((len(rows), len(self.sources)), self._dtype)
        numbers = codes[:, self._numbers]
        out[:, : len(self._numbers)] = np.where(np.isnan(numbers), self._fills, numbers)
        out[:, len(self._numbers) : start] = np.isnan(codes[:, self._incomplete])
        for code, places in self._levels:
            out[np.arange(len(rows)), start + places[codes[:, code].astype(np.int64)]] = 1
            start += places.max() + 1
        return out

    def column(self, place: int) -> Array:
        """Return one column of all the pooled rows."""
        if self._fills is None:
            return self.codes(place)
        if place < len(self._numbers):
            return np.nan_to_num(self.codes(self._numbers[place]), nan=self._fills[place])
        place -= len(self._numbers)
        if place < len(self._incomplete):
            return 1.0 * np.isnan(self.codes(self._incomplete[place]))
        place -= len(self._incomplete)
        for code, places in self._levels:
            if place <= places.max():
                return 1.0 * (places[self.codes(code).astype(np.int64)] == place)
            place -= places.max() + 1
        raise IndexError(place)


def _frame_of(X: RowsLike | Frame, name: str) -> Frame:
    if not isinstance(X, Index):
        return Frame.of(read(X))
    frame, names = Frame.of(rows_of(X, name)), columns_of(X)
    return frame.renamed(names) if names else frame


def _watching(schema: Schema, both: Frame, places: list[int]) -> Schema:
    """Have the ignored columns among these read as filled or blank, if they are partly blank."""
    fields, n_missing, presence = list(schema.fields), schema.n_missing.copy(), PresenceField()
    for at in places:
        if isinstance(field := fields[at], IgnoredField) and field.reason != BLANK:
            count = np.isnan(codes_of(both.columns[at], presence)).sum()
            if 0 < count < both.shape[0]:
                fields[at], n_missing[at] = presence, count
    return replace(schema, fields=fields, n_missing=n_missing)


def pooled_frames(new: Frame, old: Frame, columns: ColumnKinds) -> PooledRows:
    if new.shape[1] != old.shape[1] and not (new.named and old.named):
        raise ValueError(f"X has {new.shape[1]} columns, but reference has {old.shape[1]}.")
    if new.named and not old.named:
        old = old.renamed(new.names)
    # Each set may count its rows from 1, so only a set alone shows a serial number for one.
    told: dict[Hashable, str] = dict(columns or {})
    unused: list[int] = []
    if any(may_be_serial(old)):
        own = Schema.fitted(old, np.arange(min(old.shape[0], 20_000)), columns).describe()
        unused = [at for at, summary in enumerate(own) if summary.reason == SERIAL]
        told |= {old.names[at]: "ignore" for at in unused}
    ignored = [at for at, name in enumerate(old.names) if told.get(name) == "ignore"]
    matched = new.matched(old.names, old.named, "X", ignored)
    both = old.joined(Frame(matched, new.shape[0], False, None))
    schema = Schema.fitted(both, columns=told or columns)
    serial = IgnoredField(reason=SERIAL)
    schema = replace(
        schema, fields=[serial if at in unused else field for at, field in enumerate(schema.fields)]
    )
    # A column that the user ignores is not watched, nor is a serial number that X comes without.
    asked = told_kinds(columns, old.names)
    watched = [
        at
        for at in range(len(schema.fields))
        if asked[at] != "ignore" and (at not in unused or matched[at] in new.columns)
    ]
    schema = _watching(schema, both, watched)
    if not np.any(schema.kinds != "ignore"):
        raise ValueError(f"No column of the tables can be used:\n{schema.describe()}")
    codes = schema.codes(both)
    return PooledRows(
        codes[old.shape[0] :], codes[: old.shape[0]], schema, np.arange(codes.shape[1])
    )


def pooled(
    X: RowsLike | Frame, reference: RowsLike | Frame, columns: ColumnKinds = None
) -> PooledRows:
    if is_raw(X, columns) or is_raw(reference):
        return pooled_frames(_frame_of(X, "X"), _frame_of(reference, "reference"), columns)
    old = rows_of(reference, "reference")
    names, width = columns_of(reference) or column_names(X), old.shape[1]
    new, places = rows_of(X, "X", width=width, columns=names), np.arange(width)
    check_values(old, "reference")
    check_values(new, "X")
    like = new if is_sparse(new) else old
    sets = [as_rows(table, like=like) for table in (new, old)]
    if is_sparse(like):
        rows = stack(sets)
        if rows.shape[0] * width <= max(_FEW_VALUES, rows.nnz / _DENSE_SHARE):  # type: ignore[attr-defined]
            sets = [as_floats(table) for table in sets]
        else:
            places = np.union1d(rows.indices, [0])  # type: ignore[attr-defined]
            sets = [table[:, places] for table in sets]
    return PooledRows(sets[0], sets[1], Schema.of_numbers(names or range(width)), places)
