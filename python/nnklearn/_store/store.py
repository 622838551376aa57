"""The public face of the store."""

import os
from itertools import accumulate, chain, pairwise
from sqlite3 import Connection
from typing import Any, NamedTuple, Self

import numpy as np

from nnklearn._data.ids import (
    BadId,
    IdsLike,
    checked_ids,
    ids_for_rows,
    refuse_mask_of_integers,
    refuse_repeats,
)
from nnklearn._data.rows import TableLike, check_values
from nnklearn._search.index import columns_of
from nnklearn._search.index.files import FilePath
from nnklearn._search.metrics import checked_metric
from nnklearn._search.searcher import checked_recall
from nnklearn._search.segments.segment import Recipe
from nnklearn._store import records, writing
from nnklearn._store.database import DATABASE, Database, Settings, State, patiently
from nnklearn._store.diverse import checked_kernel, polytope_of
from nnklearn._store.filters import Where, parsed
from nnklearn._store.metadata import Metadata, checked_metadata
from nnklearn._store.records import Id, StoredId
from nnklearn._store.segment_files import has_segments
from nnklearn._store.snapshot import Snapshots
from nnklearn._store.tidying import Tidier
from nnklearn._util import saving
from nnklearn._util.checks import check_count, thread_count
from nnklearn._util.types import Array, Floats


class Matches(NamedTuple):
    """What a store found. Each attribute is a list with one entry a query.

    An entry is shorter than `n_neighbors` only where fewer rows pass, or the search was diverse.

    Attributes
    ----------
    ids : list of list of int or of str
    distances : list of ndarray of float64
    metadata : list of list of dict
    """

    ids: list[list[Id]]
    distances: list[Floats]
    metadata: list[list[Metadata]]


class Records(NamedTuple):
    """Rows of a store, in the order that they were asked for.

    Attributes
    ----------
    rows : ndarray of shape (n_ids, n_columns)
    metadata : list of dict
    """

    rows: Array
    metadata: list[Metadata]


