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
        raise ValueError("weights must return finite values in the shape of the distances.")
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
    """scikit-learn's `RadiusNeighborsClassifier`, exact and faster. See `NearestNeighbors`.

    `sample_weight`, `forget`, `device` and `progress` are additions.

    Parameters
    ----------
    radius : float, default=1.0
        The rows at this distance or less vote.
    weights : {"uniform", "distance"} or callable, default="uniform"
        A callable gets an object array with each query's distances, and returns their weights.
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    p : float, default=2
        The power of the Minkowski metric.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's.
    outlier_label : label, list of labels or "most_frequent", default=None
        For a query with no neighbour; a list has one for each output. None refuses such a query.
    metric_params : dict, default=None
    n_jobs : int or None, default=None
        Threads. None uses every core.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.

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
                f"The length of outlier_label, {len(labels)}, is not y's {len(columns)} outputs."
            )
        for column, label in zip(columns, labels, strict=True):
            if np.ndim(label):
                raise TypeError(f"An output's outlier_label must be a scalar, not {label!r}.")
            if np.append(column.classes, label).dtype != column.classes.dtype:
                raise TypeError(
                    f"The dtype of outlier_label {label!r} is not y's, {column.classes.dtype}."
                )
        return list(labels)

    @property
    def classes_(self) -> Classes:
        """The sorted labels; with several outputs, a list of them for each."""
        return classes_of(self._fitted.targets)

    @property
    def outlier_label_(self) -> list[object] | None:
        """The label that each output gives a query with no neighbour."""
        return self._outlier_labels(self._fitted.targets)

    @property
    def outputs_2d_(self) -> bool:
        """Whether y had several columns."""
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
                warnings.warn(f"{message}, so outliers get probability 0 for each.", stacklevel=3)
        return pairs

    def predict(self, X: RowsLike | None) -> Array:
        """Predict for each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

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
        """Each class's share of the weight. An outlier's is all in its label, if that is a class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them for several outputs
            In the order of `classes_`.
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
    """scikit-learn's `RadiusNeighborsRegressor`, exact and faster. See `NearestNeighbors`.

    `sample_weight`, `forget`, `device` and `progress` are additions.

    Parameters
    ----------
    radius : float, default=1.0
        The rows at this distance or less are averaged.
    weights : {"uniform", "distance"} or callable, default="uniform"
        A callable gets an object array with each query's distances, and returns their weights.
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
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.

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
        """Predict for each query. One with no neighbour gets NaN, with a warning.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        queries, fitted = self._queries(X), self._fitted
        searcher = self._searcher(fitted.store)
        answers = _answers(searcher, queries, fitted.targets, self.radius, self.weights)
        predicted, outliers = answers.targets.decode(answers.outputs), answers.outliers
        if outliers.any():
            message = "One or more samples have no neighbors within the radius, and get NaN."
            warnings.warn(message, stacklevel=2)
            predicted[outliers] = np.nan
        return predicted
