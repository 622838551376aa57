"""Timing one estimator's fit and its predictions, within a budget of time."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone

from nnklearn._data.rows import Table
from nnklearn._util.types import Array

T = TypeVar("T")

FIRST_QUERIES = 16
_MOST_ANSWERS = 1 << 24  # One call may hold this many neighbours or class probabilities.
_REPEATS = 2
_SHARE_REPEATED = 0.15  # A run is repeated only if it takes less than this share of its budget.


class Fold(NamedTuple):
    """The rows to fit, with their targets if there are any, and the held-out rows to predict."""

    rows: Table
    targets: Array | None
    queries: Table
    answers_each: int  # How many numbers an estimator may hold for each query.


class Answers(NamedTuple):
    """The outputs for the first queries, which are all of them unless the time ran out."""

    outputs: Array
    seconds: float  # The time for all the queries. It is estimated for any that were not reached.


class Run(NamedTuple):
    model: BaseEstimator
    fit_seconds: float
    answers: Answers


def timed(call: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def affordable(count: int, took: float, budget: float) -> int:
    """Return how many rows surely fit in the budget, given what `count` of them took.

    A call's fixed costs are charged to its rows here, so the answer errs on the low side.
    """
    return int(count * max(budget, 0) / max(took, 1e-9))


def fit(model: BaseEstimator, fold: Fold) -> tuple[BaseEstimator, float]:
    fresh = clone(model)
    return timed(lambda: fresh.fit(fold.rows, fold.targets))


def answer(model: BaseEstimator, fold: Fold, budget: float, first: int = FIRST_QUERIES) -> Answers:
    """Answer as many queries as the budget allows, in as few calls as is safe.

    No query is asked twice, so whatever an index builds on its first use is counted.
    """
    call = (
        partial(model.kneighbors, return_distance=False) if fold.targets is None else model.predict
    )
    n_queries, most = fold.queries.shape[0], max(1, _MOST_ANSWERS // fold.answers_each)
    parts, done, spent, best_rate, size = [], 0, 0.0, np.inf, min(first, most, n_queries)
    while size:
        outputs, took = timed(partial(call, fold.queries[done : done + size]))
        parts.append(outputs)
        done, spent, best_rate = done + size, spent + took, min(best_rate, took / size)
        allowed, wanted = affordable(size, took, budget - spent), min(most, n_queries - done)
        # A call that cannot finish the job leaves a margin, as a larger one may be slower for each
        # query. A smaller call than the last would add little but its fixed costs.
        size = wanted if allowed >= wanted else allowed // 2 * (allowed // 2 >= size)
    return Answers(np.concatenate(parts), spent + best_rate * (n_queries - done))


def run(model: BaseEstimator, fold: Fold, budget: float, first: int = FIRST_QUERIES) -> Run:
    """Fit and predict. A short run is repeated from a new fit, and its best times count."""
    fitted, fit_seconds = fit(model, fold)
    outputs, seconds = answer(fitted, fold, budget, first)
    for _ in range(_REPEATS if fit_seconds + seconds < _SHARE_REPEATED * budget else 0):
        fitted, took = fit(model, fold)
        again = answer(fitted, fold, budget, first=fold.queries.shape[0])
        fit_seconds, seconds = min(fit_seconds, took), min(seconds, again.seconds)
    return Run(fitted, fit_seconds, Answers(outputs, seconds))
