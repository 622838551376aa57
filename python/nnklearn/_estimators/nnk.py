"""The NNK classifier and regressor."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels

from nnklearn import _core
from nnklearn._checks import check_number, thread_count
from nnklearn._estimators.base import NNKEstimator, atomic
from nnklearn._estimators.targets import (
    checked_labels,
    checked_values,
    encode,
    shares,
    tally,
    weighted_sum,
)
from nnklearn._index import rows_of
from nnklearn._pipeline import all_polytopes, each_piece
from nnklearn._records import record
from nnklearn._rows import Floats, Ints, RemoteRows, Table, check_values, stack
from nnklearn._setting import Bandwidth, Kernel, Setting

# For a piece of the rows and each setting: the outputs, and how many neighbours had weight.
LeftOut = Iterator[tuple[slice, list[tuple[Floats, Ints]]]]


@record
class Explanation:
    """Predictions with the training rows behind them, heaviest first.

    Attributes
    ----------
    predictions : ndarray of shape (m,) or (m, n_outputs)
    probabilities : ndarray of shape (m, n_classes), or None for a regressor
    indices, weights, distances : ndarray of shape (m, k)
        Only the first `size[i]` rows of query i have any weight. The weights are NNK's, before
        any `class_weight`.
    labels : ndarray of shape (m, k) or (m, k, n_outputs)
        Those rows' labels or target values.
    size : ndarray of shape (m,)
    residual : ndarray of shape (m,)
        How poorly the rows explain the query, from 0 to 1.
    """

    predictions: NDArray[Any]
    probabilities: Floats | None
    indices: Ints
    weights: Floats
    distances: Floats
    labels: NDArray[Any]
    size: Ints
    residual: Floats


class NNKPredictor(NNKEstimator):
    """Weights each query's training rows; subclasses say how their targets combine."""

    _targets: NDArray[Any]

    def _set_targets(self, y: Any, n_rows: int) -> None:
        raise NotImplementedError

    def _add_targets(self, y: Any, n_rows: int) -> None:
        raise NotImplementedError

    def _combine(
        self, indices: Ints, weights: Floats, groups: Ints | None, piece: slice | None
    ) -> Floats:
        """Probabilities or values. With `piece`, the queries are those rows, left out."""
        raise NotImplementedError

    def _decode(self, outputs: Floats) -> NDArray[Any]:
        return outputs

    def _prepare(self, X: Any, y: Any) -> None:
        setting, table = self._setting(), self._fit_input(X)
        self._set_targets(y, table.shape[0])
        self._store(table, setting)

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows `X`, which may be a built `Index`, and store their targets `y`.

        A suitable array is borrowed, as by `Index`, and must not be changed afterwards.
        """
        self._prepare(X, y)
        self._measure_bandwidth()
        self._warn_of_conflicts()
        return self

    @atomic
    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows. The result equals that of `fit` on all the rows so far."""
        if not hasattr(self, "index_"):
            return self.fit(X, y)
        if self.kernel == "precomputed" or not isinstance(self.candidates, str | None):
            raise ValueError("partial_fit cannot extend a precomputed kernel or a given searcher.")
        table = rows_of(self._queries(X), "X")
        self._add_targets(y, table.shape[0])
        if self.index_ is None:
            check_values(table, "X")
            rows = stack([self._rows, table])
        else:
            rows = self.index_.__copy__()
            rows.add(table)
        self._store(rows, self._setting())._measure_bandwidth()
        return self

    def _warn_of_conflicts(self) -> None:
        k = self._setting().n_neighbors
        if self.index_ is None or len(self.index_) <= k:
            return
        if isinstance(self.index_._engine.rows, RemoteRows):  # Not worth fetching them for.
            return
        first = _core.first_copies(self.index_._engine.rows, thread_count(self.n_jobs))
        crowded = np.flatnonzero(np.bincount(first)[first] > k)
        differ = np.nonzero(self._targets[crowded] != self._targets[first[crowded]])[0]
        if len(differ):
            row = first[crowded[differ[0]]]
            warnings.warn(
                f"Row {row} occurs {np.sum(first == row)} times with differing targets, and only "
                f"the first n_neighbors={k} of them can vote. Raise n_neighbors or merge the rows.",
                stacklevel=4,
            )

    def _outputs(self, X: Any, finish: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        table = self._queries(X)
        found = each_piece(self._stored(), table, self._fitted_setting(), self.progress)
        return np.concatenate(
            [finish(self._combine(p.indices, p.weights, None, None)) for p in found]
        )

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict for each query. None predicts each training row from the others."""
        return self._outputs(X, self._decode)

    def explain(self, X: Any) -> Explanation:
        """Predict, and return the training rows and weights behind each prediction."""
        table = self._queries(X)
        found = all_polytopes(self._stored(), table, self._fitted_setting(), self.progress)
        outputs = self._combine(found.indices, found.weights, None, None)
        order = np.argsort(-found.weights, axis=1, kind="stable")
        indices = np.take_along_axis(found.indices, order, axis=1)
        targets, classifies = self._targets[indices], hasattr(self, "classes_")
        return Explanation(
            predictions=self._decode(outputs),
            probabilities=outputs if classifies else None,
            indices=indices,
            weights=np.take_along_axis(found.weights, order, axis=1),
            distances=np.take_along_axis(found.distances, order, axis=1),
            labels=self.classes_[targets] if classifies else targets,
            size=found.size,
            residual=found.residual,
        )

    def _left_out_under(self, settings: Sequence[Setting], groups: Ints | None) -> LeftOut:
        for piece, found in self._stored().polytopes(
            None, settings, groups=groups, progress=self.progress
        ):
            yield (
                piece,
                [(self._combine(p.indices, p.weights, groups, piece), p.size) for p in found],
            )

    def _left_out(self, sizes: Sequence[int], groups: Ints | None) -> LeftOut:
        return self._left_out_under(
            [self._setting()._replace(n_neighbors=k) for k in sizes], groups
        )


class Voting(ClassifierMixin, NNKPredictor):
    """`_targets` holds each row's place in `classes_`."""

    def _set_targets(self, y: Any, n_rows: int) -> None:
        self.classes_, self._targets = encode(checked_labels(y, n_rows))
        self._weigh_classes()

    def _add_targets(self, y: Any, n_rows: int) -> None:
        labels = checked_labels(y, n_rows)
        self._add_classes(labels)
        self._targets = np.concatenate([self._targets, np.searchsorted(self.classes_, labels)])
        self._weigh_classes()

    def _add_classes(self, labels: NDArray[Any]) -> None:
        unique_labels(self.classes_, np.unique(labels))  # Refuses strings among numbers.
        classes = np.union1d(self.classes_, labels)
        self._targets = np.searchsorted(classes, self.classes_)[self._targets]
        self.classes_ = classes

    def _weigh_classes(self) -> None:
        given = self.class_weight
        if not (
            given is None
            or isinstance(given, dict)
            or (isinstance(given, str) and given == "balanced")
        ):
            raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {given!r}.")
        self._class_weights = None
        if isinstance(given, dict):
            for label, weight in given.items():
                check_number(weight, f"class_weight[{label!r}]")
            self._class_weights = compute_class_weight(
                given, classes=self.classes_, y=self.classes_
            )

    def _combine(
        self, indices: Ints, weights: Floats, groups: Ints | None, piece: slice | None
    ) -> Floats:
        votes = tally(self._targets[indices], weights, len(self.classes_))
        if self.class_weight is None:
            return shares(votes)
        factors = self._class_weights
        weighted = votes * (1 / self._class_sizes(groups, piece) if factors is None else factors)
        # Where every voter's class has weight 0, the plain votes are all there is.
        return shares(np.where(weighted.any(axis=1, keepdims=True), weighted, votes))

    def _class_sizes(self, groups: Ints | None, piece: slice | None) -> Table:
        """As a refit would count them: without the row or group that is left out."""
        n_classes = len(self.classes_)
        sizes = np.bincount(self._targets, minlength=n_classes)
        if piece is not None and groups is None:
            sizes = sizes - (self._targets[piece, None] == np.arange(n_classes))
        elif piece is not None and groups is not None:
            by_group = csr_array(
                (np.ones(len(groups)), (groups, self._targets)), (groups.max() + 1, n_classes)
            )
            sizes = sizes - by_group[groups[piece]].toarray()
        return np.maximum(sizes, 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # One of scikit-learn's checks wants a heavy class to win 87% of the queries on pure noise.
        # No weight can elect a class that has no row in the polytope, and only this tag waives it.
        tags.classifier_tags.poor_score = True
        return tags

    def _decode(self, outputs: Floats) -> NDArray[Any]:
        return self.classes_[outputs.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """Each class's share of the weight, in the order of `classes_`."""
        return self._outputs(X, lambda outputs: outputs)

    @atomic
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add rows, with new labels or old. The result equals that of `fit` on all so far.

        `classes` is never needed. If given, they get columns in `predict_proba` from now on.
        """
        super().partial_fit(X, y)
        if classes is not None:
            self._add_classes(checked_labels(classes, len(classes)))
            self._weigh_classes()
        return self


class Averaging(RegressorMixin, NNKPredictor):
    def _set_targets(self, y: Any, n_rows: int) -> None:
        self._targets = checked_values(y, n_rows)

    def _add_targets(self, y: Any, n_rows: int) -> None:
        values = checked_values(y, n_rows)
        if values.shape[1:] != self._targets.shape[1:]:
            raise ValueError(
                f"y has shape {values.shape}, but the fitted y had {self._targets.shape}."
            )
        self._targets = np.concatenate([self._targets, values])

    def _combine(
        self, indices: Ints, weights: Floats, groups: Ints | None, piece: slice | None
    ) -> Floats:
        return weighted_sum(self._targets, indices, weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class NNKClassifier(Voting):
    """Classification by the few training rows that surround each query.

    A class's probability is its rows' share of the weights of `nnk_neighbors`.

    Parameters
    ----------
    n_neighbors : int
        The most candidates a query gets. It needs no tuning: more are slower, and rarely worse.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable
        "cosine" suits embeddings, and "gaussian" both them and tables.
    bandwidth : {"local", "global"} or float
    alpha : float
        The ridge. At 0 the labels are interpolated; noisy labels want about 1.
    class_weight : dict or "balanced", optional
        Multiplies each class's votes. "balanced" divides them by the class's size.
    candidates : "approximate", faiss index or fitted searcher, optional
    device, n_jobs, progress
        All as in `nnk_neighbors`.

    Attributes
    ----------
    classes_ : ndarray
    index_ : Index, or None with a kernel of your own
    bandwidth_ : float or None
        The measured σ, if `bandwidth` is "global".

    Examples
    --------
    >>> from nnklearn import NNKClassifier
    >>> model = NNKClassifier().fit([[0], [1], [5], [6]], ["low", "low", "high", "high"])
    >>> model.predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "local",
        alpha: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        candidates: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.class_weight = class_weight
        self.candidates = candidates
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress


class NNKRegressor(Averaging):
    """Regression, with one output or several, by the rows that surround each query.

    A prediction is the mean of their targets under the weights of `nnk_neighbors`. Parameters and
    attributes are those of `NNKClassifier`, less `class_weight` and `classes_`.

    Examples
    --------
    >>> from nnklearn import NNKRegressor
    >>> NNKRegressor().fit([[0], [2], [3]], [0, 20, 30]).predict([[1]]).round(6).tolist()
    [10.0]
    """

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "local",
        alpha: float = 0.0,
        candidates: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.candidates = candidates
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress
