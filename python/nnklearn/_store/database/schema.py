"""The database's tables. docs/saved-formats.md says what each column holds."""

import json
import secrets
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnklearn._search.metrics import checked_metric
from nnklearn._store.database.connections import DATABASE, Connection
from nnklearn._store.database.errors import Damage

STORE_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"NNKS")

# A word is a run of letters, digits and marks. Case and accents are ignored, and English endings.
TOKENIZER = "porter", "unicode61", "remove_diacritics", "2", "categories", "L* N* Co M*"

# By version: the function that brings a database of that version to today's, within a transaction.
# `_migrations` fills this in, since it stands above this layer.
UPGRADES: dict[int, Callable[[Connection], None]] = {}

_TABLES = f"""
    CREATE TABLE state (
        version, layout, next_number, first_fresh, n_rows, settings, updated, text_changes, identity
    );
    CREATE TABLE records (number INTEGER PRIMARY KEY, id UNIQUE, metadata, checksum);
    CREATE TABLE fields (
        key, kind, value, number, PRIMARY KEY (key, kind, value, number)
    ) WITHOUT ROWID;
    CREATE TABLE fresh (number INTEGER PRIMARY KEY, type, row, checksum);
    CREATE TABLE segments (
        first INTEGER PRIMARY KEY, name, n_rows, type, numbers_checksum, rows_checksum
    );
    CREATE TABLE tombstones (number INTEGER PRIMARY KEY, version);
    CREATE INDEX tombstones_by_version ON tombstones (version);
    CREATE TABLE updates (number INTEGER PRIMARY KEY, version);
    CREATE INDEX updates_by_version ON updates (version);
    CREATE TABLE texts (number INTEGER PRIMARY KEY, text, checksum);
    CREATE VIRTUAL TABLE words USING fts5 (
        text, content = texts, content_rowid = number, tokenize = "{" ".join(map(repr, TOKENIZER))}"
    );
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {STORE_VERSION};
"""


class State(NamedTuple):
    """The one line of the table `state`."""

    version: int  # Counts the writes.
    layout: int  # Counts those that changed the list of segments.
    next_number: int
    first_fresh: int  # Rows from this number on are in the table `fresh`.
    n_rows: int
    settings: str
    updated: int  # The version in which metadata were last updated.
    text_changes: int  # Counts the texts that have been added or removed.
    identity: int  # A random number, which tells this store from another at the same path.

    @classmethod
    def read(cls, db: Connection) -> "State":
        lines = db.run("SELECT * FROM state")
        if len(lines) != 1 or tuple(map(type, lines[0])) != _STATE_TYPES:
            raise Damage("its table of state is lost")
        return cls._make(lines[0])

    def write(self, db: Connection) -> None:
        """Store this state as the next version."""
        db.execute(_WRITE_STATE, (self.version + 1, *self[1:]))


_STATE_TYPES = tuple(State.__annotations__.values())
_STATE_VALUES = f"({', '.join('?' * len(State._fields))})"
_WRITE_STATE = f"UPDATE state SET ({', '.join(State._fields)}) = {_STATE_VALUES}"


class Settings(NamedTuple):
    """The store's metric, and what its first rows have decided."""

    metric: str
    width: int | None = None
    type: str | None = None  # The narrowest that holds every value so far.
    column_names: Sequence[str] | None = None
    text_ids: bool | None = None

    @classmethod
    @lru_cache(64)
    def parsed(cls, text: str) -> "Settings":
        try:
            settings = cls(**json.loads(text))
            checked_metric(settings.metric)
            np.empty((0, settings.width or 0), settings.type)
        except (TypeError, ValueError):
            raise Damage("its settings cannot be read") from None
        return settings

    @classmethod
    def read(cls, db: Connection) -> "Settings":
        return cls.parsed(State.read(db).settings)

    def text(self) -> str:
        return json.dumps(self._asdict())


def new_identity() -> int:
    return secrets.randbits(63)


def format_version(db: Connection) -> int:
    """Return the version of the store's format, and 0 for a database that is still empty."""
    query = "SELECT *, (SELECT count(*) FROM sqlite_schema) "
    query += "FROM pragma_application_id, pragma_user_version"
    ((application, version, n_tables),) = db.run(query)
    if (application, version, n_tables) == (0, 0, 0):
        return 0
    if application != _APPLICATION_ID or version < 1:
        raise Damage(f"{DATABASE} is not a store's database")
    return version


def create(db: Connection, metric: str) -> None:
    """Make an empty database a store, unless another process is quicker."""
    db.run("PRAGMA journal_mode = WAL")
    db.run("BEGIN IMMEDIATE")
    if not format_version(db):
        db.run(_TABLES)
        first = State(0, 0, 0, 0, 0, Settings(metric).text(), 0, 0, new_identity())
        db.execute(f"INSERT INTO state VALUES {_STATE_VALUES}", first)
    db.execute("COMMIT")


def upgrade(db: Connection) -> None:
    """Bring an older database to today's format, in one transaction, unless another process has."""
    db.run("BEGIN IMMEDIATE")
    if (version := format_version(db)) < STORE_VERSION:
        UPGRADES[version](db)
        db.execute(f"PRAGMA user_version = {STORE_VERSION}")
    db.execute("COMMIT")
