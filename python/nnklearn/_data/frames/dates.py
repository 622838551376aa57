"""Dates, whether they are held as such or written as text."""

import datetime
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isnan, nan

import numpy as np
import pandas as pd

from nnklearn._data.frames.column import Column, zone_name
from nnklearn._data.frames.date_formats import (
    DAY,
    EPOCH,
    FREE,
    ISO,
    formats_for,
    is_day_first,
    moment_of,
    moments_of,
    parsed,
    seconds_of,
    spelling,
)
from nnklearn._data.frames.field import (
    ParsedField,
    are_strays,
    first_value,
    is_blank,
    ranked_strays,
    report_unreadable,
)
from nnklearn._util.types import Array, Floats

_CENTURY = 36_525 * DAY
PARTS = ("instant", "time of day", "day of the week", "day of the month", "day of the year")

# A date's `zone` is the name of a time zone, or one of these.
_NAIVE, _OWN = "", "own"


def _parts(instant: Floats, clock: Floats) -> Floats:
    if len(clock) == 1 and abs(seconds := float(clock[0])) < 6e10:
        date = datetime.date.fromordinal(EPOCH + int(seconds // DAY))
        of_year = date.toordinal() - date.replace(month=1, day=1).toordinal()
        parts = float(instant[0]), seconds % DAY, date.weekday(), date.day - 1, of_year
        return np.array(parts, np.float64).reshape(-1, 1)
    nan_if_missing = 0 * clock  # NaN where the date is missing.
    days = np.floor(np.nan_to_num(clock) / DAY).astype(np.int64)
    places, dates = pd.factorize(days)
    dates = dates.astype("datetime64[D]")
    of_month, of_year = ((dates - dates.astype(f"datetime64[{u}]")).astype(int) for u in "MY")
    calendar = (days + 3) % 7, of_month[places], of_year[places]
    return np.array([instant, clock - days * DAY, *(part + nan_if_missing for part in calendar)])


def _century_end(clocks: Floats) -> float:
    """Return the latest time that a year of two digits may stand for.

    The parser of pandas reads the year 68 as 2068 and 69 as 1969. If the dates run across those
    years, as birthdays do, the cut belongs where they pause.
    """
    clocks = np.unique(clocks[~np.isnan(clocks)])
    pauses = np.diff(clocks)
    if not len(pauses) or _CENTURY - np.ptp(clocks) > min(pauses.max(), _CENTURY / 12):
        return inf
    return float(clocks[pauses.argmax() + 1] - pauses.max() / 4)


def _as_text(value: object) -> str:
    """Return a value as text to parse. A file's date such as 20181019 comes as a number."""
    if isinstance(value, int | float | np.integer) and value == value and float(value).is_integer():
        return str(int(value))
    return value.strip() if isinstance(value, str) else ""


@dataclass(frozen=True, kw_only=True, eq=False)
class DateField(ParsedField):
    """Reads a date as its `PARTS`.

    The instant is in UTC if the dates have a zone, and the other parts are those of the local
    clock.
    """

    kind = "date"
    formats: Sequence[str] = ()
    zone: str = _NAIVE
    century_end: float = inf  # A later date with a year of two digits is of the century before.

    @classmethod
    def fitted(cls, column: Column, told: str | None) -> "DateField | None":
        """Fit a field.

        Return None if the column holds no dates, unless the user has `told` that it does.
        """
        field = cls(formats=[told] if told and "%" in told else [])
        if column.letter == "M":
            zoned = getattr(column.values, "tz", None) is not None
            return replace(field, zone=zone_name(column.values) or _OWN) if zoned else field
        if column.letter != "O" and not told:
            return None
        distinct, first = column.distinct_or_all(), first_value(column)
        values = distinct.values
        if not field.formats:
            field = cls(formats=spelling(column.name, values) or ["%Y%m%d"] * bool(told))
        if not (field.formats or isinstance(first, datetime.date | np.datetime64 | pd.Period)):
            return None
        moments = field.moments(column.name, values)
        if any("%y" in form for form in field.formats):
            field = replace(field, century_end=_century_end(moments[0]))
            moments = field.moments(column.name, values)
        failed = np.flatnonzero(np.isnan(moments[0]))
        strays = [at for at in failed.tolist() if not is_blank(values[at])]
        n_read = len(values) - len(failed)
        if told and not n_read:
            raise ValueError(
                f"The columns argument says that column {column.name!r} holds dates, but "
                f"{first!r} cannot be read as a date. Pass its format, as in "
                f"columns={{{column.name!r}: '%d/%m/%Y'}}."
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
        field = replace(field, zone=zone, strays=ranked_strays(distinct, strays))
        codes = field.with_flags(_codes(column.name, moments, zone), values)
        column.fitted_codes = field, codes[:, distinct.places]
        return field

    @property
    def width(self) -> int:
        return len(PARTS) + self.n_flags

    @property
    def named_zone(self) -> str | None:
        """The zone in which to show an instant."""
        return {_NAIVE: None, _OWN: "UTC"}.get(self.zone, self.zone)

    def describe(self) -> str:
        forms = " or ".join({ISO: "ISO 8601", FREE: "free form"}.get(f, f) for f in self.formats)
        clock = {_NAIVE: "", _OWN: "each on its own clock"}
        parts = [forms and f"from text, as {forms}", clock.get(self.zone, f"in {self.zone}")]
        return ", ".join(filter(None, parts + self.strays_note()))

    def _parsed(self, texts: list[str], formats: Sequence[str]) -> Floats:
        moments = parsed(texts, formats)
        if self.century_end < inf and all("%y" in form for form in formats):
            moments[0, moments[0] > self.century_end] -= _CENTURY
        return moments

    def moments(self, name: object, values: list[object]) -> Floats:
        texts = [value if type(value) is str else "" for value in values]
        moments = self._parsed(texts, self.formats[:1])
        if not isnan(moments[0].sum()):
            return moments
        left = [at for at in np.flatnonzero(np.isnan(moments[0])) if not is_blank(values[at])]
        for at in left:
            texts[at] = _as_text(values[at])
        if held := [at for at in left if not texts[at]]:
            moments[:, held] = np.array([moment_of(values[at]) for at in held]).T
        if left := [at for at in left if texts[at]]:
            moments[:, left] = self._parsed([texts[at] for at in left], self.formats)
            left = [at for at in left if np.isnan(moments[0, at])]
        # Another spelling than the fit's may follow, but not with the day and the month exchanged.
        if written := [at for at in left if texts[at] not in self.strays]:
            others = [texts[at] for at in written]
            orders = {is_day_first(form) for form in self.formats if _has_order(form)}
            formats = (
                formats_for(others, *orders)[0] if len(orders) == 1 else spelling(name, others)
            )
            moments[:, written] = parsed(others, formats)
        return moments

    def codes(self, column: Column) -> Array:
        if column.letter == "M":
            values = column.values
            if getattr(values, "tz", None) is None:
                clock = seconds_of(values)
                moments = np.array([clock, np.full(len(clock), nan)])
            else:
                moments = moments_of(pd.DatetimeIndex(values))
            return self.with_flags(self._codes_at(column, moments))
        distinct = column.distinct_or_all()
        moments = self.moments(column.name, distinct.values)
        if isnan(moments[0].sum()):
            failed = np.flatnonzero(np.isnan(moments[0])).tolist()
            report_unreadable(column, distinct, failed, "date", self.strays)
        codes = self.with_flags(self._codes_at(column, moments), distinct.values)
        return codes.take(distinct.places, axis=1)

    def _codes_at(self, column: Column, moments: Floats) -> Floats:
        return _codes(column.name, moments, self.zone)


def _has_order(form: str) -> bool:
    return "%d" in form and "%m" in form and not form.startswith("%Y")


def _offsets(instants: Floats, zone: str) -> Floats:
    if len(instants) == 1 and 0 < instants[0] < 6e10:
        local = datetime.datetime.fromtimestamp(instants[0], zoneinfo.ZoneInfo(zone))
        return np.array([moment_of(local)[1]])
    whole = np.floor(np.nan_to_num(instants)).astype(np.int64).astype("datetime64[s]")
    return np.asarray(moments_of(pd.DatetimeIndex(whole, tz="UTC").tz_convert(zone))[1])


def _codes(name: object, moments: Floats, zone: str) -> Floats:
    clock, offset = moments
    if zone == _NAIVE:
        return _parts(clock, clock)
    instant = clock - offset
    if isnan(instant.sum()) and (np.isnan(offset) & ~np.isnan(clock)).any():
        raise ValueError(
            f"Column {name!r} had a time zone at fit, and now has none. Give it one, with "
            "tz_localize in pandas or replace_time_zone in polars."
        )
    if zone == "UTC":
        clock = instant
    elif zone != _OWN:
        clock = instant + _offsets(instant, zone)
    return _parts(instant, clock)
