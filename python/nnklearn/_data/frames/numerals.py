"""The ways in which people write a number as text, such as "$1,234.50", "2:30 PM" or "<0.5".

A text's *shape* is the text with every digit a 9. A million amounts have a few dozen shapes, so
only those are matched against the pattern, and each text is then cut where its shape says.
"""

import datetime
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from math import nan
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from nnklearn._data.frames.spellings import folded

DECIMAL_MARKS = {"decimal point": ".", "decimal comma": ","}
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
BOUND = re.compile(r"\s*(?:(?P<below><=?|≤)|>=?|≥)(?P<number>.+)")
INFINITY = re.compile(r"\s*(?:(?P<below>[-−])|\+)?(?:inf|infinity|∞)\s*", re.IGNORECASE)
_NIL = re.compile(rf"(?:{_MONEY}) ?-|- ?(?:{_MONEY})")  # An accountant's zero.
_CASED_UNIT = re.compile(r"[mM](?:[WVAJNΩ]|Wh|Hz|Pa)|[MGT][bB](?:/s|ps)?")
_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_LONGEST = 64
_HOURS_A_DAY, _FEW_HOURS = 24, 5


class Cut(NamedTuple):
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
def cut_of(shape: str, mark: str) -> Cut | None:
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
    return Cut(
        slice(found.start("digits"), max(found.end("digits"), found.end("power"))),
        grouped["separator"] or "",
        factor if signs in ("", "+") else -factor,
        _unit(found["before"], found["after"]),
        bool(found["letters"]) and not grouped["separator"] and len(fraction) < 2,
    )


def shapes_of(texts: list[str]) -> list[str]:
    if not texts:
        return []
    joined = "\0".join(texts).encode(errors="replace").translate(_NINES).decode()
    shapes = joined.split("\0")
    return shapes if len(shapes) == len(texts) else shapes_of([t.replace("\0", "?") for t in texts])


def is_money(unit: str) -> bool:
    return re.fullmatch(_MONEY, unit) is not None


def as_number(value: object) -> float | None:
    """Convert any value but text, or return None. Durations and times of day become seconds."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(pd.Timedelta(value) / pd.Timedelta(seconds=1))
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return None


def other_number(text: str, clock: str = "") -> float:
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
            if first.isdigit() and (clock or clock_of([text])) == "minutes":
                return 60 * int(first) + float(second)
            text += ":00"
        return float(pd.Timedelta(text).total_seconds())
    except (ValueError, OverflowError):
        return nan


def clock_of(texts: list[str]) -> str:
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


def is_beyond(text: str) -> bool:
    """Return whether a text is an infinity, or a bound such as <0.5."""
    if found := BOUND.fullmatch(text):
        shape = shapes_of([found["number"]])[0]
        return bool(cut_of(shape, ".") or cut_of(shape, ","))
    return INFINITY.fullmatch(text) is not None


def decimal_mark(name: object, texts: list[str], shapes: list[str]) -> str:
    """Return the decimal mark under which more texts are numbers, or "" if both read alike."""
    counts = Counter(shapes)
    cuts = {shape: (cut_of(shape, "."), cut_of(shape, ",")) for shape in counts}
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


def is_other_number(value: object) -> bool:
    number = other_number(value) if isinstance(value, str) else as_number(value)
    return number is not None and number == number


def could_be_number(value: object) -> bool:
    shape = shapes_of([value])[0] if isinstance(value, str) else ""
    cut = cut_of(shape, ".") or cut_of(shape, ",")
    return not cut.is_code if cut else is_other_number(value) or is_beyond(str(value))


def prefixed_units(shapes: Iterable[str]) -> list[str]:
    """Return the units that differ in the case of milli and mega, or of bits and bytes."""
    written = {found["after"] for shape in shapes if (found := _NUMERAL.fullmatch(shape))}
    return sorted(filter(_CASED_UNIT.fullmatch, filter(None, written)))
