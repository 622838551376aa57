"""The sparse NNK graph of a set of rows."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nnklearn._checks import check_choice
from nnklearn._pipeline import IndexedKernel, Stored, all_polytopes, store
from nnklearn._polytopes import neighbor_matrix, ragged_matrix
from nnklearn._rows import Floats
from nnklearn._setting import Bandwidth, Kernel, Setting


def _directed(stored: Stored, setting: Setting, progress: bool) -> tuple[sparse.csr_array, Floats]:
    """Each row's weights and residual.

    A row with copies would give them all its weight and so cut the group off. It gives them half,
    and the other half goes to its polytope among the distinct rows.
    """
    found = all_polytopes(stored, None, setting, progress)
    n_rows, k = found.indices.shape
    # Within these distances the computed K is 1. The cosine kernel has no bandwidth.
    is_copy = found.distances <= np.nan_to_num(1.5e-8 * found.bandwidth, nan=2.3e-16)[:, None]
    counts = is_copy.sum(axis=1, keepdims=True)
    to_copies = neighbor_matrix(is_copy / np.maximum(counts, 1), found.indices, n_rows, is_copy)
    n_groups, group = connected_components(to_copies, directed=False)
    if n_groups in (1, n_rows):
        return found.to_csr(), found.residual

    sizes, by_group = np.bincount(group), np.argsort(group, kind="stable")
    starts = np.cumsum(sizes) - sizes
    rows = stored.rows[by_group[starts]]
    if setting.kernel == "precomputed":
        rows = rows[:, by_group[starts]]
    options: dict[str, Any] = {"device": "cpu"}
    if isinstance(stored, IndexedKernel):
        options = {
            "device": stored.index._device,
            "candidates": stored.proposer and stored.proposer.recipe,
        }
    distinct = all_polytopes(
        store(rows, setting, n_jobs=stored.threads, **options), None, setting, progress
    )
    # As everywhere, copies share their weight equally, and no more than k of them are candidates.
    sharing = np.minimum(sizes, k)
    members = by_group[np.arange(n_rows) - np.repeat(starts, sizes) < k]
    shares = ragged_matrix(np.repeat(1 / sharing, sharing), members, sharing, n_rows)
    outward = (distinct.to_csr() @ shares)[group]
    return outward.multiply(np.where(counts, 0.5, 1)).tocsr() + to_copies / 2, distinct.residual[
        group
    ]


def graph_of(
    stored: Stored, setting: Setting, symmetrize: str | None, progress: bool
) -> sparse.csr_array:
    weights, residual = _directed(stored, setting, progress)
    if symmetrize == "mean":
        weights = (weights + weights.T) / 2
    elif symmetrize == "max":
        weights = weights.maximum(weights.T)
    elif symmetrize == "residual":
        rank = np.argsort(np.argsort(residual, kind="stable"))
        edges = weights.tocoo()
        edges.data *= rank[edges.row] < rank[edges.col]
        weights = edges + edges.T
    weights = weights.tocsr()
    weights.eliminate_zeros()
    weights.sort_indices()
    return ragged_matrix(weights.data, weights.indices, np.diff(weights.indptr), weights.shape[1])


def nnk_graph(
    X: Any,
    *,
    symmetrize: str | None = "mean",
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    alpha: float = 0.0,
    candidates: Any = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> sparse.csr_array:
    """Join each row to its polytope among the others.

    The result suits scikit-learn's spectral methods (affinity="precomputed") and SciPy's graph
    routines. A row with copies gives them half its weight, and the rest to the distinct rows around
    it, so that duplicates do not split the graph.

    Parameters
    ----------
    X : array-like, sparse matrix or Index
    symmetrize : {"mean", "max", "residual", None}
        How the two directions of an edge combine: their mean, the larger, or the one from the end
        with the lower residual (which may be 0). None keeps the directed weights, whose rows sum
        to 1.
    n_neighbors, kernel, bandwidth, alpha, candidates, device, n_jobs, progress
        As in `nnk_neighbors`.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_rows, n_rows)

    Examples
    --------
    >>> from nnklearn import nnk_graph
    >>> nnk_graph([[0], [1], [2]]).toarray().round(2).tolist()
    [[0.0, 0.75, 0.0], [0.75, 0.0, 0.75], [0.0, 0.75, 0.0]]
    """
    check_choice(symmetrize, "symmetrize", ["mean", "max", "residual", None])
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    stored = store(X, setting, candidates=candidates, device=device, n_jobs=n_jobs)
    return graph_of(stored, setting, symmetrize, progress)
