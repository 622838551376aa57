"""scikit-learn's side: its fastest setting, and whether its neighbours are the same as ours."""

import time
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.neighbors import NearestNeighbors

from nnklearn._analysis.comparison.timing import FIRST_QUERIES, Fold, Run, answer, fit, timed
from nnklearn._data.rows import Table, as_floats, as_rows, is_sparse, row_bytes
from nnklearn._util.types import Floats, Ints

_TREES = "kd_tree", "ball_tree"
_PILOT_VALUES = 1 << 20  # A tree's build is first timed on this many values.
_BUILDING_SECONDS = 8.0  # A tree is not tried if its build is expected to end later than this.
_OWN_CHOICE_COLUMNS = 15  # Up to this width a k-d tree is its own choice, and is always tried.
_TRIAL_SECONDS = 0.4
# Brute force reads all the rows once for every 256 queries. A smaller call would make it look
# several times slower than it is.
_FULL_SPEED_QUERIES = 512
_GAUGE_SHAPE = 60_000, 384
_CHUNK_BYTES, _SMALLEST_CHUNK = 1 << 26, 20  # scikit-learn refuses a smaller chunk.
_MOST_COMPARED, _COMPARING_SECONDS, _MOST_COMPARED_BYTES = 1000, 1.0, 1 << 30


class Choice(NamedTuple):
    model: BaseEstimator
    first: int  # The fewest queries on which it can be timed fairly.
    untried: list[str]  # These trees might have won, but would have taken too long to build.


def configured(rows: Table) -> AbstractContextManager[None]:
    """Have scikit-learn take fewer rows at a time if they are very wide.

    Its brute force holds two chunks of rows for each thread, which could otherwise fill the memory.
    """
    usual = sklearn.get_config()["pairwise_dist_chunk_size"]
    size = max(_SMALLEST_CHUNK, min(usual, _CHUNK_BYTES // row_bytes(rows, rows)))
    return sklearn.config_context(pairwise_dist_chunk_size=size)


def values_in(seconds: float) -> float:
    """Measure over how many values this machine, as busy as it is, makes a first call in time."""
    rows = np.random.default_rng(0).random(_GAUGE_SHAPE, np.float32)
    model = NearestNeighbors(algorithm="brute").fit(rows)
    model.kneighbors(rows[:1])
    return rows.size * seconds / timed(partial(model.kneighbors, rows[:_FULL_SPEED_QUERIES]))[1]


def _multiplies(model: BaseEstimator, fold: Fold) -> bool:
    """Return whether the model searches by dense matrix products, which ignore `n_jobs`."""
    return model.algorithm == "brute" and not is_sparse(fold.rows)


def _first(model: BaseEstimator, fold: Fold) -> int:
    return _FULL_SPEED_QUERIES if _multiplies(model, fold) else FIRST_QUERIES


def _build_seconds(model: BaseEstimator, fold: Fold) -> float:
    """Estimate a tree's build from that of a few rows. It grows as n log n."""
    n_rows, width = fold.rows.shape
    count = min(n_rows, max(100, _PILOT_VALUES // width))
    targets = None if fold.targets is None else fold.targets[:count]
    took = fit(model, fold._replace(rows=fold.rows[:count], targets=targets))[1]
    return float(took * n_rows / count * np.log(n_rows + 1) / np.log(count + 1))


def _trial(model: BaseEstimator, fold: Fold, threads: int) -> tuple[float, int]:
    """Return the expected time to fit and predict with the best `n_jobs`, and that `n_jobs`.

    Threads cost more than they save on small data, so one thread is tried too.
    """
    fitted, fit_seconds = fit(model, fold)
    answer(fitted, fold, 0, first=1)  # The first call may load code and start threads.
    trials = []
    for n_jobs in {threads} if _multiplies(model, fold) else {1, threads}:
        found = answer(fitted.set_params(n_jobs=n_jobs), fold, _TRIAL_SECONDS, _first(model, fold))
        trials.append((fit_seconds + found.seconds, n_jobs))
    return min(trials)


def fastest(model: BaseEstimator, fold: Fold, threads: int) -> Choice:
    """Try each of scikit-learn's algorithms, and return the quickest to fit and predict."""
    trees = [clone(model).set_params(algorithm=name) for name in _TREES if not is_sparse(fold.rows)]
    builds = [_build_seconds(tree, fold) for tree in trees]
    if builds and fold.rows.shape[1] <= _OWN_CHOICE_COLUMNS:
        builds[0] = 0
    best = clone(model).set_params(algorithm="brute", n_jobs=threads)
    if builds and min(builds) > _BUILDING_SECONDS:
        return Choice(best, _first(best, fold), list(_TREES))
    deadline, untried = time.perf_counter() + _BUILDING_SECONDS, []
    least, best.n_jobs = _trial(best, fold, threads)
    for tree, build in zip(trees, builds, strict=True):
        if build > least:
            continue
        if build > max(0, deadline - time.perf_counter()):
            untried.append(tree.algorithm)
            continue
        seconds, tree.n_jobs = _trial(tree, fold, threads)
        if seconds < least:
            best, least = tree, seconds
    return Choice(best, _first(best, fold), untried)


class Agreement(NamedTuple):
    """How many queries were compared, and how many of them got different neighbours."""

    compared: int
    tied: int  # The neighbours differ, but are equally far from the query.
    theirs_farther: int
    ours_farther: int


def _squared_distances(rows: Table, chosen: Ints, query: Table) -> Floats:
    """Measure in plain NumPy, so that neither library judges its own answer."""
    picked = as_rows(rows[chosen])
    if is_sparse(picked):
        differences = picked - query[np.zeros(len(chosen), int)]
        return np.sort(np.ravel(differences.multiply(differences).sum(axis=1)))
    return np.sort(np.square(as_floats(picked) - as_floats(query)).sum(axis=1))


def agreement(theirs: Run, ours: Run, fold: Fold) -> Agreement:
    """Compare the two libraries' neighbours of the first queries, for about a second."""
    n_queries, k = fold.queries.shape[0], ours.model.n_neighbors
    slowest = max(theirs.answers.seconds, ours.answers.seconds)
    count = min(
        _MOST_COMPARED,
        int(n_queries * min(1, _COMPARING_SECONDS / slowest)),
        _MOST_COMPARED_BYTES // (k * row_bytes(fold.rows, fold.rows)),
    )
    queries = fold.queries[: max(1, count)]
    found = [run.model.kneighbors(queries, return_distance=False) for run in (theirs, ours)]
    tied = theirs_farther = ours_farther = 0
    for place in np.flatnonzero((np.sort(found[0]) != np.sort(found[1])).any(axis=1)):
        their_squares, our_squares = (
            _squared_distances(fold.rows, indices[place], queries[place : place + 1])
            for indices in found
        )
        if np.allclose(their_squares, our_squares, rtol=1e-12, atol=0):
            tied += 1
        elif their_squares.sum() > our_squares.sum():
            theirs_farther += 1
        else:
            ours_farther += 1
    return Agreement(queries.shape[0], tied, theirs_farther, ours_farther)
