"""scikit-learn's unsupervised neighbour estimators, on our search."""

from __future__ import annotations

from typing import Self

from numpy.typing import ArrayLike
from sklearn import neighbors

from nnklearn._data.rows import Csr
from nnklearn._estimators.base import atomic
from nnklearn._estimators.dropin.neighborhood import NearestQueries, Neighborhood, RadiusQueries
from nnklearn._estimators.fitted import Fitted
from nnklearn._search.backends.matrices import MetricLike, Options
from nnklearn._search.index import RowsLike


class NearestNeighbors(NearestQueries, RadiusQueries, neighbors.NearestNeighbors):
    """scikit-learn's `NearestNeighbors`, exact and faster.

    Its methods and fitted attributes are scikit-learn's. `recall`, `device` and `progress` are
    additions.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
        For `radius_neighbors`.
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.

    Examples
    --------
    >>> from nnklearn import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=1).fit([[0], [1], [3]]).kneighbors()[1].tolist()
    [[1], [0], [1]]
    """

    _always_sorts = True

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: Options | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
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
        self.recall = recall
        self.device = device
        self.progress = progress

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Index the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            Or a `KDTree` or `BallTree`, which brings its metric, or a fitted neighbours estimator.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
        """
        self._fitted = Fitted(self._store(X))
        return self


class _GraphTransformer(Neighborhood):
    """The base of the two transformers, whose output has a column for each stored row."""

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Index the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            Or a `KDTree` or `BallTree`, which brings its metric, or a fitted neighbours estimator.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
        """
        self._fitted = Fitted(self._store(X))
        return self

    @property
    def _n_features_out(self) -> int:
        return self._fitted.store.searcher.n_numbers

    def fit_transform(self, X: RowsLike, y: ArrayLike | None = None) -> Csr:
        """Fit, and give the graph of the rows themselves.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        sparse matrix of shape (n_rows, n_rows), in CSR form
        """
        return self.fit(X).transform(X)


class KNeighborsTransformer(_GraphTransformer, NearestQueries, neighbors.KNeighborsTransformer):
    """scikit-learn's `KNeighborsTransformer`, exact and faster. See `NearestNeighbors`.

    Its graph feeds TSNE, Isomap and DBSCAN with metric="precomputed", and scanpy.

    Parameters
    ----------
    mode : {"connectivity", "distance"}, default="distance"
        Whether the graph holds ones or distances.
    n_neighbors : int, default=5
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.
    """

    n_neighbors: int

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: Options | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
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
        self.recall = recall
        self.device = device
        self.progress = progress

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


class RadiusNeighborsTransformer(
    _GraphTransformer, RadiusQueries, neighbors.RadiusNeighborsTransformer
):
    """scikit-learn's `RadiusNeighborsTransformer`, exact and faster. See `NearestNeighbors`.

    Its graph feeds DBSCAN and Isomap with metric="precomputed".

    Parameters
    ----------
    mode : {"connectivity", "distance"}, default="distance"
        Whether the graph holds ones or distances.
    radius : float, default=1.0
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    metric : str, callable or DistanceMetric, default="minkowski"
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
    >>> from nnklearn import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(radius=2).fit([[0], [1], [4]]).transform([[2]]).toarray()
    array([[2., 1., 2.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: Options | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.mode = mode
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress

    def transform(self, X: RowsLike | None) -> Csr:
        """The graph of the rows within `radius`. In distance mode, each row's entries ascend.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)
