"""How formats 2 and 3 saved the reading of a frame's columns."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from numbers import Real

import numpy as np

from nnklearn._data.frames import Frame, Schema
from nnklearn._data.frames.categories import UNLISTED, CategoryField, as_text, meaning
from nnklearn._data.frames.column import Column
from nnklearn._data.frames.date_formats import ISO
from nnklearn._data.frames.dates import DateField
from nnklearn._data.frames.field import Field, IgnoredField, is_blank
from nnklearn._data.frames.numbers import NumberField
from nnklearn._data.frames.spellings import folded
from nnklearn._util.saved_forms import restored, saved_as
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats

_FIELD_TAGS = {
    "number": "number field of format 3",
    "date": "date field of format 3",
    "category": "folded category field",
    "text": "text field",
    "vector": "vector field",
    "ignore": "ignored field",
}


@saved_as("number field of format 3", "mark", "units", "strays", "is_text", "is_share")
@dataclass(frozen=True, kw_only=True, eq=False)
class Format3NumberField(NumberField):
    """Formats 2 and 3 took bounds and strays for missing values, and 59:30 for hours and minutes.

    They did not record the range of the values, so an infinity is still refused.
    """

    clock: str = "hours"

    @property
    def n_flags(self) -> int:
        return 0

    def _beyond(self, name: object, text: str) -> float:
        return nan


@saved_as("date field of format 3", "formats", "zone", "strays", "century_end")
@dataclass(frozen=True, kw_only=True, eq=False)
class Format3DateField(DateField):
    """Format 3 took strays for missing values."""

    @property
    def n_flags(self) -> int:
        return 0


@saved_as("folded category field", "levels", "n_rare")
@dataclass(frozen=True, kw_only=True, eq=False)
class FoldedCategoryField(CategoryField):
    """Format 3 joined all letter cases and all spellings of a number, and had more blanks."""

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {folded(text): code for code, text in enumerate(self.levels)}

    def _code_of_other_spelling(self, value: object, column: Column) -> int:
        text = folded(as_text(value))
        if isinstance(value, str) and text in self._by_text:
            return self._by_text[text]
        otherwise = len(self.levels) if is_blank(text) else UNLISTED
        return self._checked(self._by_meaning.get(meaning(text), otherwise), value, column)


@saved_as("verbatim category field", "levels")
@dataclass(frozen=True, kw_only=True, eq=False)
class VerbatimCategoryField(CategoryField):
    """Format 2 knew a category by its exact text alone."""

    def _code_of_other_spelling(self, value: object, column: Column) -> int:
        if isinstance(value, Real | np.bool_):
            text = str(int(value)) if float(value).is_integer() else repr(float(value))  # type: ignore[arg-type]
        else:
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        return self._as_spelled.get(text, UNLISTED)


@saved_as("UTC date field", "formats", "zone")
@dataclass(frozen=True, kw_only=True, eq=False)
class UtcDateField(DateField):
    """Format 2 read every date on UTC's clock, and one with no zone as if it were in UTC."""

    @property
    def named_zone(self) -> None:
        return None

    def _codes_at(self, column: Column, moments: Floats) -> Floats:
        clock, offset = moments
        return super()._codes_at(column, np.array([clock, np.nan_to_num(offset)]))


_UTC_DATES = UtcDateField(formats=[ISO], zone="UTC")


def schema_of_format_2(reader: State, names: Iterable[Hashable] | None) -> Schema:
    """Return a schema that reads the columns as format 2's reader did."""
    kinds: Array = reader["kinds"]
    # The remaining kind, 2, was a category. A table of numbers alone has no fields.
    others = {0: Format3NumberField(), 1: _UTC_DATES, 3: IgnoredField(reason="unused at fit")}
    fields = [
        others.get(int(kind)) or VerbatimCategoryField(levels=reader["levels"][at])
        for at, kind in enumerate(kinds if kinds.any() else ())
    ]
    known = range(len(kinds)) if names is None else list(names)
    return replace(Schema.of_numbers(known), fields=fields)


def _field_of_format_3(saved: State) -> Field:
    """Format 3 marked the fields that it had converted from format 2."""
    parts = dict(saved)
    tag = _FIELD_TAGS[parts.pop("kind")]
    if parts.pop("verbatim", False):
        return VerbatimCategoryField(levels=parts["levels"])
    if parts.get("zone") == "UTC or none":
        return _UTC_DATES
    return restored({"is": tag} | parts)


def frame_of_format_3(saved: State) -> Frame:
    """Format 3 did not note which columns followed the index."""
    return Frame.restored(saved | {"follows_index": [False] * len(saved["columns"])})


def schema_of_format_3(saved: State) -> Schema:
    fields = [_field_of_format_3(field) for field in saved["fields"]]
    return restored({"is": "schema"} | saved | {"fields": fields})
