"""How much an approximate search misses."""

from typing import Any

import numpy as np

from nnklearn._checks import check_choice
from nnklearn._distance import sampled_rows
from nnklearn._index import index_over, query_table
from nnklearn._pipeline import IndexedKernel
from nnklearn._proposals import proposer_for
from nnklearn._setting import KERNEL_METRICS, Setting


def candidate_recall(
    X: Any,
    candidates: Any,
    Q: Any = None,
    *,
    n_neighbors: int = 50,
    kernel: str = "gaussian",
    n_samples: int | None = 1000,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> float:
    """The share of the exact nearest rows that `candidates` finds, on a sample of the queries.

    A row that ties with the last exact one counts as found. Arguments are as in `nnk_neighbors`;
    `n_samples=None` uses every query.

    Examples
    --------
    >>> from nnklearn import candidate_recall
    >>> candidate_recall([[0], [1], [2]], [[0, 2]], [[0]], n_neighbors=2)
    0.5
    """
    check_choice(kernel, "kernel", KERNEL_METRICS)
    index = index_over(
        X, KERNEL_METRICS[kernel], device="cpu", n_jobs=n_jobs, needed_by=f"kernel={kernel!r}"
    )
    own, table = Q is None, query_table(index._engine, Q)
    k = Setting.checked(n_neighbors, kernel, "local").capped(len(index) - own).n_neighbors
    chosen = sampled_rows(table.shape[0], n_samples, random_state)
    proposer = proposer_for(candidates, index, n_queries=table.shape[0])
    if proposer is not None and not proposer.searches:
        proposer = proposer_for(np.asarray(candidates)[chosen], index, n_queries=len(chosen))

    def distances(stored: IndexedKernel) -> Any:
        """To the first k rows other than the query's own."""
        _, *found = zip(*stored.candidates(table[chosen], k + own), strict=True)
        near, rows = map(np.vstack, found)
        return np.sort(np.where(own & (rows == chosen[:, None]), np.inf, near))[:, :k]

    exact = distances(IndexedKernel(index))
    proposed = distances(IndexedKernel(index, None, proposer))
    return float(np.mean(proposed <= exact[:, -1:]))
