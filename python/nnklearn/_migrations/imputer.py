"""How an imputer of format 3 wrote a frame, which a model that was saved behind it relies on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnklearn._data.frames.column import Column
from nnklearn._data.frames.dates import DateField
from nnklearn._estimators.unsupervised.imputed_frames import FrameLayout, dates_of
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Floats, Ints, Mask


@saved_as("parsing frame layout", "schema", "projections", "levels", "forms", "examples")
@dataclass(frozen=True)
class ParsingLayout(FrameLayout):
    """Format 3 replaced a whole column by its parsed numbers or dates, and filled its strays too.

    The only forms that it recorded are "bool" and "duration".
    """

    def _unread(self, column: Column) -> Mask:
        return np.zeros(len(column.values), bool)

    def _column(self, at: int, column: Column, given: Any, rows: Ints, values: Floats) -> Any:
        field = self.schema.fields[at]
        if field.kind == "category":
            return super()._column(at, column, given, rows, values)
        cells = column.distinct().values if column.letter == "O" else []
        if not (len(rows) or str in map(type, cells)):
            return given
        if isinstance(field, DateField):
            return dates_of(field, values).array
        if self.forms.get(at) == "duration":
            return np.round(values * 1e6).astype(np.int64).astype("m8[us]")
        if self.forms.get(at) == "bool":
            return values > 0.5
        is_single = str(getattr(given, "dtype", "")).lower() == "float32"
        return values.astype(np.float32 if is_single else np.float64)
