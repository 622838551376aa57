"""Categories, which are known by their values, whatever type holds them."""

import contextlib
import datetime
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real

import numpy as np
import pandas as pd

from nnklearn._data.frames.column import CONTAINERS, EXACT_FLOATS, Column, is_missing
from nnklearn._data.frames.field import FEW_VALUES, Field, is_surely_blank
from nnklearn._data.frames.numerals import TRUTH
from nnklearn._data.frames.spellings import folded, totals, trimmed, usual_spellings
from nnklearn._util.types import Array, Ints

UNLISTED = -1
AMBIGUOUS = -2
_TRUTH = TRUTH | {"yes": 1, "no": 0}
_NUMERAL = re.compile(r"[-+]?(\d{1,40}\.?\d*|\.\d+)(e[-+]\d\d?)?")
_DOTTED = re.compile(r"\d+\.\d*[1-9]\d*")
_INTERVAL = re.compile(r"([\[(])([^,]+), ?([^,]+)([\])])")


def as_text(value: object) -> str:
    """Write a value as text, with 1 and 1.0 alike, as a missing value makes integers floats."""
    if isinstance(value, str):
        return value
    if isinstance(value, pd.Period):
        return str(value.start_time)
    if isinstance(value, bool | np.bool_ | Integral):
        return str(value)
    if isinstance(value, Real):
        number = float(value)
        if number.is_integer():
            return str(int(number))
        is_single = abs(number) < 1e38 and float(np.float32(number)) == number
        return str(np.float32(number)) if is_single else repr(number)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def meaning(text: str) -> tuple[int, Decimal | int | tuple[float, float] | str, str]:
    """Return a key for what a folded text means.

    It is the same for 01 and 1.0, or for (0, 5] and (0.0, 5.0]. The keys also put the levels in
    order.
    """
    if text in _TRUTH:
        return 0, int(_TRUTH[text]), ""
    if _NUMERAL.fullmatch(text):
        return 0, Decimal(text), ""
    with contextlib.suppress(ValueError):
        if found := _INTERVAL.fullmatch(text):
            return 1, (float(found[2]), float(found[3])), found[1] + found[4]
        if text[4:5] == "-" and text[7:8] == "-":
            return 2, datetime.datetime.fromisoformat(text.upper()).isoformat(), ""
    return 3, text, ""


def texts_in(column: Column) -> list[str]:
    """Return each of the column's distinct values as text, with "" for a missing value."""
    values = column.distinct().values
    for kind in set(map(type, values)):
        if issubclass(kind, CONTAINERS) or "__call__" in vars(kind):
            raise column.refuse(f"a {kind.__name__}")
    return [v if type(v) is str else "" if is_missing(v) else as_text(v) for v in values]


def _spellings(column: Column, typed: bool) -> tuple[list[str], bool]:
    """Do as `usual_spellings` does, but join none if the column's type declares its categories."""
    texts = texts_in(column)
    if not typed:
        return usual_spellings(texts, column.distinct().counts().tolist())
    return texts, len(set(map(folded, texts))) < len(set(texts))


def identities(column: Column, typed: bool = False) -> Ints:
    """Give each row a number that it shares with the rows of the same category, listed or not."""
    places = pd.factorize(np.array(_spellings(column, typed)[0], object))[0]
    return np.asarray(places[column.distinct().places])


def codes_by(keys: Iterable[Hashable]) -> dict[Hashable, int]:
    """Map each level's key to its code, or to `AMBIGUOUS` if several levels have that key."""
    codes: dict[Hashable, int] = {}
    for code, key in enumerate(keys):
        codes[key] = AMBIGUOUS if key in codes else code
    return codes


@dataclass(frozen=True, kw_only=True, eq=False)
class CategoryField(Field):
    """Reads a category as its place in `levels`. The next code means missing, and −1 unlisted."""

    kind = "category"
    levels: Sequence[str]
    n_rare: int = 0  # How many values were left unlisted, since they occurred once.
    case_matters: bool = (
        False  # If not, a new spelling joins the level that it differs from in case.
    )
    typed: bool = False  # Whether the column's type declared its categories.

    @classmethod
    def fitted(cls, column: Column, typed: bool) -> "CategoryField":
        spellings, case_matters = _spellings(column, typed)
        counts = totals(spellings, column.distinct().counts().tolist())
        # Among many categories, one that occurs once is taken for a name.
        least = 2 if len(counts) > FEW_VALUES else 1
        levels = [text for text, count in counts.items() if count >= least]
        levels.sort(key=lambda text: (meaning(key := folded(text)), key, text))
        n_rare = len(counts) - len(levels)
        return cls(levels=levels, n_rare=n_rare, case_matters=case_matters, typed=typed)

    @property
    def size(self) -> int:
        return len(self.levels) + 1

    def describe(self) -> str:
        rare = f", and {self.n_rare:,} that occur once" if self.n_rare else ""
        return f"{len(self.levels):,} value{'s' * (len(self.levels) != 1)}{rare}"

    @cached_property
    def _as_spelled(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.levels)}

    @cached_property
    def _by_folded(self) -> dict[Hashable, int]:
        return codes_by(map(folded, self.levels))

    @cached_property
    def _by_meaning(self) -> dict[Hashable, int]:
        return codes_by(meaning(folded(text)) for text in self.levels)

    @cached_property
    def _by_float(self) -> dict[Hashable, int]:
        return codes_by(float(text) if _NUMERAL.fullmatch(text) else text for text in self.levels)

    def _code(self, value: object, column: Column) -> int:
        if type(value) is str and (code := self._as_spelled.get(value)) is not None:
            return code
        if isinstance(value, CONTAINERS):
            raise column.refuse(f"a {type(value).__name__}")
        if is_missing(value):
            return len(self.levels)
        return self._code_of_other_spelling(value, column)

    def _code_of_other_spelling(self, value: object, column: Column) -> int:
        """Return the code of a value that is not missing, and is not spelled as any level is."""
        text = as_text(value)
        if isinstance(value, str | bytes):
            return self._code_of_text(text)
        is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
        if not is_number and text in self._as_spelled:
            return self._as_spelled[text]
        if isinstance(value, float) and abs(value) >= EXACT_FLOATS:
            # One missing value makes pandas round a column of integers to floats.
            return self._checked(self._by_float.get(value, UNLISTED), value, column)
        return self._checked(self._by_meaning.get(meaning(folded(text)), UNLISTED), value, column)

    def _code_of_text(self, text: str) -> int:
        if (code := self._as_spelled.get(spelling := trimmed(text))) is not None:
            return code
        if (code := self._by_folded.get(key := folded(text))) is not None:
            is_slip = not self.case_matters or spelling != text
            return code if is_slip and code != AMBIGUOUS else UNLISTED
        # The texts 2.1 and 2.10 may be two versions, whereas 01 and 1.0 are the number 1.
        code = None if _DOTTED.fullmatch(key) else self._by_meaning.get(meaning(key))
        if code is None:
            return len(self.levels) if is_surely_blank(key) else UNLISTED
        return UNLISTED if code == AMBIGUOUS else code

    def _checked(self, code: int, value: object, column: Column) -> int:
        if code != AMBIGUOUS:
            return code
        raise ValueError(
            f"Column {column.name!r} is ambiguous: {value!r} could be more than one of its "
            "categories. Read the column as text, as with dtype=str in read_csv."
        )

    def codes(self, column: Column) -> Array:
        values, places = column.distinct()
        return np.array([self._code(value, column) for value in values], np.float64).take(places)
