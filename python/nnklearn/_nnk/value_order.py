"""An order of the stored rows that depends on their values alone.

A search puts rows at one distance in the order of their row numbers. NNK must not follow that
order, since in a sorted table the first of many tied rows all have one label. Here tied rows are
ordered by a hash of their values instead, and identical rows take turns: the first copy of every
tied row comes before any second copy. So a row with many copies cannot crowd out the others.
"""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from nnklearn import _core
from nnklearn._data.equal_rows import Keys, first_equal_rows, row_keys
from nnklearn._data.rows import Table, as_floats, as_rows, is_sparse, row_bytes
from nnklearn._search.searcher import Searcher
from nnklearn._search.selection import Nearest
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Floats, Ints, Mask

# If the candidates list each of some narrow rows so many times on average, hashing all the rows is
# quicker than finding those that tie.
_LISTED_FOR_EACH_ROW = 4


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


def _in_ties(distances: Floats, k: int) -> Mask:
    """Mark the rows that are in a tie which begins among a query's first k."""
    later = distances[:, 1:]
    continues = (later == distances[:, :-1]) & (later <= distances[:, k - 1 : k])
    is_tied = np.zeros(distances.shape, bool)
    is_tied[:, 1:] = continues
    is_tied[:, :-1] |= continues
    return is_tied


class ValueOrder:
    """The order of one unchanging state of some rows. A row is hashed when it first ties."""

    def __init__(self, n_rows: int) -> None:
        self._keys, self._is_hashed = np.zeros((n_rows, 2), np.uint64), np.zeros(n_rows, bool)

    def _hash(self, searcher: Searcher, places: Ints) -> None:
        if len(new := np.unique(places[~self._is_hashed[places]])):
            rows = searcher.rows
            size = 8 * rows.shape[1] if searcher.backend.precomputed else row_bytes(rows, rows)
            for piece in pieces(len(new), 4 * size):
                self._keys[new[piece]] = _keys_of(searcher, rows[new[piece]])
            self._is_hashed[new] = True  # This comes last, since other threads may be reading.

    def sorted(self, searcher: Searcher, places: Ints) -> Ints:
        """Return these ascending places in the order of their rows' values."""
        self._hash(searcher, places)
        keys = self._keys[places]
        return places[np.lexsort((keys[:, 1], keys[:, 0]))]

    def ranks(self, searcher: Searcher, places: Ints) -> Ints:
        """Return numbers that sort as the rows at these places do. A place may be repeated."""
        distinct, inverse = np.unique(places, return_inverse=True)
        return np.argsort(self.sorted(searcher, distinct))[inverse]

    def applied_to(self, searcher: Searcher, found: Nearest, k: int) -> Candidates:
        """Order the rows within each tie that begins among a query's first k, and keep those k."""
        distances, indices = found
        n_rows = len(self._keys)
        is_long = distances.size >= _LISTED_FOR_EACH_ROW * n_rows and searcher.rows.shape[1] <= k
        self._hash(searcher, np.arange(n_rows) if is_long else indices[_in_ties(distances, k)])
        chosen, repeated = _core.order_ties(
            distances, indices, self._keys, ignores_length(searcher), k, searcher.threads
        )
        return Candidates(Nearest(distances[:, :k], chosen), repeated)
