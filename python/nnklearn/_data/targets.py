"""Labels, target values, sample weights and groups, checked. None of them is ever borrowed."""

from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from nnklearn._data.frames.column import Column
from nnklearn._data.frames.numbers import exact_numbers
from nnklearn._data.missing import refuse_masked, refuse_missing
from nnklearn._data.rows import TableLike, is_sparse
from nnklearn._data.vectors import widened
from nnklearn._util.types import Array, Floats, Ints

_FEW_CLASSES = 20


def _check_length(y: Array, n_rows: int | None) -> None:
    if n_rows not in (None, len(y)):
        raise ValueError(
            f"Found inconsistent numbers of samples: {n_rows} rows and {len(y)} targets."
        )


def complete_array(given: Any, name: str, noun: str) -> Array:
    """Convert to an array and refuse missing values.

    Integers and booleans keep their kind, however they are held.
    """
    if given is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(given, str):
        raise ValueError(
            f"{name} is the string {given!r}. Pass the column itself, and not its name."
        )
    refuse_masked(given := widened(given), name)
    array = np.asarray(given.toarray() if sparse.issparse(given) else given)
    # NumPy turns a NaN in a list of strings into text.
    from_list = array.dtype.kind in "US" and not isinstance(given, np.ndarray)
    if array.dtype.kind in "mM" and array.ndim and np.isnat(array).any():
        row = np.argwhere(np.isnat(array))[0, 0]
        raise ValueError(f"{name} contains a missing {noun} in row {row}: NaT.")
    if array.ndim and (array.dtype == object or from_list):
        refuse_missing(np.asarray(given, object), name, noun)
    if array.dtype == object and array.size and isinstance(array.flat[0], Integral | np.bool_):
        whole = np.array(array.tolist())
        return whole if whole.dtype.kind in "biu" else array
    return array


def checked_labels(
    y: TableLike, n_rows: int | None = None, *, several: bool = False, name: str = "y"
) -> Array:
    """Check that each row has one label or, if `several` are allowed, one for each output."""
    labels = check_array(
        complete_array(y, name, "label"), ensure_2d=False, dtype=None, input_name=name
    )
    if not (several and labels.ndim == 2 and labels.shape[1] > 1):
        labels = column_or_1d(labels, warn=True)
    _check_length(labels, n_rows)
    if labels.dtype.kind not in "biuUSO":
        check_classification_targets(labels)
    elif labels.dtype == object and not isinstance(
        labels.flat[0], str | bytes | Integral | np.bool_
    ):
        raise ValueError(
            f"Unknown label type: {name} holds objects that are not strings or integers."
        )
    return labels


def _read_amounts(values: Array, name: str) -> Array:
    """Parse text such as "$1,234.50" as the reader of frames does, and leave all else alone."""
    if values.dtype.kind not in "OU" or not any(isinstance(value, str) for value in values.flat):
        return values
    numbers = exact_numbers(Column(name, values.astype(object).ravel()))
    return values if numbers is None else numbers.reshape(values.shape)


def task_of(y: TableLike) -> str:
    """Decide whether targets are classes or values, and return "classification" or "regression".

    Whatever is no number is a class, as are a few distinct whole numbers. Many whole numbers are
    classes only if they look like a numbering of classes, and not like prices, ages or counts.
    """
    values = np.asarray(y.toarray() if is_sparse(y) else widened(y))
    declared = str(getattr(y, "dtype", "")).lower().startswith(("categor", "enum"))
    if values.dtype.kind in "OU" and not declared and len(set(values.flat)) > 2:
        amounts = _read_amounts(values, "y")
        values = amounts if amounts.dtype.kind == "f" and np.isfinite(amounts).all() else values
    if values.dtype == object:
        values = np.array([float(v) if isinstance(v, Decimal) else v for v in values.flat])
    if values.dtype.kind not in "iuf" or not values.size or declared:
        return "classification"
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    if not np.isfinite(distinct).all() or np.any(distinct % 1):
        return "regression"
    if len(distinct) <= _FEW_CLASSES:
        return "classification"
    if len(distinct) > values.size / 2:
        return "regression"
    # A measurement's counts rise and fall along it, while a class's say nothing of the next one's.
    sizes = np.log(counts) - np.log(counts).mean()
    is_smooth = sizes[1:] @ sizes[:-1] > 0.5 * (sizes @ sizes) and np.ptp(sizes) > np.log(4)
    from_start, filled = distinct[0] in (0, 1), len(distinct) / (np.ptp(distinct) + 1)
    if from_start and filled == 1:  # Classes may be numbered from the largest to the smallest.
        are_classes = not is_smooth or counts.argmax() == 0
    else:
        is_even = np.quantile(counts, 0.1) >= max(3, np.median(counts) / 3)
        steps = np.diff(distinct)
        is_grid = np.mean(steps == steps.min()) > 0.5
        are_classes = not is_smooth and (
            filled > 0.9 if from_start and is_grid else is_even and not is_grid
        )
    return "classification" if are_classes else "regression"


def encode(labels: Array) -> tuple[Array, Ints]:
    """Return the sorted classes, and each label's place among them."""
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"The labels mix types that cannot be sorted together: {error}") from None
    return classes, codes.astype(np.int64, copy=False)


def checked_values(y: TableLike, n_rows: int | None, name: str = "y") -> Floats:
    options = {"ensure_2d": False, "dtype": np.float64, "order": "C", "copy": True}
    given = complete_array(y, name, "value")
    try:
        values = check_array(given, input_name=name, **options)
    except ValueError:
        values = check_array(_read_amounts(given, name), input_name=name, **options)
    _check_length(values, n_rows)
    return values


def checked_weights(
    sample_weight: ArrayLike | None, n_rows: int, *, some: bool = True
) -> Floats | None:
    """Return a weight for each row, from an array or one number.

    With `some`, not all may be zero.
    """
    if sample_weight is None:
        return None
    given = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = checked_values(given, None, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(
            "sample_weight needs one value for each row, but sample_weight.shape == "
            f"{weights.shape}, expected ({n_rows},)."
        )
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()}.")
    if some and not weights.any():
        raise ValueError("Every sample weight is zero, which leaves no rows.")
    return weights


def label_per_row(given: ArrayLike, name: str, n_rows: int, whose: str = "the") -> Array:
    """Check that an option such as `groups` gives one label, which is not missing, to each row."""
    labels = complete_array(given, name, "label")
    if labels.shape != (n_rows,):
        raise ValueError(
            f"{name} must have one label per row, for each of {whose} {n_rows} rows, but it has "
            f"the shape {labels.shape}."
        )
    if np.any(missing := labels != labels):
        raise ValueError(f"{name} contains a missing label in row {missing.argmax()}.")
    return labels


def group_codes(
    groups: ArrayLike | None, n_rows: int, weights: Floats | None = None
) -> Ints | None:
    """Check the user's groups, and return a code for each row that has any weight."""
    if groups is None:
        return None
    labels = label_per_row(groups, "groups", n_rows)
    codes = encode(labels)[1][slice(None) if weights is None else weights > 0]
    if codes.min() == codes.max():
        raise ValueError("groups has one group only, so leaving that group out leaves no rows.")
    return codes
