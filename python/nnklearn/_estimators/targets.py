"""Labels and target values: checking them, and combining those of a query's neighbours."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from nnklearn._polytopes import neighbor_matrix
from nnklearn._rows import Floats, Ints


def _check_length(y: NDArray[Any], n_rows: int) -> None:
    if len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {n_rows} rows and {len(y)} targets."
        )


def _require(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def checked_labels(y: Any, n_rows: int, *, several: bool = False) -> NDArray[Any]:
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


def encode(labels: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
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


def tally(codes: Ints, weights: Floats, n_classes: int) -> Floats:
    """Each query's total weight for each class."""
    cells = codes + n_classes * np.arange(len(codes))[:, None]
    totals = np.bincount(cells.ravel(), weights.ravel(), len(codes) * n_classes)
    return np.asarray(totals, np.float64).reshape(-1, n_classes)


def shares(totals: Floats) -> Floats:
    return totals / totals.sum(axis=1, keepdims=True)


def weighted_sum(values: Floats, indices: Ints, weights: Floats) -> Floats:
    """Σ weight · value for each query, added in the neighbours' order whatever the batch."""
    return neighbor_matrix(weights, indices, len(values)) @ values
