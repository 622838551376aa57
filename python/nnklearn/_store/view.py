"""What a process remembers of a store between reads, and what one read sees."""

from typing import NamedTuple

import numpy as np

from nnklearn._store.database import records
from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.records import Described
from nnklearn._store.filters.masks import Masks, Passing
from nnklearn._store.filters.meaning import Filter
from nnklearn._store.results import Records
from nnklearn._store.search.nearest import PreparedSearches
from nnklearn._store.search.words import Words
from nnklearn._store.segment_files import SegmentFiles
from nnklearn._store.snapshot import Snapshot, Snapshots
from nnklearn._util.types import Ints


class Memory:
    """The newest snapshot, and bounded memories of the latest filters and words."""

    def __init__(self, files: SegmentFiles) -> None:
        self.files, self.snapshots = files, Snapshots(files)
        self.masks, self.searches, self.words = Masks(), PreparedSearches(), Words()

    def branch(self) -> "Memory":
        """Return a copy for a transaction, whose own versions may never be committed."""
        own = Memory(self.files)
        own.snapshots.newest = self.snapshots.newest
        own.masks, own.words = self.masks.copy(), self.words.copy()
        return own

    def view(self, db: Connection) -> "View":
        snapshot = self.snapshots.current(db)
        self.searches.follow(snapshot)
        return View(db, snapshot, self)


class View(NamedTuple):
    """One version of the store. It lasts as long as the transaction of its connection."""

    db: Connection
    snapshot: Snapshot
    memory: Memory

    def passing(self, where: Filter) -> Passing:
        return self.memory.masks.passing(self.db, self.snapshot, where)

    def numbers(self, where: Filter | None) -> Ints:
        """Return the ascending numbers of the rows that pass."""
        catalog = self.snapshot.layout.catalog
        if where is None:
            return catalog.numbers_at(np.arange(len(catalog)))
        return catalog.numbers_at(np.flatnonzero(self.passing(where).mask))

    def described(self, numbers: list[int]) -> Described:
        return records.describe(self.db, self.snapshot.state, numbers)

    def records(self, numbers: Ints) -> Records:
        ids, metadata, texts = self.described(numbers.tolist())
        return Records(ids, self.snapshot.rows(numbers), metadata, texts)


class Committed:
    """The memory that all reads outside a transaction share."""

    def __init__(self, database: Database, files: SegmentFiles) -> None:
        self._database, self._files = database, files
        self.forget()

    def forget(self) -> None:
        self._memory, self._restarts = Memory(self._files), self._database.restarts

    def memory(self) -> Memory:
        if self._restarts != self._database.restarts:
            self.forget()
        return self._memory

    def view(self, db: Connection) -> View:
        return self.memory().view(db)

    def snapshot(self) -> Snapshot:
        return self._database.read(self.view).snapshot
