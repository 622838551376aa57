"""The tables that have a line for each row: `records`, `fields` and `fresh`."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import TypeAlias
from zlib import crc32

import numpy as np

from nnklearn._store.database import Damage, Settings, in_lists
from nnklearn._store.metadata import Field, Metadata, decoded, fields_of
from nnklearn._util.types import Array, Ints

Id: TypeAlias = int | str
StoredId: TypeAlias = int | str | bytes  # An integer beyond 64 bits is the bytes of its digits.

MOST_ID_LENGTH = 1024


def stored_ids(ids: Array) -> list[StoredId]:
    listed = ids.tolist()
    if ids.dtype != object:
        return listed
    if not isinstance(listed[0], str):
        return [one if -(2**63) <= one < 2**63 else b"%d" % one for one in listed]
    if len(longest := max(listed, key=len)) > MOST_ID_LENGTH:
        raise ValueError(f"The id {longest[:40]!r}… has over {MOST_ID_LENGTH} characters.")
    try:
        "".join(listed).encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"ids has text that is not Unicode: {error}.") from None
    return listed


def given_id(stored: StoredId) -> Id:
    return int(stored) if isinstance(stored, bytes) else stored


def check_kind(ids: Sequence[StoredId], settings: Settings) -> None:
    if ids and settings.text_ids not in (None, isinstance(ids[0], str)):
        kind = "strings" if settings.text_ids else "integers"
        raise ValueError(f"The store's ids are {kind}, but ids has {given_id(ids[0])!r}.")


def _checksum(name: Id, text: bytes) -> int:
    return crc32(text, crc32(str(name).encode()))


def numbers_by_id(db: Connection, ids: Sequence[StoredId]) -> dict[StoredId, int]:
    """Of those that are present."""
    found: dict[StoredId, int] = {}
    for listed, some in in_lists(ids):
        found.update(db.execute(f"SELECT id, number FROM records WHERE id IN {listed}", some))
    return found


def read_records(db: Connection, numbers: list[int]) -> tuple[list[Id], list[Metadata]]:
    """The ids and metadata of rows that are present. A row asked for twice gets two dicts."""
    ids, texts = [], []
    for listed, some in in_lists(numbers):
        # A cross join keeps the order of its left side.
        query = (
            f"SELECT id, metadata, checksum FROM {listed} CROSS JOIN records ON number = column1"
        )
        for stored, text, checksum in db.execute(query, some):
            try:
                if _checksum(name := given_id(stored), text) == checksum:
                    ids.append(name)
                    texts.append(text)
            except (TypeError, ValueError):
                break
    if len(ids) != len(numbers):
        raise Damage("the record of a row is lost or fails its checksum")
    return ids, decoded(texts)


def read_fields(db: Connection, numbers: list[int]) -> list[Field]:
    return fields_of(read_records(db, numbers)[1], numbers)


def insert_records(
    db: Connection, first: int, ids: list[StoredId], texts: list[bytes], fields: list[Field]
) -> None:
    """The `fields` count their rows from 0."""
    numbers = range(first, first + len(ids))
    lines = zip(numbers, ids, texts, map(_checksum, map(given_id, ids), texts), strict=True)
    db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", lines)
    db.executemany(f"INSERT INTO fields VALUES (?, ?, ?, ? + {first:d})", fields)


def delete_records(db: Connection, numbers: list[int], version: int) -> None:
    """Leave a tombstone for each, by which every process learns of it."""
    for listed, some in in_lists(sorted(numbers)):
        db.executemany(
            "DELETE FROM fields WHERE (key, kind, value, number) = (?, ?, ?, ?)",
            read_fields(db, list(some)),
        )
        db.execute(
            f"INSERT INTO tombstones SELECT number, ? FROM records WHERE number IN {listed}",
            [version, *some],
        )
        db.execute(f"DELETE FROM records WHERE number IN {listed}", some)
        db.execute(f"DELETE FROM fresh WHERE number IN {listed}", some)


def insert_fresh(db: Connection, first: int, rows: Array) -> None:
    blobs = (row.tobytes() for row in rows)
    lines = ((n, rows.dtype.str, blob, crc32(blob)) for n, blob in enumerate(blobs, first))
    db.executemany("INSERT INTO fresh VALUES (?, ?, ?, ?)", lines)


def read_fresh(db: Connection, first: int, settings: Settings) -> tuple[Ints, Array]:
    """The numbers and values of the rows that no segment holds, from a number on."""
    lines = db.execute("SELECT * FROM fresh WHERE number >= ?", [first]).fetchall()
    rows = np.empty((len(lines), settings.width or 0), settings.type)
    for row, (number, kind, blob, checksum) in zip(rows, lines, strict=True):
        try:
            row[:] = np.frombuffer(blob, kind).reshape(row.shape)
            whole = crc32(blob) == checksum
        except (TypeError, ValueError):
            whole = False
        if not whole:
            raise Damage(f"row {number} fails its checksum")
    return np.array([line[0] for line in lines], np.int64), rows
