"""NNK weights as features, and the residual as a novelty score."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OutlierMixin, TransformerMixin

from nnklearn._data.rows import Csr, stack
from nnklearn._estimators.base import NNKEstimator, atomic
from nnklearn._nnk.pipeline import each_piece
from nnklearn._nnk.polytopes import Polytopes
from nnklearn._nnk.setting import Bandwidth, Kernel
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._search.selection import neighbor_matrix
from nnklearn._util.checks import check_choice, check_number
from nnklearn._util.types import Floats, Ints


class _Unlabelled(NNKEstimator):
    """A query leaves out the first stored row that equals it, lest a row explain itself."""

    def _fit_rows(self, X: RowsLike) -> Queries:
        """Returns the rows, as queries."""
        stored = self._store(X)
        self._setting().capped(stored.searcher.available(Queries()))
        self._fitted = self._measured(stored)
        return Queries(stored.searcher.rows, "X", progress=self.progress)

    def _polytopes(self, queries: Queries) -> Iterator[Polytopes]:
        searcher, setting = self._ready(self._fitted)
        return each_piece(searcher, queries._replace(skip_equal=queries.table is not None), setting)


class NNKTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unlabelled):
    """Turn each query into a sparse row over the fitted rows of its polytope.

    The first fitted row that equals the query is left out, so `fit_transform` gives the directed
    NNK graph. For a symmetric graph that duplicates cannot split, see `nnk_graph`.

    Parameters
    ----------
    mode : {"weight", "distance"}, default="weight"
        What is stored for the rows of positive weight. Distances ascend within a row, and a
        distance of 0 is stored, as scikit-learn's metric="precomputed" expects.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float, default=0.0
        The ridge.
    candidates : "approximate", faiss index or fitted searcher, default=None
        In place of the exact search.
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
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "local",
        alpha: float = 0.0,
        candidates: object = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.candidates = candidates
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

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
        check_choice(self.mode, "mode", ["weight", "distance"])
        self._fit_rows(X)
        self._n_features_out = self._fitted.store.searcher.rows.shape[0]
        return self

    def transform(self, X: RowsLike | None) -> Csr:
        """Give each query's polytope.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, n_fitted_rows)
        """
        found = self._polytopes(self._queries(X))
        if self.mode == "weight":
            return stack([piece.to_csr() for piece in found])
        return stack(
            [neighbor_matrix(p.distances, p.indices, p.n_rows, p.weights > 0) for p in found]
        )


class NNKOutlierDetector(OutlierMixin, _Unlabelled):
    """Flag the queries that the fitted rows explain poorly: those with a large NNK residual.

    It scores new rows and the fitted ones alike, since the first fitted row that equals a query is
    left out.

    Parameters
    ----------
    contamination : float in (0, 0.5], default=0.1
        The share of the fitted rows to call outliers, which sets `offset_`.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="global"
        σ, as in `nnk_neighbors`. A local one would hide how far away a query is.
    alpha : float, default=0.0
        The ridge.
    candidates : "approximate", faiss index or fitted searcher, default=None
        In place of the exact search.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    offset_ : float
        `decision_function` is `score_samples` less this.

    Examples
    --------
    >>> from nnklearn import NNKOutlierDetector
    >>> NNKOutlierDetector().fit([[i] for i in range(20)]).predict([[7.5], [60]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        contamination: float = 0.1,
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "global",
        alpha: float = 0.0,
        candidates: object = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.candidates = candidates
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Index the rows, and set the threshold from their own scores.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        self
        """
        share = check_number(self.contamination, "contamination", 0, 0.5, ends="(]")
        self.offset_ = float(np.quantile(self._scores(self._fit_rows(X)), share))
        return self

    def _scores(self, queries: Queries) -> Floats:
        return -np.concatenate([piece.residual for piece in self._polytopes(queries)])

    def score_samples(self, X: RowsLike | None) -> Floats:
        """Score each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            The negated residual, from −1 to 0. Lower is more unusual.
        """
        return self._scores(self._queries(X))

    def decision_function(self, X: RowsLike | None) -> Floats:
        """Score each query against the threshold.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            Negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: RowsLike | None) -> Ints:
        """Flag the outliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            −1 for outliers and 1 for the rest.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)
