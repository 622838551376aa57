"""One column of a frame, whatever holds it."""

import contextlib
import zoneinfo
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nnklearn._data.vectors import as_matrix, library_of
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Ints

CONTAINERS = (list, tuple, dict, set, np.ndarray, complex)
EXACT_FLOATS = 2**53  # Beyond this, a float64 stands for several whole numbers.
_SAMPLED = 4000
_CONTAINER = "[…]"  # Stands for one in a column that is kept.


class ColumnTypeError(ValueError, TypeError):
    """A value that is no number. scikit-learn expects either kind of error, so this is both."""


def is_missing(value: object) -> bool:
    same = value == value  # False for NaN and NaT, and no boolean for pandas' NA.
    return value is None or not (same is True or same is np.True_)


def exceeds_floats(numbers: Array) -> bool:
    """Return whether any of the numbers is so large that a float64 might not hold it exactly."""
    low, high = (float(extreme.reduce(numbers, None)) for extreme in (np.fmin, np.fmax))
    return low <= -EXACT_FLOATS or high >= EXACT_FLOATS


class Distinct(NamedTuple):
    """Row i holds `values[places[i]]`. Values may be missing ones, and a few rows' may repeat."""

    values: list[object]
    places: Ints

    def counts(self) -> Ints:
        counts = np.bincount(self.places + 1, minlength=len(self.values) + 1)
        counts[-1] += counts[0]  # The place −1 is the last value's.
        return counts[1:]


