"""One call of `Store.search`, from its checked options to its `Matches`."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from nnklearn._data.rows import Table
from nnklearn._search.backends.cpu import CpuBackend
from nnklearn._search.metrics import Metric
from nnklearn._search.searcher import checked_recall
from nnklearn._store.database.metadata import LIST_POINT, Point, Value
from nnklearn._store.database.records import checked_texts, read_records
from nnklearn._store.filters.meaning import Among, Filter
from nnklearn._store.filters.parsing import checked_key, parsed_if_any
from nnklearn._store.results import Matches
from nnklearn._store.search.diverse import checked_kernel, polytope_of
from nnklearn._store.search.groups import ROWS_A_GROUP, best_of_groups
from nnklearn._store.search.nearest import Distances
from nnklearn._store.search.ranking import FUSED_DEPTH, ByDistance, ByWords, Fused, Ranked, Ranking
from nnklearn._store.search.words import terms_of, without_function_words
from nnklearn._store.view import View
from nnklearn._util.checks import check_count, check_number, thread_count
from nnklearn._util.types import Floats, Ints, Mask


class Request(NamedTuple):
    k: int
    texts: list[str] | None
    where: Filter | None
    group_by: str | None
    max_distance: float | None
    recall: float
    kernel: str | None  # That of a diverse search.
    n_jobs: int | None


def _checked_texts(text: object) -> list[str]:
    texts = checked_texts(text, "text")
    if None in texts:
        raise ValueError(f"text[{texts.index(None)}] is missing. For no words, pass ''.")
    return [words or "" for words in texts]


def checked_request(
    metric: Metric,
    has_rows: bool,
    n_neighbors: int,
    text: object,
    where: object,
    group_by: object,
    max_distance: float | None,
    recall: float,
    diverse: bool,
    n_jobs: int | None,
) -> Request:
    """`has_rows` says whether the user has given `Q`."""
    if not has_rows and text is None:
        raise ValueError("search needs Q, text or both.")
    if not has_rows and (diverse or max_distance is not None):
        raise ValueError(
            "max_distance and diverse=True need Q, since words alone give no distance."
        )
    if max_distance is not None:
        max_distance = check_number(max_distance, "max_distance", metric.least, math.inf, ends="[]")
    return Request(
        k := check_count(n_neighbors, "n_neighbors"),
        None if text is None else _checked_texts(text),
        parsed_if_any(where),
        None if group_by is None else checked_key(group_by, "group_by"),
        max_distance,
        checked_recall(recall),
        checked_kernel(metric, k) if diverse else None,
        n_jobs,
    )


class _Search:
    def __init__(self, view: View, queries: Table | None, request: Request) -> None:
        self._view, self._queries, self._request = view, queries, request
        self._passing = None if request.where is None else view.passing(request.where)

    def _backend(self, n_queries: int) -> tuple[CpuBackend | None, int]:
        """Return a back end for the rows that pass the filter, and their count."""
        snapshot, where, passing = self._view.snapshot, self._request.where, self._passing
        whole, n_rows = snapshot.backend, snapshot.state.n_rows
        if where is None or passing is None or passing.n_rows == n_rows:
            return whole, n_rows
        if whole is None or not passing.n_rows or not n_queries:
            return None, 0
        threads, searches = thread_count(self._request.n_jobs), self._view.memory.searches
        return searches.among(whole, snapshot, where, passing, n_queries, threads), passing.n_rows

    def _by_words(self, text: str, mask: Mask | None) -> ByWords:
        db, snapshot, memory = self._view
        terms = terms_of(db, text)
        terms = terms if self._queries is None else without_function_words(terms)
        return ByWords(memory.words.of(db, snapshot, terms, exact=self._request.recall == 1), mask)

    def _nearest(self, queries: Table, k: int) -> tuple[Distances, CpuBackend | None, Floats, Ints]:
        measure = Distances(self._view.snapshot, self._request.n_jobs, self._request.recall)
        backend, count = self._backend(queries.shape[0])
        return measure, backend, *measure.nearest(backend, count, queries, k)

    def _rankings(self) -> Iterator[Ranking]:
        request, queries = self._request, self._queries
        mask = None if self._passing is None else self._passing.mask
        if queries is None:
            yield from (self._by_words(text, mask) for text in request.texts or ())
            return
        depth = request.k * (1 if request.group_by is None else ROWS_A_GROUP)
        depth = depth if request.texts is None else max(depth, FUSED_DEPTH)
        measure, backend, distances, numbers = self._nearest(queries, depth)
        for i in range(len(numbers)):
            query, limit = queries[i : i + 1], request.max_distance
            by_distance = ByDistance(measure, query, (distances[i], numbers[i]), limit)
            if request.texts is None:
                yield by_distance
            else:
                allowed = mask if limit is None else measure.within(backend, query, limit)
                yield Fused(by_distance, self._by_words(request.texts[i], allowed))

    def _values_of(self, key: str, numbers: Ints) -> list[Value]:
        return [record.get(key) for record in read_records(self._view.db, numbers.tolist())[1]]

    def _rows_left(self, key: str, seen: Ints, points: frozenset[Point]) -> Mask:
        view = self._view
        lists = view.passing(Among(key, frozenset([LIST_POINT]))).mask
        mask = ~view.passing(Among(key, points)).mask | lists
        mask[view.snapshot.places_of(seen)] = False
        return mask if self._passing is None else mask & self._passing.mask

    def _each_query(self) -> Iterator[Ranked]:
        k, key, kernel = self._request.k, self._request.group_by, self._request.kernel
        for i, ranking in enumerate(self._rankings()):
            if key is None:
                found = ranking.first(k)
            else:
                values_of, rows_left = partial(self._values_of, key), partial(self._rows_left, key)
                found = best_of_groups(ranking, k, values_of, rows_left)
            if kernel is not None and self._queries is not None:
                rows = self._view.snapshot.rows(found.numbers)
                found = polytope_of(found, rows, self._queries[i : i + 1], kernel)
            yield found

    def results(self) -> tuple[list[list[int]], list[Floats], list[Floats]]:
        """Return the numbers, distances and scores of each query's rows."""
        request = self._request
        steps = request.texts, request.group_by, request.max_distance, request.kernel
        if self._queries is not None and steps == (None, None, None, None):
            # The nearest rows are then the result, and no query needs a step of its own.
            *_, distances, numbers = self._nearest(self._queries, request.k)
            rows = range(len(numbers))
            return (
                numbers.tolist(),
                [distances[i] for i in rows],
                [0.0 - distances[i] for i in rows],
            )
        found = list(self._each_query())
        listed = [ranked.numbers.tolist() for ranked in found]
        return listed, [ranked.distances for ranked in found], [ranked.scores for ranked in found]


def search(view: View, queries: Table | None, request: Request) -> Matches:
    if queries is not None and request.texts is not None and len(request.texts) != queries.shape[0]:
        raise ValueError(f"text has {len(request.texts)} strings for {queries.shape[0]} queries.")
    numbers, distances, scores = _Search(view, queries, request).results()
    ids, metadata, texts = view.described(list(chain.from_iterable(numbers)))
    matches, start = Matches([], distances, scores, [], []), 0
    for found in numbers:
        own = slice(start, start := start + len(found))
        matches.ids.append(ids[own])
        matches.metadata.append(metadata[own])
        matches.texts.append(texts[own])
    return matches
