"""The public face of the store."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from nnklearn._data.ids import (
    IdsLike,
    checked_ids,
    ids_for_rows,
    refuse_mask_of_integers,
    refuse_repeats,
)
from nnklearn._data.rows import TableLike, check_values
from nnklearn._search.index import columns_of
from nnklearn._search.metrics import checked_metric
from nnklearn._search.segments.building import optimize
from nnklearn._search.segments.segment import Recipe
from nnklearn._store import backup, compaction, searching, writing
from nnklearn._store.database import records
from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import DATABASE, Connection
from nnklearn._store.database.metadata import checked_metadata, encoded_within_limit
from nnklearn._store.database.records import StoredId, with_names_as_strings
from nnklearn._store.database.schema import Settings, State
from nnklearn._store.filters.parsing import Where, parsed, parsed_if_any
from nnklearn._store.filters.strictness import refuse_slips
from nnklearn._store.results import Matches, Records
from nnklearn._store.scanning import Scan, release_scans
from nnklearn._store.search.nearest import PreparedSearches
from nnklearn._store.segment_files import has_segments
from nnklearn._store.transactions import Runner
from nnklearn._store.view import View
from nnklearn._store.writing import Changes
from nnklearn._util import saving
from nnklearn._util.checks import check_count, thread_count
from nnklearn._util.replacing import FilePath


def _stored_ids(ids: IdsLike) -> list[StoredId]:
    return records.stored_ids(checked_ids(with_names_as_strings(ids)))


def _checked_path(path: FilePath) -> str:
    if not os.fspath(path):
        raise ValueError("path is empty. For the current folder, pass '.'.")
    return os.fspath(path)


class Store:
    """Rows with ids, metadata and texts in a folder, which several processes can search and change.

    A write that has returned is on the disk, and one that has not is there whole or not at all. A
    search sees every write that returned before it began. One object serves any number of threads,
    and can be forked or pickled. The folder must be on a local disk, as SQLite's locks require.

    Parameters
    ----------
    path : str or path-like
        The folder. It is created if it is not there, unless `read_only` is true.
    metric : str, default=None
        Any metric of an `Index`. None means the store's own, and "cosine" for a new store. It is an
        error to name another metric than the store has.
    read_only : bool, default=False
        Refuse every write, and create no file. The folder need not be writable. Searches still see
        what other processes write.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Examples
    --------
    >>> import tempfile
    >>> from nnklearn import Store
    >>> with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
    ...     store.add([[1, 0], [1, 1]], ids=["a", "b"], metadata=[{"year": 2019}, {"year": 2024}])
    ...     store.search([[1, 0]], where={"year": {"$gte": 2020}}).ids
    [['b']]
    """

    def __init__(
        self,
        path: FilePath,
        *,
        metric: str | None = None,
        read_only: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        asked = checked_metric("cosine" if metric is None else metric)
        thread_count(n_jobs)
        self._n_jobs = n_jobs
        self._database = database = Database(_checked_path(path), read_only=bool(read_only))
        try:
            database.open(asked.name, is_used=has_segments(database.folder))
            self._known = database.read(Settings.read)
            self._metric = checked_metric(self._known.metric)
            if metric is not None and asked.distance != self._metric.distance:
                raise ValueError(
                    f"The store {database.name!r} has the metric {self.metric!r}, and not "
                    f"{metric!r}."
                )
            self._runner = Runner(database, Recipe(self._metric, n_jobs=n_jobs))
            self._runner.committed.snapshot()  # Damage is refused now, and not by a later search.
        except BaseException:
            database.close()
            raise

    def _settings(self) -> Settings:
        """The columns and the kind of ids never change once rows have been committed."""
        if self._known.width is not None:
            return self._known
        settings = self._runner.query(Settings.read)
        if self._runner.transaction() is None:
            self._known = settings
        return settings

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self._metric.name

    def __len__(self) -> int:
        return self._runner.query(State.read).n_rows

    def __contains__(self, name: object) -> bool:
        try:
            ids = _stored_ids([name])  # type: ignore[arg-type]
        except ValueError:
            return False
        return bool(self._runner.query(lambda db: records.numbers_by_id(db, ids)))

    def __repr__(self) -> str:
        mode = ", read_only=True" * self._database.read_only
        return f"Store({self._database.name!r}, metric={self.metric!r}{mode})"

    def add(
        self,
        X: TableLike,
        *,
        ids: IdsLike,
        metadata: Any = None,
        texts: Iterable[str | None] | None = None,
        replace: bool = False,
    ) -> None:
        """Add rows, all or none, and return once they are on the disk.

        Parameters
        ----------
        X : array-like of shape (n_added, n_columns)
            At most 65,536 columns. Values are kept exactly, and sparse rows are kept dense.
        ids : sequence of int or of str
            A unique name for each row, of the kind that the store has.
        metadata : frame, or sequence of dict, default=None
            Strings, numbers, booleans, dates, times, None and lists of those, by name. A row's
            metadata may take at most 1 MiB as JSON.
        texts : sequence of str, default=None
            A text for each row, or None for a row without one. `search` finds rows by its words.
        replace : bool, default=False
            If an id is in use, remove its row, metadata and text in the same step. Without this,
            an id in use is an error.
        """
        self._database.refuse_if_read_only()
        settings = self._settings()
        table = writing.matched(X, "X", settings, self._metric)
        check_values(table, "X")
        names = records.stored_ids(ids_for_rows(with_names_as_strings(ids), table.shape[0]))
        values = checked_metadata(metadata, len(names))
        strings = [] if texts is None else records.checked_texts(texts, "texts")
        if texts is not None and len(strings) != len(names):
            raise ValueError(f"texts has {len(strings)} entries for {len(names)} rows.")
        if names:
            columns, files = settings.column_names or columns_of(X), self._runner.files
            blobs = encoded_within_limit(values)
            batch = writing.NewRows(table, columns, names, values, blobs, strings)
            self._runner.write(lambda db, changes: writing.add(db, files, changes, batch, replace))

    def update(self, ids: IdsLike, *, metadata: Any) -> None:
        """Set some keys of some rows, all or none. The other keys, the rows and their texts stay.

        Parameters
        ----------
        ids : sequence of int or of str
            An id that is not in the store is an error.
        metadata : frame, or sequence of dict
            For each id, the keys to set and their new values, as in `add`.
        """
        self._database.refuse_if_read_only()
        if isinstance(ids, set | frozenset):
            raise ValueError("ids must be in the order of the metadata, and a set has none.")
        refuse_repeats(given := checked_ids(with_names_as_strings(ids)))
        if metadata is None:
            raise ValueError("update needs metadata, with a dict for each id.")
        names = records.stored_ids(given)
        values = checked_metadata(metadata, len(names))
        if names:
            self._runner.write(lambda db, _: writing.update(db, names, values))

    def remove(self, ids: IdsLike | None = None, *, where: Where | None = None) -> int:
        """Remove rows with their metadata and texts, all or none. `compact` then erases them.

        Parameters
        ----------
        ids : collection of int or of str, default=None
            Each id may be given once. Those that are not in the store are passed over.
        where : dict, default=None
            A filter, as in `search`. With `ids`, only those of them that pass are removed. Two
            likely slips are errors here: a key that no row has, if it is negated or compared with
            None, and a value of a kind that the key never has.

        Returns
        -------
        int
            How many rows were removed.
        """
        if ids is None and where is None:
            raise ValueError("remove needs ids or where, to know which rows to remove.")
        names = None
        if ids is not None:
            refuse_mask_of_integers(given := checked_ids(with_names_as_strings(ids)), "ids", ())
            refuse_repeats(given)
            names = records.stored_ids(given)
        wanted = None if where is None else parsed(where)

        def remove(db: Connection, changes: Changes) -> int:
            chosen: list[Iterable[int]] = []
            if wanted is not None:
                refuse_slips(db, wanted)
                chosen.append(self._runner.view_for_write(db).numbers(wanted).tolist())
            if names is not None:
                records.check_kind(names, Settings.read(db))
                chosen.append(records.numbers_by_id(db, names).values())
            numbers = list(set(chosen[0]).intersection(*chosen[1:]))
            writing.remove(db, changes, numbers)
            return len(numbers)

        return self._runner.write(remove)

    def transaction(self) -> AbstractContextManager[None]:
        """Make the writes in a `with` block happen together, or not at all if the block raises.

        Reads in the block see its writes, and no other thread or process does before it ends. Other
        writers wait meanwhile. A write that fails within the block changes nothing, and the block
        may go on. Blocks may be nested.

        Returns
        -------
        context manager
        """
        return self._runner.block()

    def search(
        self,
        Q: TableLike | None = None,
        n_neighbors: int = 5,
        *,
        text: str | Iterable[str] | None = None,
        where: Where | None = None,
        group_by: str | None = None,
        max_distance: float | None = None,
        recall: float = 1.0,
        diverse: bool = False,
    ) -> Matches:
        """Find each query's best rows by distance, words or both. Ties go to the earlier row.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), default=None
            None ranks by the words of `text` alone, and finds only rows that have one of them.
        n_neighbors : int, default=5
        text : str, or sequence of str, default=None
            One string for each query. Its words are looked for in the rows' texts, and nothing in
            it is an operator. With `Q`, the rows are ranked by both.
        where : dict, default=None
            Find only the rows that pass, such as `{"tenant": "a", "year": {"$gte": 2020}}`. A key
            takes a value, or any of $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $prefix and $not.
            $and and $or take lists of filters, and $not a filter. A row that lacks a key has None
            there, and a list passes if any of its elements does.
        group_by : str, default=None
            A key. Give the best row for each of its best `n_neighbors` values.
        max_distance : float, default=None
            Find only the rows that are at most so far from the query.
        recall : float, default=1.0
            The mean share of the nearest rows to find. Less is faster; see `Index.search`. Below 1,
            the scores of common words may also lag behind the last 1% of changes to the texts.
        diverse : bool, default=False
            Of the `n_neighbors` best rows, keep those that NNK gives a weight, heaviest first. A
            row that only repeats a nearer one gets none, and a row that equals the query comes
            first. This needs the cosine or the Euclidean metric.

        Returns
        -------
        Matches
        """
        request = searching.checked_request(
            self._metric, Q is not None, n_neighbors, text, where, group_by, max_distance, recall,
            diverse, self._n_jobs,
        )  # fmt: skip

        def search(view: View) -> Matches:
            settings = view.snapshot.settings
            queries = None if Q is None else writing.matched(Q, "Q", settings, self._metric)
            return searching.search(view, queries, request)

        return self._runner.read(search)

    def get(self, ids: IdsLike) -> Records:
        """Copy rows out of the store, with their metadata and texts, in the order of `ids`.

        Parameters
        ----------
        ids : sequence of int or of str
            An id that is not in the store is an error.

        Returns
        -------
        Records
        """
        names = _stored_ids(ids)
        return self._runner.read(
            lambda view: view.records(np.array(writing.numbers_of(view.db, names), np.int64))
        )

    def count(self, where: Where | None = None) -> int:
        """Count the rows that pass a filter.

        Parameters
        ----------
        where : dict, default=None
            A filter, as in `search`. None counts every row.

        Returns
        -------
        int
        """
        if (wanted := parsed_if_any(where)) is None:
            return len(self)
        return self._runner.read(lambda view: view.passing(wanted).n_rows)

    def scan(self, where: Where | None = None, *, batch_size: int = 1000) -> Iterator[Records]:
        """Go through the rows that pass a filter, in the order in which they were added.

        The rows are those of the moment of this call, whatever is written while the scan lasts.

        Parameters
        ----------
        where : dict, default=None
            A filter, as in `search`. None gives every row.
        batch_size : int, default=1000
            How many rows each batch has, but for the last.

        Returns
        -------
        iterator of Records
        """
        wanted, size = parsed_if_any(where), check_count(batch_size, "batch_size")
        if self._runner.transaction() is None:
            return Scan.begin(self._database, self._runner.committed.view, wanted, size)
        scan = self._runner.read(lambda view: Scan(self._database, view, wanted, size, None))
        self._runner.query(
            lambda _: scan.detach()
        )  # It must not see the transaction's later writes.
        return scan

    def backup(self, path: FilePath) -> None:
        """Copy the store as it is now into a new folder, while others go on reading and writing.

        The copy is a store of its own. It appears whole or not at all.

        Parameters
        ----------
        path : str or path-like
            A folder that does not exist yet, or is empty.
        """
        runner = self._runner
        backup.back_up(self._database, runner.files, runner.committed.view, _checked_path(path))

    def optimize(self, *, n_jobs: int | None = None, progress: bool = False) -> None:
        """Build now the graph that makes `recall=` fast, and keep it in the folder.

        No call is needed: the store builds it behind its searches, once enough have come to pay for
        that. Searches and writes go on meanwhile, and Ctrl-C stops the build. A store that is
        read-only keeps the graph in memory.

        Parameters
        ----------
        n_jobs : int or None, default=None
            The number of threads. None uses the store's own.
        progress : bool, default=False
            Show a progress bar.
        """
        threads = thread_count(self._n_jobs if n_jobs is None else n_jobs)
        self._runner.refuse_waiting_for_self("optimize")
        self._runner.merger.finish()  # A merge that is due would replace the segments.
        optimize(self._runner.committed.snapshot().sealed, threads, progress)

    def compact(self) -> None:
        """Write the store anew, so that no file in its folder holds what was removed or replaced.

        Searches go on meanwhile. Merging and reclaiming space need no call: they happen anyway.
        """
        self._runner.refuse_waiting_for_self("compact")
        compaction.compact(self._database, self._runner.merger)
        # This process then maps no deleted file.
        self._runner.committed.memory().searches = PreparedSearches()
        self._runner.committed.snapshot()

    def close(self) -> None:
        """Finish any merging that is due, and let go of the files. It is not needed for safety."""
        if not self._database.is_closed:
            if self._runner.transaction() is not None:
                raise ValueError("A store cannot be closed within one of its transactions.")
            if not self._runner.would_wait_for_self():
                self._runner.merger.finish()
            release_scans(self._database)
            self._database.close()
            self._runner.committed.forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> saving.State:
        database = self._database
        return saving.stamp(
            {"path": str(database.path), "read_only": database.read_only, "n_jobs": self._n_jobs}
        )

    def __setstate__(self, state: saving.State) -> None:
        saved = saving.unstamp(state, self)
        if not os.path.exists(os.path.join(saved["path"], DATABASE)):
            raise FileNotFoundError(
                f"A pickled Store holds only its path, and there is no store at {saved['path']!r}."
            )
        Store.__init__(self, **saved)


def has_integer_ids(store: Store) -> bool:
    """For the LangChain adapter, whose own ids are all strings."""
    return store._settings().text_ids is False
