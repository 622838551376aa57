"""Dates, whether they are held as such or written as text, whose formats pandas guesses."""

import contextlib
import datetime
import re
import warnings
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isnan, nan
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from nnklearn._data.frames.column import Column, zone_name
from nnklearn._data.frames.field import (
    Field,
    are_strays,
    first_value,
    is_blank,
    report_unreadable,
    strays_note,
)
from nnklearn._util.types import Array, Floats

DAY = 86_400
PARTS = ("instant", "time of day", "day of the week", "day of the month", "day of the year")

_ISO, _FREE = "ISO8601", "mixed"  # pandas' names for these two formats.
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_FEW_TEXTS = 16  # Up to this many are parsed one by one, since a call of pandas costs more.
_SAMPLED, _MOST_GUESSES = 300, 40
_YEAR = re.compile(r"(?<!\d)(1[6-9]|2[0-2])\d\d(?!\d)")
# A date's `zone` is the name of a time zone, or one of these.
_NAIVE, _OWN, _UTC_OR_NAIVE = "", "own", "UTC or none"

# A moment is a pair: the seconds since 1970 on its own clock, and that clock's offset from UTC in
# seconds, which is NaN if it has no zone.


def _moment(value: object) -> tuple[float, float]:
    if isinstance(value, pd.Period):
        value = value.start_time
    elif isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if not isinstance(value, datetime.date) or value is pd.NaT:
        return nan, nan
    seconds = (datetime.date.toordinal(value) - _EPOCH) * DAY
    if not isinstance(value, datetime.datetime):
        return seconds, nan
    seconds += 3600 * value.hour + 60 * value.minute + value.second
    offset = value.utcoffset()
    clock = (seconds * 10**6 + value.microsecond) / 1e6
    return clock, nan if offset is None else offset.total_seconds()