class Column:
    """One named column. `values` is a list, a NumPy or pandas array, or polars or Arrow vectors."""

    letter = "O"  # NumPy's letter for the type, and "O" for Python values.
    fitted_codes: tuple[object, Array] | None = None  # A field, and what it read here.

    def __init__(self, name: Hashable, values: Any) -> None:
        self.name, self.values = name, values
        if (
            type(values) is not list
            and (letter := getattr(getattr(values, "dtype", None), "kind", "O")) in "biufcmM"
        ):
            self.letter = letter

    def refuse(self, what: str) -> ColumnTypeError:
        return ColumnTypeError(
            f"Column {self.name!r} holds {what}, but each value of the argument must be a string, "
            "a date, a boolean, a real number or a vector of those. Convert the column, or pass "
            f"columns={{{self.name!r}: 'ignore'}}."
        )

    @cached_property
    def matrix(self) -> Array | None:
        """The column's vectors as a matrix, or None if it holds something else."""
        if isinstance(self.values, np.ndarray) and self.values.ndim == 2:
            return self.values
        if isinstance(self.values, np.ndarray) and self.letter == "O":
            present: Any = next(
                (value for value in self.values if pd.isna(value) is not True), None
            )
            if np.ndim(present) == 0:
                return None
        return as_matrix(self.values, f"Column {self.name!r}")

    def distinct(self) -> Distinct:
        if isinstance(self.values, list):
            return Distinct(self.values, np.arange(len(self.values)))
        return self._factorized

    def sample(self) -> list[object]:
        """Return the distinct values of evenly spaced rows, which show the kind cheaply."""
        step = len(self.values) // _SAMPLED
        return (self._thinned if step > 1 else self).distinct().values

    @cached_property
    def _thinned(self) -> "Column":
        return Column(self.name, self.values[:: len(self.values) // _SAMPLED])

    def distinct_or_all(self) -> Distinct:
        """Do as `distinct` does, but list every row if values hardly repeat, as times do."""
        is_long = len(self.values) > 2 * _SAMPLED
        hardly_repeat = is_long and len(self.sample()) > 0.997 * len(self._thinned.values)
        return self._every_row if hardly_repeat else self.distinct()

    @cached_property
    def _every_row(self) -> Distinct:
        return Distinct(np.asarray(self.values, object).tolist(), np.arange(len(self.values)))

    @cached_property
    def _factorized(self) -> Distinct:
        if library_of(self.values) in ("polars", "pyarrow"):
            raise self.refuse("lists")
        try:
            places, values = pd.factorize(self.values)
        except (TypeError, NotImplementedError):
            raise self.refuse("lists or other containers") from None
        listed = pd.Index(values) if self.letter in "Mm" else np.asarray(values, object)
        return Distinct([*listed.tolist(), None], places)  # A missing value's place is −1.

    def objects(self) -> Array:
        """Return each row's value, as a type of the standard library."""
        try:
            values, places = self.distinct()
        except ColumnTypeError:
            return np.full(len(self.values), _CONTAINER, object)
        return np.fromiter(map(_plain_value, values), object, len(values))[places]

    def simple(self) -> Array | pd.arrays.DatetimeArray:
        """Return the values as a NumPy array, or as pandas' array of dates with a zone."""
        if self.letter in "biufMm":
            if self.letter == "M" and getattr(self.values, "tz", None) is not None:
                return self.values
            if self.letter in "fMm" or not pd.isna(self.values).any():
                options = {"na_value": np.nan} if self.letter == "f" else {}
                is_numpy = isinstance(self.values, np.ndarray)
                return self.values if is_numpy else np.asarray(self.values.to_numpy(**options))
        with contextlib.suppress(ValueError):  # Lists that are no vectors can only be ignored.
            if self.matrix is not None:
                return self.matrix
        objects = self.objects()
        kinds = set(map(type, objects[:100]))
        if kinds in ({float}, {int}, {bool}) and set(map(type, objects)) == kinds:
            array = np.array(objects.tolist())
            # NumPy makes floats of integers that no one type holds, such as −1 and 2⁶³.
            return objects if kinds == {int} and array.dtype.kind == "f" else array
        return objects

    def take(self, rows: Ints) -> "Column":
        """Return a copy of these rows that keeps no trace of the others."""
        return Column(self.name, self.simple()[rows])

    def joined(self, other: "Column") -> "Column":
        a, b = self.simple(), other.simple()
        if 2 in (a.ndim, b.ndim):
            width = max(part.shape[1] for part in (a, b) if part.ndim == 2)
            a, b = (
                np.full((len(part), width), np.nan) if pd.isna(part).all() else part
                for part in (a, b)
            )
            if a.shape[1:] == b.shape[1:]:
                return Column(self.name, np.vstack([a, b]))
            parts = (np.fromiter(part, object, len(part)) for part in (a, b))
            return Column(self.name, np.concatenate(list(parts)))
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            letters = {a.dtype.kind, b.dtype.kind}
            whole = [part for part in (a, b) if part.dtype.kind in "iu"]
            fit_floats = letters <= set("iuf") and not any(map(exceeds_floats, whole))
            if len(letters) == 1 or fit_floats:
                return Column(self.name, np.concatenate([a, b]))
        elif not (isinstance(a, np.ndarray) or isinstance(b, np.ndarray)):  # Both have a zone.
            return Column(self.name, pd.Index(a).append(pd.Index(b.tz_convert(a.tz))).array)
        return Column(self.name, np.concatenate([self.objects(), other.objects()]))

    def plain(self) -> State:
        values = self.simple()
        saved = {"name": plain_name(self.name)}
        if not isinstance(values, np.ndarray) and (zone := zone_name(values)):
            return saved | {"values": np.asarray(values.tz_convert(None)), "zone": zone}
        if isinstance(values, np.ndarray) and values.dtype != object:
            return saved | {"values": values}
        places, levels = pd.factorize(self.objects())
        places = places.astype(np.min_scalar_type(-len(levels) - 1))
        return saved | {"values": places, "levels": levels.tolist()}

    @classmethod
    def restored(cls, saved: State) -> "Column":
        values = saved["values"]
        if "zone" in saved:
            values = pd.DatetimeIndex(values, tz="UTC").tz_convert(saved["zone"]).array
        elif "levels" in saved:
            values = np.fromiter([*saved["levels"], None], object)[values]
        return cls(saved["name"], values)


def plain_name(name: Hashable) -> Hashable:
    return name if isinstance(name, str | int | float) else str(name)


def _plain_value(value: object) -> object:
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, CONTAINERS):
        return _CONTAINER
    if is_missing(value):
        return None
    if isinstance(value, pd.Period | np.datetime64 | pd.Timestamp):
        moment = value.start_time if isinstance(value, pd.Period) else pd.Timestamp(value)
        return moment.to_pydatetime(warn=False)
    if isinstance(value, pd.Timedelta | np.timedelta64):
        return pd.Timedelta(value).to_pytimedelta()
    if isinstance(value, np.generic):
        return value.item()
    standard = type(value).__module__ in ("builtins", "datetime", "decimal")
    return value if standard and not callable(value) else str(value)


def zone_name(values: list[object] | pd.arrays.DatetimeArray) -> str | None:
    """Return the dates' one time zone, if it is known by name and so knows its own summer time."""
    if isinstance(values, list):
        zones = {str(getattr(value, "tzinfo", None)) for value in values if not is_missing(value)}
        name = zones.pop() if len(zones) == 1 else ""
    else:
        name = str(values.tz)
    with contextlib.suppress(ValueError, KeyError, OSError):
        return zoneinfo.ZoneInfo(name).key
    return None
