"""The outlier detector's view of repeated rows, which keeps a row's copies from explaining it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnklearn._nnk.stored import Stored
from nnklearn._nnk.ties import each_candidates
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Nearest
from nnklearn._util.saved_forms import register_form
from nnklearn._util.types import Array, Ints


class DistinctRows(NamedTuple):
    """The fitted rows, each once."""

    first: Ints  # For each fitted row, the first that it is taken to be a copy of.
    store: Stored
    copies: Ints  # How often each distinct row occurs.
    repeated: Stored | None  # The rows that occur more than once.

    @classmethod
    def of(cls, stored: Stored, first: Ints) -> DistinctRows:
        numbers, copies = np.unique(first, return_counts=True)
        if len(numbers) == len(first):
            return cls(first, stored, copies, None)
        every, repeated = (
            stored._replace(searcher=stored.searcher.subset(rows))
            for rows in (numbers, numbers[copies > 1])
        )
        return cls(first, every, copies, repeated)

    def copies_near(self, repeated: Searcher, queries: Queries, near: float) -> Ints:
        """Return how often each query occurs among the fitted rows, or 1 if it is not repeated.

        A query counts as a copy of the nearest of the `repeated` rows, if that is within `near`.
        """
        if queries.table is None:
            return self.copies
        pieces = each_candidates(repeated, queries._replace(progress=False), 1)
        found = Nearest(*map(np.vstack, zip(*(piece for _, piece in pieces), strict=True)))
        counts = self.copies[self.copies > 1][found.indices]
        return np.where(repeated.backend.reported(found.distances) <= near, counts, 1)[:, 0]

    def for_every_row(self, values: Array, queries: Queries) -> Array:
        """Repeat the distinct rows' values for their copies, if the queries are the fitted rows."""
        if queries.table is not None:
            return values
        return values[np.unique(self.first, return_inverse=True)[1]]


# Only `first` is saved. The detector rebuilds the rest from it and from its stored rows.
register_form(
    DistinctRows, "distinct", lambda distinct: {"first": distinct.first}, lambda first: first
)


def without_near_copies(searcher: Searcher, found: Nearest, near: float) -> Nearest:
    """Drop the candidates within `near` of their query, unless it has found nothing else."""
    is_near = searcher.backend.reported(found.distances) <= near
    dropped = is_near | np.isinf(found.distances)
    changed = np.flatnonzero(is_near[:, 0] & ~dropped.all(axis=1))
    if not len(changed):
        return found
    kept = found.of_queries(changed).without(dropped[changed], is_near.shape[1])
    distances, indices = found.distances.copy(), found.indices.copy()
    distances[changed], indices[changed] = kept
    return Nearest(distances, indices)
