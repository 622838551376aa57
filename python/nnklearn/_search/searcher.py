"""The one query loop: it cuts the queries into batches, and hands each to the back end."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.remote import RemoteRows
from nnklearn._data.rows import Table, as_rows, is_sparse, naming_bad_rows
from nnklearn._search.protocols import Backend, Batch, Radius, Rule, Weighed
from nnklearn._search.selection import Exclusion, Nearest, Ragged, write_smallest
from nnklearn._util.checks import check_count, check_number, thread_count
from nnklearn._util.pieces import PIECE_BYTES, pieces
from nnklearn._util.types import Floats, Ints, Mask

_BYTES_A_PAIR = 32  # A distance and a row number, which exist twice while a result is put together.
# If the median of 32 random queries finds c rows, then an eighth of all queries find at least c,
# except with a chance of 3·10⁻⁷. The sample is taken only where it adds under 2% to the work.
_SAMPLED, _SURE_SHARE, _FEWEST_TO_SAMPLE = 32, 1 / 8, 2048


# Rows that differ in so many columns from the middle need not be read whole to be told apart.
_TELLING_COLUMNS = 32


class Queries(NamedTuple):
    """What is asked, and which rows each query must not find."""

    table: Table | None = None  # None: the stored rows, each left out by its number.
    name: str = "Q"  # What the user calls the table.
    groups: Ints | None = None  # For the stored rows: each one's whole group is left out with it.
    left_out: Ints | None = None  # For a table: a stored row for each query.
    own_groups: Ints | None = None  # For a table, with `groups`: the one that each must not find.
    skip_equal: bool = False  # Leave out the first stored row that equals the query.
    progress: bool = False
    presorted: bool = (
        False  # The stored rows stand in an order of their values, which settles ties.
    )


def check_enough_rows(k: int, n_rows: int, leaves_one_out: bool, rows: str = "stored rows") -> None:
    if k > n_rows - leaves_one_out:
        raise ValueError(
            f"Expected n_neighbors {'<' if leaves_one_out else '<='} n_samples_fit, but "
            f"n_neighbors = {k} and there are too few {rows} (n_samples = {n_rows})."
        )


def checked_recall(recall: float) -> float:
    return check_number(recall, "recall", 0, 1, ends="(]")


class Searcher(NamedTuple):
    """A back end, the threads to run it on, and the share of the nearest rows that it must find."""

    backend: Backend
    n_jobs: int | None = None
    recall: float = 1.0
    catalog: _core.Catalog | None = None  # The rows' numbers, which are else their places.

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
        """The row numbers that users know, which differ from the places once rows are removed."""
        return places if self.catalog is None else self.catalog.numbers_at(places)

    def n_queries(self, queries: Queries) -> int:
        return (self.rows if queries.table is None else queries.table).shape[0]

    def available(self, queries: Queries) -> int:
        """How many rows a query can find, groups aside."""
        return self.rows.shape[0] - (queries.table is None or queries.left_out is not None)

    def checked_count(self, n_neighbors: int | None, queries: Queries) -> int:
        """Plain search refuses to find more rows than there are."""
        k, n_rows = check_count(n_neighbors, "n_neighbors"), self.rows.shape[0]
        check_enough_rows(k, n_rows, self.available(queries) < n_rows)
        groups = queries.groups
        if groups is not None and k > (left := n_rows - np.bincount(groups).max()):
            raise ValueError(f"n_neighbors={k}, but leaving a group out leaves {left} rows.")
        return k

    def exclusion(self, queries: Queries) -> Exclusion:
        if queries.groups is not None:
            own = queries.groups if queries.own_groups is None else queries.own_groups
            return Exclusion(None, queries.groups, own)
        own_rows = queries.table is None
        return Exclusion(np.arange(self.rows.shape[0]) if own_rows else queries.left_out)

    def _without_removed_columns(self, table: Table) -> Table:
        """Precomputed values come with a column for every row number."""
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

    def each_nearest(
        self, queries: Queries, k: int, *, copies: int = 1, out: Nearest | None = None
    ) -> Iterator[tuple[slice, Nearest]]:
        """The k nearest rows, in pieces of `out` or small enough to be weighed `copies` times."""
        for piece, found, _ in self.each_weighed(queries, k, [], copies=copies, out=out):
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
        """The same, with the polytopes under each rule. `BadProblem` counts from query 0."""
        whole = self._own_nearest(queries, k, out)
        for batch in self._batches(queries, k, 0 if out else 16 * k * (1 + copies)):
            first = batch.piece.start
            found = out.of_queries(batch.piece) if out else Nearest.empty(batch.rows.shape[0], k)
            try:
                with naming_bad_rows(batch.rows, batch.name, first):
                    if whole:
                        found, weighed = whole.of_queries(batch.piece), None
                    else:
                        weighed = self._answer(batch, found, rules, queries.skip_equal)
            except _core.BadProblem as error:
                raise _core.BadProblem(first + error.args[0]) from None
            yield batch.piece, found, weighed

    def _own_nearest(self, queries: Queries, k: int, out: Nearest | None) -> Nearest | None:
        """Every row's neighbours at once, where that is faster and takes little more memory."""
        n_rows, width = self.rows.shape
        plain = queries.table is None and queries.groups is None and not queries.skip_equal
        # No more than a piece, or than the rows' codes.
        fits = out or 16 * k * n_rows <= max(
            PIECE_BYTES, 0 if is_sparse(self.rows) else n_rows * width
        )
        if not plain or not fits or queries.progress:
            return None
        out = out or Nearest.empty(n_rows, k)
        return out if self.backend.search_own(out, self.recall, self.threads) else None

    def _answer(
        self, batch: Batch, out: Nearest, rules: Sequence[Rule], skip_equal: bool
    ) -> list[Weighed] | None:
        if skip_equal:
            count, k = out.indices.shape
            self.backend.search(batch, searched := Nearest.empty(count, k + 1))
            self._drop_equal(batch, searched, out)
            return None
        if rules:
            return self.backend.search_and_weigh(batch, out, rules)
        self.backend.search(batch, out)
        return None

    def _drop_equal(self, batch: Batch, found: Nearest, out: Nearest) -> None:
        equal = self.backend.equals_query(batch.rows, found)
        exclusion = Exclusion(np.where(equal, found.indices, self.rows.shape[0]).min(axis=1))
        barred = exclusion.bars(np.arange(len(equal))[:, None], found.indices)
        values = np.where(barred | np.isinf(found.distances), np.nan, found.distances)
        # A query that has found nothing else keeps its equal.
        values[:, 0] = np.where(np.isnan(values).all(axis=1), found.distances[:, 0], values[:, 0])
        write_smallest(values, out, found.indices)

    def nearest(self, queries: Queries, n_neighbors: int | None) -> Nearest:
        k = self.checked_count(n_neighbors, queries)
        out = Nearest.empty(self.n_queries(queries), k)
        for _ in self.each_nearest(queries, k, out=out):
            pass
        return out

    def within(self, queries: Queries, radius: Radius) -> list[Ragged]:
        """The rows at that distance or less, a piece of the queries at a time."""
        self._refuse_hopeless(queries, radius)
        found, pairs = [], 0
        for batch in self._batches(queries, 0, 0):
            radii = radius[batch.piece] if isinstance(radius, np.ndarray) else radius
            with naming_bad_rows(batch.rows, batch.name, batch.piece.start):
                found.append(self.backend.search_within(batch, radii))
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
        table = (self.rows if queries.table is None else queries.table)[chosen]
        radii = radius[chosen] if isinstance(radius, np.ndarray) else radius
        with suppress(ValueError):  # The search itself will name a bad query by its own number.
            counts = np.concatenate([one.counts for one in self.within(Queries(table), radii)])
            _core.require_memory(most * float(np.sort(counts)[_SAMPLED // 2]))

    def weigh(self, found: Nearest, rules: Sequence[Rule]) -> tuple[Floats, list[Weighed]]:
        """The candidates' distances as users see them, and their polytopes under each rule."""
        weighed = self.backend.weigh(found, rules, self.threads)
        return self.backend.reported(found.distances), weighed

    def among(self, mask: Mask, n_queries: int) -> "Searcher":
        return self._replace(backend=self.backend.among(mask, n_queries, self.threads))

    def subset(self, places: Ints) -> "Searcher":
        return self._replace(backend=self.backend.subset(places, self.threads), catalog=None)

    def first_copies(self, *, fetch: bool = True) -> Ints:
        """For each row, the first that is identical. Unless fetched, remote rows are distinct."""
        if isinstance(self.rows, RemoteRows) and not fetch:
            return np.arange(self.rows.shape[0])
        return _core.first_copies(as_rows(self.rows), self.threads)

    def repeated_rows(self, more_than: int) -> tuple[Ints, Ints]:
        """The rows that occur more than so often, and the first copy of each."""

        def repeated(first: Ints) -> Ints:
            return np.flatnonzero(np.bincount(first)[first] > more_than)

        rows, (count, width) = self.rows, self.rows.shape
        if count <= more_than:
            return np.arange(0), np.arange(0)
        if isinstance(rows, np.ndarray) and width > 4 * _TELLING_COLUMNS:
            middle = as_rows(rows[:, width // 2 : width // 2 + _TELLING_COLUMNS])
            alike = repeated(_core.first_copies(middle, self.threads))
            if len(alike) < count // 8:
                first = _core.first_copies(as_rows(rows[alike]), self.threads)
                return alike[repeated(first)], alike[first[repeated(first)]]
        first = self.first_copies(fetch=False)
        return repeated(first), first[repeated(first)]
