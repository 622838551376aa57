"""Categories, which are known by their values, whatever type holds them."""

import contextlib
import datetime
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real

import numpy as np
import pandas as pd

from nnklearn._data.frames.column import CONTAINERS, Column, is_missing
from nnklearn._data.frames.field import FEW_VALUES, Field, is_blank
from nnklearn._data.frames.frame import folded
from nnklearn._data.frames.numbers import TRUTH
from nnklearn._util.types import Array, Ints

UNLISTED = -1
_AMBIGUOUS = -2
_TRUTH = TRUTH | {"yes": 1, "no": 0}
_NUMERAL = re.compile(r"[-+]?(\d{1,40}\.?\d*|\.\d+)(e[-+]\d\d?)?")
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


def _value(text: str) -> tuple[int, Decimal | int | tuple[float, float] | str, str]:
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


def identities(column: Column) -> Ints:
    """Give each row a number that it shares with the rows of the same category, listed or not."""
    places = pd.factorize(np.array([folded(text) for text in texts_in(column)], object))[0]
    return np.asarray(places[column.distinct().places])


@dataclass(frozen=True, kw_only=True, eq=False)
class CategoryField(Field):
    """Reads a category as its place in `levels`. The next code means missing, and −1 unlisted."""

    kind = "category"
    levels: Sequence[str]
    n_rare: int = 0  # How many values were left unlisted, since they occurred once.

    @classmethod
    def fitted(cls, column: Column) -> "CategoryField":
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        texts, each = texts_in(column), column.distinct().counts()
        for at in np.argsort(-each, kind="stable").tolist():
            if (key := folded(texts[at])) and each[at]:
                counts[key] += each[at]
                spellings.setdefault(key, texts[at].strip())
        # Among many categories, one that occurs once is taken for a name.
        least = 2 if len(counts) > FEW_VALUES else 1
        keys = sorted((key for key in counts if counts[key] >= least), key=lambda k: (_value(k), k))
        return cls(levels=[spellings[key] for key in keys], n_rare=len(counts) - len(keys))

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
    def _by_text(self) -> dict[str, int]:
        return {folded(text): code for code, text in enumerate(self.levels)}

    @cached_property
    def _by_value(self) -> dict[object, int]:
        codes: dict[object, int] = {}
        for text, code in self._by_text.items():
            key = _value(text)
            codes[key] = _AMBIGUOUS if key in codes else code
        return codes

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
        text = folded(as_text(value))
        if isinstance(value, str) and text in self._by_text:
            return self._by_text[text]
        code = self._by_value.get(_value(text), len(self.levels) if is_blank(text) else UNLISTED)
        if code != _AMBIGUOUS:
            return code
        same = [level for level in self.levels if _value(folded(level)) == _value(text)]
        raise ValueError(
            f"Column {column.name!r} is ambiguous: {value!r} could be its category {same[0]!r} or "
            f"{same[1]!r}. Read the column as text, as with dtype=str in read_csv."
        )

    def codes(self, column: Column) -> Array:
        values, places = column.distinct()
        return np.array([self._code(value, column) for value in values], np.float64).take(places)
