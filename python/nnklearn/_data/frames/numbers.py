"""Numbers, whether they are held as such or written as people write them.

A text's *shape* is the text with every digit a 9. A million amounts have a few dozen shapes, so
only those are matched against the pattern, and each text is then cut where its shape says.
"""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from math import inf, isinf, isnan, nan
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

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
from nnklearn._data.frames.spellings import folded, is_rare, totals
from nnklearn._util.types import Array

DECIMAL_MARKS = {"decimal point": ".", "decimal comma": ","}
LARGEST = 1e100  # Sums of squares of such values still fit a float64.
TRUTH = {"true": 1.0, "false": 0.0}

_MONEY = (
    r"[a-z]{0,3}[$¢£¤¥֏৳฿៛\u20a0-\u20c0﷼＄￡￥￦]"
    r"|usd|eur|gbp|chf|jpy|cny|cad|aud|inr|brl|sek|nok|dkk|pln|zł|kč|(?:kr|rs)\.?"
)
_SIGNS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}
_PADDING = r"""[\s'"=\u200b-\u200f\u202a-\u202e\ufeff]*+"""  # Also what spreadsheets add.
_NUMERAL = re.compile(
    rf"""{_PADDING} (?P<open>\()? \s*+ (?P<sign>[-+−–])? \s*+
    (?P<before>{_MONEY}|%|(?P<letters>(?-i:[A-Z])[a-z]{{0,2}}\.?))? \s*+
    (?P<inner_sign>[-+−–(])? \s*+ (?P<digits>[.,]?9(?:[9.,'’\s]*9)?) (?P<power>e[-+]?9+)?
    (?:(?P<no_cents>[.,])[-–]+|\.)?+
    (?P<multiple>(?:(?-i:[kKM])|(?(before)[mb]|bn)|\ ?(?:[mb]illion|bn))\b)? \s*+
    (?P<after>{_MONEY}|(?:[%‰°/]|[^\W\d_])(?:[^\W\d_]|[ /.²³]){{0,15}}?(?:(?<=[mt])9)?)? \s*+
    (?P<close>[-)])? {_PADDING}""",
    re.VERBOSE | re.IGNORECASE,
)
# The last group has three digits, and the others two (in India) or three.
_GROUPED = re.compile(r"9{1,3}(?P<separator>[^9])(?:9{2,3}(?P=separator))*999|9*")
_CLOCK = re.compile(r"-?\d+ days?|(-?\d+ days?,? \+?)?\d+(:\d\d){1,2}(\.\d+)?(?P<half> ?[ap]m)?")
_BOUND = re.compile(r"\s*(?:(?P<below><=?|≤)|>=?|≥)(?P<number>.+)")
_INFINITY = re.compile(r"\s*(?:(?P<below>[-−])|\+)?(?:inf|infinity|∞)\s*", re.IGNORECASE)
_PADDED = re.compile(r"""\0[\s'"=]*0\d+[\s"]*(?=\0)""")
_NIL = re.compile(rf"(?:{_MONEY}) ?-|- ?(?:{_MONEY})")  # An accountant's zero.
_CASED_UNIT = re.compile(r"[mM](?:[WVAJNΩ]|Wh|Hz|Pa)|[MGT][bB](?:/s|ps)?")
_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
_LONGEST = 64
_HOURS_A_DAY, _FEW_HOURS = 24, 5
_SAMPLED = 200


class _Cut(NamedTuple):
    """How the texts of one shape are read under one decimal mark."""

    digits: slice
    separator: str
    factor: float
    unit: str
    is_code: bool  # Such as A12, unless the column's other values show the letters to be money.


def _unit(*parts: str | None) -> str:
    """Return one spelling for $ and USD, or for year and years."""
    words = (re.sub(r"(?<=\w\w)s$", "", part.casefold().rstrip(".9")) for part in parts if part)
    return " ".join(dict.fromkeys(_SIGNS.get(word, word) for word in words))


@lru_cache(maxsize=4096)
def _cut(shape: str, mark: str) -> _Cut | None:
    if len(shape) > _LONGEST or not (found := _NUMERAL.fullmatch(shape)):
        return None
    whole, _, fraction = found["digits"].partition(mark)
    grouped = _GROUPED.fullmatch(whole)
    signs = "".join(found[part] or "" for part in ("open", "sign", "inner_sign", "close"))
    if not grouped or fraction.strip("9") or signs not in ("", "+", "-", "−", "–", "()"):
        return None
    if found["no_cents"] not in (None, mark) or (found["letters"] and found["inner_sign"]):
        return None
    factor = _MULTIPLES[found["multiple"].strip()[0].lower()] if found["multiple"] else 1.0
    return _Cut(
        slice(found.start("digits"), max(found.end("digits"), found.end("power"))),
        grouped["separator"] or "",
        factor if signs in ("", "+") else -factor,
        _unit(found["before"], found["after"]),
        bool(found["letters"]) and not grouped["separator"] and len(fraction) < 2,
    )


