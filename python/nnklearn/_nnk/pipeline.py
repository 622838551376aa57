"""Rows → candidates → Gram matrices → polytopes, a piece of the queries at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Table, kept_rows
from nnklearn._nnk.polytopes import Polytopes, assemble, join
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._nnk.solve import naming_bad_problems
from nnklearn._nnk.stored import Stored
from nnklearn._nnk.ties import TieBreaker, tie_breaker_for
from nnklearn._nnk.value_order import Candidates
from nnklearn._search.backends.matrices import KernelMatrix
from nnklearn._search.backends.proposed import with_candidates
from nnklearn._search.index import Index, RowsLike, columns_of, index_over, rows_of
from nnklearn._search.protocols import Rule, Weighed
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Nearest
from nnklearn._util.checks import check_choice, thread_count
from nnklearn._util.types import Floats


def store(
    X: RowsLike,
    setting: Setting,
    *,
    name: str = "X",
    candidates: object = None,
    recall: float = 1.0,
    asked: Queries | None = None,
    keeps: bool = False,
    device: str = "cpu",
    n_jobs: int | None = None,
) -> Stored:
    """Prepare rows to be searched under a setting's kernel.

    `candidates` may be an array of row numbers if the queries that it is for are `asked`. A caller
    that `keeps` the result after it returns gets a copy of the rows.
    """
    metric = setting.entry.metric
    if metric is None:
        check_choice(device, "With a precomputed or callable kernel, device", ["cpu"])
        thread_count(n_jobs)
        rows = rows_of(X, name)
        matrix = KernelMatrix(kept_rows(rows) if keeps else rows, setting.kernel)
        matrix.check_rows(name)
        return Stored(with_candidates(Searcher(matrix, n_jobs), candidates)).recalling(recall)
    kernel = f"kernel={setting.kernel!r}"
    copy = None if keeps else False
    index = index_over(
        X, metric, name=name, device=device, n_jobs=n_jobs, copy=copy, needed_by=kernel
    )
    if asked is None:
        return Stored.of_index(index, candidates).recalling(recall)
    n_queries = len(index) if asked.table is None else asked.table.shape[0]
    return Stored.of_index(index, candidates, n_queries, asked.table is None).recalling(recall)


def farthest_candidates(distances: Floats, k: int) -> Floats:
    """For each query, return the distance to the last real one of its first k candidates."""
    real = np.isfinite(distances[:, :k]).sum(axis=1)
    return distances[np.arange(len(distances)), real - 1]


def _mean_in_any_order(distances: Floats) -> float:
    """Return the mean, with a last bit that no order of the distances changes if they tie.

    Where distances tie so do votes, and that bit of σ can decide one. Two rows may have the same
    distance just by being each other's neighbour, so it takes three to show that the rows tie.
    Other rows are summed as they stand, so that a refit repeats a saved σ exactly.
    """
    ascending = np.sort(distances)
    return float((ascending if (ascending[2:] == ascending[:-2]).any() else distances).mean())


def with_bandwidths(
    searcher: Searcher,
    settings: Sequence[Setting],
    progress: bool = False,
    found: Iterable[tuple[slice, Nearest]] = (),
) -> list[Setting]:
    """Turn "global" into a number. `found` is the rows' own candidates, if they are at hand."""
    sizes = {setting.n_neighbors for setting in settings if setting.needs_global_bandwidth}
    if not sizes:
        return list(settings)
    means, own_rows = dict.fromkeys(sizes, 0.0), Queries(name="X", progress=progress)
    if others := searcher.available(own_rows):
        found = found or searcher.each_nearest(own_rows, min(max(sizes), others))
        farthest = [[farthest_candidates(near.distances, k) for k in means] for _, near in found]
        means = dict(zip(means, map(_mean_in_any_order, np.hstack(farthest)), strict=True))
    return [
        setting._replace(bandwidth=means[setting.n_neighbors])
        if setting.needs_global_bandwidth
        else setting
        for setting in settings
    ]


def _weighed(
    searcher: Searcher,
    chosen: Candidates,
    rules: Sequence[Rule],
    early: list[Weighed] | None,
    first: int,
) -> tuple[Floats, list[Weighed]]:
    """Do as `Searcher.weigh` does, for a piece of the queries that starts at `first`.

    Polytopes that came `early`, with the search, are kept unless a tie has changed the candidates.
    """
    if early is None:
        try:
            return searcher.weigh(chosen.nearest, rules)
        except _core.BadProblem as error:
            raise _core.BadProblem(first + error.args[0]) from None
    if (changed := chosen.changed_queries) is not None and len(changed):
        try:
            _, again = searcher.weigh(chosen.nearest.of_queries(changed), rules)
        except _core.BadProblem as error:
            raise _core.BadProblem(first + int(changed[error.args[0]])) from None
        for array, values in zip(chain(*early), chain(*again), strict=True):
            array[changed] = values
    return searcher.backend.reported(chosen.nearest.distances), early


