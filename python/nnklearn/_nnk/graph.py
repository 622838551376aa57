"""The sparse NNK graph of the stored rows."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from nnklearn._data.rows import Csr
from nnklearn._nnk.pipeline import all_polytopes
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.ties import tie_breaker_for
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import neighbor_matrix, ragged_matrix
from nnklearn._util.types import Floats, Ints, Mask

# Within these distances the kernels exp(−d²/2σ²) and 1 − d/2 round to 1 in float64.
_COPY_BANDWIDTHS = 1.5e-8
_COPY_COSINE_DISTANCE = 2.3e-16


def _ranks_by_value(searcher: Searcher, tied: Mask) -> Ints:
    """Return numbers that order the `tied` rows by their values. The other rows get 0."""
    ranks, places = np.zeros(len(tied), np.int64), np.flatnonzero(tied)
    ranks[places] = tie_breaker_for(searcher).order(searcher).ranks(searcher, places)
    return ranks


def _directed(searcher: Searcher, setting: Setting, progress: bool) -> tuple[Csr, Floats]:
    """Return each row's weights on the others, and its residual.

    A row with copies would give them all its weight and so cut the group off. It gives them half,
    and the other half goes to its polytope among the distinct rows.
    """
    own_rows = Queries(name="X", progress=progress)
    found = all_polytopes(searcher, own_rows, setting)
    n_rows, k = found.indices.shape
    radius = np.nan_to_num(_COPY_BANDWIDTHS * found.bandwidth, nan=_COPY_COSINE_DISTANCE)
    is_copy = found.distances <= radius[:, None]
    counts = is_copy.sum(axis=1, keepdims=True)
    to_copies = neighbor_matrix(is_copy / np.maximum(counts, 1), found.indices, n_rows, is_copy)
    n_groups, group = connected_components(to_copies, directed=False)
    if n_groups in (1, n_rows):
        return found.to_csr(), found.residual

    # The rows of a group may differ by rounding, so their values choose the one that stands for it.
    sizes = np.bincount(group)
    ranks = _ranks_by_value(searcher, sizes[group] > 1)
    by_group = np.lexsort((ranks, group))
    starts = np.cumsum(sizes) - sizes
    distinct = all_polytopes(searcher.subset(by_group[starts]), own_rows, setting)
    # Copies share their weight equally. So that the graph stays sparse, at most k of them get any.
    sharing = np.minimum(sizes, k)
    members = by_group[np.arange(n_rows) - np.repeat(starts, sizes) < k]
    shares = ragged_matrix(np.repeat(1 / sharing, sharing), members, sharing, n_rows)
    outward = (distinct.to_csr() @ shares)[group]
    weights = outward.multiply(np.where(counts, 0.5, 1)).tocsr() + to_copies / 2
    return weights, distinct.residual[group]


def graph_of(searcher: Searcher, setting: Setting, symmetrize: str | None, progress: bool) -> Csr:
    weights, residual = _directed(searcher, setting, progress)
    if symmetrize == "mean":
        weights = (weights + weights.T) / 2
    elif symmetrize == "max":
        weights = weights.maximum(weights.T)
    elif symmetrize == "residual":
        _, level, counts = np.unique(residual, return_inverse=True, return_counts=True)
        rank = np.argsort(np.lexsort((_ranks_by_value(searcher, counts[level] > 1), residual)))
        edges = weights.tocoo()
        edges.data *= rank[edges.row] < rank[edges.col]
        weights = edges + edges.T
    weights = weights.tocsr()
    weights.eliminate_zeros()
    weights.sort_indices()
    return ragged_matrix(weights.data, weights.indices, np.diff(weights.indptr), weights.shape[1])