def _shapes(texts: list[str]) -> list[str]:
    if not texts:
        return []
    joined = "\0".join(texts).encode(errors="replace").translate(_NINES).decode()
    shapes = joined.split("\0")
    return shapes if len(shapes) == len(texts) else _shapes([t.replace("\0", "?") for t in texts])


def _is_money(unit: str) -> bool:
    return re.fullmatch(_MONEY, unit) is not None


def as_number(value: object) -> float | None:
    """Convert any value but text, or return None. Durations and times of day become seconds."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(pd.Timedelta(value) / pd.Timedelta(seconds=1))
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    return None


def _other_number(text: str, clock: str = "") -> float:
    """Parse a truth value, a time of day or a duration, such as 2:30 PM or 1 days 02:00:00.

    `clock` is as in `NumberField`.
    """
    text, given = folded(text), text
    if not given.isascii() and re.fullmatch(r"-?\d+(\.\d+)?", text):  # In full-width digits.
        return float(text)
    if not (found := _CLOCK.fullmatch(text)):
        return 0.0 if _NIL.fullmatch(text) else TRUTH.get(text, nan)
    try:
        if found["half"]:
            return as_number(pd.Timestamp(text).time()) or 0.0
        if text.count(":") == 1:
            first, second = text.split(":")
            if first.isdigit() and (clock or _clock([text])) == "minutes":
                return 60 * int(first) + float(second)
            text += ":00"
        return float(pd.Timedelta(text).total_seconds())
    except (ValueError, OverflowError):
        return nan


def _clock(texts: list[str]) -> str:
    """Say whether times of two parts, such as 59:30, begin with "hours" or with "minutes".

    Return "" if the texts do not show it.
    """
    times = [text.strip().split(":") for text in texts if ":" in text]
    if any(parts[-1].lower().endswith("m") for parts in times):  # As in 2:30 PM.
        return "hours"
    times = [parts for parts in times if parts[0].isdecimal()]
    if any(len(parts) == 2 and "." in parts[1] for parts in times):
        return "minutes"
    short, long = (
        max((int(parts[0]) for parts in times if len(parts) == count), default=None)
        for count in (2, 3)
    )
    if short is None:
        return "minutes" if long is not None and long <= _FEW_HOURS else ""
    if long is not None and long <= _FEW_HOURS:  # Stopwatches leave out an hour of 0.
        return "minutes" if short > long else "hours"
    return "minutes" if short > max(_HOURS_A_DAY, 2 + (long or 0)) else "hours"


def _is_beyond(text: str) -> bool:
    """Return whether a text is an infinity, or a bound such as <0.5."""
    if found := _BOUND.fullmatch(text):
        shape = _shapes([found["number"]])[0]
        return bool(_cut(shape, ".") or _cut(shape, ","))
    return _INFINITY.fullmatch(text) is not None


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


def _decimal_mark(name: object, texts: list[str], shapes: list[str]) -> str:
    """Return the decimal mark under which more texts are numbers, or "" if both read alike."""
    counts = Counter(shapes)
    cuts = {shape: (_cut(shape, "."), _cut(shape, ",")) for shape in counts}
    point, comma = (sum(counts[s] for s, pair in cuts.items() if pair[i]) for i in (0, 1))
    either = {shape for shape, (a, b) in cuts.items() if a and b and a != b}
    if point != comma or not either:
        return "." if point > comma else "," if comma > point else ""
    doubtful = [text for text, shape in zip(texts, shapes, strict=True) if shape in either]
    # Each of these has one separator, before exactly three digits.
    separator, other = ".," if "." in doubtful[0] else ",."
    units = {pair[0].unit for pair in cuts.values() if pair[0]}
    has_bare = any(a and a == b for a, b in cuts.values())
    if any(re.search(r"(?<!\d)0[.,]", text) for text in doubtful):
        return separator
    # Whoever writes 987 for 987,000 would not write 12,340 for 12,34.
    if has_bare and any(re.search(r"[.,]\d\d0", text) for text in doubtful):
        return other
    if units & {"$", "£", "¥", "₹"} or not (separator == "," or has_bare or "€" in units):
        return "."
    raise ValueError(
        f"Column {name!r} is ambiguous: in {doubtful[0].strip()!r}, the {separator!r} could "
        f"separate thousands or decimals. Pass columns={{{name!r}: 'decimal point'}} or "
        "'decimal comma', or convert the column to numbers."
    )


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
        if not told and len(some) > FEW_VALUES and 2 * sum(map(_could_be, some)) < len(some):
            return None
        distinct = column.distinct()
        values = distinct.values
        texts = _texts_among(values)
        shapes = _shapes(texts)
        kinds = Counter(shapes)
        cuts = {s: _cut(s, mark or ".") or _cut(s, mark or ",") for s in kinds}
        units = _units([(cut, kinds[s]) for s, cut in cuts.items() if cut], bool(told))
        plain = {s for s, cut in cuts.items() if cut and (not cut.unit or cut.unit in units)}
        others = [at for at, shape in enumerate(shapes) if shape not in plain]
        blanks = {at for at in others if is_blank(values[at])}
        strays = [at for at in others if at not in blanks and not _is_other_number(values[at])]
        n_read = len(values) - len(blanks) - len(strays)
        # Bounds are numbers among other numbers. Alone, as in <50 and >50, they name bands.
        bounds = {at for at in strays if _is_beyond(texts[at])}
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
            if len(several := units if len(units) != 1 else _prefixed_units(plain)) > 1:
                _refuse_units(column.name, several, n_read)
                return None
        limits = [found["number"] for at in bounds if (found := _BOUND.fullmatch(texts[at]))]
        mark = mark or _decimal_mark(column.name, texts + limits, shapes + _shapes(limits))
        if mark == "." and not told and _are_dotted_codes(distinct, texts, list(plain)):
            return None
        if "%" in units and not told:
            _refuse_shares(column.name, texts)
        misfits = {shape for shape in plain if not _cut(shape, mark or ".")}
        if misfits:
            strays += [at for at, shape in enumerate(shapes) if shape in misfits]
            if not (told or are_strays(n_read, distinct.counts()[strays], len(distinct.places))):
                raise ValueError(
                    f"Column {column.name!r} mixes decimal points and decimal commas, as in "
                    f"{values[strays[-1]]!r}. Write all its numbers with the same decimal mark."
                )
        clock = _clock([texts[at] for at in set(others).difference(strays)])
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
        return not self.units and (unit == "%" or _is_money(unit))

    def _parsed(self, name: object, texts: list[str]) -> list[float]:
        shapes = _shapes(texts)
        kinds = set(shapes)
        has_marks = not self.mark and any("." in shape or "," in shape for shape in kinds)
        mark = self.mark or (has_marks and _decimal_mark(name, texts, shapes)) or "."
        cuts = {s: c for s in kinds if (c := _cut(s, mark)) and self._allows(c.unit, name)}
        clock = self.clock
        if mark == ",":
            cuts = {s: c._replace(separator=c.separator.replace(".", ",")) for s, c in cuts.items()}
            texts = [text.translate(_SWAP) for text in texts]
        return [
            cut[2] * float(text[cut[0]].replace(cut[1], "")) if cut else _other_number(text, clock)
            for text, cut in zip(texts, map(cuts.get, shapes), strict=True)
        ]

    def _beyond(self, name: object, text: str) -> float:
        """Parse an infinity or a bound, or else return NaN.

        A bound stands half a unit of its last digit outside its number, so <0.5 is 0.45.
        """
        if found := _INFINITY.fullmatch(text):
            return -inf if found["below"] else inf
        if not (found := _BOUND.fullmatch(text)):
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
    is_bound = np.array(list(map(_is_beyond, _texts_among(values))))
    return np.where(is_bound[places], nan, np.atleast_2d(codes_of(column, field))[0])


def _extremes(numbers: Array) -> tuple[float, float]:
    if not len(numbers):
        return nan, nan
    return float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))


_SWAP = str.maketrans(".,", ",.")


def _is_other_number(value: object) -> bool:
    number = _other_number(value) if isinstance(value, str) else as_number(value)
    return number is not None and number == number


def _could_be(value: object) -> bool:
    shape = _shapes([value])[0] if isinstance(value, str) else ""
    cut = _cut(shape, ".") or _cut(shape, ",")
    return not cut.is_code if cut else _is_other_number(value) or _is_beyond(str(value))


def _units(cuts: list[tuple[_Cut, int]], told: bool) -> list[str]:
    """Choose the column's units, given each shape's cut and its count of values.

    Signs of currency and percent always count. A word must come with many numbers, and one letter
    with nearly all, since it may be a part of the value, as in 12A.
    """
    counts: Counter[str] = Counter()
    for cut, count in cuts:
        counts[cut.unit] += 0 if cut.is_code else count
    total = sum(count for _, count in cuts)
    del counts[""]
    units = {unit for unit in counts if unit == "%" or _is_money(unit)}
    for word, count in counts.most_common(1) if told or total > FEW_VALUES else ():
        if count >= (0.25 if len(word) > 1 else 0.9) * total:
            units.add(word)
    return sorted(units)


def _prefixed_units(shapes: Iterable[str]) -> list[str]:
    """Return the units that differ in the case of milli and mega, or of bits and bytes."""
    written = {found["after"] for shape in shapes if (found := _NUMERAL.fullmatch(shape))}
    return sorted(filter(_CASED_UNIT.fullmatch, filter(None, written)))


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
