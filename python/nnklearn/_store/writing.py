"""The changes that a write makes, within a transaction that its caller has begun."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.columns import column_order
from nnklearn._data.ids import BadId
from nnklearn._data.rows import Table, is_sparse
from nnklearn._search.index import rows_of
from nnklearn._search.metrics import Metric
from nnklearn._search.segments.storage import stored_type
from nnklearn._search.segments.worker import Worker
from nnklearn._store.database import records
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.metadata import Metadata, fields_of
from nnklearn._store.database.records import StoredId
from nnklearn._store.database.schema import Settings, State
from nnklearn._store.segment_files import Entry, Part, SegmentFiles, new_name
from nnklearn._util.interrupts import always
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array

MOST_COLUMNS = 65_536
# A row in the database costs one sync, and a segment three. Measuring so many rows one by one adds
# about 0.1 ms to a query.
_MOST_FRESH_ROWS, _MOST_FRESH_BYTES = 256, 1 << 20


@dataclass
class Changes:
    """What a transaction leaves to be done once it has ended."""

    drafts: list[str] = field(default_factory=list)  # The segments that it has begun to write.
    may_merge: bool = False
    n_loaded: int = 0  # The rows that its large writes have added or removed.

    def note(self, before: State, after: State, n_rows: int) -> None:
        """Besides a new segment, every so many removals are worth a look at the segments."""
        earlier, later = (
            (state.next_number - state.n_rows) // _MOST_FRESH_ROWS for state in (before, after)
        )
        self.may_merge |= after.layout != before.layout or later != earlier
        self.n_loaded += n_rows if n_rows >= _MOST_FRESH_ROWS else 0


class NewRows(NamedTuple):
    table: Table
    column_names: Sequence[str] | None
    ids: list[StoredId]
    metadata: list[Metadata]
    blobs: list[bytes]  # The metadata as they are stored.
    texts: list[str | None]


def matched(X: Any, name: str, settings: Settings, metric: Metric) -> Table:
    """Return the user's rows, with the store's columns in its order."""
    if type(X) is np.ndarray and X.shape[1:] == (settings.width,) and X.dtype.kind == "f":
        return X
    names = None if settings.column_names is None else tuple(settings.column_names)
    if getattr(X, "shape", None) in ((0,), (0, 0)) or (isinstance(X, list | tuple) and not X):
        return np.empty((0, settings.width or 1))  # Embedding no texts gives such a batch.
    table = rows_of(X, name, width=settings.width, columns=names, may_be_empty=True)
    metric.check_width(table.shape[1], name)
    if table.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {table.shape[1]:,} columns, and a store holds at most {MOST_COLUMNS:,}. "
            "It keeps rows dense: for wide sparse ones, use an Index."
        )
    return table


def _fitting(batch: NewRows, settings: Settings) -> tuple[Array, Settings]:
    """Return the rows, and the settings once they are in. Another process may have been first."""
    table = batch.table
    if is_sparse(table):
        _core.require_memory(table.shape[0] * table.shape[1] * table.dtype.itemsize)
    rows = table.toarray() if is_sparse(table) else np.asarray(table)
    own = stored_type(rows.dtype)
    if settings.width is None:
        first = rows.shape[1], own.str, batch.column_names, isinstance(batch.ids[0], str)
        return rows, Settings(settings.metric, *first)
    records.check_kind(batch.ids, settings)
    if rows.shape[1] != settings.width:
        raise ValueError(f"X has {rows.shape[1]} columns, but the store has {settings.width}.")
    if batch.column_names and settings.column_names:
        order = column_order(tuple(batch.column_names), tuple(settings.column_names), "X")
        rows = rows if order is None else rows[:, order]
    held = np.dtype(settings.type)
    if own != held and not np.can_cast(own, held):
        with np.errstate(all="ignore"):
            blocks = (rows[piece] for piece in pieces(len(rows), 16 * rows.shape[1]))
            if not all(np.array_equal(block.astype(held), block) for block in blocks):
                return rows, settings._replace(type=stored_type(np.promote_types(own, held)).str)
    return rows, settings


def _write_fresh(
    db: Connection,
    files: SegmentFiles,
    changes: Changes,
    state: State,
    settings: Settings,
    *more: Part,
) -> Callable[[], Entry | None]:
    """Return a job that writes the fresh rows, and any more, as a segment. It needs no `db`."""
    parts = [Part(*records.read_fresh(db, state.first_fresh, settings)), *more]
    return partial(
        files.write, new_name(changes.drafts), state.first_fresh, parts, str(settings.type)
    )


def _sealed(db: Connection, state: State, entry: Entry | None) -> State:
    """Note that a new segment holds every row that was fresh. With no rows, there is none."""
    if entry is not None:
        entry.insert(db)
    db.execute("DELETE FROM fresh")
    db.execute("DELETE FROM tombstones WHERE number >= ?", [state.first_fresh])
    return state._replace(layout=state.layout + 1, first_fresh=state.next_number)


def seal(db: Connection, files: SegmentFiles, changes: Changes) -> None:
    """Move the fresh rows into a segment."""
    state = State.read(db)
    if state.first_fresh < state.next_number:
        write = _write_fresh(db, files, changes, state, Settings.parsed(state.settings))
        _sealed(db, state, write()).write(db)


def _side_by_side(write: Callable[[], Entry | None], insert: Callable[[], None]) -> Entry | None:
    """Write a segment on another thread meanwhile, since the disk and the build need no GIL."""
    outcome: list[Entry | Exception | None] = []
    workers: list[Worker] = []

    def job() -> None:
        try:
            outcome.append(write())
        except Exception as error:
            outcome.append(error)

    def both() -> None:
        workers.append(Worker(job, "nnklearn.Store", daemon=False))
        insert()

    def wait() -> None:
        for worker in workers:
            worker.finish()

    always(both, wait)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def add(
    db: Connection, files: SegmentFiles, changes: Changes, batch: NewRows, replace: bool
) -> None:
    before = State.read(db)
    earlier = Settings.parsed(before.settings)
    rows, settings = _fitting(batch, earlier)
    taken = records.numbers_by_id(db, batch.ids) if before.n_rows else {}
    if taken and not replace:
        name = records.given_id(next(name for name in batch.ids if name in taken))
        raise BadId(
            f"The id {name!r} is already in the store. To replace its row, pass replace=True."
        )
    after = records.delete_records(db, list(taken.values()), before) if taken else before
    numbers = range(before.next_number, before.next_number + len(rows))
    after = after._replace(
        next_number=numbers.stop,
        n_rows=after.n_rows + len(rows),
        settings=before.settings if settings == earlier else settings.text(),
        text_changes=after.text_changes + len(batch.texts) - batch.texts.count(None),
    )

    def insert() -> None:
        records.insert_records(db, numbers.start, batch.ids, batch.blobs)
        records.insert_fields(db, fields_of(batch.metadata, numbers))
        records.insert_texts(db, enumerate(batch.texts, numbers.start))

    n_fresh, dtype = after.next_number - before.first_fresh, np.dtype(settings.type)
    if n_fresh < _MOST_FRESH_ROWS and n_fresh * rows.shape[1] * dtype.itemsize < _MOST_FRESH_BYTES:
        records.insert_fresh(db, numbers.start, rows.astype(dtype, copy=False))
        insert()
    else:
        added = Part(np.arange(numbers.start, numbers.stop), rows)
        write = _write_fresh(db, files, changes, before, settings, added)
        after = _sealed(db, after, _side_by_side(write, insert))
    after.write(db)
    changes.note(before, after, len(rows))


def numbers_of(db: Connection, ids: list[StoredId]) -> list[int]:
    """Return the numbers of rows that must all be present."""
    known = records.numbers_by_id(db, ids)
    for name in ids:
        if name not in known:
            raise BadId(f"The id {records.given_id(name)!r} is not in the store.")
    return [known[name] for name in ids]


def update(db: Connection, ids: list[StoredId], metadata: list[Metadata]) -> None:
    state = State.read(db)
    records.update_records(db, numbers_of(db, ids), metadata, state.version + 1)
    state._replace(updated=state.version + 1).write(db)


def remove(db: Connection, changes: Changes, numbers: list[int]) -> None:
    if numbers:
        before = State.read(db)
        after = records.delete_records(db, numbers, before)
        after.write(db)
        changes.note(before, after, len(numbers))
