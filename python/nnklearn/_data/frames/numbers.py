"""A column of numbers: whether a column is one, and how it is read at fit and afterwards.

`numerals` parses the values that are written as text.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isinf, isnan, nan

import numpy as np

from nnklearn._data.frames.column import Column, Distinct
from nnklearn._data.frames.field import (
    FEW_VALUES,
    ParsedField,
    are_strays,
    codes_of,
    is_blank,
    ranked_strays,
    report_unreadable,
)
from nnklearn._data.frames.numerals import (
    BOUND,
    DECIMAL_MARKS,
    INFINITY,
    Cut,
    as_number,
    clock_of,
    could_be_number,
    cut_of,
    decimal_mark,
    is_beyond,
    is_money,
    is_other_number,
    other_number,
    prefixed_units,
    shapes_of,
)
from nnklearn._data.frames.spellings import is_rare, totals
from nnklearn._util.types import Array

LARGEST = 1e100  # Sums of squares of such values still fit a float64.
_PADDED = re.compile(r"""\0[\s'"=]*0\d+[\s"]*(?=\0)""")
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
_SAMPLED = 200
_SWAP = str.maketrans(".,", ",.")


def _are_dotted_codes(distinct: Distinct, texts: list[str], shapes: Sequence[str]) -> bool:
    """Return whether the texts are codes such as the versions 2.1 and 2.10, equal as numbers."""
    lengths = {len(s.strip().partition(".")[2]) for s in shapes if re.fullmatch(r" *9+\.9+ *", s)}
    if len(lengths) < 2:
        return False
    each = distinct.counts()
    if len(texts) > FEW_VALUES + 1 and 2 * np.count_nonzero(each == 1) > len(distinct.places):
        return False  # Values that hardly repeat are measurements, however they are padded.
    counts = totals([text.strip() for text in texts], each.tolist())
    paddings = defaultdict(list)  # For each number, how many rows each of its spellings has.
    for text, count in counts.items():
        if "." in text:
            paddings[text.rstrip("0")].append(count)
    if not (shared := [rows for rows in paddings.values() if len(rows) > 1]):
        return False
    n_usual = sum(map(max, shared))
    return len(counts) <= FEW_VALUES or not is_rare(sum(map(sum, shared)) - n_usual, n_usual)


def _texts_among(values: list[object]) -> list[str]:
    return [value if isinstance(value, str) else "" for value in values]


@dataclass(frozen=True, kw_only=True, eq=False)
class NumberField(ParsedField):
    kind = "number"
    mark: str = ""  # The decimal mark, if the text at fit showed one.
    units: Sequence[str] = ()  # Currency signs and the like, which are dropped.
    is_text: bool = False
    is_share: bool = False  # All lay within ±1, so a later 5% could mean 5 or 0.05.
    clock: str = ""  # Whether 12:30 begins with "hours" or "minutes", if the text at fit showed it.
    # `Schema.codes` puts these in place of the infinities. They lie well outside the values at fit,
    # and are infinite themselves if none of those was finite.
    lowest: float = -inf
    highest: float = inf

    @classmethod
    def fitted(cls, column: Column, told: str | None) -> "NumberField | None":
        """Fit a field.

        Return None if the column holds no numbers, unless the user has `told` that it does.
        """
        mark = DECIMAL_MARKS.get(told or "", "")
        is_typed = column.letter in "biufm"
        if (field := cls(mark=mark) if is_typed else cls._of_objects(column, mark, told)) is None:
            return None
        codes = field.codes(column)
        numbers = np.atleast_2d(codes)[0]
        low, high = _extremes(numbers)
        is_share = is_typed and not (low < -1 or high > 1)
        if isinf(low) or isinf(high):
            low, high = _extremes(numbers[np.isfinite(numbers)])
        reach = high - low or max(abs(high), 1.0)
        lowest, highest = max(low - reach, -LARGEST), min(high + reach, LARGEST)
        if isnan(reach):
            lowest, highest = -inf, inf
        field = replace(field, is_share=is_share, lowest=lowest, highest=highest)
        column.fitted_codes = field, codes
        return field

    @classmethod
    def _of_objects(cls, column: Column, mark: str, told: str | None) -> "NumberField | None":
        some = column.sample()
        some = [value for value in some[:: 1 + len(some) // _SAMPLED] if not is_blank(value)]
        if not told and len(some) > FEW_VALUES and 2 * sum(map(could_be_number, some)) < len(some):
            return None
        distinct = column.distinct()
        values = distinct.values
        texts = _texts_among(values)
        shapes = shapes_of(texts)
        kinds = Counter(shapes)
        cuts = {s: cut_of(s, mark or ".") or cut_of(s, mark or ",") for s in kinds}
        units = _units([(cut, kinds[s]) for s, cut in cuts.items() if cut], bool(told))
        plain = {s for s, cut in cuts.items() if cut and (not cut.unit or cut.unit in units)}
        others = [at for at, shape in enumerate(shapes) if shape not in plain]
        blanks = {at for at in others if is_blank(values[at])}
        strays = [at for at in others if at not in blanks and not is_other_number(values[at])]
        n_read = len(values) - len(blanks) - len(strays)
        # Bounds are numbers among other numbers. Alone, as in <50 and >50, they name bands.
        bounds = {at for at in strays if is_beyond(texts[at])}
        if told or len(bounds) <= n_read:
            strays, n_read = [at for at in strays if at not in bounds], n_read + len(bounds)
        if told and not n_read:
            raise ValueError(
                f"The columns argument says that column {column.name!r} holds numbers, but none "
                "of its values can be read as a number."
            )
        if not told:
            if not are_strays(n_read, distinct.counts()[strays], len(distinct.places)):
                return None
            # Leading zeros belong to codes, such as postcodes, unless they are a rare slip.
            n_padded = len(_PADDED.findall("\0" + "\0".join(texts) + "\0"))
            if n_padded > (0.02 * n_read if len(plain) > 1 else 0):
                return None
            if len(several := units if len(units) != 1 else prefixed_units(plain)) > 1:
                _refuse_units(column.name, several, n_read)
                return None
        limits = [found["number"] for at in bounds if (found := BOUND.fullmatch(texts[at]))]
        mark = mark or decimal_mark(column.name, texts + limits, shapes + shapes_of(limits))
        if mark == "." and not told and _are_dotted_codes(distinct, texts, list(plain)):
            return None
        if "%" in units and not told:
            _refuse_shares(column.name, texts)
        misfits = {shape for shape in plain if not cut_of(shape, mark or ".")}
        if misfits:
            strays += [at for at, shape in enumerate(shapes) if shape in misfits]
            if not (told or are_strays(n_read, distinct.counts()[strays], len(distinct.places))):
                raise ValueError(
                    f"Column {column.name!r} mixes decimal points and decimal commas, as in "
                    f"{values[strays[-1]]!r}. Write all its numbers with the same decimal mark."
                )
        clock = clock_of([texts[at] for at in set(others).difference(strays)])
        words = ranked_strays(distinct, strays)
        return cls(mark=mark, units=units, strays=words, is_text=any(texts), clock=clock)

    @property
    def width(self) -> int:
        return 1 + self.n_flags

    def describe(self) -> str:
        if not self.is_text:
            return ""
        parts = ["from text", *(name for name, mark in DECIMAL_MARKS.items() if mark == self.mark)]
        units = [f"in {' or '.join(self.units)}"] if self.units else []
        clock = ["as minutes:seconds"] if self.clock == "minutes" else []
        return ", ".join(parts + units + clock + self.strays_note())

    def _allows(self, unit: str, name: object) -> bool:
        if not unit or unit in self.units:
            return True
        if unit == "%" and self.is_share:
            raise ValueError(
                f"Column {name!r} is ambiguous: it held numbers within ±1 at fit, and now holds "
                "percentages, where 5% could be 0.05 or 5. Convert the column to numbers."
            )
        return not self.units and (unit == "%" or is_money(unit))

    def _parsed(self, name: object, texts: list[str]) -> list[float]:
        shapes = shapes_of(texts)
        kinds = set(shapes)
        has_marks = not self.mark and any("." in shape or "," in shape for shape in kinds)
        mark = self.mark or (has_marks and decimal_mark(name, texts, shapes)) or "."
        cuts = {s: c for s in kinds if (c := cut_of(s, mark)) and self._allows(c.unit, name)}
        clock = self.clock
        if mark == ",":
            cuts = {s: c._replace(separator=c.separator.replace(".", ",")) for s, c in cuts.items()}
            texts = [text.translate(_SWAP) for text in texts]
        return [
            cut[2] * float(text[cut[0]].replace(cut[1], "")) if cut else other_number(text, clock)
            for text, cut in zip(texts, map(cuts.get, shapes), strict=True)
        ]

    def _beyond(self, name: object, text: str) -> float:
        """Parse an infinity or a bound, or else return NaN.

        A bound stands half a unit of its last digit outside its number, so <0.5 is 0.45.
        """
        if found := INFINITY.fullmatch(text):
            return -inf if found["below"] else inf
        if not (found := BOUND.fullmatch(text)):
            return nan
        # The number is parsed again with 0 and with 1 for its last digit, which gives that unit.
        written = found["number"]
        if not (last := re.match(r"(\D*[\d.,'’ ]*)\d(.*)", written)):
            return nan
        number, zero, one = self._parsed(name, [written, *(last[1] + d + last[2] for d in "01")])
        return number + abs(one - zero) / (-2 if found["below"] else 2)

    def codes(self, column: Column) -> Array:
        values = column.values
        if type(values) is list and _PLAIN_NUMBERS.issuperset(map(type, values)):
            numbers = np.array(values, np.float64)
        elif column.letter in "biuf" and isinstance(values, np.ndarray):
            exact = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
            numbers = values.astype(exact, copy=False)
        elif column.letter in "biuf":
            numbers = np.asarray(values.to_numpy(np.float64, na_value=nan))
        elif column.letter == "m":
            numbers = np.asarray(np.asarray(values) / np.timedelta64(1, "s"), np.float64)
        else:
            return self._codes_of_objects(column)
        return self.with_flags(numbers) if self.strays else numbers

    def _codes_of_objects(self, column: Column) -> Array:
        values, places = distinct = column.distinct()
        numbers = self._parsed(column.name, _texts_among(values))
        failed = []
        for at in [at for at, number in enumerate(numbers) if number != number]:
            if isinstance(value := values[at], list | dict | np.ndarray):
                raise column.refuse(f"a {type(value).__name__}")
            number = self._beyond(column.name, value) if type(value) is str else as_number(value)
            if number is None or number != number:
                failed.append(at)
            else:
                numbers[at] = number
        if failed:
            report_unreadable(column, distinct, failed, "number", self.strays)
        return self.with_flags(np.array(numbers), values).take(places, axis=-1)


def exact_numbers(column: Column) -> Array | None:
    """Return a column's numbers, or None if it holds something else.

    A cell that gives no one number, such as a bound or a stray, is NaN.
    """
    if (field := NumberField.fitted(column, None)) is None:
        return None
    values, places = column.distinct()
    is_bound = np.array(list(map(is_beyond, _texts_among(values))))
    return np.where(is_bound[places], nan, np.atleast_2d(codes_of(column, field))[0])


def _extremes(numbers: Array) -> tuple[float, float]:
    if not len(numbers):
        return nan, nan
    return float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))


def _units(cuts: list[tuple[Cut, int]], told: bool) -> list[str]:
    """Choose the column's units, given each shape's cut and its count of values.

    Signs of currency and percent always count. A word must come with many numbers, and one letter
    with nearly all, since it may be a part of the value, as in 12A.
    """
    counts: Counter[str] = Counter()
    for cut, count in cuts:
        counts[cut.unit] += 0 if cut.is_code else count
    total = sum(count for _, count in cuts)
    del counts[""]
    units = {unit for unit in counts if unit == "%" or is_money(unit)}
    for word, count in counts.most_common(1) if told or total > FEW_VALUES else ():
        if count >= (0.25 if len(word) > 1 else 0.9) * total:
            units.add(word)
    return sorted(units)


def _refuse_shares(name: object, texts: list[str]) -> None:
    bare = [text.strip() for text in texts if "%" not in text and re.search("[1-9]", text)]
    if len(bare) > 2 and all(re.fullmatch(r"-?0?[.,]\d+|1([.,]0*)?", text) for text in bare):
        raise ValueError(
            f"Column {name!r} is ambiguous: it holds percentages, and {bare[0]!r} has no percent "
            "sign, so it could be a percentage or a fraction of 1. Write all the values in the "
            f"same way, or pass columns={{{name!r}: 'number'}} to ignore the percent signs."
        )


def _refuse_units(name: object, units: list[str], n_read: int) -> None:
    if n_read > FEW_VALUES:
        raise ValueError(
            f"Column {name!r} holds numbers in {' and '.join(units)}. Convert them to one unit, "
            f"or pass columns={{{name!r}: 'number'}} to ignore the units."
        )
