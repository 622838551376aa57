"""The one query loop: it cuts the queries into batches, and hands each to the back end."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.equal_rows import first_equal_rows
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Table, is_sparse, naming_bad_rows
from nnklearn._search.protocols import (
    Answer,
    Backend,
    Batch,
    Filtering,
    OwnRowsShortcut,
    Radius,
    RadiusSearch,
    Rule,
    SmallCallShortcut,
    Subsetting,
    Weighed,
    Weighing,
    WeighingShortcut,
)
from nnklearn._search.selection import Exclusion, Nearest, Ragged
from nnklearn._util.checks import check_count, check_number, thread_count
from nnklearn._util.pieces import PIECE_BYTES, pieces
from nnklearn._util.types import Array, Floats, Ints, Mask

_BYTES_A_PAIR = 32  # A distance and a row number, which exist twice while a result is put together.
# If the median of 32 random queries finds c rows, then an eighth of all queries find at least c,
# except with a chance of 3·10⁻⁷. The sample is taken only where it adds under 2% to the work.
_SAMPLED, _SURE_SHARE, _FEWEST_TO_SAMPLE = 32, 1 / 8, 2048


class Queries(NamedTuple):
    """What is asked, and which rows each query must not find."""

    # None asks for the stored rows themselves, each of which must not find itself.
    table: Table | None = None
    name: str = "Q"  # What the user calls the table.
    # The stored rows' groups. A stored row that is asked for must not find its own group.
    groups: Ints | None = None
    # Each query of a table may have one stored row, or one of the `groups`, that it must not find.
    left_out: Ints | None = None
    own_groups: Ints | None = None
    # This leaves out one stored row that equals the query. Only NNK's pipeline reads it.
    skip_equal: bool = False
    progress: bool = False
    # This tells NNK that the stored rows' order owes nothing to the user's, and may settle ties.
    presorted: bool = False


def check_enough_rows(k: int, n_rows: int, leaves_one_out: bool, rows: str = "stored rows") -> None:
    if k > n_rows - leaves_one_out:
        raise ValueError(
            f"Expected n_neighbors {'<' if leaves_one_out else '<='} n_samples_fit, but "
            f"n_neighbors = {k} and there are too few {rows} (n_samples = {n_rows})."
        )


def checked_recall(recall: float) -> float:
    if type(recall) is float and 0 < recall <= 1:  # The general check shows in a quick query.
        return recall
    return check_number(recall, "recall", 0, 1, ends="(]")


class Searcher(NamedTuple):
    """A back end, the threads to run it on, and the share of the nearest rows that it must find."""

    backend: Backend
    n_jobs: int | None = None
    recall: float = 1.0
    catalog: _core.Catalog | None = None  # Without a catalog, a row's number is its place.

    @property
    def rows(self) -> Table:
        return self.backend.rows

    @property
    def threads(self) -> int:
        return thread_count(self.n_jobs)

    @property
    def n_numbers(self) -> int:
        """All row numbers are below this."""
        return self.rows.shape[0] if self.catalog is None else self.catalog.next_number

    def numbered(self, places: Ints) -> Ints:
        """Return the row numbers that users know. They differ from places after a removal."""
        return places if self.catalog is None else self.catalog.numbers_at(places)

    def n_queries(self, queries: Queries) -> int:
        return (self.rows if queries.table is None else queries.table).shape[0]

    def available(self, queries: Queries) -> int:
        """Return how many rows a query can find, not counting what its group takes away."""
        return self.backend.rows.shape[0] - (queries.table is None or queries.left_out is not None)

    def checked_count(self, n_neighbors: int | None, queries: Queries) -> int:
        """Check `n_neighbors`. Unlike NNK, a plain search refuses more than there are rows."""
        k, n_rows = check_count(n_neighbors, "n_neighbors"), self.rows.shape[0]
        check_enough_rows(k, n_rows, self.available(queries) < n_rows)
        groups = queries.groups
        if groups is not None and k > (left := n_rows - np.bincount(groups).max()):
            raise ValueError(
                f"n_neighbors={k} is too large, because leaving a group out leaves {left} rows."
            )
        return k

    def exclusion(self, queries: Queries) -> Exclusion:
        if queries.groups is not None:
            own = queries.groups if queries.own_groups is None else queries.own_groups
            return Exclusion(None, queries.groups, own)
        own_rows = queries.table is None
        return Exclusion(np.arange(self.rows.shape[0]) if own_rows else queries.left_out)

    def some_queries(self, queries: Queries, chosen: Ints) -> Queries:
        """Return the `chosen` queries as a table, each still barred from the same rows."""
        table = (self.rows if queries.table is None else queries.table)[chosen]
        if queries.groups is not None:
            own_groups = queries.groups if queries.own_groups is None else queries.own_groups
            return Queries(table, queries.name, queries.groups, own_groups=own_groups[chosen])
        if queries.table is None:
            return Queries(table, queries.name, left_out=chosen)
        left_out = None if queries.left_out is None else queries.left_out[chosen]
        return Queries(table, queries.name, left_out=left_out)

    def _without_removed_columns(self, table: Table) -> Table:
        """Precomputed values come with a column for every row number, removed or not."""
        if not self.backend.precomputed or table.shape[1] == self.rows.shape[0]:
            return table
        return table[:, self.numbered(np.arange(self.rows.shape[0]))]

    def _batches(self, queries: Queries, k: int, extra_bytes: int) -> Iterator[Batch]:
        backend, threads, own_rows = self.backend, self.threads, queries.table is None
        table = backend.rows if queries.table is None else queries.table
        exclusion = self.exclusion(queries)
        size = backend.query_bytes(table, k) + extra_bytes
        for piece in pieces(table.shape[0], size, threads=threads, progress=queries.progress):
            rows = backend.prepare(self._without_removed_columns(table[piece]))
            barred = exclusion.of_queries(piece)
            yield Batch(rows, piece, queries.name, own_rows, barred, threads, self.recall)

    def answer(self, queries: Array, k: int, recall: float) -> Answer | None:
        """Answer a small call in one step if the back end can, and otherwise return None."""
        backend = self.backend
        if isinstance(backend, SmallCallShortcut):
            return backend.answer(queries, k, recall, thread_count(self.n_jobs))
        return None

    def each_nearest(
        self, queries: Queries, k: int, *, copies: int = 1, out: Nearest | None = None
    ) -> Iterator[tuple[slice, Nearest]]:
        """Yield the k nearest rows for each piece of the queries. Ties go to the lower place.

        The pieces are those of `out` if it is given, and else small enough that `copies` sets of
        weights fit beside them.
        """
        for piece, found, _ in self.each_weighed(queries, k, (), copies=copies, out=out):
            yield piece, found

    def each_weighed(
        self,
        queries: Queries,
        k: int,
        rules: Sequence[Rule],
        *,
        copies: int = 1,
        out: Nearest | None = None,
    ) -> Iterator[tuple[slice, Nearest, list[Weighed] | None]]:
        """Yield what `each_nearest` does, and the polytopes if the back end weighs as it searches.

        A `_core.BadProblem` counts from the first of all the queries.
        """
        backend = self.backend
        whole = self._own_nearest(queries, k, out) if queries.table is None else None
        for batch in self._batches(queries, k, 0 if out else 16 * k * (1 + copies)):
            if whole:
                yield batch.piece, whole.of_queries(batch.piece), None
                continue
            first, weighed = batch.piece.start, None
            found = out.of_queries(batch.piece) if out else Nearest.empty(batch.rows.shape[0], k)
            try:
                if rules and isinstance(backend, WeighingShortcut):
                    weighed = backend.search_and_weigh(batch, found, rules)
                else:
                    backend.search(batch, found)
            except _core.BadRow:  # Entering the context for every batch would slow a quick query.
                with naming_bad_rows(batch.rows, batch.name, first):
                    raise
            except _core.BadProblem as error:
                raise _core.BadProblem(first + error.args[0]) from None
            yield batch.piece, found, weighed

    def _own_nearest(self, queries: Queries, k: int, out: Nearest | None) -> Nearest | None:
        """Find all the stored rows' neighbours at once, if that takes little more memory."""
        backend, (n_rows, width) = self.backend, self.rows.shape
        if (
            not isinstance(backend, OwnRowsShortcut)
            or queries.groups is not None
            or queries.progress
        ):
            return None
        # The result may be as large as a piece, or as the codes of dense rows, at a byte a value.
        room = max(PIECE_BYTES, 0 if is_sparse(self.rows) else n_rows * width)
        if out is None and 16 * k * n_rows > room:
            return None
        out = out or Nearest.empty(n_rows, k)
        backend.search_own(out, self.recall, self.threads)
        return out

    def nearest(self, queries: Queries, n_neighbors: int | None) -> Nearest:
        k = self.checked_count(n_neighbors, queries)
        out = Nearest.empty(self.n_queries(queries), k)
        for _ in self.each_nearest(queries, k, out=out):
            pass
        return out

    def within(self, queries: Queries, radius: Radius) -> list[Ragged]:
        """Return the rows at that distance or less, for each piece of the queries."""
        self._refuse_hopeless(queries, radius)
        backend, found, pairs = RadiusSearch.of(self.backend), [], 0
        for batch in self._batches(queries, 0, 0):
            radii = radius[batch.piece] if isinstance(radius, np.ndarray) else radius
            with naming_bad_rows(batch.rows, batch.name, batch.piece.start):
                found.append(backend.search_within(batch, radii))
            pairs += len(found[-1].indices)
            _core.require_memory(_BYTES_A_PAIR * pairs)
        return found

    def _refuse_hopeless(self, queries: Queries, radius: Radius) -> None:
        """Raise MemoryError at once for a radius result that is sure not to fit."""
        count, n_rows = self.n_queries(queries), self.rows.shape[0]
        most = _BYTES_A_PAIR * count * _SURE_SHARE
        if count < _FEWEST_TO_SAMPLE or most * n_rows <= _core.memory_limit():
            return
        chosen = np.sort(np.random.default_rng(0).choice(count, _SAMPLED, replace=False))
        table = self.some_queries(queries, chosen).table
        radii = radius[chosen] if isinstance(radius, np.ndarray) else radius
        with suppress(ValueError):  # The search itself will name a bad query by its own number.
            counts = np.concatenate([part.counts for part in self.within(Queries(table), radii)])
            _core.require_memory(most * float(np.sort(counts)[_SAMPLED // 2]))

    def weigh(self, found: Nearest, rules: Sequence[Rule]) -> tuple[Floats, list[Weighed]]:
        """Return the candidates' distances as users see them, and their polytopes by rule."""
        backend = Weighing.of(self.backend)
        weighed = backend.weigh(found, rules, thread_count(self.n_jobs))
        return backend.reported(found.distances), weighed

    def among(self, mask: Mask, n_queries: int) -> "Searcher":
        """Return a searcher that finds only the rows in the mask, which keep their places."""
        backend = Filtering.of(self.backend).among(mask, n_queries, self.threads)
        return self._replace(backend=backend)

    def subset(self, places: Ints) -> "Searcher":
        """Return a searcher over a copy of the rows at `places`, which are numbered from 0."""
        backend = Subsetting.of(self.backend).subset(places, self.threads)
        return self._replace(backend=backend, catalog=None)

    def first_copies(self, *, fetch: bool = True) -> Ints:
        """For each row, return the first that equals it.

        Without `fetch`, rows on a device or on workers stay there, and count as distinct.
        """
        if isinstance(self.rows, RemoteRows) and not fetch:
            return np.arange(self.rows.shape[0])
        return first_equal_rows(self.rows, threads=self.threads)

    def repeated_rows(self, more_than: int) -> tuple[Ints, Ints]:
        """Return the rows that occur more than so often, and the first copy of each."""
        if self.rows.shape[0] <= more_than:
            return np.arange(0), np.arange(0)
        first = self.first_copies(fetch=False)
        repeated = np.flatnonzero(np.bincount(first)[first] > more_than)
        return repeated, first[repeated]
