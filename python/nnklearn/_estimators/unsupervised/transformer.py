"""NNK weights as features."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nnklearn._data.rows import Csr, stack
from nnklearn._estimators.base import atomic
from nnklearn._estimators.fitted import Fitted
from nnklearn._estimators.kernel_search import NNKEstimator
from nnklearn._nnk.pipeline import each_piece
from nnklearn._nnk.polytopes import Polytopes
from nnklearn._nnk.setting import Bandwidth, Kernel
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._search.selection import neighbor_matrix
from nnklearn._util.checks import check_choice, check_count


def _heaviest_edges(found: Polytopes, count: int) -> Csr:
    """Return the distances to each query's `count` heaviest candidates.

    Among equal weights, and so among the candidates of weight 0, the nearer come first.
    """
    places = np.sort(np.argsort(-found.weights, axis=1, kind="stable")[:, :count], axis=1)
    distances = np.take_along_axis(found.distances, places, 1)
    indices = np.take_along_axis(found.indices, places, 1)
    if places.shape[1] < count or np.isinf(distances).any():
        raise ValueError(f"n_edges={count}, but a query has fewer candidates than that.")
    return neighbor_matrix(distances, indices, found.n_rows)


class NNKTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NNKEstimator):
    """Turn each query into a sparse row over the fitted rows of its polytope.

    The first fitted row that equals the query is left out, so `fit_transform` gives the directed
    NNK graph. For a symmetric graph that duplicates cannot split, see `nnk_graph`.

    Parameters
    ----------
    mode : {"weight", "distance"}, default="weight"
        What is stored for the rows of positive weight. Distances ascend within a row, and a
        distance of 0 is stored, as scikit-learn's metric="precomputed" expects.
    n_edges : int, default=None
        In distance mode, store exactly so many in every row, in a `csr_matrix`, as scanpy and UMAP
        need: the heaviest rows of the polytope, and then the nearest other candidates.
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

    Examples
    --------
    >>> from nnklearn import NNKTransformer
    >>> NNKTransformer().fit_transform([[0], [1], [2]]).toarray().round(2).tolist()
    [[0.0, 1.0, 0.0], [0.5, 0.0, 0.5], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        mode: str = "weight",
        n_edges: int | None = None,
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "local",
        alpha: float = 0.0,
        candidates: object = None,
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.n_edges = n_edges
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.candidates = candidates
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    def _edge_count(self) -> int | None:
        check_choice(self.mode, "mode", ["weight", "distance"])
        if self.n_edges is None:
            return None
        check_choice(self.mode, "With n_edges, mode", ["distance"])
        if (count := check_count(self.n_edges, "n_edges")) > self._setting().n_neighbors:
            raise ValueError(f"n_edges={count} is more than n_neighbors={self.n_neighbors}.")
        return count

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Index the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        self
        """
        self._edge_count()
        stored = self._store(X)
        self._setting().capped(stored.searcher.available(Queries()))
        self._fitted = Fitted(stored).measured(stored.searcher, self._setting(), self.progress)
        return self

    @property
    def _n_features_out(self) -> int:
        return self._fitted.store.searcher.rows.shape[0]

    def fit_transform(self, X: RowsLike, y: ArrayLike | None = None) -> Csr:
        """Fit, and give the graph of the rows themselves.

        With `n_edges` a row is left out by its number, so that no copy of a row is its own edge.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        sparse matrix of shape (n_rows, n_rows), as from `transform`
        """
        return self.fit(X).transform(X if self.n_edges is None else None)

    def transform(self, X: RowsLike | None) -> Csr:
        """Give each query's polytope.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, n_fitted_rows)
            With `n_edges`, a `csr_matrix`.
        """
        queries = self._queries(X)
        searcher, setting = self._ready(self._fitted)
        found = each_piece(searcher, queries._replace(skip_equal=X is not None), setting)
        if count := self._edge_count():
            return sparse.csr_matrix(stack([_heaviest_edges(piece, count) for piece in found]))
        if self.mode == "weight":
            return stack([piece.to_csr() for piece in found])
        return stack(
            [neighbor_matrix(p.distances, p.indices, p.n_rows, p.weights > 0) for p in found]
        )
