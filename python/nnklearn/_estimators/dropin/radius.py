"""scikit-learn's radius classifier and regressor, on our search."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors

from nnklearn._estimators.dropin.knn import inverse_distances
from nnklearn._estimators.dropin.neighborhood import RadiusQueries
from nnklearn._estimators.fitted import Fitted
from nnklearn._estimators.predictor import PredictingEstimator
from nnklearn._estimators.targets import Classes, Labels, Targets, classes_of, label_columns
from nnklearn._estimators.votes import Outputs, Probabilities, joined, probabilities
from nnklearn._search.backends.matrices import MetricLike, NameOrFunction, Options
from nnklearn._search.index import RowsLike
from nnklearn._search.results import checked_radius, ragged_neighbors
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Ragged
from nnklearn._util.checks import check_choice
from nnklearn._util.types import Array, Floats, Ints, Mask


class _Answers(NamedTuple):
    targets: Targets
    outputs: Outputs  # For an outlier, the targets of row 0 stand in.
    outliers: Mask  # The queries with no neighbour that has any weight.


def _weighted_by_user(how: NameOrFunction, found: list[Ragged]) -> list[Ragged]:
    """Replace the distances by a user's weights. The function gets the whole batch at once."""
    assert callable(how)
    weights = [np.asarray(own, np.float64) for own in how(ragged_neighbors(found).distances)]
    _, indices, counts = map(np.concatenate, zip(*found, strict=True))
    fits = [own.shape for own in weights] == [(count,) for count in counts.tolist()]
    if not (fits and np.isfinite(flat := np.concatenate(weights)).all()):
        raise ValueError(
            "The function given as weights must return finite values, in the same shape as the "
            "distances that it receives."
        )
    return [Ragged(flat, indices, counts)]


def _rectangles(found: Ragged) -> Iterator[tuple[Ints, Floats, Ints, Mask]]:
    """Cut ragged results into rectangles, of the queries whose counts are within a factor of 2.

    Each item has the queries, their distances, their rows, and a mask of the entries that are not
    padding.
    """
    sizes, starts = np.frexp(found.counts)[1], np.cumsum(found.counts) - found.counts
    for size in np.unique(sizes):
        queries = np.flatnonzero(sizes == size)
        counts = found.counts[queries, None]
        if size == 0:
            yield queries, np.ones(counts.shape), np.zeros_like(counts), counts > 0
            continue
        places = np.arange(counts.max())
        at = starts[queries, None] + np.minimum(places, counts - 1)
        yield queries, found.distances[at], found.indices[at], places < counts


def _answers(
    searcher: Searcher,
    queries: Queries,
    targets: Targets | None,
    radius: ArrayLike | None,
    how: NameOrFunction | None,
) -> _Answers:
    """Find the rows within the radius of each query, weight them, and add up their votes."""
    assert targets is not None
    if not callable(how):
        check_choice(how, "weights", ["uniform", "distance", None])
    n_queries = searcher.n_queries(queries)
    found: Iterable[Ragged] = searcher.within(queries, checked_radius(radius, n_queries))
    if callable(how):
        found = _weighted_by_user(how, list(found))
    parts, order, outliers, first = [], [], np.zeros(n_queries, bool), 0
    for piece in found:
        for asked, values, indices, real in _rectangles(piece):
            given = inverse_distances(values) if how == "distance" else values
            weights = np.where(real, 1.0 if how in (None, "uniform") else given, 0.0)
            outliers[first + asked] = empty = weights.sum(axis=1) == 0
            weights[empty] = 1
            parts.append(targets.combine(indices, weights, None, searcher.threads))
            order.append(first + asked)
        first += len(piece.counts)
    return _Answers(targets, joined(parts, np.argsort(np.concatenate(order))), outliers)


