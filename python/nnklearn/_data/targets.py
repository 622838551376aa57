"""Labels, target values and groups, checked."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from nnklearn._util.types import Array, Floats, Ints


def _check_length(y: Array, n_rows: int | None) -> None:
    if n_rows not in (None, len(y)):
        raise ValueError(
            f"Found inconsistent numbers of samples: {n_rows} rows and {len(y)} targets."
        )


def _require(y: object) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def checked_labels(y: Any, n_rows: int | None = None, *, several: bool = False) -> Array:
    """One label a row or, if `several`, perhaps a column of labels for each output."""
    _require(y)
    labels = check_array(y, ensure_2d=False, dtype=None, input_name="y")
    if not (several and labels.ndim == 2 and labels.shape[1] > 1):
        labels = column_or_1d(labels, warn=True)
    _check_length(labels, n_rows)
    if labels.dtype == object and None in labels:
        raise ValueError("y contains a missing label.")
    if labels.dtype.kind not in "biuUSO":
        check_classification_targets(labels)
    elif labels.dtype == object and not isinstance(
        labels.flat[0], str | bytes | Integral | np.bool_
    ):
        raise ValueError("Unknown label type: y holds objects that are not strings or integers.")
    return labels


def encode(labels: Array) -> tuple[Array, Ints]:
    """The sorted classes, and each label's place among them."""
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"The labels mix types that cannot be sorted together: {error}") from None
    return classes, codes.astype(np.int64, copy=False)


def checked_values(y: Any, n_rows: int) -> Floats:
    _require(y)
    values = check_array(y, ensure_2d=False, dtype=np.float64, order="C", copy=True, input_name="y")
    _check_length(values, n_rows)
    return values


def group_codes(groups: Any, n_rows: int) -> Ints | None:
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups must have one label per row ({n_rows}), not shape {labels.shape}."
        )
    if np.any(labels != labels) or (labels.dtype == object and None in labels):
        raise ValueError("groups contains a missing label.")
    names, codes = encode(labels)
    if len(names) < 2:
        raise ValueError("groups has one group only, so leaving it out leaves no rows.")
    return codes
