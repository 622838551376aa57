"""Missing values in all their forms, which a plain conversion would turn into data."""

from numbers import Integral

import numpy as np

from nnklearn._util.types import Array


def refuse_masked(values: object, name: str) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(values.mask))[0, 0]
        raise ValueError(f"{name} has a masked value in row {row}. Fill it, or drop the row.")


def refuse_missing(objects: Array, name: str, noun: str) -> None:
    """Refuse None, NaN, NaT and pandas' NA in an array of objects."""
    if all(issubclass(kind, str | bytes | Integral) for kind in set(map(type, objects.flat))):
        return
    for place, value in enumerate(objects.flat):
        # NaN differs from itself, and NA's comparisons give NA.
        same = value == value
        if value is None or (not same if isinstance(same, bool | np.bool_) else same is value):
            row = place // (objects.size // len(objects))
            raise ValueError(f"{name} contains a missing {noun} in row {row}: {value!r}.")
