"""Stores of format version 1, and the results of a store that were pickled along with that format.

Version 1 had no texts, lists or updates, and indexed only the first 64 characters of a string. Its
LangChain adapter kept a document's text under the key "_text", and all its lists within the JSON
under "_nested", where no filter saw them.
"""

from contextlib import suppress

import numpy as np

from nnklearn._store import documents
from nnklearn._store.database import records, schema
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.metadata import (
    Metadata,
    checked_metadata,
    encoded,
    fields_of,
)
from nnklearn._store.results import Matches, Records
from nnklearn._util.saving import add_argument_migration

_TEXT, _INDEXED_LENGTH = "_text", 64
_RECORDS_A_STEP = 500

_NEW_TABLES = """
    ALTER TABLE state ADD updated;
    ALTER TABLE state ADD text_changes;
    ALTER TABLE state ADD identity;
    UPDATE state SET updated = 0, text_changes = 0, identity = 0;
    CREATE TABLE updates (number INTEGER PRIMARY KEY, version);
    CREATE INDEX updates_by_version ON updates (version);
    CREATE TABLE texts (number INTEGER PRIMARY KEY, text, checksum);
    CREATE VIRTUAL TABLE words USING fts5 (
        text, content = texts, content_rowid = number,
        tokenize = "'porter' 'unicode61' 'remove_diacritics' '2' 'categories' 'L* N* Co M*'"
    );
"""


def _with_paths(record: Metadata) -> Metadata:
    """Return a record with the values in the adapter's JSON also under keys that filters see."""
    if isinstance(record.get(_TEXT), str) and isinstance(record.get(documents.NESTED), str):
        with suppress(AttributeError, TypeError, ValueError):  # The key was some user's own.
            nested = documents.nested_in(record)
            if nested.keys().isdisjoint(record):
                return checked_metadata([documents.split(nested, record)], 1)[0]
    return record


def _convert(db: Connection, numbers: list[int]) -> None:
    ids, old = records.read_records(db, numbers)
    new = list(map(_with_paths, old))
    cut = [
        {
            key: value[:_INDEXED_LENGTH] if type(value) is str else value
            for key, value in record.items()
        }
        for record in old
    ]
    before, after = set(fields_of(cut, numbers)), set(fields_of(new, numbers))
    records.delete_fields(db, list(before - after))
    records.insert_fields(db, list(after - before))
    if new != old:
        records.rewrite_metadata(db, numbers, ids, encoded(new))
    # The key stays, since a plain store may have had one of that name, which its user still reads.
    texts = [text if isinstance(text := record.get(_TEXT), str) else None for record in old]
    records.insert_texts(db, zip(numbers, texts, strict=True))


def _from_version_1(db: Connection) -> None:
    db.run(_NEW_TABLES)
    affected = records.numbers_from(
        db,
        "records WHERE length(metadata) > ? OR instr(metadata, ?)",
        [_INDEXED_LENGTH, b'"_text"'],
    )
    numbers = np.sort(affected).tolist()
    for start in range(0, len(numbers), _RECORDS_A_STEP):
        _convert(db, numbers[start : start + _RECORDS_A_STEP])
    db.run("UPDATE state SET text_changes = (SELECT count(*) FROM texts)")


def _with_new_fields(owner: type, arguments: tuple) -> tuple:
    """`Matches` had no scores or texts, and `Records` no ids or texts."""
    if owner is Matches and len(arguments) == 3:
        ids, distances, metadata = arguments
        scores = [0.0 - line for line in distances]
        return ids, distances, scores, metadata, [[None] * len(line) for line in ids]
    if owner is Records and len(arguments) == 2:
        rows, metadata = arguments
        return [None] * len(metadata), rows, metadata, [None] * len(metadata)
    return arguments


def open_older_stores() -> None:
    """Let `Store` open what earlier releases wrote. The package calls this once it is imported."""
    schema.UPGRADES[1] = _from_version_1
    add_argument_migration(_with_new_fields)
