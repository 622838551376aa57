"""scikit-learn's unsupervised neighbour estimators, on our search."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE, BallTree, KDTree
from sklearn.utils import Tags

from nnklearn._data.rows import Csr, Table, borrowed_if_dense, check_values, is_sparse
from nnklearn._estimators.base import Fitted, SearchEstimator, atomic
from nnklearn._search.index import RowsLike, index_over, ragged_neighbors, rows_of
from nnklearn._search.matrices import DistanceMatrix, NameOrFunction
from nnklearn._search.metrics import METRICS, Metric, checked_metric
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import neighbor_matrix, ragged_matrix
from nnklearn._search.store import Store
from nnklearn._util.checks import check_choice, check_count, check_number, thread_count
from nnklearn._util.types import Array

_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "sokalmichener": "rogerstanimoto",
}
_METRICS = sorted({*VALID_METRICS["brute"], *VALID_METRICS["ball_tree"]})


def as_configured(matrix: Csr) -> Csr:
    """The sparse class that scikit-learn itself is set to return."""
    return (
        matrix if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix(matrix)
    )


class Neighborhood(SearchEstimator):
    """Stores rows under one of scikit-learn's metrics, and gives `kneighbors` and its graph."""

    radius: float | None = None

    def _resolve_metric(self) -> None:
        if not callable(self.metric):
            check_choice(self.metric, "metric", _METRICS)
        if not isinstance(self.metric_params, dict | None):
            raise ValueError(f"metric_params must be a dict or None, not {self.metric_params!r}.")
        metric, options = self.metric, dict(self.metric_params or {})
        if "p" in options and self.p is not None:
            warnings.warn("The p in metric_params overrides the parameter p.", SyntaxWarning, 6)
        if self.p is not None:
            check_number(self.p, "p", ends="(]")
        if metric in ("minkowski", "p"):
            p, w = options.pop("p", self.p), options.pop("w", None)
            check_number(p, "p", ends="(]")
            named = [m.name for m in METRICS.values() if m.distance == (p, False) and w is None]
            metric, options = (
                (named[0], options) if named else (metric, {**options, "p": p, "w": w})
            )
        self.effective_metric_, self.effective_metric_params_ = metric, options

    def _metric(self) -> tuple[NameOrFunction, dict[str, Any]]:
        """The effective metric under its usual name, and its options."""
        metric = self.effective_metric_
        options = {k: v for k, v in self.effective_metric_params_.items() if v is not None}
        if metric == "pyfunc":
            return options.pop("func"), options
        return (metric if callable(metric) else _ALIASES.get(metric) or metric), options

    def _index_metric(self) -> Metric | None:
        self._resolve_metric()
        metric, options = self._metric()
        p = options.pop("p", 2) if metric == "minkowski" else 2
        indexed = isinstance(metric, str) and metric in METRICS and p >= 1 and not options
        return checked_metric(str(metric), p) if indexed else None

    def _matrix(self, rows: Table) -> DistanceMatrix:
        return DistanceMatrix(rows, *self._metric(), self.n_jobs and thread_count(self.n_jobs))

    def _store(self, X: RowsLike) -> Store:
        check_choice(self.algorithm, "algorithm", ["auto", "ball_tree", "kd_tree", "brute"])
        check_count(self.leaf_size, "leaf_size")
        if self.n_neighbors is not None:
            check_count(self.n_neighbors, "n_neighbors")
        indexed = self._index_metric()
        if isinstance(X, Neighborhood):
            X = X._fitted.store.searcher.rows  # noqa: SLF001
        table = self._fit_input(np.asarray(X.data) if isinstance(X, KDTree | BallTree) else X)
        self.n_samples_fit_ = table.shape[0]
        if indexed:
            where = {"device": self.device, "n_jobs": self.n_jobs}
            return Store.of_index(
                index_over(table, indexed, needed_by=type(self).__name__, **where)
            )

        metric, matrix = self._metric()[0], self._matrix(borrowed_if_dense(rows_of(table, "X")))
        check_choice(self.device, f"With metric={metric!r}, device", ["cpu"])
        matrix.check(matrix.rows, "X")
        if metric == "precomputed" and table.shape[0] != table.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, but it has shape {table.shape}.")
        if is_sparse(table) and not (callable(metric) or metric in VALID_METRICS_SPARSE["brute"]):
            raise ValueError(f"Metric {metric!r} is not valid for sparse input.")
        return Store(Searcher(matrix))

    def _queries(self, X: RowsLike | None) -> Queries:
        if X is not None and self.metric == "precomputed":  # scikit-learn names a NaN first.
            check_values(rows_of(X, "X"), "X")
        return super()._queries(X)

    def kneighbors(
        self,
        X: RowsLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Array, Array] | Array:
        """Find each query's nearest rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            None takes each fitted row against the others.
        n_neighbors : int, default=None
            In place of the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances, indices : ndarray of shape (n_queries, n_neighbors)
            Or the indices alone.
        """
        queries, k = self._queries(X), self.n_neighbors if n_neighbors is None else n_neighbors
        searcher = self._searcher(self._fitted.store)
        distances, places = searcher.nearest(queries, k)
        indices = searcher.numbered(places)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: RowsLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Csr:
        """Give `kneighbors` as a graph.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            None takes each fitted row against the others.
        n_neighbors : int, default=None
            In place of the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        check_choice(mode, "mode", ["connectivity", "distance"])
        distances, indices = self.kneighbors(X, n_neighbors)
        values = distances if mode == "distance" else np.ones_like(distances)
        return as_configured(
            neighbor_matrix(values, indices, self._fitted.store.searcher.n_numbers)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


class NearestNeighbors(Neighborhood):
    """scikit-learn's `NearestNeighbors`, exact and faster.

    Its methods and fitted attributes are scikit-learn's. `device` and `progress` are additions.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
        For `radius_neighbors`.
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    metric : str or callable, default="minkowski"
        Any of scikit-learn's.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.

    Examples
    --------
    >>> from nnklearn import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=1).fit([[0], [1], [3]]).kneighbors()[1].tolist()
    [[1], [0], [1]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: NameOrFunction = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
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
        if self.radius is not None:
            check_number(self.radius, "radius", ends="[]")
        self._fitted = Fitted(self._store(X))
        return self

    def radius_neighbors(
        self,
        X: RowsLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, ...] | Array:
        """Find the rows within `radius` of each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            None takes each fitted row against the others.
        radius : float, default=None
            In place of the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Changes nothing: results are always sorted by distance.

        Returns
        -------
        distances, indices : object arrays that hold one array a query
            Or the indices alone.
        """
        queries = self._queries(X)
        radius = check_number(self.radius if radius is None else radius, "radius", ends="[]")
        found = ragged_neighbors(self._searcher(self._fitted.store).within(queries, radius))
        return tuple(found) if return_distance else found.indices

    def radius_neighbors_graph(
        self,
        X: RowsLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Csr:
        """Give `radius_neighbors` as a graph.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            None takes each fitted row against the others.
        radius : float, default=None
            In place of the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.
        sort_results : bool, default=False
            Changes nothing: results are always sorted by distance.

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        check_choice(mode, "mode", ["connectivity", "distance"])
        distances, indices = self.radius_neighbors(X, radius)
        columns, counts = np.concatenate(indices), np.array([len(found) for found in indices])
        values = np.concatenate(distances) if mode == "distance" else np.ones(len(columns))
        return as_configured(ragged_matrix(values, columns, counts, self.n_samples_fit_))


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Neighborhood):
    """scikit-learn's `KNeighborsTransformer`, exact and faster. See `NearestNeighbors`.

    Its graph feeds TSNE, Isomap and DBSCAN with metric="precomputed".

    Parameters
    ----------
    mode : {"connectivity", "distance"}, default="distance"
        Whether the graph holds ones or distances.
    n_neighbors : int, default=5
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    metric : str or callable, default="minkowski"
        Any of scikit-learn's.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: NameOrFunction = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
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
        check_choice(self.mode, "mode", ["connectivity", "distance"])
        self._fitted = Fitted(self._store(X))
        self._n_features_out = self.n_samples_fit_
        return self

    def fit_transform(self, X: RowsLike, y: ArrayLike | None = None) -> Csr:
        """Fit, and give the graph of the rows themselves.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        return self.fit(X).transform(X)

    def transform(self, X: RowsLike | None) -> Csr:
        """The neighbour graph. In distance mode it has one more neighbour: a fitted row's self.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
