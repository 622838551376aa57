"""scikit-learn's kNN classifier and regressor, on our search."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from sklearn import neighbors
from sklearn.utils._param_validation import StrOptions

from nnklearn import _core
from nnklearn._estimators.dropin.neighborhood import NearestQueries
from nnklearn._estimators.fitted import Fitted
from nnklearn._estimators.predictor import PredictingEstimator, Weigher
from nnklearn._estimators.targets import Classes, classes_of
from nnklearn._estimators.votes import Probabilities
from nnklearn._nnk.pipeline import with_bandwidths
from nnklearn._nnk.setting import KERNELS, Bandwidth, Setting
from nnklearn._search.backends.matrices import MetricLike, NameOrFunction, Options
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._util.checks import check_choice, check_count
from nnklearn._util.types import Floats, Ints

_CONSTRAINTS: Options = {
    **neighbors.KNeighborsRegressor._parameter_constraints,  # noqa: SLF001
    "weights": [StrOptions({"uniform", "distance", "kernel"}), callable, None],
}


class _Weighted(NamedTuple):
    indices: Ints
    weights: Floats


def inverse_distances(distances: Floats) -> Floats:
    """Weight by 1 / distance. Neighbours at distance 0, if there are any, share all the weight."""
    with np.errstate(divide="ignore", over="ignore"):
        weights = 1 / distances
    touching = np.isinf(weights)
    return np.where(touching.any(axis=1, keepdims=True), touching, weights)


def _weights(how: NameOrFunction | None, distances: Floats, setting: Setting) -> Floats:
    if how in (None, "uniform"):
        return np.ones(distances.shape)
    if how == "kernel":
        return _core.weigh_distances(distances, setting.entry.core, setting.rule().sigma)
    if callable(how):
        weights = np.asarray(how(distances), np.float64)
    else:
        weights = inverse_distances(distances)
    if weights.shape != distances.shape or not np.isfinite(weights).all():
        raise ValueError(
            "The function given as weights must return finite values, in the same shape as the "
            "distances that it receives."
        )
    if not weights.sum(axis=1).all():
        raise ValueError(
            "All neighbors of some sample are getting zero weights, so nothing can be predicted "
            "for it. Change the function given as weights."
        )
    return weights


def weigh_by_distance(
    how: NameOrFunction | None, searcher: Searcher, queries: Queries, settings: Sequence[Setting]
) -> Iterator[tuple[slice, list[_Weighted]]]:
    """Weight the k nearest rows as `how` says. With `how` bound, this is plain kNN's `Weigher`."""
    k = searcher.checked_count(max(setting.n_neighbors for setting in settings), queries)
    settings = with_bandwidths(searcher, settings, queries.progress)
    # A callable may look at the whole batch, so it gets the whole batch.
    whole = [(slice(None), searcher.nearest(queries, k))] if callable(how) else None
    for piece, (distances, indices) in whole or searcher.each_nearest(queries, k):
        weights = (
            _weights(how, distances[:, : setting.n_neighbors], setting) for setting in settings
        )
        yield piece, [_Weighted(indices[:, : w.shape[1]], w) for w in weights]


class DistanceWeighting(NamedTuple):
    """The `Weighting` of plain kNN."""

    setting: Setting
    how: NameOrFunction | None
    n_neighbors: int | None  # As it was given. scikit-learn's `fit` accepts None.

    @classmethod
    def of(cls, model: KNeighborsPredictor) -> DistanceWeighting:
        if not callable(model.weights):
            check_choice(model.weights, "weights", ["uniform", "distance", "kernel", None])
        check_choice(model.kernel, "kernel", ["auto", *KERNELS])
        by_cosine = model.effective_metric_ == "cosine"
        if model.kernel == "cosine" and not by_cosine:
            raise ValueError(f"kernel='cosine' needs the metric 'cosine', not {model.metric!r}.")
        kernel = model.kernel if model.kernel != "auto" else "cosine" if by_cosine else "gaussian"
        k = 1 if model.n_neighbors is None else model.n_neighbors
        setting = Setting.checked(k, kernel, model.bandwidth)
        if setting.bandwidth == "global" and model.weights != "kernel":
            setting = setting._replace(bandwidth="local")  # Nothing would use a measured σ.
        return cls(setting, model.weights, model.n_neighbors)

    def weigher(self, fitted: Fitted) -> Weigher:
        check_count(self.n_neighbors, "n_neighbors")
        return partial(weigh_by_distance, self.how)

    def inspect(self, fitted: Fitted) -> None:
        """Warn if the table's order decides a vote, since ties go to the earlier row."""
        searcher, targets, k = fitted.store.searcher, fitted.targets, self.setting.n_neighbors
        assert targets is not None
        copies, first = searcher.repeated_rows(more_than=k)
        differ = np.nonzero(targets.at(copies) != targets.at(first))[0]
        if len(differ):
            row = first[differ[:1]]
            warnings.warn(
                f"Row {searcher.numbered(row)[0]} occurs {np.sum(first == row)} times with "
                f"differing targets. As in scikit-learn, only the first n_neighbors={k} of those "
                "copies can vote, so the order of the rows affects the predictions. In the NNK "
                "and Auto estimators, all the copies vote.",
                stacklevel=5,
            )


