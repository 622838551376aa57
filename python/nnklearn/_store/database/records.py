"""The tables that have lines for each row: its id, metadata, text and perhaps its values."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar
from uuid import UUID
from zlib import crc32

import numpy as np

from nnklearn._store.database.connections import Connection
from nnklearn._store.database.errors import Damage
from nnklearn._store.database.metadata import (
    Field,
    Metadata,
    decoded,
    encoded_within_limit,
    fields_of,
    plain,
)
from nnklearn._store.database.schema import Settings, State
from nnklearn._util.types import Array, Ints

T = TypeVar("T")
Id: TypeAlias = int | str
StoredId: TypeAlias = int | str | bytes  # An integer beyond 64 bits is the bytes of its digits.

MOST_ID_LENGTH, MOST_TEXT_LENGTH = 1024, 1 << 24
_VALUES_A_STATEMENT = 500
_NAMES = os.PathLike, UUID


class Described(NamedTuple):
    """What the database holds about some rows."""

    ids: list[Id]
    metadata: list[Metadata]
    texts: list[str | None]


def in_lists(values: Sequence[T]) -> Iterator[tuple[str, Sequence[T]]]:
    """Yield as many values at a time as a statement takes, with their `(VALUES (?), …)`."""
    for start in range(0, len(values), _VALUES_A_STATEMENT):
        some = values[start : start + _VALUES_A_STATEMENT]
        yield f"(VALUES {'(?),' * (len(some) - 1)}(?))", some


def numbers_from(db: Connection, source: str, values: Sequence[Any] = ()) -> Ints:
    """Return a table's column `number`. As one text it comes five times as fast as by lines."""
    text = db.execute(f"SELECT group_concat(number) FROM {source}", values).get
    return np.fromstring(text or "", np.int64, sep=",")


def with_names_as_strings(ids: Any) -> Any:
    """Return the user's ids, with paths and UUIDs among them turned into strings."""
    if isinstance(ids, _NAMES):
        return plain(ids)
    holds_objects = isinstance(ids, list | tuple | set | frozenset)
    holds_objects = holds_objects or getattr(ids, "dtype", None) == np.dtype(object)
    if holds_objects and any(issubclass(kind, _NAMES) for kind in set(map(type, ids))):
        names = (plain(name) if isinstance(name, _NAMES) else name for name in ids)
        return set(names) if isinstance(ids, set | frozenset) else list(names)
    return ids


def _check_unicode(strings: Iterable[str], name: str) -> None:
    try:
        for string in strings:
            if not string.isascii():
                string.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{name} has text that is not Unicode: {error}.") from None


def stored_ids(ids: Array) -> list[StoredId]:
    listed = ids.tolist()
    if ids.dtype != object:
        return listed
    if not isinstance(listed[0], str):
        return [name if -(2**63) <= name < 2**63 else b"%d" % name for name in listed]
    if len(longest := max(listed, key=len)) > MOST_ID_LENGTH:
        raise ValueError(f"The id {longest[:40]!r}… has over {MOST_ID_LENGTH} characters.")
    _check_unicode(["".join(listed)], "ids")
    return listed


def given_id(stored: StoredId) -> Id:
    return int(stored) if isinstance(stored, bytes) else stored


def check_kind(ids: Sequence[StoredId], settings: Settings) -> None:
    if ids and settings.text_ids not in (None, isinstance(ids[0], str)):
        kind = "strings" if settings.text_ids else "integers"
        raise ValueError(f"The store's ids are {kind}, but ids has {given_id(ids[0])!r}.")


def checked_texts(given: Any, name: str) -> list[str | None]:
    """Return strings, and None for missing values. One string alone counts as a list of one."""
    if isinstance(given, bytes | dict | set | frozenset) or not isinstance(given, Iterable):
        raise ValueError(f"{name} must be a sequence of strings, not a {type(given).__name__}.")
    if len(shape := getattr(given, "shape", ())) > 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {shape}.")
    texts: list[str | None] = []
    values = given.to_pylist() if hasattr(given, "to_pylist") else given
    for row, text in enumerate([given] if isinstance(given, str) else values):
        if isinstance(text, str) and len(text) > MOST_TEXT_LENGTH:
            raise ValueError(f"{name}[{row}] has over {MOST_TEXT_LENGTH:,} characters.")
        is_missing = text is None or type(text).__name__ == "NAType"
        if not (isinstance(text, str) or is_missing or (isinstance(text, float) and text != text)):
            raise ValueError(f"{name}[{row}] is a {type(text).__name__}, and not a string or None.")
        texts.append(str.__str__(text) if isinstance(text, str) else None)
    _check_unicode(filter(None, texts), name)
    return texts


def checksums(ids: Iterable[Id], blobs: Iterable[bytes]) -> list[int]:
    return list(map(crc32, blobs, map(crc32, map(str.encode, map(str, ids)))))


def numbers_by_id(db: Connection, ids: Sequence[StoredId]) -> dict[StoredId, int]:
    """Return the numbers of those of the ids that are present."""
    found: dict[StoredId, int] = {}
    for listed, some in in_lists(ids):
        found.update(db.run(f"SELECT id, number FROM records WHERE id IN {listed}", some))
    return found


def read_records(db: Connection, numbers: list[int]) -> tuple[list[Id], list[Metadata]]:
    """Return the ids and metadata of rows that are present. A repeated row gets two dicts."""
    lines = []
    for listed, some in in_lists(numbers):
        # A cross join keeps the order of its left side.
        source = f"{listed} CROSS JOIN records ON number = column1"
        lines += db.run(f"SELECT id, metadata, checksum FROM {source}", some)
    try:
        ids = [name if type(name) is not bytes else given_id(name) for name, _, _ in lines]
        blobs = [blob for _, blob, _ in lines]
        if checksums(ids, blobs) == [line[2] for line in lines] and len(lines) == len(numbers):
            return ids, decoded(blobs)
    except (TypeError, ValueError):
        pass
    raise Damage("the record of a row is lost or fails its checksum")


