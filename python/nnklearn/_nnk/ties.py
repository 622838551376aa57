"""Choosing each query's candidates, so that no order of the stored rows changes the choice.

The search finds one row more than is needed, which shows whether the last candidate ties with a row
beyond it. Most queries have no tie, and pay for nothing else. For the others there are three steps,
each taken only by the queries that the one before leaves open:

1. Rows that tie among the candidates are put in the order of their values (`ValueOrder`). That is
   the order in which the solver meets them.
2. A tie for the last place is listed whole by a slightly longer search, and ordered likewise.
3. A tie that is too wide to list is settled among the sets of identical rows (`IdenticalRows`).

Which step settles a query depends on its own distances alone, and so not on the batch.
"""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._nnk.identical import IdenticalRows
from nnklearn._nnk.value_order import Candidates, ValueOrder, ties_with_next
from nnklearn._search.backends.proposed import Proposed
from nnklearn._search.protocols import Backend, Rule, Weighed
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Exclusion, Nearest
from nnklearn._util.types import Floats, Ints, Mask

# The longer search finds so many more rows. On whole numbers, most ties have under ten.
_FURTHER_ROWS = 32
# A tie that already fills so many places is unlikely to end that soon, and skips the longer search.
_WIDE_TIE = 16


def _ends_in_tie(distances: Floats, k: int) -> Mask:
    """Return whether each query's k-th row ties with the last that was found, so perhaps more."""
    return (distances[:, k - 1] == distances[:, -1]) & np.isfinite(distances[:, -1])


def _as_queries(table: Table, exclusion: Exclusion) -> Queries:
    left_out, groups, own_groups = exclusion
    return Queries(table, "X", groups, left_out, own_groups)


def _write(part: Candidates, lines: Ints, whole: Candidates) -> None:
    """Overwrite the leading candidates of some queries."""
    k = part.nearest.indices.shape[1]
    for array, values in zip(whole.nearest, part.nearest, strict=True):
        array[lines, :k] = values
    assert whole.repeated is not None
    whole.repeated[lines] = part.repeated


class TieBreaker:
    """What one unchanging state of some rows has needed so far to settle ties."""

    def __init__(self) -> None:
        self._order: ValueOrder | None = None
        self._sets: IdenticalRows | None = None

    def order(self, searcher: Searcher) -> ValueOrder:
        order = self._order = self._order or ValueOrder(searcher.rows.shape[0])
        return order

    def sets(self, searcher: Searcher) -> IdenticalRows:
        sets = self._sets = self._sets or IdenticalRows(searcher, self.order(searcher))
        return sets

    def _settled(
        self,
        searcher: Searcher,
        queries: Queries,
        piece: slice,
        found: Nearest,
        k: int,
        may_search: bool,
    ) -> Candidates:
        """Put the right rows into the first k columns of `found`, for one piece of the queries.

        Without `may_search`, the rows that were found are taken to be all there are.
        """
        distances, width = found.distances, found.distances.shape[1]
        is_whole = not may_search or width == searcher.available(queries)
        # A back end may be unable to find a row beyond the k-th. Any query may then end in a tie.
        is_blind = width == k and not is_whole
        if not (is_blind or (distances[:, 1:] == distances[:, :-1]).any()):
            return Candidates(found)

        is_open = _ends_in_tie(distances, k) & (not is_whole)
        has_tie = ties_with_next(distances)[:, :k].any(axis=1) | is_open
        chosen = Candidates(found, np.zeros((len(distances), k), bool), np.flatnonzero(has_tie))
        if len(inner := np.flatnonzero(has_tie & ~is_open)):
            ordered = self.order(searcher).applied_to(searcher, found.of_queries(inner), k)
            _write(ordered, inner, chosen)
        if not is_open.any():
            return chosen

        table = searcher.rows if queries.table is None else queries.table
        exclusion = searcher.exclusion(queries)

        def asked(lines: Ints) -> tuple[Table, Exclusion]:
            return table[piece.start + lines], exclusion.of_queries(piece.start + lines)

        is_wide = (distances == distances[:, -1:]).sum(axis=1) >= _WIDE_TIE
        if len(narrow := np.flatnonzero(is_open & ~is_wide)):
            for listed, ordered in self._listed_whole(searcher, _as_queries(*asked(narrow)), k):
                _write(ordered, narrow[listed], chosen)
                is_open[narrow[listed]] = False
        if len(wide := np.flatnonzero(is_open)):
            _write(self.sets(searcher).candidates(searcher, *asked(wide), k), wide, chosen)
            # Under the cosine a set's distance may differ by rounding from that of its rows, and
            # the next row must still be seen to tie.
            distances[wide, k:] = distances[wide, k - 1 : k]
        return chosen

    def _listed_whole(
        self, searcher: Searcher, queries: Queries, k: int
    ) -> Iterator[tuple[Ints, Candidates]]:
        """Search further. Yield the queries whose tie ends within reach, and their candidates."""
        available = searcher.available(queries)
        width = min(k + _FURTHER_ROWS, available, searcher.backend.most_neighbors)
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
        which hold for the queries that had no tie. `with_next` adds the next row as a last column,
        if there is one, for a caller that must know whether the last candidate ties.
        """
        if queries.skip_equal:
            more = min(k + 1, searcher.available(queries))
            with_equal = queries._replace(skip_equal=False)
            for piece, chosen, _ in self.each_candidates(searcher, with_equal, more, copies=copies):
                others = _without_equal(searcher, queries, piece, chosen.nearest, k)
                yield piece, Candidates(others), None
            return
        width, may_search = _first_search(searcher, queries, k, with_next)
        for piece, found, weighed in searcher.each_weighed(queries, width, rules, copies=copies):
            chosen = Candidates(found)
            if not queries.presorted:
                chosen = self._settled(searcher, queries, piece, found, k, may_search)
            if width > k and not with_next:
                chosen = chosen._replace(nearest=found.first(k))
            yield piece, chosen, weighed


def _first_search(
    searcher: Searcher, queries: Queries, k: int, with_next: bool
) -> tuple[int, bool]:
    """Return how many rows to search for, and whether a tie may then be searched further.

    What an approximate search finds depends on how much it is asked for. So unless the caller needs
    the next row anyway, its k rows are taken as they come, and are only put in order.
    """
    backend, available = searcher.backend, searcher.available(queries)
    if isinstance(backend, Proposed) and backend.n_listed is not None:
        return max(k, min(backend.n_listed, available)), False
    is_approximate = searcher.recall < 1 or isinstance(backend, Proposed)
    if queries.presorted or (is_approximate and not with_next):
        return k, False
    return max(k, min(k + 1, available, backend.most_neighbors)), True


def _without_equal(
    searcher: Searcher, queries: Queries, piece: slice, found: Nearest, k: int
) -> Nearest:
    """Drop the first candidate that equals its query, unless the query has found nothing else."""
    assert queries.table is not None
    equal = searcher.backend.equals_query(queries.table[piece], found)
    dropped = equal & (equal.cumsum(axis=1) == 1)
    return found.without(dropped, k)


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