class KNeighborsClassifier(NearestQueries, PredictingEstimator, neighbors.KNeighborsClassifier):
    """An exact and faster replacement for scikit-learn's `KNeighborsClassifier`.

    It predicts the class that wins a vote among a query's nearest training rows. It has the
    parameters, methods and fitted attributes of scikit-learn's class, and adds `weights="kernel"`,
    the parameters `kernel`, `bandwidth`, `recall`, `device` and `progress`, a `sample_weight` in
    `fit`, and the method `forget`.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many of the nearest training rows vote.
    weights : {"uniform", "distance", "kernel"} or callable, default="uniform"
        How the neighbours are weighted. "uniform", "distance" and a callable are as in
        scikit-learn. "kernel" weights each neighbour by its kernel similarity to the query, which
        is the Nadaraya–Watson estimator.
    algorithm : str, default="auto"
        It is accepted for compatibility with scikit-learn, and has no effect.
    leaf_size : int, default=30
        It is accepted for compatibility with scikit-learn, and has no effect.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    kernel : {"auto", "gaussian", "laplacian", "cosine"}, default="auto"
        The kernel that `weights="kernel"` uses. "auto" means "cosine" if the metric is the cosine,
        and "gaussian" otherwise. `nnk_neighbors` gives the formulas.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel that `weights="kernel"` uses. "local" is the distance from each
        query to its farthest neighbour, and "global" is the mean of that distance over the training
        rows.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    progress : bool, default=False
        Whether to show a progress bar.

    Examples
    --------
    >>> from nnklearn import KNeighborsClassifier
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[1.1]]).tolist()
    [0]
    """

    _parameter_constraints: ClassVar[Options] = _CONSTRAINTS

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: NameOrFunction | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricLike = "minkowski",
        metric_params: Options | None = None,
        n_jobs: int | None = None,
        kernel: str = "auto",
        bandwidth: Bandwidth = "local",
        recall: float = 1.0,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.recall = recall
        self.device = device
        self.progress = progress

    def _weighting(self) -> DistanceWeighting:
        return DistanceWeighting.of(self)

    @property
    def classes_(self) -> Classes:
        """The sorted class labels. With several outputs, it is a list with an array for each."""
        return classes_of(self._fitted.targets)

    @property
    def outputs_2d_(self) -> bool:
        """Whether the `y` that was given to `fit` had several columns."""
        return isinstance(self.classes_, list)

    def predict_proba(self, X: RowsLike | None) -> Probabilities:
        """Return the probability of each class, which is its share of the neighbours' weight.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them for several outputs
            The columns are in the order of `classes_`.
        """
        queries = self._queries(X)
        return self._predictor().probabilities(queries)


class KNeighborsRegressor(NearestQueries, PredictingEstimator, neighbors.KNeighborsRegressor):
    """An exact and faster replacement for scikit-learn's `KNeighborsRegressor`.

    It predicts the mean target of a query's nearest training rows. It has the parameters, methods
    and fitted attributes of scikit-learn's class, and adds `weights="kernel"`, the parameters
    `kernel`, `bandwidth`, `recall`, `device` and `progress`, a `sample_weight` in `fit`, and the
    method `forget`.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many of the nearest training rows are averaged.
    weights : {"uniform", "distance", "kernel"} or callable, default="uniform"
        How the neighbours are weighted. "uniform", "distance" and a callable are as in
        scikit-learn. "kernel" weights each neighbour by its kernel similarity to the query, which
        is the Nadaraya–Watson estimator.
    algorithm : str, default="auto"
        It is accepted for compatibility with scikit-learn, and has no effect.
    leaf_size : int, default=30
        It is accepted for compatibility with scikit-learn, and has no effect.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    kernel : {"auto", "gaussian", "laplacian", "cosine"}, default="auto"
        The kernel that `weights="kernel"` uses. "auto" means "cosine" if the metric is the cosine,
        and "gaussian" otherwise. `nnk_neighbors` gives the formulas.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel that `weights="kernel"` uses. "local" is the distance from each
        query to its farthest neighbour, and "global" is the mean of that distance over the training
        rows.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    progress : bool, default=False
        Whether to show a progress bar.
    """

    _parameter_constraints: ClassVar[Options] = _CONSTRAINTS

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: NameOrFunction | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricLike = "minkowski",
        metric_params: Options | None = None,
        n_jobs: int | None = None,
        kernel: str = "auto",
        bandwidth: Bandwidth = "local",
        recall: float = 1.0,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.recall = recall
        self.device = device
        self.progress = progress

    def _weighting(self) -> DistanceWeighting:
        return DistanceWeighting.of(self)


KNeighborsPredictor = KNeighborsClassifier | KNeighborsRegressor
