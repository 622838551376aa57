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
    """Measure the share of the true nearest rows that an approximate search finds.

    The search is compared with the exact one on a sample of the queries. A row that is exactly as
    far as the last true neighbour counts as found.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows that are searched.
    candidates : faiss index, fitted searcher or array of row numbers
        The approximate search over X, or the row numbers that it gave for each query.
    Q : array-like or sparse matrix, default=None
        The queries. With None, each row of X is a query, and must find the other rows.
    n_neighbors : int, default=50
        How many neighbours each query should find.
    kernel : {"gaussian", "cosine", "laplacian"}, default="gaussian"
        The kernel that NNK will use, which decides the distance: the cosine distance for "cosine",
        and otherwise the Euclidean one.
    n_samples : int or None, default=1000
        How many random queries to check. None checks them all.
    random_state : int or RandomState, default=None
        The seed for that sample.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    float
        The recall, from 0 to 1.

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
