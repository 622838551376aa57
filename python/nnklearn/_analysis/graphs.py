"""Graphs of a set of rows."""

from __future__ import annotations

from nnklearn._data.rows import Csr
from nnklearn._nnk.graph import graph_of
from nnklearn._nnk.pipeline import store
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike
from nnklearn._util.checks import check_choice


def nnk_graph(
    X: RowsLike,
    *,
    symmetrize: str | None = "mean",
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    alpha: float = 0.0,
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Csr:
    """Build the NNK graph, which joins each row to the few other rows that surround it.

    The edges carry NNK's weights. The result suits scikit-learn's spectral methods, with
    `affinity="precomputed"`, and SciPy's graph routines. A row that has copies gives them half of
    its weight, and the other half to the distinct rows around it, so that duplicates do not split
    the graph.

    Parameters
    ----------
    X : array-like, sparse matrix or Index
        The rows.
    symmetrize : {"mean", "max", "residual", None}, default="mean"
        How the weights of an edge's two directions are combined. "mean" and "max" take their mean
        and the larger one. "residual" takes the weight, which may be 0, from the end that its
        neighbours reconstruct better. None keeps the directed graph, in which each row's weights
        add up to 1.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. See `nnk_neighbors`.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. At 0 they interpolate between the
        neighbours, and a larger value spreads them more evenly.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, to use in place of the exact search.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_rows, n_rows)
        The graph's weighted adjacency matrix.

    Examples
    --------
    >>> from nnklearn import nnk_graph
    >>> nnk_graph([[0], [1], [2]]).toarray().round(2).tolist()
    [[0.0, 0.75, 0.0], [0.75, 0.0, 0.75], [0.0, 0.75, 0.0]]
    """
    check_choice(symmetrize, "symmetrize", ["mean", "max", "residual", None])
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    stored = store(X, setting, candidates=candidates, recall=recall, device=device, n_jobs=n_jobs)
    return graph_of(stored.searcher, setting, symmetrize, progress)