class RadiusNeighborsClassifier(
    RadiusQueries, PredictingEstimator, neighbors.RadiusNeighborsClassifier
):
    """An exact and faster replacement for scikit-learn's `RadiusNeighborsClassifier`.

    It predicts the class that wins a vote among the training rows within a radius of the query. It
    has the parameters, methods and fitted attributes of scikit-learn's class, and adds the
    parameters `device` and `progress`, a `sample_weight` in `fit`, and the method `forget`.

    Parameters
    ----------
    radius : float, default=1.0
        The training rows at this distance from the query, or nearer, vote.
    weights : {"uniform", "distance"} or callable, default="uniform"
        How the neighbours are weighted. A callable receives an object array that holds an array of
        distances for each query, and must return weights in the same form.
    algorithm : str, default="auto"
        It is accepted for compatibility with scikit-learn, and has no effect.
    leaf_size : int, default=30
        It is accepted for compatibility with scikit-learn, and has no effect.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    outlier_label : label, list of labels or "most_frequent", default=None
        The class to predict for a query that has no neighbours. With several outputs, a list gives
        one for each. With None, such a query raises an error.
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
    >>> from nnklearn import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(1.5, outlier_label=0).fit([[0], [1], [5]], [1, 1, 2])
    >>> model.predict([[0.5], [4], [30]]).tolist()
    [1, 2, 0]
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: NameOrFunction | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricLike = "minkowski",
        outlier_label: ArrayLike | None = None,
        metric_params: Options | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.outlier_label = outlier_label
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress

    def _completed(self, fitted: Fitted) -> Fitted:
        self._outlier_labels(fitted.targets)  # This refuses a label that does not suit y.
        return super()._completed(fitted)

    def _answers(self, X: RowsLike | None) -> _Answers:
        queries, fitted = self._queries(X), self._fitted
        searcher = self._searcher(fitted.store)
        return _answers(searcher, queries, fitted.targets, self.radius, self.weights)

    def _outlier_labels(self, targets: Targets | None) -> list[object] | None:
        assert targets is not None
        given, columns = self.outlier_label, label_columns(targets)
        if given is None:
            return None
        if isinstance(given, str) and given == "most_frequent":
            return [c.classes[np.bincount(c.codes(), c.row_weights).argmax()] for c in columns]
        is_one = isinstance(given, str) or not hasattr(given, "__len__")
        labels = [given] * len(columns) if is_one else list(given)  # type: ignore[arg-type]
        if len(labels) != len(columns):
            raise ValueError(
                f"The length of outlier_label is {len(labels)}, but y has {len(columns)} outputs. "
                "Pass one label, or one for each output."
            )
        for column, label in zip(columns, labels, strict=True):
            if np.ndim(label):
                raise TypeError(
                    f"The outlier_label of each output must be a scalar, not {label!r}."
                )
            if np.append(column.classes, label).dtype != column.classes.dtype:
                raise TypeError(
                    f"The dtype of outlier_label {label!r} does not match that of the classes in "
                    f"y, which is {column.classes.dtype}."
                )
        return list(labels)

    @property
    def classes_(self) -> Classes:
        """The sorted class labels. With several outputs, it is a list with an array for each."""
        return classes_of(self._fitted.targets)

    @property
    def outlier_label_(self) -> list[object] | None:
        """For each output, the class that is predicted for a query that has no neighbours."""
        return self._outlier_labels(self._fitted.targets)

    @property
    def outputs_2d_(self) -> bool:
        """Whether the `y` that was given to `fit` had several columns."""
        return isinstance(self.classes_, list)

    def _labelled_outliers(self, answers: _Answers) -> list[tuple[Labels, object]]:
        """Pair each output with its label for outliers, if any query is an outlier."""
        if not answers.outliers.any():
            return []
        labels = self._outlier_labels(answers.targets)
        if labels is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(answers.outliers)!r}. "
                "Raise the radius, or give such queries a class with outlier_label."
            )
        pairs = list(zip(label_columns(answers.targets), labels, strict=True))
        for column, label in pairs:
            if label not in column.classes:
                message = f"Outlier label {label} is not in training classes"
                warnings.warn(
                    f"{message}, so a query that has no neighbours gets probability 0 for every "
                    "class.",
                    stacklevel=3,
                )
        return pairs

    def predict(self, X: RowsLike | None) -> Array:
        """Predict the target of each query from its neighbours.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        answers = self._answers(X)
        predicted = answers.targets.decode(answers.outputs)
        for output, (_, label) in enumerate(self._labelled_outliers(answers)):
            predicted.reshape(len(predicted), -1)[answers.outliers, output] = label
        return predicted

    def predict_proba(self, X: RowsLike | None) -> Probabilities:
        """Return the probability of each class, which is its share of the neighbours' weight.

        A query that has no neighbours gets probability 1 for `outlier_label`, if that is one of the
        classes.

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
        answers = self._answers(X)
        shares = probabilities(answers.outputs)
        for output, (column, label) in enumerate(self._labelled_outliers(answers)):
            table = shares[output] if isinstance(shares, list) else shares
            table[answers.outliers] = column.classes == label
        return shares


class RadiusNeighborsRegressor(
    RadiusQueries, PredictingEstimator, neighbors.RadiusNeighborsRegressor
):
    """An exact and faster replacement for scikit-learn's `RadiusNeighborsRegressor`.

    It predicts the mean target of the training rows within a radius of the query. It has the
    parameters, methods and fitted attributes of scikit-learn's class, and adds the parameters
    `device` and `progress`, a `sample_weight` in `fit`, and the method `forget`.

    Parameters
    ----------
    radius : float, default=1.0
        The training rows at this distance from the query, or nearer, are averaged.
    weights : {"uniform", "distance"} or callable, default="uniform"
        How the neighbours are weighted. A callable receives an object array that holds an array of
        distances for each query, and must return weights in the same form.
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
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    progress : bool, default=False
        Whether to show a progress bar.

    Examples
    --------
    >>> from nnklearn import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(1.5).fit([[0], [1], [5]], [1, 2, 9]).predict([[0.5]]).tolist()
    [1.5]
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: NameOrFunction | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricLike = "minkowski",
        metric_params: Options | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress

    def predict(self, X: RowsLike | None) -> Array:
        """Predict the target of each query from its neighbours.

        A query that has no neighbours gets NaN, with a warning.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        queries, fitted = self._queries(X), self._fitted
        searcher = self._searcher(fitted.store)
        answers = _answers(searcher, queries, fitted.targets, self.radius, self.weights)
        predicted, outliers = answers.targets.decode(answers.outputs), answers.outliers
        if outliers.any():
            message = (
                "One or more samples have no neighbors within the radius, so their predictions "
                "are NaN."
            )
            warnings.warn(message, stacklevel=2)
            predicted[outliers] = np.nan
        return predicted
