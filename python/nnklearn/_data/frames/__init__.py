"""The one reader of frames.

`read` takes a frame of any library apart into columns. `Schema.fitted` chooses a *field* for each:
plain data that says how the column is read. `Schema.codes` then turns this frame, or a later one,
into *codes*: a matrix of numbers.
"""

from nnklearn._data.frames.choosing import ColumnKinds
from nnklearn._data.frames.description import Columns, ColumnSummary
from nnklearn._data.frames.frame import Frame, read, row_labels
from nnklearn._data.frames.numbers import LARGEST
from nnklearn._data.frames.reading import Reading
from nnklearn._data.frames.scaling import Scaling, is_raw
from nnklearn._data.frames.schema import Schema, describe_columns

__all__ = [
    "LARGEST",
    "ColumnKinds",
    "ColumnSummary",
    "Columns",
    "Frame",
    "Reading",
    "Scaling",
    "Schema",
    "describe_columns",
    "is_raw",
    "read",
    "row_labels",
]
