"""An order of the stored rows that depends on their values alone.

A search puts rows at one distance in the order of their row numbers. NNK must not follow that
order, since in a sorted table the first of many tied rows all have one label. Here tied rows are
ordered by a hash of their values instead, and identical rows take turns: the first copy of every
tied row comes before any second copy. So a row with many copies cannot crowd out the others.
"""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from nnklearn._data.equal_rows import Keys, first_equal_rows, row_keys
from nnklearn._data.rows import Table, as_floats, as_rows, is_sparse, row_bytes
from nnklearn._search.searcher import Searcher
from nnklearn._search.selection import Nearest
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Floats, Ints, Mask


class Candidates(NamedTuple):
    """Each query's nearest rows, with those that tie in the order of their values."""

    nearest: Nearest
    # The last two are None if no candidates tie. `repeated` is true where a candidate has a copy
    # that the query may find, whether or not that copy is a candidate too.
    repeated: Mask | None = None
    changed_queries: Ints | None = None  # Those whose candidates are not what the search gave.


def ignores_length(searcher: Searcher) -> bool:
    """Return whether the metric is the cosine, which cannot tell a row from its multiples."""
    metric = searcher.backend.metric
    return metric is not None and metric.unit_rows


def _without_length(rows: Table) -> Table:
    """Scale each row to a largest value of 1, so that its positive multiples come out equal."""
    return normalize(as_rows(rows) if is_sparse(rows) else as_floats(rows), norm="max")


def first_identical_rows(searcher: Searcher) -> Ints:
    """For each stored row, return the first row that the metric cannot tell from it."""
    transform = _without_length if ignores_length(searcher) else None
    return first_equal_rows(searcher.rows, threads=searcher.threads, transform=transform)


def _keys_of(searcher: Searcher, rows: Table) -> Keys:
    """Hash some stored rows. Of two keys a row, the second orders the rows that share the first."""
    if searcher.backend.precomputed:
        # A permutation moves the columns of a kernel matrix too, so the first key ignores them.
        # Rows that hold the same values in other columns cannot be told apart without their order,
        # and the second key at least scatters those.
        values = as_floats(rows)
        unordered = row_keys(values.reshape(-1, 1)).reshape(values.shape).sum(axis=1)
        return np.column_stack([unordered, row_keys(values)])
    if ignores_length(searcher):
        rows = as_rows(rows)
        return np.column_stack([row_keys(_without_length(rows)), row_keys(rows)])
    return row_keys(rows)[:, None]


def _ties_with_next(distances: Floats) -> Mask:
    """Return, for each candidate but the last, whether the next one is just as far."""
    return (distances[:, :-1] == distances[:, 1:]) & np.isfinite(distances[:, 1:])


def positions_in_runs(starts: Mask) -> Ints:
    """Count from 0 within each run of a sequence, given the elements at which runs start."""
    positions = np.arange(len(starts))
    return positions - np.maximum.accumulate(positions * starts)


class ValueOrder:
    """The order of one unchanging state of some rows. A row is hashed when it first ties."""

    def __init__(self, n_rows: int) -> None:
        self._keys, self._is_hashed = np.zeros((n_rows, 2), np.uint64), np.zeros(n_rows, bool)

    def _keys_at(self, searcher: Searcher, places: Ints) -> Keys:
        if len(new := places[~self._is_hashed[places]]):
            rows = searcher.rows
            size = 8 * rows.shape[1] if searcher.backend.precomputed else row_bytes(rows, rows)
            for piece in pieces(len(new), 4 * size):
                self._keys[new[piece]] = _keys_of(searcher, rows[new[piece]])
            self._is_hashed[new] = True  # This comes last, since other threads may be reading.
        return self._keys[places]

    def sorted(self, searcher: Searcher, places: Ints) -> Ints:
        """Return these ascending places in the order of their rows' values."""
        keys = self._keys_at(searcher, places)
        return places[np.lexsort((keys[:, 1], keys[:, 0]))]

    def ranks(self, searcher: Searcher, places: Ints) -> Ints:
        """Return numbers that sort as the rows at these places do. A place may be repeated."""
        distinct, inverse = np.unique(places, return_inverse=True)
        return np.argsort(self.sorted(searcher, distinct))[inverse]

    def applied_to(self, searcher: Searcher, found: Nearest, k: int) -> Candidates:
        """Order the rows within each tie that begins among a query's first k, and keep those k."""
        distances, indices = found.distances, found.indices.copy()
        continues = np.zeros(indices.shape, bool)
        continues[:, 1:] = _ties_with_next(distances) & (
            distances[:, 1:] <= distances[:, k - 1 : k]
        )
        is_tied = continues | np.roll(continues, -1, axis=1)

        # The tied rows of all the queries are sorted at once, end to end.
        places, starts_tie = indices[is_tied], ~continues[is_tied]
        ties = np.cumsum(starts_tie) * len(places)
        places = places[np.argsort(ties + self.ranks(searcher, places), kind="stable")]
        keys = self._keys[places, 0 if ignores_length(searcher) else 1]  # Copies share this one.
        turns = positions_in_runs(starts_tie | (keys != np.roll(keys, 1)))
        repeated = np.zeros(indices.shape, bool)
        if turns.any():
            in_turns = np.argsort(ties + turns, kind="stable")
            places, repeated[is_tied] = places[in_turns], (turns + np.roll(turns, -1) > 0)[in_turns]
        indices[is_tied] = places

        # A query with too few rows is padded with its first, which may now be another.
        distances = distances[:, :k]
        indices = np.where(np.isinf(distances), indices[:, :1], indices[:, :k])
        return Candidates(Nearest(distances, indices), repeated[:, :k])
