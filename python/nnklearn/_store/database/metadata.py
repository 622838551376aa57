"""Metadata: from what users hold to a record's JSON, and to the points that filters compare."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import blake2b
from numbers import Integral, Real
from typing import Any, TypeAlias
from uuid import UUID

import narwhals as nw
import numpy as np

Plain: TypeAlias = str | int | float | bool | date | time | None
Value: TypeAlias = Plain | list[Plain]
Metadata: TypeAlias = dict[str, Value]
Comparable: TypeAlias = str | int | float
Point: TypeAlias = tuple[int, Comparable]  # A kind, and a value in the order of that kind.
Field: TypeAlias = tuple[str, int, Comparable, int]  # A key, an indexed point and a row's number.

MOST_RECORD_BYTES = 1 << 20
MOST_KEY_LENGTH = 256
# A longer string is indexed by its start and a hash, so that a document is not stored twice.
INDEXED_LENGTH = 256

# Values of different kinds are never equal, and have no order. A kind is stored by its place here.
KINDS = ("None", "boolean", "number", "string", "date", "clock time", "list")
NONE, BOOLEAN, NUMBER, STRING, DATE, TIME, LIST = range(len(KINDS))
NONE_POINT, LIST_POINT = (NONE, 0), (LIST, 0)

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_SIMPLE = frozenset([str, bool, type(None)])


def plain(value: Any) -> Plain:
    """Return a value as one of Python's own types. NaN, NaT and pandas' NA become None."""
    if type(value) in _SIMPLE or (type(value) is int and abs(value) < 2**63):
        return value
    if isinstance(value, float):
        return None if value != value else float(value)
    if isinstance(value, np.float32 | np.float16) and not float(value).is_integer():
        return plain(float(np.format_float_scientific(value)))  # The digits that its user sees.
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | Integral) and not isinstance(value, np.timedelta64):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError("an integer beyond 64 bits. Store it as a string")
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, os.PathLike | UUID):
        return str(value) if isinstance(value, UUID) else os.fsdecode(value)
    if isinstance(value, np.datetime64):
        moment = value.astype("M8[D]" if value.dtype == "M8[D]" else "M8[us]").item()
        if not isinstance(moment, int):  # It is one for a year beyond 9999.
            return moment
    if isinstance(value, date | time):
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
    raise ValueError(
        f"a {type(value).__name__}, and not a string, number, boolean, date, time, path, "
        "UUID or None"
    )


def is_collection(value: object) -> bool:
    is_array = hasattr(value, "__array__") and len(getattr(value, "shape", ())) > 0
    return is_array or isinstance(value, list | tuple | set | frozenset | range)


def _checked_value(given: Any) -> Value:
    if type(given) in _SIMPLE or type(given) in (int, float) or not is_collection(given):
        return plain(given)
    if len(given) > MOST_RECORD_BYTES:
        raise ValueError(f"a list of {len(given):,} values, which is more than a row holds")
    try:
        values = list(map(plain, given))
    except ValueError as error:
        raise ValueError(f"a list that holds {error}") from None
    return sorted(values, key=point_of) if isinstance(given, set | frozenset) else values


def point_of(value: Plain) -> Point:
    """Return what a value is compared by. A time without a zone counts as UTC."""
    if type(value) is int or type(value) is float:
        return NUMBER, value
    if isinstance(value, str):
        return STRING, value
    if isinstance(value, time):
        return TIME, point_of(datetime.combine(_EPOCH, value))[1]
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return DATE, (moment - _EPOCH) // _MICROSECOND
    return NONE_POINT if value is None else (BOOLEAN, int(value))


def points_of(value: Value) -> list[Point]:
    """A list has the distinct points of its elements, and one more that says that it is a list."""
    if isinstance(value, list):
        return [LIST_POINT, *dict.fromkeys(map(point_of, value))]
    return [point_of(value)]


def indexed(point: Point) -> Point:
    """Return a point as the table `fields` has it. Equal points are equal there, and no others."""
    kind, value = point
    if isinstance(value, str) and len(value) > INDEXED_LENGTH:
        return kind, value[:INDEXED_LENGTH] + blake2b(value.encode(), digest_size=16).hexdigest()
    return point


def fields_of(records: Iterable[Metadata], numbers: Iterable[int]) -> list[Field]:
    fields: list[Field] = []
    for record, number in zip(records, numbers, strict=True):
        for key, value in record.items():
            if type(value) is int:  # The commonest values skip the calls below.
                fields.append((key, NUMBER, value, number))
            elif type(value) is str and len(value) <= INDEXED_LENGTH:
                fields.append((key, STRING, value, number))
            else:
                fields.extend((key, *indexed(point), number) for point in points_of(value))
    return fields


# In a record's JSON, the first item of every array says what the array stands for.
_MOMENTS: dict[str, type[date | time]] = {"datetime": datetime, "date": date, "time": time}


def tagged(moment: date | time) -> list[str]:
    tag = next(tag for tag, kind in _MOMENTS.items() if isinstance(moment, kind))
    return [tag, moment.isoformat()]


def untagged(array: list[Any]) -> Any:
    if array[0] == "list":
        return [untagged(item) if type(item) is list else item for item in array[1:]]
    return _MOMENTS[array[0]].fromisoformat(array[1])


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",\n", ":"), default=tagged).encode
_decode = json.JSONDecoder().raw_decode


def _with_tagged_lists(record: Metadata) -> Metadata:
    return {
        key: ["list", *value] if type(value) is list else value for key, value in record.items()
    }


def encoded(records: list[Metadata]) -> list[bytes]:
    """Return each record's JSON, from one call for all of them.

    JSON escapes the line breaks within a string, so those that are left lie between items.
    """
    if not records:
        return []
    if ":[" in (text := _encode(records)):
        text = _encode(list(map(_with_tagged_lists, records)))
    text = text[1:-1].replace("},\n{", "}\r{").replace("\n", "")
    try:
        return text.encode().split(b"\r")
    except UnicodeEncodeError as error:
        row = text.count("\r", 0, error.start)
        raise ValueError(f"metadata has text in row {row} that is not Unicode.") from None


def encoded_within_limit(records: list[Metadata]) -> list[bytes]:
    blobs = encoded(records)
    if len(longest := max(blobs, key=len, default=b"")) > MOST_RECORD_BYTES:
        raise ValueError(
            f"metadata takes {len(longest):,} bytes in row {blobs.index(longest)}; the limit is "
            f"{MOST_RECORD_BYTES:,}."
        )
    return blobs


def decoded(blobs: Sequence[bytes]) -> list[Metadata]:
    """One call for all the records costs a fifth of a call for each."""
    joined = b"[%b]" % b",".join(blobs)
    records = _decode(joined.decode())[0]
    if b':["' in joined:
        for record in records:
            for key, value in record.items():
                if type(value) is list:
                    record[key] = untagged(value)
    return records


def _narrowed(value: object, kind: Callable[[float], object]) -> object:
    if isinstance(value, list | np.ndarray):
        return [_narrowed(item, kind) for item in value]
    return kind(value) if isinstance(value, float) else value


def _rows_of_frame(frame: nw.DataFrame) -> Sequence[object]:
    """A frame hands out its narrow floats as Python's, with digits that its user never saw."""
    if not frame.columns:
        return [None] * len(frame)
    rows = frame.rows(named=True)
    for column in frame.iter_columns():
        if isinstance(column.dtype, nw.List | nw.Array):
            held = np.dtype(np.float32 if column.dtype.inner == nw.Float32 else object)
        else:
            held = column.drop_nulls().head(1).to_numpy().dtype
        if held in (np.float16, np.float32):
            for row in rows:
                row[column.name] = _narrowed(row[column.name], held.type)
    return rows


def _given_records(given: Any) -> Iterable[object]:
    if isinstance(given, list):  # Asking whether it is a frame costs a third of a small write.
        return given
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return _rows_of_frame(frame)
    if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
        raise ValueError(
            f"metadata must be a frame, or a list with a dict for each row, not a "
            f"{type(given).__name__}."
        )
    return given


def _checked(record: object, row: int, known_keys: set[str]) -> Metadata:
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
            checked[key if type(key) is str else str.__str__(key)] = _checked_value(value)
        except ValueError as error:
            raise ValueError(f"metadata[{row}][{key!r}] is {error}.") from None
    return checked


def checked_metadata(given: Any, n_rows: int) -> list[Metadata]:
    """Return a dict of plain values and lists of them for each row."""
    records = [None] * n_rows if given is None else list(_given_records(given))
    if len(records) != n_rows:
        raise ValueError(f"metadata has {len(records)} entries for {n_rows} rows.")
    known_keys: set[str] = set()
    return [_checked(record, row, known_keys) for row, record in enumerate(records)]
