"""Fitted state as dictionaries of small arrays, so that a pickle names no private class.

`_SAVED` is the schema. A class or a field can be renamed freely, since it is saved under the name
that stands in its place there.
"""

import functools
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from nnklearn._data.frames import Frame, Schema
from nnklearn._data.rows import is_sparse, plain_rows, restored_rows
from nnklearn._learn.blend import Blend
from nnklearn._learn.coverage import Held, Spread
from nnklearn._learn.embedding.column_model import EmbeddingModel
from nnklearn._learn.embedding.plain import Plain
from nnklearn._learn.model import Model
from nnklearn._learn.neighbors import Weighing
from nnklearn._learn.rows import Rows
from nnklearn._learn.table.column_model import TableModel
from nnklearn._learn.table.curves import Curves
from nnklearn._learn.table.trees import Forest
from nnklearn._learn.trained import Trained
from nnklearn._learn.training import OutputLayout
from nnklearn._util.types import Array

# For each tag: the class, and the saved names of its fields, in the order of those fields.
_SAVED: dict[str, tuple[Any, str]] = {
    "blend": (Blend, "shares linear ratio tilt floor"),
    "curves": (Curves, "columns starts readings knots"),
    "embedding": (EmbeddingModel, "space metric whitening sums masses weighing importances"),
    "forest": (Forest, "columns tests leaves coding"),
    "held": (Held, "numbers weights scores strata unit_size"),
    "model": (Model, "columns outputs prior blend usual_distance held spread"),
    "outputs": (OutputLayout, "n_classes centre scale"),
    "plain": (Plain, "columns levels fills scales projection centre given"),
    "rows": (Rows, "n_numbers numbers labels weights table targets groups"),
    "spread": (Spread, "lowest coefficients edges"),
    "table": (TableModel, "used curves metric effects bins forests weighing importances"),
    "trained": (Trained, "schema rows model classes declared flat seed converted indexed"),
    "weighing": (Weighing, "candidates kernel bandwidth ridge saturation"),
}
_TAGS = {cls: tag for tag, (cls, _) in _SAVED.items()}
_READERS: dict[str, Any] = {
    "schema": Schema.restored,
    "frame": Frame.restored,
    "sparse": restored_rows,
}
_FEWEST_PACKED = 256


def _packed(array: Array) -> Any:
    """Without loss: a count, a constant, a triangle, or the values in a narrower type."""
    if array.size < _FEWEST_PACKED or array.dtype.kind not in "iuf":
        return array
    saved = {"is": "array", "shape": array.shape, "type": array.dtype.str}
    if array.ndim == 1 and np.array_equal(array, np.arange(len(array))):
        return saved | {"form": "count", "values": None}
    if array.min() == array.max():
        return saved | {"form": "whole", "values": array.flat[0]}
    if array.shape == (len(array),) * 2 and not np.tril(array, -1).any():
        return saved | {"form": "triangle", "values": array[np.triu_indices(len(array))]}
    kinds = (np.float16, np.float32) if array.dtype.kind == "f" else (np.int8, np.int16, np.int32)
    for kind in (one for one in kinds if np.dtype(one).itemsize < array.itemsize):
        with np.errstate(all="ignore"):  # The first rows are tried first, since most arrays fail.
            if all(np.array_equal(one.astype(kind), one, True) for one in (array[:16], array)):
                return saved | {"form": "whole", "values": array.astype(kind)}
    return array


def _unpacked(shape: tuple[int, ...], type: str, form: str, values: Any) -> Array:
    array = np.zeros(shape, type)
    where = np.triu_indices(len(array)) if form == "triangle" else ...
    array[where] = np.arange(len(array)) if form == "count" else values
    return array


@functools.cache
def _saved_names(tag: str) -> dict[str, str]:
    """By field."""
    cls, saved = _SAVED[tag]
    own = [one.name for one in fields(cls)] if is_dataclass(cls) else cls._fields
    return dict(zip(own, saved.split(), strict=True))


def plain(value: Any) -> Any:
    if tag := _TAGS.get(type(value)):
        names = _saved_names(tag).items()
        return {"is": tag} | {saved: plain(getattr(value, field)) for field, saved in names}
    if isinstance(value, Schema | Frame):
        return {"is": "schema" if isinstance(value, Schema) else "frame", "saved": value.plain()}
    if is_sparse(value):
        return {"is": "sparse", "saved": plain_rows(value)}
    if isinstance(value, np.ndarray):
        return _packed(np.asarray(value))
    return [plain(one) for one in value] if isinstance(value, list) else value


def restored(saved: Any) -> Any:
    if isinstance(saved, list):
        return [restored(one) for one in saved]
    if not isinstance(saved, dict):
        return saved
    parts = {name: one for name, one in saved.items() if name != "is"}
    if saved["is"] in _READERS:
        return _READERS[saved["is"]](parts["saved"])
    if saved["is"] == "array":
        return _unpacked(**parts)
    names = _saved_names(saved["is"]).items()
    return _SAVED[saved["is"]][0](**{field: restored(parts[name]) for field, name in names})
