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
        raise ValueError("weights must return finite values in the shape of the distances.")
    if not weights.sum(axis=1).all():
        raise ValueError("All neighbors of some sample are getting zero weights.")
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
                f"differing targets, and only the first n_neighbors={k} of them can vote, as in "
                "scikit-learn. In the NNK and Auto estimators they all do.",
                stacklevel=5,
            )


class KNeighborsClassifier(NearestQueries, PredictingEstimator, neighbors.KNeighborsClassifier):
    """scikit-learn's `KNeighborsClassifier`, exact and faster.

    Its methods and fitted attributes are scikit-learn's. `weights="kernel"`, `kernel`, `bandwidth`,
    `recall`, `device` and `progress` are additions.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance", "kernel"} or callable, default="uniform"
        "kernel" weights each neighbour by K(query, neighbour): the Nadaraya–Watson estimator.
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    p : float, default=2
        The power of the Minkowski metric.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's.
    metric_params : dict, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.
    kernel : {"auto", "gaussian", "laplacian", "cosine"}, default="auto"
        For weights="kernel". "auto" is "cosine" under that metric, and otherwise "gaussian".
    bandwidth : {"local", "global"} or float, default="local"
        For weights="kernel", as in `nnk_neighbors`.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.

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
        """The sorted labels; with several outputs, a list of them for each."""
        return classes_of(self._fitted.targets)

    @property
    def outputs_2d_(self) -> bool:
        """Whether y had several columns."""
        return isinstance(self.classes_, list)

    def predict_proba(self, X: RowsLike | None) -> Probabilities:
        """Each class's share of the weight.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them for several outputs
            In the order of `classes_`.
        """
        queries = self._queries(X)
        return self._predictor().probabilities(queries)


class KNeighborsRegressor(NearestQueries, PredictingEstimator, neighbors.KNeighborsRegressor):
    """scikit-learn's `KNeighborsRegressor`, exact and faster. See `KNeighborsClassifier`.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance", "kernel"} or callable, default="uniform"
        "kernel" weights each neighbour by K(query, neighbour): the Nadaraya–Watson estimator.
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    p : float, default=2
        The power of the Minkowski metric.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's.
    metric_params : dict, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.
    kernel : {"auto", "gaussian", "laplacian", "cosine"}, default="auto"
        For weights="kernel". "auto" is "cosine" under that metric, and otherwise "gaussian".
    bandwidth : {"local", "global"} or float, default="local"
        For weights="kernel", as in `nnk_neighbors`.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.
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
