"""Choosing each query's candidates, so that no order of the stored rows changes the choice.

The search finds one row more than is needed, which shows whether the last candidate ties with a row
beyond it. Most queries have no tie, and pay for nothing else. For the others there are three steps,
each taken only by the queries that the one before leaves open:

1. Rows that tie among the candidates are put in the order of their values (`ValueOrder`). That is
   the order in which the solver meets them.
2. A tie for the last place is listed whole by a slightly longer search, and ordered likewise.
3. A tie that is too wide to list is settled among the sets of identical rows (`IdenticalRows`).

The steps all give the same candidates, except under the cosine or a user's own kernel. There, which
step settles a query depends on its own distances alone, and so not on the batch. Elsewhere a large
call on rows of few distinct values, where most queries would need a second search, makes its first
search long enough to list their ties whole.
"""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from nnklearn._data.rows import Table, as_rows
from nnklearn._nnk.identical import IdenticalRows
from nnklearn._nnk.value_order import Candidates, ValueOrder, ignores_length
from nnklearn._search.backends.proposed import Proposed
from nnklearn._search.protocols import Backend, Rule, Weighed
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Nearest
from nnklearn._util.types import Floats, Ints, Mask

# The longer search finds so many more rows. That costs little more than the first one.
_FURTHER_ROWS = 32
# A tie that already fills so many places is unlikely to end that soon, and skips the longer search.
_WIDE_TIE = 16
# A call of so many queries tries a few of them first, to see how far their ties reach. It looks no
# further than twice k and so many more rows, beyond which the sets of identical rows are quicker.
_MANY_QUERIES, _TRIAL_QUERIES, _MOST_FURTHER_ROWS = 2048, 32, 128
# The values of so many rows, in so many columns, show whether the rows are likely to tie.
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 256, 8
# A user's kernel is often computed in float32, which may leave K of two equal rows so far below 1.
_KERNEL_OF_EQUAL_ROWS = 1 - 1e-7
# Under the cosine, a row may be given the distance of one of its multiples, which rounding leaves
# no farther than this from it.
_MULTIPLES_APART = 1e-28


def _ends_in_tie(distances: Floats, k: int) -> Mask:
    """Return whether each query's k-th row ties with the last found, and so perhaps with more."""
    return (distances[:, k - 1] == distances[:, -1]) & np.isfinite(distances[:, -1])


class TieBreaker:
    """What one unchanging state of some rows has needed so far to settle ties."""

    def __init__(self) -> None:
        self._order: ValueOrder | None = None
        self._sets: IdenticalRows | None = None

    def order(self, searcher: Searcher) -> ValueOrder:
        """Return the order of the rows' values. Threads may race here, and either result serves."""
        order = self._order = self._order or ValueOrder(searcher.rows.shape[0])
        return order

    def sets(self, searcher: Searcher) -> IdenticalRows:
        """Return the sets of identical rows, finding them on the first call."""
        sets = self._sets = self._sets or IdenticalRows(searcher, self.order(searcher))
        return sets

    def _settled(
        self,
        searcher: Searcher,
        queries: Queries,
        first: int,
        found: Nearest,
        tied: Ints,
        k: int,
        may_search: bool,
    ) -> Candidates:
        """Put the right rows into the first k columns of `found`, for its `tied` queries.

        `found` is for a piece of the queries that starts at `first`. Without `may_search`, the rows
        in it are taken to be all there are.
        """
        distances, before = found.distances[tied], found.indices[tied, :k]
        repeated = np.zeros((len(found.indices), k), bool)

        def write(lines: Ints, chosen: Candidates) -> None:
            found.distances[lines, :k], found.indices[lines, :k] = chosen.nearest
            repeated[lines] = chosen.repeated

        def asked(lines: Ints) -> Queries:
            return searcher.some_queries(queries, first + lines)

        is_open = _ends_in_tie(distances, k) & may_search
        if len(inner := tied[~is_open]):
            write(inner, self.order(searcher).applied_to(searcher, found.of_queries(inner), k))
        is_wide = (distances == distances[:, -1:]).sum(axis=1) >= _WIDE_TIE
        further = max(k, distances.shape[1] - 1) + _FURTHER_ROWS
        if len(narrow := np.flatnonzero(is_open & ~is_wide)):
            for ended, chosen in self._listed_whole(searcher, asked(tied[narrow]), k, further):
                write(tied[narrow[ended]], chosen)
                is_open[narrow[ended]] = False
        if len(wide := tied[is_open]):
            write(wide, self.sets(searcher).candidates(searcher, asked(wide), k))
            # Under the cosine a set's distance may differ by rounding from that of its rows, and
            # the next row must still be seen to tie.
            found.distances[wide, k:] = found.distances[wide, k - 1 : k]
        is_changed = found.indices[tied, :k] != before
        is_changed |= found.distances[tied, :k] != distances[:, :k]
        return Candidates(found, repeated, tied[is_changed.any(axis=1)])

    def _listed_whole(
        self, searcher: Searcher, queries: Queries, k: int, width: int
    ) -> Iterator[tuple[Ints, Candidates]]:
        """Search further. Yield the queries whose tie ends within reach, and their candidates."""
        available = searcher.available(queries)
        width = min(width, available, searcher.backend.most_neighbors)
        for piece, found in searcher.each_nearest(queries, width):
            ended = np.flatnonzero(~_ends_in_tie(found.distances, k) | (width == available))
            ordered = self.order(searcher).applied_to(searcher, found.of_queries(ended), k)
            yield piece.start + ended, ordered

    def each_candidates(
        self,
        searcher: Searcher,
        queries: Queries,
        k: int,
        rules: Sequence[Rule] = (),
        *,
        copies: int = 1,
        with_next: bool = False,
    ) -> Iterator[tuple[slice, Candidates, list[Weighed] | None]]:
        """Yield the queries' k candidates, in pieces small enough to be weighed `copies` times.

        A back end that weighs while it searches also gives the polytopes under each of the `rules`,
        which hold for the queries that no tie has changed. `with_next` adds the next row, if there
        is one, as a last column, for a caller that must know whether the last candidate ties.
        """
        available = searcher.available(queries)
        if queries.skip_equal and queries.table is not None:
            more = min(k + 1, available)
            with_equal = queries._replace(skip_equal=False)
            for piece, chosen, _ in self.each_candidates(searcher, with_equal, more, copies=copies):
                equal = _first_equal(searcher, queries.table[piece], chosen.nearest)
                yield piece, Candidates(chosen.nearest.without(equal, k)), None
            return
        width, may_search = _first_search(searcher, queries, k, available, with_next)
        # A back end may be unable to find a row beyond the k-th. Any query may then end in a tie.
        is_blind = may_search and width == k
        for piece, found, weighed in searcher.each_weighed(queries, width, rules, copies=copies):
            ties = found.distances[:, 1:] == found.distances[:, :-1]
            if is_blind or (np.count_nonzero(ties) and not queries.presorted):
                tied = np.flatnonzero(ties[:, :k].any(axis=1) | is_blind)
                chosen = self._settled(searcher, queries, piece.start, found, tied, k, may_search)
            else:
                chosen = Candidates(found)
            if width > k + with_next:
                chosen = chosen._replace(nearest=found.first(k + with_next))
            yield piece, chosen, weighed


