"""The stored rows in sets of identical ones, for ties that are too wide to list.

A query may tie with a million rows, be they copies or distinct. It then searches one
*representative* of each set, if need be in a second index that holds those in the order of their
values, and its k places are dealt to the sets that it finds. The result is what `ValueOrder` would
make of the whole tie. Finding the sets takes a pass over all the rows, so it waits until a query
needs them.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from nnklearn import _core
from nnklearn._nnk.value_order import Candidates, ValueOrder, first_identical_rows, ignores_length
from nnklearn._search.protocols import Backend
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Exclusion, Nearest
from nnklearn._util.types import Array, Ints

T = TypeVar("T")


class Memo(Generic[T]):
    """Results that last as long as the fitted state, each known by the array that it came from."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Array, T]] = {}

    def of(self, source: Array, compute: Callable[[], T]) -> T:
        if id(source) not in self._known:
            self._known[id(source)] = source, compute()  # Holding it keeps its id from reuse.
        return self._known[id(source)][1]


def representatives(searcher: Searcher, order: ValueOrder | None = None) -> Ints:
    """For each stored row, return the row that stands for all that are identical to it.

    That is the first of them. Under the cosine, multiples of a row count as identical although
    their distances may differ by rounding, so there it is the first in the order of their values.
    """
    first = first_identical_rows(searcher)
    if not ignores_length(searcher):
        return first
    repeated = np.flatnonzero(np.bincount(first)[first] > 1)
    by_value = (order or ValueOrder(len(first))).sorted(searcher, repeated)
    sets, leading = np.unique(first[by_value], return_index=True)
    chosen = np.arange(len(first))
    chosen[sets] = by_value[leading]
    return chosen[first]


def _counting_up(counts: Ints) -> Ints:
    """Return the numbers from 0 up to each count, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _exact_nearest(searcher: Searcher, queries: Queries, k: int) -> Nearest:
    """Search at full recall, and pad the result where a query's own group leaves fewer than k."""
    found = Nearest.empty(searcher.n_queries(queries), k)
    for _ in searcher._replace(recall=1.0).each_nearest(queries, k, out=found):
        pass
    return found


class Parts:
    """The sets, each cut into one part for every group that it has rows in.

    A query must not find its own group, so from each set it loses at most one part.
    """

    def __init__(self, set_of_row: Ints, members: Ints, groups: Ints) -> None:
        """`members` lists the rows set by set."""
        n_rows = self._n_rows = len(groups)
        self._groups = groups
        self._keys, self.of_row, self.sizes = np.unique(
            groups * n_rows + set_of_row, return_inverse=True, return_counts=True
        )
        self._is_whole_set = self.sizes[self.of_row] == np.bincount(set_of_row)[set_of_row]
        # For each row, part by part: how many members of its set come before it in other parts.
        positions = _counting_up(np.bincount(set_of_row))
        by_part = np.argsort(self.of_row[members], kind="stable")
        others_before = positions[by_part] - _counting_up(self.sizes)
        self._gaps = self.of_row[members[by_part]] * n_rows + others_before
        self._starts = np.cumsum(self.sizes) - self.sizes

    def barred_groups(self, own_groups: Ints) -> Ints:
        """Return groups for a search of the sets, which bar a set only if all its rows are."""
        nobodys = max(self._groups.max(), own_groups.max()) + 1
        return np.where(self._is_whole_set, self._groups, nobodys)

    def find(self, own_groups: Ints, sets: Ints) -> tuple[Ints, Ints]:
        """Return the part of each query's sets that is in its group, and its size, or else 0."""
        wanted = own_groups[:, None] * self._n_rows + sets
        parts = np.minimum(np.searchsorted(self._keys, wanted), len(self._keys) - 1)
        return parts, np.where(self._keys[parts] == wanted, self.sizes[parts], 0)

    def n_skipped(self, own_groups: Ints, sets: Ints, turns: Ints) -> Ints:
        """Count the barred members of each set that come before the one whose turn it is."""
        parts, sizes = self.find(own_groups, sets)
        ends = np.searchsorted(self._gaps, parts * self._n_rows + turns, side="right")
        return np.where(sizes > 0, ends - self._starts[parts], 0)


