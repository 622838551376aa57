"""How much an approximate search misses."""

from __future__ import annotations

import numpy as np

from nnklearn._analysis.distance.datasets import sampled_rows
from nnklearn._nnk.pipeline import store
from nnklearn._nnk.setting import KERNELS, Setting
from nnklearn._search.backends.proposed import with_candidates
from nnklearn._search.index import RowsLike, columns_of, rows_of
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import check_choice
from nnklearn._util.types import Seed


def candidate_recall(
    X: RowsLike,
    candidates: object,
    Q: RowsLike | None = None,
    *,
    n_neighbors: int = 50,
    kernel: str = "gaussian",
    n_samples: int | None = 1000,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> float:
    """Measure the share of the exact nearest rows that `candidates` finds, on sampled queries.

    A row that ties with the last exact one counts as found.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
    candidates : faiss index, fitted searcher or array of row numbers
    Q : array-like or sparse matrix, default=None
        None takes every row of `X` against the others.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian"}, default="gaussian"
        It names the metric.
    n_samples : int or None, default=1000
        None uses every query.
    random_state : int or RandomState, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.

    Returns
    -------
    float

    Examples
    --------
    >>> from nnklearn import candidate_recall
    >>> candidate_recall([[0], [1], [2]], [[0, 2]], [[0]], n_neighbors=2)
    0.5
    """
    check_choice(kernel, "kernel", KERNELS)
    setting = Setting.checked(n_neighbors, kernel, "local")
    exact = store(X, setting, n_jobs=n_jobs).searcher
    table = (
        exact.rows
        if Q is None
        else rows_of(Q, "Q", width=exact.rows.shape[1], columns=columns_of(X))
    )
    chosen = sampled_rows(table.shape[0], n_samples, random_state)
    searcher = with_candidates(exact, candidates, table.shape[0], chosen=chosen)
    queries = Queries(table[chosen], left_out=chosen if Q is None else None)
    k = setting.capped(exact.available(queries)).n_neighbors
    proposed = searcher.nearest(queries, k).distances
    return float(np.mean(proposed <= exact.nearest(queries, k).distances[:, -1:]))
