"""A frame's columns: their names, and the numbers in them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from nnklearn._data.missing import refuse_masked, refuse_missing
from nnklearn._data.vectors import widened
from nnklearn._util.checks import OptionError
from nnklearn._util.types import Array

Names: TypeAlias = tuple[str, ...] | None  # None for anything but a frame.

_NAMES_SHOWN = 8
RAW_FRAMES = (
    "For a frame with text, categories, dates or missing values, use AutoNNKClassifier, "
    "AutoNNKRegressor, LearnedMetric or the functions of nnklearn.audit."
)


def column_names(X: object) -> Names:
    names = getattr(X, "column_names" if type(X).__module__ == "pyarrow.lib" else "columns", None)
    return None if names is None else tuple(map(str, names))


def listed(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (", …" if names[_NAMES_SHOWN:] else "")


def column_order(found: Names, stored: Names, name: str) -> list[int] | None:
    """Return the order that puts a frame's columns as the stored rows' are; None to leave them."""
    if found is None or stored is None or found == stored:
        return None
    places, known = {column: place for place, column in enumerate(found)}, set(stored)
    if len(places) == len(found) == len(stored) and places.keys() == known:
        return [places[column] for column in stored]
    faults = []
    if lacking := [column for column in stored if column not in places]:
        faults.append(f"it lacks {listed(lacking)}")
    if extra := [column for column in found if column not in known]:
        faults.append(f"it also has {listed(extra)}")
    cause = ", and ".join(faults) or "some names occur twice, so they cannot be matched"
    raise ValueError(
        f"{name} has other column names than the rows that it is compared with: {cause}. Rename "
        f"or select its columns, or pass {name}.to_numpy() to match them by position."
    )


def _converted(X: object, name: str, **options: object) -> Array | sparse.csr_array:
    array = check_array(X, ensure_all_finite=False, input_name=name, **options)
    return array.astype(np.float64) if array.dtype == object else array


def _holds_numbers(column: object) -> bool:
    try:
        return _converted(column, "X", ensure_min_samples=0).dtype.kind in "biuf"
    except (TypeError, ValueError):
        return False


def numbers_in(X: Any, name: str, **options: object) -> Any:
    """Call `check_array`, with errors that name the column or the missing value.

    A frame is copied, since it can be edited in place and only arrays are ever borrowed.
    """
    refuse_masked(X := widened(X), name)
    names = column_names(X)
    try:
        return _converted(X, name, **options | ({"copy": True, "order": "C"} if names else {}))
    except (TypeError, ValueError) as error:
        for place, column in enumerate(names or ()):
            if not _holds_numbers(X.iloc[:, [place]] if hasattr(X, "iloc") else X.select([column])):
                raise OptionError(
                    f"Column {column!r} of {name} holds values that are not numbers. {RAW_FRAMES}"
                ) from error
        if isinstance(error, TypeError) and isinstance(X, np.ndarray | list | tuple):
            refuse_missing(np.asarray(X, object), name, "value")
        raise