def read_texts(db: Connection, state: State, numbers: list[int]) -> list[str | None]:
    if not state.text_changes:
        return [None] * len(numbers)
    query = "SELECT text, checksum FROM json_each(?) LEFT JOIN texts ON number = value"
    lines = db.run(query, [str(numbers)])
    for text, expected in lines:
        if expected != (crc32(text.encode()) if isinstance(text, str) else None):
            raise Damage("the text of a row fails its checksum")
    return [text for text, _ in lines]


def describe(db: Connection, state: State, numbers: list[int]) -> Described:
    return Described(*read_records(db, numbers), read_texts(db, state, numbers))


def insert_fields(db: Connection, fields: list[Field]) -> None:
    if fields:
        db.executemany("INSERT INTO fields VALUES (?, ?, ?, ?)", fields)


def delete_fields(db: Connection, fields: list[Field]) -> None:
    if fields:
        db.executemany("DELETE FROM fields WHERE (key, kind, value, number) = (?, ?, ?, ?)", fields)


def insert_records(db: Connection, first: int, ids: list[StoredId], blobs: list[bytes]) -> None:
    numbers = range(first, first + len(ids))
    lines = zip(numbers, ids, blobs, checksums(map(given_id, ids), blobs), strict=True)
    db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", lines)


def insert_texts(db: Connection, texts: Iterable[tuple[int, str | None]]) -> None:
    """Store and index texts, whose numbers ascend and are above those of all the others."""
    lines = [(number, text, crc32(text.encode())) for number, text in texts if text is not None]
    if lines:
        db.executemany("INSERT INTO texts VALUES (?, ?, ?)", lines)
        db.execute(
            "INSERT INTO words (rowid, text) SELECT number, text FROM texts WHERE number >= ?",
            lines[0][:1],
        )


def rewrite_metadata(db: Connection, numbers: list[int], ids: list[Id], blobs: list[bytes]) -> None:
    lines = zip(blobs, checksums(ids, blobs), numbers, strict=True)
    db.executemany("UPDATE records SET metadata = ?, checksum = ? WHERE number = ?", lines)


def update_records(
    db: Connection, numbers: list[int], changes: list[Metadata], version: int
) -> None:
    """Set some keys of each row. Every process learns of that by a line in `updates`."""
    ids, earlier = read_records(db, numbers)
    blobs = encoded_within_limit([old | new for old, new in zip(earlier, changes, strict=True)])
    replaced = (
        {key: old[key] for key in new if key in old}
        for old, new in zip(earlier, changes, strict=True)
    )
    delete_fields(db, fields_of(replaced, numbers))
    insert_fields(db, fields_of(changes, numbers))
    rewrite_metadata(db, numbers, ids, blobs)
    db.execute("REPLACE INTO updates SELECT value, ? FROM json_each(?)", [version, str(numbers)])


def delete_records(db: Connection, numbers: list[int], before: State) -> State:
    """Remove rows, and leave a tombstone for each by which every process learns of it."""
    n_texts, chosen = 0, "number IN (SELECT value FROM json_each(?))"
    for _, some in in_lists(sorted(numbers)):
        rows, listed = list(some), [str(some)]
        delete_fields(db, fields_of(read_records(db, rows)[1], rows))
        # The index of words forgets a text by being given it again, so that must be undamaged.
        if count := sum(text is not None for text in read_texts(db, before, rows)):
            n_texts += count
            forget = "INSERT INTO words (words, rowid, text) SELECT 'delete', number, text"
            db.execute(f"{forget} FROM texts WHERE {chosen}", listed)
            db.execute(f"DELETE FROM texts WHERE {chosen}", listed)
        tombstones = "INSERT INTO tombstones SELECT value, ? FROM json_each(?)"
        db.execute(tombstones, [before.version + 1, *listed])
        db.execute(f"DELETE FROM records WHERE {chosen}", listed)
        if rows[-1] >= before.first_fresh:
            db.execute(f"DELETE FROM fresh WHERE {chosen}", listed)
        if before.updated:
            db.execute(f"DELETE FROM updates WHERE {chosen}", listed)
    return before._replace(
        n_rows=before.n_rows - len(numbers), text_changes=before.text_changes + n_texts
    )


def insert_fresh(db: Connection, first: int, rows: Array) -> None:
    blobs = (row.tobytes() for row in rows)
    lines = ((n, rows.dtype.str, blob, crc32(blob)) for n, blob in enumerate(blobs, first))
    db.executemany("INSERT INTO fresh VALUES (?, ?, ?, ?)", lines)


def read_fresh(db: Connection, first: int, settings: Settings) -> tuple[Ints, Array]:
    """Return the numbers and values of the rows that no segment holds, from a number on."""
    lines = db.run("SELECT * FROM fresh WHERE number >= ?", [first])
    rows = np.empty((len(lines), settings.width or 0), settings.type)
    for row, (number, kind, blob, expected) in zip(rows, lines, strict=True):
        try:
            row[:] = np.frombuffer(blob, kind).reshape(row.shape)
            whole = crc32(blob) == expected
        except (TypeError, ValueError):
            whole = False
        if not whole:
            raise Damage(f"row {number} fails its checksum")
    return np.array([line[0] for line in lines], np.int64), rows