class Store:
    """Rows with ids and metadata in a folder, which several processes can search and change.

    A write that has returned is on the disk, and one that has not is there whole or not at all. A
    search sees every write that returned before it began. One object serves any number of threads,
    and can be forked or pickled. The folder must be on a local disk, as SQLite's locks require.

    Parameters
    ----------
    path : str or path-like
        The folder. It is created if it is not there.
    metric : str, default=None
        Any of an `Index`. None is the store's own, and "cosine" for a new one. Another is an error.
    n_jobs : int or None, default=None
        Threads. None uses every core.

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
        self, path: FilePath, *, metric: str | None = None, n_jobs: int | None = None
    ) -> None:
        asked = checked_metric("cosine" if metric is None else metric)
        thread_count(n_jobs)
        if not os.fspath(path):
            raise ValueError("path is empty. For the current folder, pass '.'.")
        self._n_jobs, self._database = n_jobs, Database(os.fspath(path))
        self._known: Settings | None = None
        try:
            self._database.prepare(asked.name, lambda: has_segments(self._database.folder))
            self._metric = checked_metric(self._settings().metric)
            if metric is not None and asked.distance != self._metric.distance:
                raise ValueError(
                    f"The store {self._database.name!r} has the metric {self.metric!r}, and not "
                    f"{metric!r}."
                )
            self._snapshots = Snapshots(self._database, Recipe(self._metric, n_jobs=n_jobs))
            self._tidier = Tidier(self._database, self._snapshots)
            with self._database.connection() as db:
                self._snapshots.begin(db)  # Damage is refused now, and not by some later search.
        except BaseException:
            self._database.close()
            raise

    def _state(self) -> State:
        with self._database.connection() as db:
            return patiently(lambda: State.read(db))

    def _settings(self) -> Settings:
        """The metric, and the columns once there have been rows, which never change again."""
        if self._known is None or self._known.width is None:
            with self._database.naming_errors():
                self._known = Settings.parsed(self._state().settings)
        return self._known

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self._metric.name

    def __len__(self) -> int:
        return self._state().n_rows

    def __contains__(self, name: object) -> bool:
        try:
            (stored,) = records.stored_ids(checked_ids([name]))  # type: ignore[arg-type]
        except ValueError:
            return False
        with self._database.connection() as db:
            return bool(patiently(lambda: records.numbers_by_id(db, [stored])))

    def __repr__(self) -> str:
        return f"Store({self._database.name!r}, metric={self.metric!r})"

    def add(
        self, X: TableLike, *, ids: IdsLike, metadata: Any = None, replace: bool = False
    ) -> None:
        """Add rows, all or none, and return once they are on the disk.

        Parameters
        ----------
        X : array-like of shape (n_added, n_columns)
            At most 65,536 columns. Values are kept exactly, and sparse rows are kept dense.
        ids : sequence of int or of str
            A unique name for each row, of the kind that the store has.
        metadata : frame, or sequence of dict, default=None
            Strings, numbers, booleans, dates and None, by name: at most 1 MiB a row, as JSON.
        replace : bool, default=False
            If an id is in use, remove its row and metadata in the same step. Without this, an id
            in use is an error.
        """
        settings = self._settings()
        table = writing.matched(X, "X", settings, self._metric)
        check_values(table, "X")
        names = records.stored_ids(ids_for_rows(ids, table.shape[0]))
        texts, fields = checked_metadata(metadata, len(names))
        if names:
            batch = writing.NewRows(
                table, settings.column_names or columns_of(X), names, texts, fields
            )
            work = writing.add(self._database, self._snapshots.files, batch, replace)
            self._tidier.after(work, len(names))

    def remove(self, ids: IdsLike | None = None, *, where: Where | None = None) -> int:
        """Remove rows and their metadata, all or none. `compact` then erases them from the files.

        Parameters
        ----------
        ids : collection of int or of str, default=None
            Each at most once. Those that are not in the store are passed over.
        where : dict, default=None
            As in `search`. With `ids`, only those of them that pass are removed.

        Returns
        -------
        int
            How many rows were removed.
        """
        if ids is None and where is None:
            raise ValueError("remove needs ids or where, to know which rows to remove.")
        names = None
        if ids is not None:
            refuse_mask_of_integers(given := checked_ids(ids), "ids", ())
            refuse_repeats(given)
            names = records.stored_ids(given)
        wanted = None if where is None else parsed(where)
        with self._database.writing() as db:
            if wanted is not None:
                snapshot = self._snapshots.within(db)
                places = np.flatnonzero(self._snapshots.passing(db, snapshot, wanted).mask)
                numbers = snapshot.layout.catalog.numbers_at(places).tolist()
            if names is not None:
                named = self._numbers_of(db, names).values()
                numbers = list(named if wanted is None else set(named).intersection(numbers))
            work = writing.remove(db, numbers)
        self._tidier.after(work, len(numbers))
        return len(numbers)

    @staticmethod
    def _numbers_of(db: Connection, names: list[StoredId]) -> dict[StoredId, int]:
        records.check_kind(names, Settings.parsed(State.read(db).settings))
        return records.numbers_by_id(db, names)

    def search(
        self,
        Q: TableLike,
        n_neighbors: int = 5,
        *,
        where: Where | None = None,
        recall: float = 1.0,
        diverse: bool = False,
    ) -> Matches:
        """Find each query's nearest rows among those that pass. Ties go to the earlier added.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns)
        n_neighbors : int, default=5
        where : dict, default=None
            Such as `{"tenant": "a", "year": {"$gte": 2020}}`. A key takes a value, or any of $eq,
            $ne, $gt, $gte, $lt, $lte, $in and $nin; $and and $or take lists of filters. A row that
            lacks a key has None there. A key that no row has is an error.
        recall : float, default=1.0
            The mean share of the nearest rows to find. Less is faster; see `Index.search`.
        diverse : bool, default=False
            Of the `n_neighbors` nearest, keep those that NNK gives a weight, heaviest first. A row
            that only repeats a nearer one gets none. For the cosine and Euclidean metrics.

        Returns
        -------
        Matches
        """
        k, recall = check_count(n_neighbors, "n_neighbors"), checked_recall(recall)
        wanted = None if where is None or (isinstance(where, dict) and not where) else parsed(where)
        kernel = checked_kernel(self._metric, k) if diverse else ""
        with self._database.connection() as db:
            snapshot = self._snapshots.begin(db)
            queries = writing.matched(Q, "Q", snapshot.settings, self._metric)
            nearest, rows = self._snapshots.nearest(db, snapshot, queries, k, wanted, recall)
            distances, numbers = list(nearest), rows.tolist()
            for i in range(len(rows)) if diverse else ():
                kept = polytope_of(snapshot.rows(rows[i]), queries[i : i + 1], kernel)
                distances[i], numbers[i] = nearest[i, kept], rows[i, kept].tolist()
            ids, metadata = records.read_records(db, list(chain.from_iterable(numbers)))
        each = [slice(*ends) for ends in pairwise(accumulate(map(len, numbers), initial=0))]
        return Matches([ids[own] for own in each], distances, [metadata[own] for own in each])

    def get(self, ids: IdsLike) -> Records:
        """Copy rows and their metadata out of the store.

        Parameters
        ----------
        ids : sequence of int or of str
            One that is not in the store is an error.

        Returns
        -------
        Records
        """
        names = records.stored_ids(checked_ids(ids))
        with self._database.connection() as db:
            snapshot = self._snapshots.begin(db)
            known = records.numbers_by_id(db, names)
            for name in names:
                if name not in known:
                    raise BadId(f"The id {records.given_id(name)!r} is not in the store.")
            numbers = [known[name] for name in names]
            metadata = records.read_records(db, numbers)[1]
            return Records(snapshot.rows(np.array(numbers, np.int64)), metadata)

    def compact(self) -> None:
        """Write the store anew, so that no file in its folder holds what was removed or replaced.

        Searches go on meanwhile. Merging and reclaiming space need no call: they happen anyway.
        """
        self._tidier.compact()

    def close(self) -> None:
        """Finish any merging that is due, and let go of the files. It is not needed for safety."""
        if not self._database.closed:
            self._tidier.finish()
            self._database.close()
            self._snapshots.forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> saving.State:
        return saving.stamp({"path": str(self._database.folder), "n_jobs": self._n_jobs})

    def __setstate__(self, state: saving.State) -> None:
        saved = saving.unstamp(state, self)
        if not os.path.exists(os.path.join(saved["path"], DATABASE)):
            raise FileNotFoundError(
                f"A pickled Store holds only its path, and there is no store at {saved['path']!r}."
            )
        Store.__init__(self, **saved)