def weighed_pieces(
    searcher: Searcher,
    queries: Queries,
    settings: Sequence[Setting],
    breaker: TieBreaker,
    with_next: bool = False,
) -> Iterator[tuple[slice, Candidates, list[Polytopes]]]:
    """Yield each piece's candidates, and its polytopes under every setting.

    All the settings share one search and one Gram matrix. `with_next` is as in `TieBreaker`.
    """
    available, n_rows = searcher.available(queries), searcher.rows.shape[0]
    settings = [setting.capped(available) for setting in settings]
    k = max(setting.n_neighbors for setting in settings)
    search = partial(
        breaker.each_candidates, searcher, queries, k, copies=len(settings), with_next=with_next
    )
    kept = []
    if any(setting.needs_global_bandwidth for setting in settings):
        # The stored rows' own candidates also give σ, so they are found first, and kept.
        kept = list(search()) if queries.table is None and queries.groups is None else []
        found = [(piece, chosen.nearest) for piece, chosen, _ in kept]
        settings = with_bandwidths(searcher, settings, queries.progress, found)
    rules = [setting.rule() for setting in settings]
    try:
        for piece, chosen, early in kept or search(rules):
            distances, weighed = _weighed(searcher, chosen, rules, early, piece.start)
            indices = chosen.nearest.indices
            yield piece, chosen, [assemble(distances, indices, each, n_rows) for each in weighed]
    except _core.BadProblem:  # Entering the context for every call would slow a quick query.
        with naming_bad_problems("Query"):
            raise


def polytopes(
    searcher: Searcher, queries: Queries, settings: Sequence[Setting]
) -> Iterator[tuple[slice, list[Polytopes]]]:
    for piece, _, found in weighed_pieces(searcher, queries, settings, tie_breaker_for(searcher)):
        yield piece, found


def each_piece(searcher: Searcher, queries: Queries, setting: Setting) -> Iterator[Polytopes]:
    return (found for _, (found,) in polytopes(searcher, queries, [setting]))


def all_polytopes(searcher: Searcher, queries: Queries, setting: Setting) -> Polytopes:
    n_queries = searcher.n_queries(queries)
    _core.require_memory(32 * n_queries * min(setting.n_neighbors, searcher.rows.shape[0]))
    parts = ((piece, found) for piece, (found,) in polytopes(searcher, queries, [setting]))
    return join(parts, n_queries)


def numbered(searcher: Searcher, found: Polytopes) -> Polytopes:
    """Turn the candidates' places into the row numbers that users know."""
    return replace(found, indices=searcher.numbered(found.indices), n_rows=searcher.n_numbers)


def residuals(searcher: Searcher, queries: Queries, setting: Setting) -> Floats:
    return np.concatenate([found.residual for found in each_piece(searcher, queries, setting)])


def presorted_polytopes(
    index: Index, Q: Table, setting: Setting, recall: float, n_jobs: int | None
) -> Polytopes:
    """Do as `nnk_neighbors` does, for an index whose rows stand in an order of their values.

    Row order then settles ties by value already, and at no cost.
    """
    queries = Queries(rows_of(Q, "Q", width=index.shape[1]), presorted=True)
    searcher = store(index, setting, recall=recall, n_jobs=n_jobs).searcher
    return numbered(searcher, all_polytopes(searcher, queries, setting))


def nnk_neighbors(
    X: RowsLike,
    Q: RowsLike | None = None,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    alpha: float = 0.0,
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Polytopes:
    """Find the few rows that surround each query, and give them weights.

    This is non-negative kernel regression (NNK). It starts from the query's `n_neighbors` nearest
    rows, which are called its *candidates*. Let G hold the kernel's value for every pair of
    candidates, and g its value between each candidate and the query. The weights θ minimise
    1 − 2θᵀg + θᵀ(G + alpha·I)θ subject to θ ≥ 0 (Shekkizhar and Ortega, "Revisiting local
    neighborhood methods in machine learning", equation 3).

    A candidate that lies behind another, as seen from the query, gets weight 0. The candidates that
    keep a positive weight are called the query's *polytope*.

    Rows at the same distance are chosen and ordered by their values, so shuffling `X` does not
    change the result.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows to search. With `kernel="precomputed"`, pass the square kernel matrix of the rows.
    Q : array-like or sparse matrix of shape (n_queries, n_columns), default=None
        The queries. With None, each row of `X` is a query and is left out of its own candidates.
        With `kernel="precomputed"`, pass the kernel matrix between the queries and the rows.
    n_neighbors : int, default=50
        How many candidates each query gets, up to 5,000. If there are fewer rows, all of them are
        candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. For rows at Euclidean distance d, "gaussian" is
        exp(−d²/2σ²) and "laplacian" is exp(−d/σ). "cosine" is (1 + cos)/2. A callable takes two
        sets of rows and returns their kernel matrix. A kernel K of your own must be positive
        semi-definite, with K(x, x) = 1.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. "local" uses the distance from each query to its farthest
        candidate, and "global" uses the mean of that distance over the rows of `X`.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. At 0 the weights interpolate between the
        candidates. As it grows, they approach a kernel-weighted average of all the candidates.
    candidates : faiss index, fitted searcher or array of row numbers, default=None
        A source of candidates to use in place of the exact search: another library's search over
        the same rows, or an array with a row of row numbers for each query. A fitted searcher is
        any object with a `kneighbors` method. The distances to the proposed rows are computed again
        exactly, and the `n_neighbors` nearest are kept.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Polytopes
        Each query's candidates and their weights, and how much of the query they leave unexplained.

    Examples
    --------
    >>> from nnklearn import nnk_neighbors
    >>> polytopes = nnk_neighbors([[-1], [1], [2]], [[0]])
    >>> polytopes.weights.round(2).tolist()
    [[0.5, 0.5, 0.0]]
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    columns, X = columns_of(X), X if isinstance(X, Index) else rows_of(X, "X")
    queries = Queries(
        None if Q is None else rows_of(Q, "Q", width=X.shape[1], columns=columns), progress=progress
    )
    stored = store(
        X,
        setting,
        candidates=candidates,
        recall=recall,
        asked=queries,
        device=device,
        n_jobs=n_jobs,
    )
    return numbered(stored.searcher, all_polytopes(stored.searcher, queries, setting))
