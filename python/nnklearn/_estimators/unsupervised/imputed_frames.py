"""How the imputer turns a frame into a matrix with missing values, and writes it back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nnklearn._data.frames import Frame, Schema
from nnklearn._data.frames.choosing import BLANK
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.dates import DateField
from nnklearn._data.frames.field import Field
from nnklearn._data.frames.writing import column_at, filled, frame_like
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints, Mask

# A column helps to fill the others through at most so many predictors: its commonest categories, or
# directions of its text or vector.
_MOST_PREDICTORS = 12


@saved_as("frame layout", "schema", "projections", "levels", "types")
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
    types: dict[int, str]  # "bool" or "duration", for numbers that are written as those.

    @classmethod
    def fitted(cls, schema: Schema, frame: Frame) -> "FrameLayout":
        codes, projections, levels, types = np.asarray(schema.codes(frame)), {}, {}, {}
        for at, (field, column) in enumerate(zip(schema.fields, frame.columns, strict=True)):
            if field.kind == "category":
                own = codes[:, schema.starts[at]].astype(np.int64)
                used, first, counts = np.unique(own, return_index=True, return_counts=True)
                listed = (used >= 0) & (used < field.size - 1)
                levels[at] = column.objects()[first[listed]].tolist()
                common = used[listed][np.argsort(-counts[listed], kind="stable")]
                table = 1.0 * (np.arange(field.size + 1)[:, None] == common[:_MOST_PREDICTORS])
                table[field.size - 1] = np.nan
                projections[at] = table
            elif field.kind == "vector" and field.width > _MOST_PREDICTORS:
                shape = field.width, _MOST_PREDICTORS
                projections[at] = np.random.default_rng(0).normal(size=shape)
            elif field.kind == "number" and column.letter in "bmO":
                kinds = {type(value).__name__ for value in column.objects()} - {"NoneType"}
                if kinds in ({"bool"}, {"timedelta"}):
                    types[at] = "bool" if kinds == {"bool"} else "duration"
        return cls(schema, projections, levels, types)

    @property
    def is_empty(self) -> Mask:
        return np.array([getattr(field, "reason", "") == BLANK for field in self.schema.fields])

    @property
    def is_filled(self) -> Mask:
        return np.array(
            [field.kind in ("number", "date", "category") for field in self.schema.fields]
        )

    def matrices(self, codes: Array, missing_value: float) -> tuple[Floats, Ints, Floats]:
        """Return the predictors, the column that owns each of them, and each column's values.

        A missing value is NaN. A category that was not listed at fit is −1, and is not missing.
        """
        schema, parts = self.schema, []
        values = codes[:, schema.starts[:-1]].astype(np.float64)
        for at, field in enumerate(schema.fields):
            own = codes[:, schema.starts[at] : schema.starts[at + 1]].astype(np.float64)
            if field.kind == "category":
                values[own[:, 0] == field.size - 1, at] = np.nan
                own = self.projections[at][own[:, 0].astype(np.int64)]
            elif field.kind == "number":
                values[own[:, 0] == missing_value, at] = own[own == missing_value] = np.nan
            elif at in self.projections:
                own = np.einsum("ij,jk->ik", own, self.projections[at])
            parts.append(own[:, : 0 if field.kind == "ignore" else _MOST_PREDICTORS])
        values[:, self.is_empty] = np.nan
        owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        return np.hstack(parts), owners, values

    def written(
        self, X: Any, frame: Frame, values: Floats, missing: Mask, kept: Mask, flagged: Mask
    ) -> Any:
        """Write a frame like `X`: the `kept` columns, filled from `values`, and then indicators."""
        source = X if frame.named else np.asarray(X, object)
        places, columns = {id(column): at for at, column in enumerate(frame.columns)}, []
        for at, column in enumerate(self.schema.matched(frame)):
            if not kept[at]:
                continue
            if self.is_empty[at] or id(column) not in places:
                columns.append(np.full(len(values), 0.0 if self.is_empty[at] else np.nan))
            else:
                given = column_at(source, places[id(column)])
                rows = np.flatnonzero(missing[:, at] & self.is_filled[at])
                columns.append(self._column(at, column, given, rows, values[:, at]))
        names = list(self.schema.names)
        flags = [f"missingindicator_{names[at]}" for at in np.flatnonzero(flagged)]
        names = [name for name, is_kept in zip(names, kept, strict=True) if is_kept]
        return frame_like(source, names + flags, columns + list(1.0 * missing[:, flagged].T))

    def _column(self, at: int, column: Column, given: Any, rows: Ints, values: Floats) -> Any:
        field = self.schema.fields[at]
        if field.kind == "category":
            levels = self._levels(at, field, column, given) if len(rows) else []
            return (
                filled(given, rows, [levels[int(code)] for code in values[rows]])
                if levels
                else given
            )
        if not self.is_filled[at]:
            return given
        typed = column.letter == "O" and any(
            type(value) is str for value in column.distinct().values
        )
        if not (typed or len(rows)):
            return given
        if isinstance(field, DateField):
            dates = pd.DatetimeIndex(np.round(values * 1e6).astype(np.int64).astype("M8[us]"))
            zone = field.named_zone
            return (dates if zone is None else dates.tz_localize("UTC").tz_convert(zone)).array
        if self.types.get(at) == "duration":
            return np.round(values * 1e6).astype(np.int64).astype("m8[us]")
        if self.types.get(at) == "bool":
            return values > 0.5
        return values.astype(
            np.float32 if str(getattr(given, "dtype", "")).lower() == "float32" else float
        )

    def _levels(self, at: int, field: Field, column: Column, given: Any) -> list[object]:
        """Return each category as this column holds it, or else as the column at fit held it."""
        levels = list(self.levels[at])
        is_categorical = isinstance(getattr(given, "dtype", None), pd.CategoricalDtype)
        own = given.dtype.categories.tolist() if is_categorical else column.distinct().values
        for value, code in zip(own, field.codes(Column(column.name, own)).tolist(), strict=True):
            if 0 <= code < len(levels) and (is_categorical or type(value) is not str):
                levels[int(code)] = value
        return levels
