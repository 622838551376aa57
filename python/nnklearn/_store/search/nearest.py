"""The nearest rows among those that pass, with a memory of the searches prepared for filters."""

from typing import NamedTuple

import numpy as np

from nnklearn._data.rows import Table, check_values
from nnklearn._search.backends.cpu import CpuBackend
from nnklearn._search.protocols import Batch
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Exclusion, Nearest
from nnklearn._store.filters.masks import Passing, own_bytes
from nnklearn._store.filters.meaning import Filter
from nnklearn._store.recent import Recent
from nnklearn._store.snapshot import Snapshot
from nnklearn._util.checks import thread_count
from nnklearn._util.types import Floats, Ints, Mask

# A prepared search takes two bytes for each row, and perhaps one for each value that passes. They
# get this much memory, and as much again as two filters that pass every row.
_BYTES = 1 << 25


class _Prepared(NamedTuple):
    backend: CpuBackend
    mask: Mask
    planned: int  # The queries that it was prepared for.
    asked: list[int]  # Holds the count of the queries so far.
    filter_bytes: int


class PreparedSearches:
    """Searches among the rows that pass the latest filters. Threads share it.

    A prepared search keeps its segments open, also after they have been merged and deleted. So one
    that is not used for a whole layout of the segments is dropped.
    """

    def __init__(self) -> None:
        self._layout, self._oldest_segment = -1, ""
        self._current: Recent[Filter, _Prepared] = Recent()
        self._earlier: Recent[Filter, _Prepared] = Recent()

    def follow(self, snapshot: Snapshot) -> None:
        if snapshot.state.layout > self._layout:
            oldest = snapshot.entries[0].name if snapshot.entries else ""
            # The oldest segment is the largest, and its file should go at once.
            self._earlier = self._current if oldest == self._oldest_segment else Recent()
            self._current = Recent()
            self._layout, self._oldest_segment = snapshot.state.layout, oldest

    def among(
        self,
        whole: CpuBackend,
        snapshot: Snapshot,
        where: Filter,
        passing: Passing,
        n_queries: int,
        threads: int,
    ) -> CpuBackend:
        """The more queries a filter has had, the more it pays to prepare for those to come."""
        old, asked = self._current.get(where) or self._earlier.get(where), n_queries
        if old:
            asked = old.asked[0] = old.asked[0] + n_queries
            if old.mask is passing.mask and asked < 8 * old.planned:
                return old.backend
        backend = whole.among(passing.mask, asked, threads, old and old.backend)
        filter_bytes = old.filter_bytes if old else own_bytes(where)
        width, n_rows = snapshot.settings.width or 0, snapshot.state.n_rows
        if snapshot.state.layout == self._layout:
            prepared = _Prepared(backend, passing.mask, asked, [asked], filter_bytes)
            size = filter_bytes + 2 * n_rows + width * passing.n_rows
            self._current.put(where, prepared, size, _BYTES + 2 * width * n_rows)
            self._earlier.discard(where)
        return backend


class Distances(NamedTuple):
    """Measures queries against the rows of one snapshot."""

    snapshot: Snapshot
    n_jobs: int | None
    recall: float

    def among(self, mask: Mask) -> tuple[CpuBackend | None, int]:
        """Return a back end for one query among the rows in a mask, and their count."""
        whole, count = self.snapshot.backend, int(np.count_nonzero(mask))
        return whole.among(mask, 1, thread_count(self.n_jobs)) if whole and count else None, count

    def nearest(
        self, backend: CpuBackend | None, count: int, queries: Table, k: int
    ) -> tuple[Floats, Ints]:
        """Return the distances and numbers of k rows for each query, or of all `count` rows."""
        n_queries, k = queries.shape[0], min(k, count)
        if backend is None or not k or not n_queries:
            check_values(queries, "Q")
            return np.empty((n_queries, 0)), np.empty((n_queries, 0), np.int64)
        threads = thread_count(self.n_jobs)
        if type(queries) is np.ndarray and (
            found := backend.answer(queries, k, self.recall, threads)
        ):
            return found[:2]
        distances, places = Searcher(backend, self.n_jobs, self.recall).nearest(Queries(queries), k)
        return distances, self.snapshot.layout.catalog.numbers_at(places)

    def within(self, backend: CpuBackend | None, query: Table, radius: float) -> Mask:
        """Return a mask of the back end's rows that are at most so far from one query."""
        mask = np.zeros(self.snapshot.state.n_rows, bool)
        if backend is not None:
            mask[Searcher(backend, self.n_jobs).within(Queries(query), radius)[0].indices] = True
        return mask

    def to_rows(self, query: Table, numbers: Ints) -> Floats:
        """Return the distances from one query to some distinct rows, in their order."""
        backend, places = self.snapshot.backend, self.snapshot.places_of(numbers)
        found, distances = Nearest.empty(1, len(places)), np.empty(len(places))
        if backend is not None and len(places):
            batch = Batch(backend.prepare(query), slice(0, 1), "Q", False, Exclusion(None), 1)
            backend.rank(batch, places[None], found)
            distances[np.argsort(places)] = found.distances[0, np.argsort(found.indices[0])]
        return distances
