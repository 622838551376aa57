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
        raise ValueError(
            f"n_edges={count} is too large, because a query has fewer candidates than that."
        )
    return neighbor_matrix(distances, indices, found.n_rows)


class NNKTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NNKEstimator):
    """Turn each query into a sparse row of weights on the training rows that surround it.

    This is like scikit-learn's `KNeighborsTransformer`, but it keeps only the neighbours that get a
    positive weight from non-negative kernel regression (see `nnk_neighbors`).

    If training rows equal the query, the first of them is left out. So `fit_transform` returns the
    directed NNK graph, in which no row is its own neighbour. Use `nnk_graph` for a symmetric graph,
    in which duplicate rows are not cut off from the others.

    Parameters
    ----------
    mode : {"weight", "distance"}, default="weight"
        Whether the matrix holds the weights of those neighbours or the distances to them. Distances
        are stored in ascending order within a row, and a distance of 0 is stored explicitly, as
        scikit-learn's `metric="precomputed"` expects.
    n_edges : int, default=None
        With `mode="distance"`, store exactly this many neighbours for every query and return a
        `csr_matrix`, as scanpy and UMAP require. The neighbours with the highest weights are taken
        first, and then the nearest of the other candidates.
    n_neighbors : int, default=50
        How many of a query's nearest rows NNK may choose among. These rows are its candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. `nnk_neighbors` gives the formulas.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. "local" uses the distance from each query to its farthest
        candidate, and "global" uses the mean of that distance over the training rows.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. A larger value spreads the weight over more
        candidates, which averages out noise.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, which then finds the candidates in place of the
        exact search. A fitted searcher is any object with a `kneighbors` method.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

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
        """Store the training rows, and prepare them to be searched.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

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
        """Fit, and return the graph of the training rows themselves.

        With `n_edges`, each row is left out by its number rather than by its values, so that even a
        row with duplicates has no edge to itself.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

        Returns
        -------
        sparse matrix of shape (n_rows, n_rows), as from `transform`
        """
        return self.fit(X).transform(X if self.n_edges is None else None)

    def transform(self, X: RowsLike | None) -> Csr:
        """Return a sparse matrix with a row for each query and a column for each training row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, n_fitted_rows)
            With `n_edges`, it is a `csr_matrix` instead.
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