def _first_search(
    searcher: Searcher, queries: Queries, k: int, available: int, with_next: bool
) -> tuple[int, bool]:
    """Return how many rows to search for, and whether a tie may then be searched further.

    What an approximate search finds depends on how much it is asked for. So unless the caller needs
    the next row anyway, its k rows are taken as they come, and are only put in order.
    """
    backend, is_approximate = searcher.backend, searcher.recall < 1
    if isinstance(backend, Proposed):
        if backend.n_listed is not None:
            return max(k, min(backend.n_listed, available)), False
        is_approximate = True
    if queries.presorted or (is_approximate and not with_next):
        return k, False
    most = min(available, backend.most_neighbors)
    width = k + 1 if k < most else k
    if not is_approximate and _may_tie_often(searcher, queries):
        width = max(width, _reach_of_ties(searcher, queries, k, most - 1))
    return width, width < available


def _may_tie_often(searcher: Searcher, queries: Queries) -> bool:
    """Return whether this is a large call on rows in memory that have few distinct values."""
    rows = searcher.rows
    if searcher.n_queries(queries) < _MANY_QUERIES or not isinstance(rows, np.ndarray):
        return False
    if searcher.backend.metric is None or ignores_length(searcher):
        return False
    sample = rows[:: 1 + len(rows) // _SAMPLED_ROWS, :_SAMPLED_COLUMNS]
    return 2 * len(np.unique(sample)) <= sample.size


def _reach_of_ties(searcher: Searcher, queries: Queries, k: int, most: int) -> int:
    """Return how many rows list nearly every query's last tie whole, or 0 if few would gain."""
    if (width := min(2 * k + _MOST_FURTHER_ROWS, most)) <= k + 1:
        return 0
    lines = np.linspace(0, searcher.n_queries(queries) - 1, _TRIAL_QUERIES).astype(np.int64)
    pieces = searcher.each_nearest(searcher.some_queries(queries, lines), width)
    try:
        distances = np.vstack([found.distances for _, found in pieces])
    except ValueError:  # The search of all the queries will name a bad one by its own number.
        return 0
    ends = (distances <= distances[:, k - 1 : k]).sum(axis=1)
    ends = ends[(ends > k) & (ends < width)]
    if 4 * len(ends) < len(lines):
        return 0
    longest = int(ends.max())
    return min(longest + (longest - k) // 4 + 1, width)  # The margin is for the other queries.


def _first_equal(searcher: Searcher, table: Table, found: Nearest) -> Mask:
    """Mark, for each query of a table, the first of its candidates that equals it."""
    distances, equal = found.distances, np.zeros(found.distances.shape, bool)
    if searcher.backend.metric is None:  # The user's own kernel is the judge, and −K the distance.
        equal[:, 0] = -distances[:, 0] >= _KERNEL_OF_EQUAL_ROWS
        return equal
    queries = as_rows(table, like=searcher.rows)
    # Under the cosine, distance 0 does not prove equality, and two zero rows are at distance 1.
    possible = (distances <= _MULTIPLES_APART) | ((distances == 1) & (distances[:, :1] == 1))
    for column in np.flatnonzero(possible.any(axis=0)):
        asked = np.flatnonzero(possible[:, column] & ~equal.any(axis=1))
        rows = as_rows(searcher.rows[found.indices[asked, column]])
        equal[asked[np.asarray(np.sum(rows != queries[asked], axis=1)) == 0], column] = True
    return equal


# An entry lasts as long as its back end, which stands for one state of an index.
_BREAKERS: WeakKeyDictionary[Backend, TieBreaker] = WeakKeyDictionary()


def tie_breaker_for(searcher: Searcher) -> TieBreaker:
    """Return the breaker that all the calls on this searcher's back end share."""
    return _BREAKERS.setdefault(searcher.backend, TieBreaker())


def each_candidates(
    searcher: Searcher, queries: Queries, k: int
) -> Iterator[tuple[slice, Nearest]]:
    """Do as `Searcher.each_nearest` does, but with ties settled by value and with `skip_equal`."""
    for piece, chosen, _ in tie_breaker_for(searcher).each_candidates(searcher, queries, k):
        yield piece, chosen.nearest
