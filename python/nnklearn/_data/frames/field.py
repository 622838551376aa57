"""What all kinds of field share, and the two simplest kinds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from nnklearn._data.frames.column import Column, Distinct, is_missing
from nnklearn._data.frames.spellings import totals
from nnklearn._data.vectors import written_vector
from nnklearn._util.types import Array, Ints

# People and programs write these for a missing value. They are in lower case, with no punctuation
# or spaces.
_FOR_MISSING = """\\n na nan nat null missing unknown unk undefined
unspecified unavailable notavailable notapplicable notknown notspecified notrecorded notreported
notprovided notgiven notstated nodata noanswer dontknow
#na #nana #value #div0 #ref #num #name #null"""
_SURE_PLACEHOLDERS = frozenset(["", *_FOR_MISSING.split()])
# These too stand for a missing number or date, but a category may well have such a name.
_ALSO_FOR_VALUES = "* nd ka nr nil none empty blank pending tbd tba"
_PLACEHOLDERS = _SURE_PLACEHOLDERS.union(_ALSO_FOR_VALUES.split())
_PUNCTUATION = str.maketrans("", "", " \t\r\n\xa0-–—_.?!/'()[]<>")
FEW_VALUES = 12
_FEW_STRAYS, _STRAY_SHARE = 5, 0.01


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return value.casefold().translate(_PUNCTUATION) in _PLACEHOLDERS
    return is_missing(value)


def is_surely_blank(text: str) -> bool:
    """Return whether a text is a placeholder that would not also serve as a category's name."""
    return text.casefold().translate(_PUNCTUATION) in _SURE_PLACEHOLDERS


def first_value(column: Column) -> object:
    """Return a value of the column that is not blank, or None if there is none."""
    for values in (column.sample, lambda: column.distinct().values):
        if (found := next((value for value in values() if not is_blank(value)), None)) is not None:
            return found
    return None


def are_strays(n_read: int, counts: Ints, n_rows: int) -> bool:
    """Return whether the unreadable values are so few that the column is still of its kind.

    `counts` has the number of rows of each. `n_read` distinct values could be read.
    """
    if not len(counts):
        return n_read > 0
    few = len(counts) <= _FEW_STRAYS or counts.sum() <= _STRAY_SHARE * n_rows
    # A few numbers and a word are a category, unless the numbers hardly repeat.
    varied = n_read > FEW_VALUES or n_read > max(0.6 * n_rows, 4 * len(counts))
    return bool(few and varied and n_read > 2 * len(counts))


