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
    """Join each row to its polytope among the others.

    The result suits scikit-learn's spectral methods (affinity="precomputed") and SciPy's graph
    routines. A row with copies gives them half its weight, and the rest to the distinct rows around
    it, so that duplicates do not split the graph.

    Parameters
    ----------
    X : array-like, sparse matrix or Index
    symmetrize : {"mean", "max", "residual", None}, default="mean"
        How the two directions of an edge combine: their mean, the larger, or the one from the end
        with the lower residual (which may be 0). None keeps the directed weights, whose rows sum
        to 1.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float, default=0.0
        The ridge.
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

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
    stored = store(X, setting, candidates=candidates, recall=recall, device=device, n_jobs=n_jobs)
    return graph_of(stored.searcher, setting, symmetrize, progress)