def _seconds(dates: Any) -> Floats:
    since = np.asarray(dates).astype("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(since / np.timedelta64(1, "s"))


def _moments(dates: pd.DatetimeIndex) -> Floats:
    clock = _seconds(dates.tz_localize(None))
    offset = nan if dates.tz is None else np.round(clock - _seconds(dates.tz_convert(None)))
    return np.array(np.broadcast_arrays(clock, offset))


def _parsed_one(text: str, form: str) -> tuple[float, float]:
    try:
        if form == _ISO and text[4:5] == "-" and text[7:8] == "-":
            return _moment(datetime.datetime.fromisoformat(text))
        if form == _FREE:
            # Only with a whole year, and no two other numbers that could be the day and the month.
            clear = _YEAR.search(text) and not re.search(r"\d\d?([-/. ])\d\d?\1\d", text)
            clear = clear and len(text) > 4 and not re.fullmatch(r"[-+\d.]*[.]\d*|\d+", text)
            return _moment(pd.Timestamp(text)) if clear else (nan, nan)
        if form != _ISO and "%Z" not in form:
            return _moment(datetime.datetime.strptime(text, form))
    except (ValueError, OverflowError):
        if form == _FREE:
            return nan, nan
    if not text or (form == _ISO and text[4:5] != "-"):
        return nan, nan
    return _moment(pd.to_datetime(text, format=form, errors="coerce"))


def _parsed_many(texts: list[str], form: str) -> Floats:
    if len(texts) > _FEW_TEXTS and form != _FREE:
        array = np.array(texts, object)
        if form == _ISO:  # pandas would also take a bare number for a year.
            array[[text[4:5] != "-" for text in texts]] = None
        # pandas refuses several offsets in one column, each of which says what its clock showed.
        with contextlib.suppress(ValueError), warnings.catch_warnings():
            warnings.simplefilter("error", FutureWarning)
            with contextlib.suppress(FutureWarning):
                return _moments(pd.to_datetime(array, format=form, errors="coerce", cache=False))
    return np.array([_parsed_one(text, form) for text in texts]).reshape(-1, 2).T


def _parsed(texts: list[str], formats: Sequence[str]) -> Floats:
    """Each text's moment under the first format that fits it."""
    moments = _parsed_many(texts, formats[0]) if formats else np.full((2, len(texts)), nan)
    if formats[1:] and len(left := np.flatnonzero(np.isnan(moments[0]))):
        moments[:, left] = _parsed([texts[at] for at in left], formats[1:])
    return moments


def _guessed(text: str, day_first: bool) -> str | None:
    """The text's format, if it has one with the day and the month in that order."""
    if found := re.fullmatch(r"(.+:\d\d.*)( (?!UTC|GMT)[A-Z]{2,3}T)", text):
        # An abbreviation such as EST names no one zone, so only the clock is read.
        return (form := _guessed(found[1], day_first)) and form + found[2]
    if re.fullmatch(r"[A-Za-z]+-\d\d", text):  # A spreadsheet's month, such as Feb-23.
        return (form := _guessed(f"13-{text}", day_first)) and form.removeprefix("%d-")
    # pandas guesses only from a whole year, a morning hour and a month in title case.
    text = re.sub(r"(?!UTC|GMT)(?<![A-Z])[A-Za-z]{3,}", lambda word: word[0].title(), text)
    text = re.sub(r"(?i)[ap]m\b", "AM", re.sub(r"(?i)(?<![:\d])12(:\S+ ?[ap]m)", r"11\1", text))
    short = [] if _YEAR.search(text) else list(re.finditer(r"(?<![\d:])\d\d(?![\d:])", text))
    if short:
        if re.match(r"\d\.\d", text):  # That is more likely a version, such as 1.2.10.
            return None
        text = f"{text[: short[-1].start()]}20{text[short[-1].start() :]}"
    year_first = bool(_YEAR.match(text))
    form = guess_datetime_format(text, dayfirst=day_first and not year_first) or ""
    # Digits alone are a number.
    if not ("%Y" in form and re.search("%[mbB]", form) and re.search("[^%Ymd]", form)):
        return None
    if "%d" in form and "%m" in form and _is_day_first(form) != (day_first and not year_first):
        return None
    return (None if year_first else form.replace("%Y", "%y")) if short else form


def _is_day_first(form: str) -> bool:
    return form.index("%d") < form.index("%m")


def _formats(texts: list[str], day_first: bool) -> tuple[list[str], Floats]:
    """Formats that cover as many of the texts as they can, and the moments that they give."""
    formats: list[str] = []
    moments = np.full((2, len(texts)), nan)
    left, tried = np.arange(len(texts)), set()

    def attempt(form: str) -> None:
        nonlocal left
        if form not in tried and len(left):
            tried.add(form)
            moments[:, left] = _parsed_many([texts[at] for at in left], form)
            still = left[np.isnan(moments[0, left])]
            formats.extend([form] * (len(still) < len(left)))
            left = still

    attempt(_ISO)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas remarks on the order of the day and the month.
        for _ in range(2):  # The second round sees the rare spellings that the first one left.
            for at in left[:: 1 + len(left) // _MOST_GUESSES]:
                if np.isnan(moments[0, at]) and (form := _guessed(texts[at], day_first)):
                    attempt(form)
        attempt(_FREE)
    return formats, moments


def _refuse_year_first(name: object, texts: list[str], form: str) -> None:
    """23-02-01 is no day of 2001 if the dates lie closer together with the year first."""
    if form[:2] + form[3:5] + form[6:8] == "%d%m%y":
        other = f"%y{form[2:6]}%d{form[8:]}"
        ours, theirs = (_parsed_many(texts, one)[0] for one in (form, other))
        if not np.isnan(theirs[~np.isnan(ours)]).any() and np.nanstd(theirs) < np.nanstd(ours) / 2:
            raise ValueError(
                f"Column {name!r} is ambiguous: {texts[0]!r} could begin with the day or with the "
                f"year. Pass columns={{{name!r}: {form!r}}} or {other!r}."
            )


def _spelling(name: object, values: list[Any]) -> list[str]:
    """The formats of the texts. They put the day before the month in all of them, or in none."""
    differ, month_first, day_first = np.arange(0), list[str](), list[str]()
    for step in dict.fromkeys([1 + len(values) // _SAMPLED, 1]):
        some = [one.strip() for one in values[::step] if isinstance(one, str) and not is_blank(one)]
        if not some:
            continue
        month_first, moments = _formats(some, day_first=False)
        if month_first == [_ISO] and not np.isnan(moments[0]).any():
            return month_first
        day_first, others = _formats(some, day_first=True)
        fits, other_fits = ~np.isnan(moments[0]), ~np.isnan(others[0])
        if 2 * (fits | other_fits).sum() <= len(some):
            return []
        alone = [np.flatnonzero(fits & ~other_fits), np.flatnonzero(other_fits & ~fits)]
        if min(map(len, alone)) > 0.01 * len(some):
            raise ValueError(
                f"Column {name!r} has the month first in {some[alone[0][0]]!r}, and the day first "
                f"in {some[alone[1][0]]!r}. Write its dates in one way."
            )
        differ = np.flatnonzero(fits & other_fits & (moments[0] != others[0]))
        if fits.sum() != other_fits.sum() or day_first == month_first:
            chosen = month_first if fits.sum() > other_fits.sum() else day_first
            _refuse_year_first(name, some, chosen[0])
            return chosen
    if not len(differ):
        # Nothing here says which comes first, so a later batch has to.
        return [form for form in month_first if form in day_first] or month_first
    one, other = (
        next(f for f in a if f not in b)
        for a, b in [(day_first, month_first), (month_first, day_first)]
    )
    raise ValueError(
        f"Column {name!r} is ambiguous: every date, such as {some[differ[0]]!r}, fits with the day "
        f"first and with the month first. Pass columns={{{name!r}: {one!r}}} or {other!r}, or "
        "convert the column to dates."
    )


def _parts(instant: Floats, clock: Floats) -> Floats:
    if len(clock) == 1 and abs(seconds := float(clock[0])) < 6e10:
        date = datetime.date.fromordinal(_EPOCH + int(seconds // DAY))
        of_year = date.toordinal() - date.replace(month=1, day=1).toordinal()
        parts = float(instant[0]), seconds % DAY, date.weekday(), date.day - 1, of_year
        return np.array(parts, np.float64).reshape(-1, 1)
    gap = 0 * clock  # NaN where the date is missing.
    days = np.floor(np.nan_to_num(clock) / DAY).astype(np.int64)
    places, dates = pd.factorize(days)
    dates = dates.astype("datetime64[D]")
    of_month, of_year = ((dates - dates.astype(f"datetime64[{u}]")).astype(int) for u in "MY")
    calendar = (days + 3) % 7, of_month[places], of_year[places]
    return np.array([instant, clock - days * DAY, *(part + gap for part in calendar)])


def _as_text(value: object) -> str:
    """A date such as 20181019 is read from a file as a number."""
    if isinstance(value, int | float | np.integer) and value == value and float(value).is_integer():
        return str(int(value))
    return value.strip() if isinstance(value, str) else ""


@dataclass(frozen=True, kw_only=True, eq=False)
class DateField(Field):
    """The instant is in UTC if the dates have a zone. The other parts are the local clock's."""

    kind = "date"
    formats: Sequence[str] = ()
    zone: str = _NAIVE
    strays: Sequence[str] = ()

    @classmethod
    def of_release(cls) -> "DateField":
        """Format 2 read every date on UTC's clock, and one with no zone as if it were in UTC."""
        return cls(formats=[_ISO], zone=_UTC_OR_NAIVE)

    @classmethod
    def fitted(cls, column: Column, told: str | None) -> "DateField | None":
        """None if the column holds something else, unless the user has `told` that it does not."""
        field = cls(formats=[told] if told and "%" in told else [])
        if column.letter == "M":
            zoned = getattr(column.values, "tz", None) is not None
            return replace(field, zone=zone_name(column.values) or _OWN) if zoned else field
        if column.letter != "O" and not told:
            return None
        distinct, first = column.distinct_or_all(), first_value(column)
        values = distinct.values
        if not field.formats:
            field = cls(formats=_spelling(column.name, values) or ["%Y%m%d"] * bool(told))
        if not (field.formats or isinstance(first, datetime.date | np.datetime64 | pd.Period)):
            return None
        moments = field._read(column.name, values)
        failed = np.flatnonzero(np.isnan(moments[0]))
        strays = [at for at in failed if not is_blank(values[at])]
        n_read = len(values) - len(failed)
        if told and not n_read:
            raise ValueError(
                f"Column {column.name!r} was said to hold dates, but {first!r} cannot be read as "
                f"one. Pass its format, as in columns={{{column.name!r}: '%d/%m/%Y'}}."
            )
        if not (told or are_strays(n_read, distinct.counts()[strays], len(distinct.places))):
            return None
        offsets = np.delete(moments[1], failed)
        zone = _NAIVE if np.isnan(offsets).all() else _OWN if offsets.any() else "UTC"
        if zone and np.isnan(offsets).any():
            raise ValueError(
                f"Column {column.name!r} mixes times that have a zone with times that have none. "
                "Give a zone to all of them, or to none."
            )
        zone = (zone and not field.formats and zone_name(values)) or zone
        field = replace(field, zone=zone, strays=sorted({str(values[at]) for at in strays}))
        column.fitted_codes = field, _codes(column.name, moments, zone)[:, distinct.places]
        return field

    @property
    def width(self) -> int:
        return len(PARTS)

    @property
    def named_zone(self) -> str | None:
        """The zone in which to show an instant."""
        return {_NAIVE: None, _OWN: "UTC", _UTC_OR_NAIVE: None}.get(self.zone, self.zone)

    def describe(self) -> str:
        forms = " or ".join({_ISO: "ISO 8601", _FREE: "free form"}.get(f, f) for f in self.formats)
        clock = {_NAIVE: "", _OWN: "each on its own clock", _UTC_OR_NAIVE: "in UTC"}
        parts = [forms and f"from text, as {forms}", clock.get(self.zone, f"in {self.zone}")]
        return ", ".join(filter(None, parts + strays_note(self.strays)))

    def _read(self, name: object, values: list[Any]) -> Floats:
        texts = [value if type(value) is str else "" for value in values]
        moments = _parsed(texts, self.formats[:1])
        if not isnan(moments[0].sum()):
            return moments
        left = [at for at in np.flatnonzero(np.isnan(moments[0])) if not is_blank(values[at])]
        for at in left:
            texts[at] = _as_text(values[at])
        if held := [at for at in left if not texts[at]]:
            moments[:, held] = np.array([_moment(values[at]) for at in held]).T
        if left := [at for at in left if texts[at]]:
            moments[:, left] = _parsed([texts[at] for at in left], self.formats)
            left = [at for at in left if np.isnan(moments[0, at])]
        # Another spelling than the fit's may follow, but not with the day and the month exchanged.
        if written := [at for at in left if texts[at] not in self.strays]:
            others = [texts[at] for at in written]
            orders = {_is_day_first(form) for form in self.formats if _has_order(form)}
            formats = _formats(others, *orders)[0] if len(orders) == 1 else _spelling(name, others)
            moments[:, written] = _parsed(others, formats)
        return moments

    def codes(self, column: Column) -> Array:
        if column.letter == "M":
            values = column.values
            if getattr(values, "tz", None) is None:
                clock = _seconds(values)
                return _codes(column.name, np.array([clock, np.full(len(clock), nan)]), self.zone)
            return _codes(column.name, _moments(pd.DatetimeIndex(values)), self.zone)
        distinct = column.distinct_or_all()
        moments = self._read(column.name, distinct.values)
        if isnan(moments[0].sum()):
            failed = np.flatnonzero(np.isnan(moments[0])).tolist()
            report_unreadable(column, distinct, failed, "date", self.strays)
        return _codes(column.name, moments, self.zone).take(distinct.places, axis=1)


def _has_order(form: str) -> bool:
    return "%d" in form and "%m" in form and not form.startswith("%Y")


def _offsets(instants: Floats, zone: str) -> Floats:
    if len(instants) == 1 and 0 < instants[0] < 6e10:
        local = datetime.datetime.fromtimestamp(instants[0], zoneinfo.ZoneInfo(zone))
        return np.array([_moment(local)[1]])
    whole = np.floor(np.nan_to_num(instants)).astype(np.int64).astype("datetime64[s]")
    return np.asarray(_moments(pd.DatetimeIndex(whole, tz="UTC").tz_convert(zone))[1])


def _codes(name: object, moments: Floats, zone: str) -> Floats:
    clock, offset = moments
    if zone == _NAIVE:
        return _parts(clock, clock)
    if zone == _UTC_OR_NAIVE:
        offset = np.nan_to_num(offset)
    instant = clock - offset
    if isnan(instant.sum()) and (np.isnan(offset) & ~np.isnan(clock)).any():
        raise ValueError(
            f"Column {name!r} had a time zone at fit, and now has none. Give it one, with "
            "tz_localize in pandas or replace_time_zone in polars."
        )
    if zone in ("UTC", _UTC_OR_NAIVE):
        clock = instant
    elif zone != _OWN:
        clock = instant + _offsets(instant, zone)
    return _parts(instant, clock)
