"""The order of the rows for each query: by distance, by words, or by both.

To fuse the two, each ranking's best hundred rows get a share from 0 to 1, in proportion to how far
their score lies above that of the hundredth. All other rows get 0. A row's score is the mean of its
two shares. Ties go to the larger share of the words, and then to the earlier row. The rows that
score 0 follow, the nearest first. That orders all the rows, in the same way however many are asked
for.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._store.search.nearest import Distances
from nnklearn._store.search.words import QueryWords
from nnklearn._util.types import Floats, Ints, Mask

FUSED_DEPTH = 100


class Ranked(NamedTuple):
    """One query's rows, best first."""

    numbers: Ints
    distances: Floats
    scores: Floats

    def chosen(self, which: slice | Ints | Mask) -> "Ranked":
        return Ranked(self.numbers[which], self.distances[which], self.scores[which])

    def followed_by(self, later: "Ranked") -> "Ranked":
        return Ranked(*(np.concatenate(pair) for pair in zip(self, later, strict=True)))


class Ranking(Protocol):
    """One query's order of the rows that pass the filter."""

    def first(self, k: int) -> Ranked: ...

    def first_among(self, k: int, mask: Mask) -> Ranked:
        """Return the first k of the rows in a mask, all of which pass the filter."""


class ByDistance(NamedTuple):
    distances: Distances
    query: Table
    nearest: tuple[Floats, Ints]  # These were found for all the queries at once.
    limit: float | None  # No row may be farther than this.

    def _ranked(self, distances: Floats, numbers: Ints) -> Ranked:
        ranked = Ranked(numbers, distances, 0.0 - distances)
        return ranked if self.limit is None else ranked.chosen(distances <= self.limit)

    def first(self, k: int) -> Ranked:
        return self._ranked(self.nearest[0][:k], self.nearest[1][:k])

    def first_among(self, k: int, mask: Mask) -> Ranked:
        distances, numbers = self.distances.nearest(*self.distances.among(mask), self.query, k)
        return self._ranked(distances[0], numbers[0])


class ByWords(NamedTuple):
    words: QueryWords
    passing: Mask | None

    def first(self, k: int) -> Ranked:
        return self.first_among(k, self.passing)

    def first_among(self, k: int, mask: Mask | None) -> Ranked:
        numbers, scores = self.words.best(k, mask)
        return Ranked(numbers, np.full(len(numbers), np.nan), scores)


def _shares(scores: Floats, floor: float) -> Floats:
    """Scale descending scores so that the first is 1 and `floor` is 0. If all tie, all are 1."""
    if scores[0] == floor or not np.isfinite(scores[0] - floor):
        return (scores == scores[0]).astype(np.float64)
    return (scores - floor) / (scores[0] - floor)


def _with_shares(near: Ranked, worded: Ranked) -> Ranked:
    """Return the rows whose fused score is above 0. A distance that is not known yet is NaN."""
    numbers, where = np.unique(np.concatenate([near.numbers, worded.numbers]), return_inverse=True)
    of_near, of_worded = where[: len(near.numbers)], where[len(near.numbers) :]
    by_distance, by_words, distances = *np.zeros((2, len(numbers))), np.full(len(numbers), np.nan)
    if len(of_near):
        by_distance[of_near] = _shares(near.scores, near.scores[-1])
        distances[of_near] = near.distances
    if len(of_worded):
        # With fewer matches, the hundredth row is one that has none of the words.
        floor = worded.scores[-1] if len(of_worded) == FUSED_DEPTH else 0
        by_words[of_worded] = _shares(worded.scores, floor)
    scores = (by_distance + by_words) / 2
    order = np.lexsort((-by_words, -scores))[: np.count_nonzero(scores)]
    return Ranked(numbers, distances, scores).chosen(order)


class Fused:
    def __init__(self, by_distance: ByDistance, by_words: ByWords) -> None:
        self._by_distance = by_distance
        self._scored = _with_shares(by_distance.first(FUSED_DEPTH), by_words.first(FUSED_DEPTH))

    def first(self, k: int) -> Ranked:
        return self._completed(self._scored.chosen(slice(k)), k, self._by_distance.first)

    def first_among(self, k: int, mask: Mask) -> Ranked:
        places = self._by_distance.distances.snapshot.places_of(self._scored.numbers)
        scored = self._scored.chosen(np.flatnonzero(mask[places])[:k])
        return self._completed(scored, k, partial(self._by_distance.first_among, mask=mask))

    def _completed(self, scored: Ranked, k: int, nearest: Callable[[int], Ranked]) -> Ranked:
        """Measure the rows that only words found. The nearest that score 0 then make up k rows."""
        if (unknown := np.isnan(scored.distances)).any():
            measure, query = self._by_distance.distances, self._by_distance.query
            scored.distances[unknown] = measure.to_rows(query, scored.numbers[unknown])
        if len(scored.numbers) == k:
            return scored
        near = nearest(k)
        rest = near.chosen(~np.isin(near.numbers, scored.numbers))
        rest = rest._replace(scores=np.zeros(len(rest.numbers)))
        return scored.followed_by(rest).chosen(slice(k))
