"""Metadata: from what users hold to a record's text, and to the fields that filters look up."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np

Value: TypeAlias = str | int | float | bool | date | None
Metadata: TypeAlias = dict[str, Value]
Comparable: TypeAlias = str | int | float
Field: TypeAlias = tuple[str, int, Comparable, int]  # A key, a kind, a value and a row's number.

MOST_RECORD_BYTES = 1 << 20
MOST_KEY_LENGTH = 256
# Only the start of a text is looked up, so that a document is not stored twice.
INDEXED_LENGTH = 64

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)

# Values of different kinds are never equal, and have no order. A kind is stored by its place here.
KINDS = ("None", "boolean", "number", "string", "date")
NONE, BOOLEAN, NUMBER, STRING, DATE = range(len(KINDS))


def plain(value: Any) -> Value:
    """As one of Python's own types. NaN, NaT and pandas' NA are None."""
    if value is None or type(value) in (str, bool) or (type(value) is int and abs(value) < 2**63):
        return value
    if isinstance(value, float):
        return None if value != value else float(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | Integral) and not isinstance(value, np.timedelta64):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError("an integer beyond 64 bits. Store it as a string")
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, np.datetime64):
        moment = value.astype("M8[D]" if value.dtype == "M8[D]" else "M8[us]").item()
        if not isinstance(moment, int):  # As it is for a year beyond 9999.
            return moment
    if isinstance(value, date):
        if value != value:
            return None
        return value.to_pydatetime(warn=False) if hasattr(value, "to_pydatetime") else value
    if isinstance(value, Real) and not isinstance(value, np.timedelta64):
        return plain(float(value))
    if isinstance(value, Decimal) and (value.is_nan() or Decimal(repr(float(value))) == value):
        return plain(float(value))
    if isinstance(value, Decimal):
        raise ValueError("a Decimal with more digits than a float has. Store it as a string")
    if type(value).__name__ == "NAType":
        return None
    raise ValueError(f"a {type(value).__name__}, and not a string, number, boolean, date or None")


def comparable(value: Value) -> tuple[int, Comparable]:
    """A plain value's kind, and what SQLite compares. A time without a zone counts as UTC."""
    if type(value) is int or type(value) is float:
        return NUMBER, value
    if isinstance(value, str):
        return STRING, value
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return DATE, (moment - _EPOCH) // _MICROSECOND
    return (NONE, 0) if value is None else (BOOLEAN, int(value))


def fields_of(records: Iterable[Metadata], numbers: Iterable[int]) -> list[Field]:
    return [
        (key, STRING, value[:INDEXED_LENGTH], number)
        if type(value) is str
        else (key, *comparable(value), number)
        for record, number in zip(records, numbers, strict=True)
        for key, value in record.items()
    ]


def _tagged(moment: date) -> list[str]:
    return ["datetime" if isinstance(moment, datetime) else "date", moment.isoformat()]


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",\n", ":"), default=_tagged).encode
_decode = json.JSONDecoder().raw_decode


def _encoded(records: list[Metadata]) -> list[bytes]:
    """In one call. JSON escapes a string's line breaks, so these lie between items."""
    text = _encode(records)[1:-1].replace("},\n{", "}\r{").replace("\n", "")
    try:
        return text.encode().split(b"\r")
    except UnicodeEncodeError as error:
        row = text.count("\r", 0, error.start)
        raise ValueError(f"metadata has text in row {row} that is not Unicode.") from None


def decoded(texts: Sequence[bytes]) -> list[Metadata]:
    """One call for all of them costs a fifth of one for each."""
    joined = b"[%b]" % b",".join(texts)
    records = _decode(joined.decode())[0]
    if b':["date' in joined:
        for record in records:
            for key, value in record.items():
                if type(value) is list:
                    record[key] = (date if value[0] == "date" else datetime).fromisoformat(value[1])
    return records


def _given_records(given: Any) -> list[Any]:
    if isinstance(given, list):  # Asking whether it is a frame costs a third of a small write.
        return given
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame.rows(named=True) if frame.columns else [None] * len(frame)
    if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
        raise ValueError(
            f"metadata must be a frame, or a list with a dict for each row, not a "
            f"{type(given).__name__}."
        )
    return list(given)


def _checked(record: Any, row: int, known_keys: set[str]) -> Metadata:
    if record is None:
        return {}
    if type(record) is not dict and not isinstance(record, Mapping):
        raise ValueError(f"metadata has a {type(record).__name__} for row {row}, and not a dict.")
    checked = {}
    for key, value in record.items():
        if key not in known_keys:
            if not isinstance(key, str) or key.startswith("$") or len(key) > MOST_KEY_LENGTH:
                raise ValueError(
                    f"metadata has the key {key!r:.80} in row {row}. A key must be a string of at "
                    f"most {MOST_KEY_LENGTH} characters that does not start with '$'."
                )
            known_keys.add(key)
        try:
            checked[key if type(key) is str else str.__str__(key)] = plain(value)
        except ValueError as error:
            raise ValueError(f"metadata[{row}][{key!r}] is {error}.") from None
    return checked


def checked_metadata(given: Any, n_rows: int) -> tuple[list[bytes], list[Field]]:
    """Each row's text, and the fields of them all, with the rows counted from 0."""
    if given is None:
        return [b"{}"] * n_rows, []
    records = _given_records(given)
    if len(records) != n_rows:
        raise ValueError(f"metadata has {len(records)} entries for {n_rows} rows.")
    known_keys: set[str] = set()
    records = [_checked(record, row, known_keys) for row, record in enumerate(records)]
    texts = _encoded(records) if records else []
    if len(longest := max(texts, key=len, default=b"")) > MOST_RECORD_BYTES:
        raise ValueError(
            f"metadata takes {len(longest):,} bytes in row {texts.index(longest)}; the limit is "
            f"{MOST_RECORD_BYTES:,}."
        )
    return texts, fields_of(records, range(n_rows))