def report_unreadable(
    column: Column, distinct: Distinct, failed: Sequence[int], kind: str, known: Sequence[str]
) -> None:
    """Warn of values that gave no number or date, or raise if most rows have one.

    Blank values and those that are `known` from the fit are passed over.
    """
    values = distinct.values
    failed = [at for at in failed if not is_blank(values[at])]
    if failed and known:
        strays = set(known)
        failed = [at for at in failed if str(values[at]) not in strays]
    if not failed:
        return
    said = f"Column {column.name!r} held {kind}s at fit, and now holds {values[failed[0]]!r}"
    if distinct.counts()[failed].sum() > max(1, len(distinct.places) / 2):
        raise ValueError(
            f"{said}. Most of its values cannot be read in the way that they were during fit."
        )
    warnings.warn(f"{said}, so that cell counts as a missing value.", UserWarning, stacklevel=2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Field:
    """How one column is read. Its attributes are plain data, and part of the saved format."""

    kind: ClassVar[str]

    @property
    def width(self) -> int:
        """How many codes a row has."""
        return 1

    @property
    def size(self) -> int:
        """How many values a category's code can have, with the missing one; otherwise 0."""
        return 0

    @property
    def n_flags(self) -> int:
        """How many of the codes, at the end, are indicators of values that cannot be read."""
        return 0

    def describe(self) -> str:
        raise NotImplementedError

    def codes(self, column: Column) -> Array:
        """Read a column, to the shape (rows,) if the width is 1, and otherwise (width, rows)."""
        raise NotImplementedError


def codes_of(column: Column, field: Field) -> Array:
    """Return a column's codes, and keep them for the call that usually follows a fit."""
    if column.fitted_codes is None or column.fitted_codes[0] is not field:
        column.fitted_codes = field, field.codes(column)
    return column.fitted_codes[1]


@dataclass(frozen=True, kw_only=True, eq=False)
class IgnoredField(Field):
    kind = "ignore"
    reason: str

    def describe(self) -> str:
        return self.reason

    def codes(self, column: Column) -> Array:
        return np.zeros(len(column.values), np.float32)


def vectors_in(column: Column) -> Array | None:
    """Return the column's vectors as a matrix, even if they are written as text, or else None."""
    if column.matrix is not None or column.letter != "O":
        return column.matrix
    if not isinstance(written_vector(first_value(column)), np.ndarray):
        return None
    values, places = column.distinct()
    try:
        matrix = Column(
            column.name, [None if is_blank(v) else written_vector(v) for v in values]
        ).matrix
    except ValueError:
        return None
    return None if matrix is None else matrix[places]


@dataclass(frozen=True, kw_only=True, eq=False)
class VectorField(Field):
    kind = "vector"
    length: int

    @property
    def width(self) -> int:
        return self.length

    def describe(self) -> str:
        return f"{self.length} values a row"

    def codes(self, column: Column) -> Array:
        matrix = vectors_in(column)
        if matrix is None or not matrix.shape[1]:
            if matrix is not None or all(map(is_blank, column.distinct().values)):
                return np.full((self.length, len(column.values)), np.nan, np.float32)
        elif matrix.shape[1] == self.length:
            return matrix.T
        now = "other values" if matrix is None else f"vectors of {matrix.shape[1]}"
        raise ValueError(
            f"Column {column.name!r} held vectors of {self.length} values at fit, and now holds "
            f"{now}."
        )


def ranked_strays(distinct: Distinct, places: Sequence[int]) -> list[str]:
    """Return the distinct values at those places as text, the commonest first."""
    if not places:
        return []
    counts = totals([str(distinct.values[at]) for at in places], distinct.counts()[places].tolist())
    return sorted(counts, key=lambda text: (-counts[text], text))


@dataclass(frozen=True, kw_only=True, eq=False)
class ParsedField(Field):
    """A field for numbers or dates, among which there may be *strays*, such as "ask" or "never".

    A stray has NaN for its number or date. It is still a value and not a missing one, so it has an
    indicator among the last codes. If there are many strays, the rarest share the last indicator.
    """

    strays: Sequence[str] = ()  # The unreadable values at fit, the commonest first.

    @property
    def n_flags(self) -> int:
        return min(len(self.strays), _FEW_STRAYS)

    @cached_property
    def _flag_of(self) -> dict[str, int]:
        return {text: min(at, self.n_flags - 1) for at, text in enumerate(self.strays)}

    def with_flags(self, codes: Array, values: Sequence[object] = ()) -> Array:
        """Append the indicators to the codes of these values, or of a column that has no text."""
        if not (self.strays and self.n_flags):
            return codes
        codes = np.atleast_2d(codes)
        flags = np.zeros((self.n_flags, codes.shape[1]), codes.dtype)
        for at in np.flatnonzero(np.isnan(codes[0])).tolist() if values else ():
            if (flag := self._flag_of.get(str(values[at]))) is not None:
                flags[flag, at] = 1
        return np.vstack([codes, flags])

    def strays_note(self) -> list[str]:
        if not self.strays:
            return []
        more = f" and {len(self.strays) - 3} more" if self.strays[3:] else ""
        meaning = "also holds" if self.n_flags else "missing values for"
        return [f"{meaning} {', '.join(map(repr, self.strays[:3]))}{more}"]
