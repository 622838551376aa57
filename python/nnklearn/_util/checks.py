"""Checks of the options that users pass."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from sklearn.utils import check_scalar

from nnklearn._util.threads import process_cores

_CLOSED_ENDS = {"[)": "left", "(]": "right", "[]": "both", "()": "neither"}


class OptionError(ValueError, TypeError):
    """A bad option. It is of both kinds, as scikit-learn's errors about parameters are."""


def _checked(value: object, name: str, kind: type, low: float, high: float, ends: str) -> float:
    # check_scalar would let booleans and NaN through.
    if isinstance(value, bool) or not isinstance(value, kind) or value != value:
        noun = "an integer" if kind is Integral else "a number"
        raise OptionError(f"{name} must be {noun}, not {value!r}.")
    closed = _CLOSED_ENDS[ends]
    try:
        return check_scalar(value, name, kind, min_val=low, max_val=high, include_boundaries=closed)
    except ValueError as error:
        raise OptionError(*error.args) from None


def check_count(value: object, name: str, *, least: int = 1) -> int:
    if type(value) is int and value >= least:  # The full check would add a tenth to a quick query.
        return value
    return int(_checked(value, name, Integral, least, math.inf, "[)"))


def check_number(
    value: object, name: str, low: float = 0, high: float = math.inf, *, ends: str = "[)"
) -> float:
    """Return `value` if it is in the interval, whose `ends` are written as in "[0, 1)"."""
    if type(value) is float and (
        low < value < high or (value, ends[0]) == (low, "[") or (value, ends[1]) == (high, "]")
    ):
        return value
    return float(_checked(value, name, Real, low, high, ends))


def check_choice(value: object, name: str, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, not {value!r}.")


def as_list(value: object, name: str) -> list[Any]:
    """Return the values of an option that takes one value or several."""
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise ValueError(f"{name} is empty.")
    return values


def thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`, which is never more than the usable cores.

    None stands for every usable core, −2 for all but one, and so on.
    """
    if n_jobs is not None and (not isinstance(n_jobs, (int, Integral)) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    usable, limit = process_cores()
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), usable)
    return max(1, min(limit(), usable) + 1 + int(n_jobs or -1))
