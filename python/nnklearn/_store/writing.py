"""The transactions that add and remove rows."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import partial
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.columns import column_order
from nnklearn._data.ids import BadId
from nnklearn._data.rows import Table, is_sparse
from nnklearn._search.index import rows_of
from nnklearn._search.metrics import Metric
from nnklearn._search.segments.storage import stored_type
from nnklearn._store import records
from nnklearn._store.database import Database, Settings, State
from nnklearn._store.metadata import Field
from nnklearn._store.records import StoredId
from nnklearn._store.segment_files import Entry, Part, SegmentFiles
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array

MOST_COLUMNS = 65_536
# A row in the database costs one sync, and a segment three. Measuring so many rows one by one adds
# about 0.1 ms to a query.
_MOST_FRESH_ROWS, _MOST_FRESH_BYTES = 256, 1 << 20


class Work(Enum):
    """The tidying that a write leaves."""

    NONE = auto()
    SMALL = auto()  # Many small writes have added up.
    LARGE = auto()  # One write that was large by itself.


class NewRows(NamedTuple):
    table: Table
    column_names: Sequence[str] | None
    ids: list[StoredId]
    texts: list[bytes]
    fields: list[Field]


def matched(X: Any, name: str, settings: Settings, metric: Metric) -> Table:
    """The user's rows, with the store's columns in its order."""
    if type(X) is np.ndarray and X.shape[1:] == (settings.width,) and X.dtype.kind == "f":
        return X
    names = None if settings.column_names is None else tuple(settings.column_names)
    if settings.width is None and isinstance(X, list | tuple) and not X:
        return np.empty((0, 1))
    table = rows_of(X, name, width=settings.width, columns=names, may_be_empty=True)
    metric.check_width(table.shape[1], name)
    if table.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {table.shape[1]:,} columns, and a store holds at most {MOST_COLUMNS:,}. "
            "It keeps rows dense: for wide sparse ones, use an Index."
        )
    return table


def _fitting(batch: NewRows, settings: Settings) -> tuple[Array, Settings]:
    """The rows, and the settings once they are in. Another process may have added the first."""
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


def _work(before: State, after: State, size: int) -> Work:
    """Besides a new segment, every so many removals are worth a look."""
    if size >= _MOST_FRESH_ROWS:
        return Work.LARGE
    earlier, later = ((one.next_number - one.n_rows) // _MOST_FRESH_ROWS for one in (before, after))
    return Work.SMALL if after.layout != before.layout or later != earlier else Work.NONE


def seal(db: Connection, state: State, entry: Entry | None) -> State:
    """Note that a new segment holds every row that was fresh. With no rows, there is none."""
    if entry is not None:
        entry.insert(db)
    db.execute("DELETE FROM fresh")
    db.execute("DELETE FROM tombstones WHERE number >= ?", [state.first_fresh])
    return state._replace(layout=state.layout + 1, first_fresh=state.next_number)


@contextmanager
def _meanwhile(job: Callable[[], Entry | None]) -> Iterator[Future[Entry | None]]:
    """Not by an executor, which refuses work once the main thread has ended."""
    outcome: Future[Entry | None] = Future()

    def run() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="nnklearn.Store").start()
    except RuntimeError:  # The interpreter is ending, or has no thread left.
        run()
    try:
        yield outcome
    finally:
        wait([outcome])


def add(database: Database, files: SegmentFiles, batch: NewRows, replace: bool) -> Work:
    with ExitStack() as unless_committed, database.writing() as db:
        before = State.read(db)
        earlier = Settings.parsed(before.settings)
        rows, settings = _fitting(batch, earlier)
        taken = records.numbers_by_id(db, batch.ids) if before.n_rows else {}
        if taken and not replace:
            name = records.given_id(next(one for one in batch.ids if one in taken))
            raise BadId(
                f"The id {name!r} is already in the store. To replace its row, pass replace=True."
            )
        records.delete_records(db, list(taken.values()), before.version + 1)
        first, count = before.next_number, len(rows)
        after = before._replace(
            next_number=first + count,
            n_rows=before.n_rows + count - len(taken),
            settings=before.settings if settings == earlier else settings.text(),
        )
        n_fresh, dtype = after.next_number - before.first_fresh, np.dtype(settings.type)
        n_bytes = n_fresh * rows.shape[1] * dtype.itemsize
        if n_fresh < _MOST_FRESH_ROWS and n_bytes < _MOST_FRESH_BYTES:
            records.insert_fresh(db, first, rows.astype(dtype, copy=False))
            records.insert_records(db, first, batch.ids, batch.texts, batch.fields)
        else:
            fresh = Part(*records.read_fresh(db, before.first_fresh, settings))
            parts = [fresh, Part(np.arange(first, first + count), rows)]
            name = unless_committed.enter_context(files.new_name())
            write = partial(files.write, name, after.first_fresh, parts, dtype.str)
            with _meanwhile(write) as written:  # The disk and the build need no GIL.
                records.insert_records(db, first, batch.ids, batch.texts, batch.fields)
            after = seal(db, after, written.result())
        after.write(db)
    return _work(before, after, count)


def remove(db: Connection, numbers: list[int]) -> Work:
    if not numbers:
        return Work.NONE
    before = State.read(db)
    records.delete_records(db, numbers, before.version + 1)
    after = before._replace(n_rows=before.n_rows - len(numbers))
    after.write(db)
    return _work(before, after, len(numbers))
