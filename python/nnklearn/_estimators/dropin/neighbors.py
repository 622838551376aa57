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
    """An exact and faster replacement for scikit-learn's `NearestNeighbors`.

    It finds the training rows that are nearest to a query. It has the parameters, methods and
    fitted attributes of scikit-learn's class, and adds the parameters `recall`, `device` and
    `progress`.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours `kneighbors` finds by default.
    radius : float, default=1.0
        The radius that `radius_neighbors` uses by default.
    algorithm : str, default="auto"
        It is accepted for compatibility with scikit-learn, and has no effect.
    leaf_size : int, default=30
        It is accepted for compatibility with scikit-learn, and has no effect.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    progress : bool, default=False
        Whether to show a progress bar.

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
        """Store the training rows, and prepare them to be searched.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows. As in scikit-learn, you may instead pass a fitted neighbours
            estimator, or a `KDTree` or `BallTree`, whose own metric is then used.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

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
        """Store the training rows, and prepare them to be searched.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows. As in scikit-learn, you may instead pass a fitted neighbours
            estimator, or a `KDTree` or `BallTree`, whose own metric is then used.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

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
        """Fit, and return the graph of the training rows themselves.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

        Returns
        -------
        sparse matrix of shape (n_rows, n_rows), in CSR form
        """
        return self.fit(X).transform(X)


class KNeighborsTransformer(_GraphTransformer, NearestQueries, neighbors.KNeighborsTransformer):
    """An exact and faster replacement for scikit-learn's `KNeighborsTransformer`.

    It turns queries into a sparse graph of their nearest training rows. scanpy can use that graph,
    and so can TSNE, Isomap and DBSCAN with `metric="precomputed"`. It has the parameters, methods
    and fitted attributes of scikit-learn's class, and adds the parameters `recall`, `device` and
    `progress`.

    Parameters
    ----------
    mode : {"connectivity", "distance"}, default="distance"
        With "connectivity" each edge of the graph has the value 1, and with "distance" it has the
        distance between its rows.
    n_neighbors : int, default=5
        How many neighbours to find for each query.
    algorithm : str, default="auto"
        It is accepted for compatibility with scikit-learn, and has no effect.
    leaf_size : int, default=30
        It is accepted for compatibility with scikit-learn, and has no effect.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    progress : bool, default=False
        Whether to show a progress bar.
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
        """Return the graph that joins each query to its nearest training rows.

        As in scikit-learn, `mode="distance"` finds one neighbour more than `n_neighbors`, because a
        training row that is passed as a query finds itself.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries.

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(
    _GraphTransformer, RadiusQueries, neighbors.RadiusNeighborsTransformer
):
    """An exact and faster replacement for scikit-learn's `RadiusNeighborsTransformer`.

    It turns queries into a sparse graph of the training rows within a radius. DBSCAN and Isomap can
    use that graph with `metric="precomputed"`. It has the parameters, methods and fitted attributes
    of scikit-learn's class, and adds the parameters `device` and `progress`.

    Parameters
    ----------
    mode : {"connectivity", "distance"}, default="distance"
        With "connectivity" each edge of the graph has the value 1, and with "distance" it has the
        distance between its rows.
    radius : float, default=1.0
        The training rows at this distance from the query, or nearer, are its neighbours.
    algorithm : str, default="auto"
        It is accepted for compatibility with scikit-learn, and has no effect.
    leaf_size : int, default=30
        It is accepted for compatibility with scikit-learn, and has no effect.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    progress : bool, default=False
        Whether to show a progress bar.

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
        """Return the graph that joins each query to the training rows within `radius`.

        With `mode="distance"`, each row's entries are stored in ascending order of distance.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries.

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)
