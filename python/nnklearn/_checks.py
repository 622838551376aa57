"""Checks of the options that users pass."""

import functools
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnklearn import _core


def check_count(value: Any, name: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def check_number(
    value: Any, name: str, low: float = 0, high: float = math.inf, *, ends: str = "[)"
) -> float:
    """Return `value` if it is in the interval, whose `ends` are written as in "[0, 1)"."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    above = number > low or (number == low and ends[0] == "[")
    below = number < high or (number == high and ends[1] == "]")
    if not (above and below):
        interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
        raise ValueError(f"{name} must be a number in {interval}, not {value!r}.")
    return number


def check_choice(value: Any, name: str, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, not {value!r}.")


def as_list(value: Any, name: str) -> list[Any]:
    """An option that takes one value or several."""
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise ValueError(f"{name} is empty.")
    return values


def group_codes(groups: ArrayLike | None, n_rows: int) -> NDArray[np.int64] | None:
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups must have one label per row ({n_rows}), not shape {labels.shape}."
        )
    if np.any(labels != labels) or (labels.dtype == object and None in labels):
        raise ValueError("groups contains a missing label.")
    names, codes = np.unique(labels, return_inverse=True)
    if len(names) < 2:
        raise ValueError("groups has one group only, so leaving it out leaves no rows.")
    return codes.astype(np.int64)


_usable_cores = functools.cache(joblib.cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """None is every usable core, −2 all but one, and so on; never more threads than cores."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), _usable_cores())
    return max(1, min(_core.max_threads(), _usable_cores()) + 1 + int(n_jobs or -1))