class IdenticalRows:
    """The sets of one unchanging state of some rows. A set is numbered as its representative is."""

    def __init__(self, searcher: Searcher, order: ValueOrder) -> None:
        self.of_row, self._order = representatives(searcher, order), order
        self.sizes = np.bincount(self.of_row)
        self._each_alone = np.arange(len(self.of_row))
        self._representatives = np.flatnonzero(self.sizes)
        # The rows are listed set by set, and within a set in the order in which they take turns.
        ranks = self._each_alone.copy()
        if ignores_length(searcher):
            repeated = np.flatnonzero(self.sizes[self.of_row] > 1)
            ranks[repeated] = order.ranks(searcher, repeated)
        self._members = np.lexsort((ranks, self.of_row))
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._parts: Memo[Parts] = Memo()
        self._in_place: Backend | None = None
        self._by_value: tuple[Ints, Backend] | None = None

    def barred_by(self, exclusion: Exclusion) -> tuple[Parts, Ints] | None:
        """Return the sets' parts and each query's own group, or None if nothing is left out."""
        left_out, groups, own_groups = exclusion
        if left_out is not None:
            groups, own_groups = self._each_alone, left_out
        if groups is None or own_groups is None:
            return None
        return self._parts.of(groups, lambda: Parts(self.of_row, self._members, groups)), own_groups

    def candidates(self, searcher: Searcher, queries: Queries, k: int) -> Candidates:
        """Choose k rows for each query of a table, all of which can find at least so many."""
        barred = self.barred_by(searcher.exclusion(queries))
        if barred is not None:
            parts, own_groups = barred
            queries = Queries(
                queries.table, "X", parts.barred_groups(own_groups), own_groups=own_groups
            )

        def open_sizes(sets: Ints) -> Ints:
            """Count the rows of each query's sets that it may find."""
            return self.sizes[sets] - (0 if barred is None else parts.find(own_groups, sets)[1])

        found = self._nearest_sets(searcher, queries, k, open_sizes)
        sizes = open_sizes(found.indices) * np.isfinite(found.distances)
        chosen, turns = _dealt(found, sizes, k)
        sets = found.indices.ravel()[chosen]
        if barred is not None:
            turns += parts.n_skipped(own_groups, sets, turns)
        rows = self._members[self._starts[sets] + turns]
        return Candidates(Nearest(found.distances.ravel()[chosen], rows), sizes.ravel()[chosen] > 1)

    def _nearest_sets(
        self, searcher: Searcher, queries: Queries, k: int, open_sizes: Callable[[Ints], Ints]
    ) -> Nearest:
        """Find each query's k nearest sets. Those that tie come in the order of their values."""
        n_sets = len(self._representatives)
        if self._in_place is None:
            is_representative = self.of_row == self._each_alone
            self._in_place = searcher.among(is_representative, len(self.of_row)).backend
        width, k = min(k + 1, n_sets, searcher.backend.most_neighbors), min(k, n_sets)
        found = _exact_nearest(searcher._replace(backend=self._in_place), queries, width)
        # A tie that runs past the sets found matters only if the nearer sets leave it a place.
        is_nearer = found.distances < found.distances[:, -1:]
        is_cut = (open_sizes(found.indices) * is_nearer).sum(axis=1) < k
        cut = np.flatnonzero(is_cut & (width < n_sets) & np.isfinite(found.distances[:, -1]))
        nearest = self._order.applied_to(searcher, found, k).nearest
        if len(cut):
            nearest.indices[cut] = self._search_by_value(searcher, queries, cut, k)
        return nearest

    def _search_by_value(self, searcher: Searcher, queries: Queries, asked: Ints, k: int) -> Ints:
        """Search a copy of the representatives whose row order is the order of their values."""
        if self._by_value is None:
            places = self._order.sorted(searcher, self._representatives)
            self._by_value = places, searcher.subset(places).backend
        assert queries.table is not None
        (places, backend), table = self._by_value, queries.table[asked]
        if backend.precomputed:
            has_removed_columns = table.shape[1] > len(self.of_row)
            table = table[:, searcher.numbered(places) if has_removed_columns else places]
        again = Queries(table, "X")
        if queries.groups is not None and queries.own_groups is not None:
            again = Queries(
                table, "X", queries.groups[places], own_groups=queries.own_groups[asked]
            )
        return places[_exact_nearest(Searcher(backend, searcher.n_jobs), again, k).indices]


def _dealt(found: Nearest, sizes: Ints, k: int) -> tuple[Ints, Ints]:
    """Deal each query's k places to its sets, nearest first, with sets that tie taking turns.

    For each place, return its set's position in the flattened `found`, and how many places that
    set has had before.
    """
    distances, (n_queries, width) = found.distances, sizes.shape
    starts_tie = np.ones((n_queries, width), bool)
    starts_tie[:, 1:] = distances[:, 1:] != distances[:, :-1]
    taken_before_tie = np.maximum.accumulate(
        (np.cumsum(sizes, axis=1) - sizes) * starts_tie, axis=1
    )
    # Each set bids for as many places as it could get, and the earliest k bids win.
    bids = np.clip(k - taken_before_tie, 0, sizes).ravel()
    _core.require_memory(40 * bids.sum())
    turns = _counting_up(bids)
    order = np.argsort(np.repeat(np.cumsum(starts_tie), bids) * k + turns, kind="stable")
    won = order[_counting_up(bids.reshape(n_queries, width).sum(axis=1)) < k].reshape(n_queries, k)
    return np.repeat(np.arange(len(bids)), bids)[won], turns[won]
