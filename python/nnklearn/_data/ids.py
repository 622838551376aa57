"""From what users hold to ids: an array of int64, or of Python's own strings or integers."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnklearn._util.types import Array, Ints

IdsLike: TypeAlias = ArrayLike | Iterable[int] | Iterable[str]


class BadId(KeyError, ValueError):
    """An id that cannot be used.

    It is a KeyError as in a dict, and a ValueError as other input is.
    """

    def __str__(self) -> str:
        return str(self.args[0])


def holds_text(ids: Array) -> bool:
    return len(ids) > 0 and isinstance(ids[0], str)


def ids_or_mask(given: Any, name: str) -> Array:
    """Return the ids as an array, or booleans as a mask. One id alone counts as a list of one."""
    if isinstance(given, range):
        return np.arange(given.start, given.stop, given.step)
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked cells, and an id cannot be missing.")
    if isinstance(given, str | bytes) or not (isinstance(given, Iterable) or np.ndim(given)):
        given = [given]
    if hasattr(given, "__array__"):
        array = np.atleast_1d(np.asarray(given))
        if array.ndim > 1:
            raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}.")
        if array.dtype.kind == "b":
            return array
        if array.dtype.kind in "iu" and np.can_cast(array.dtype, np.int64):
            return array.astype(np.int64, copy=False)
        if array.dtype.kind in "mM":
            raise ValueError(f"{name} must hold integers or strings, not {array.dtype}.")
        given = array.tolist()
    return _from_objects(given if isinstance(given, list) else list(given), name)


def _from_objects(items: Sequence[Any], name: str) -> Array:
    types = set(map(type, items))
    if types and types <= {bool, np.bool_}:
        return np.array(items, bool)
    if all(issubclass(item_type, Integral) and item_type is not bool for item_type in types):
        numbers = items if types <= {int} else list(map(int, items))
        try:
            return np.array(numbers, np.int64)
        except OverflowError:
            return np.array(numbers, object)
    if all(issubclass(item_type, str) for item_type in types):
        return np.fromiter(items if types == {str} else map(str.__str__, items), object, len(items))
    kind = str if isinstance(items[0], str) else Integral
    odd = next(item for item in items if not isinstance(item, kind) or isinstance(item, bool))
    raise ValueError(f"{name} must hold only integers or only strings, but has {odd!r}.")


def checked_ids(given: IdsLike, name: str = "ids") -> Array:
    ids = ids_or_mask(given, name)
    if ids.dtype == bool and len(ids):
        raise ValueError(f"{name} must hold integers or strings, not booleans.")
    return ids.astype(np.int64) if len(ids) == 0 else ids


def ids_for_rows(given: IdsLike, n_rows: int) -> Array:
    """Check that there is one id for each row and that none repeats, and return a copy of them."""
    if isinstance(given, set | frozenset):
        raise ValueError(
            "ids must be given in the order of the rows, and a set has none. Pass a list or an "
            "array."
        )
    ids = checked_ids(given).copy()
    if len(ids) != n_rows:
        raise ValueError(
            f"There are {len(ids)} ids for {n_rows} rows. Each row needs exactly one id."
        )
    refuse_repeats(ids)
    return ids


def _count_distinct(ids: Array) -> int:
    if ids.dtype == object:
        return len(set(ids.tolist()))
    return min(len(ids), 1 + int(np.count_nonzero(np.diff(np.sort(ids)))))


def refuse_mask_of_integers(ids: Array, name: str, counts_of_rows: Sequence[int]) -> None:
    """Refuse integers that repeat if there is one for each row, or if all of them are 0 or 1."""
    if ids.dtype == object or len(ids) < 2:
        return
    only_bits = len(ids) > 2 and ids.max() <= 1 and ids.min() >= 0
    if only_bits or (len(ids) in counts_of_rows and _count_distinct(ids) < len(ids)):
        raise ValueError(
            f"{name} holds integers that repeat, so it may be a mask or a label for each row "
            f"rather than a list of ids. If it is a mask, pass booleans, such as {name} == 1. If "
            "it lists ids, list each of them once."
        )


def refuse_repeats(ids: Array, name: str = "ids") -> None:
    if len(ids) < 2 or _count_distinct(ids) == len(ids):
        return
    seen = set()
    for given_id in ids.tolist():
        if given_id in seen:
            raise BadId(f"{given_id!r} is repeated in {name}.")
        seen.add(given_id)


def places_among(numbers: Ints, n_numbers: int, rows: IdsLike) -> Ints:
    """Find the user's row numbers, or those in a mask, among the ascending `numbers`."""
    wanted = ids_or_mask(rows, "rows")
    if wanted.dtype == bool:
        if len(wanted) != n_numbers:
            raise ValueError(
                f"rows is a mask of length {len(wanted)}, but it needs {n_numbers} values: one "
                "for each row number so far, including those of removed rows."
            )
        wanted = np.flatnonzero(wanted)
    refuse_mask_of_integers(wanted, "rows", ())
    refuse_repeats(wanted, "rows")
    if not (known := np.isin(wanted, numbers)).all():
        unknown = wanted[~known][:1].item()
        raise ValueError(f"rows has {unknown!r}, which is not the number of a row that is present.")
    return np.searchsorted(numbers, wanted)
