"""The NNK classifier and regressor."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels

from nnklearn._checks import check_number
from nnklearn._estimators.base import atomic
from nnklearn._estimators.predictor import NNKPredictor
from nnklearn._estimators.targets import (
    checked_labels,
    checked_values,
    encode,
    shares,
    tally,
    weighted_sum,
)
from nnklearn._rows import Floats, Ints, Table
from nnklearn._setting import Bandwidth, Kernel


class Voting(ClassifierMixin, NNKPredictor):
    """`_targets` holds each row's place in `classes_`."""

    # `class_weight` and its factors as last fitted, since checking a dict costs more than a query.
    _weighed: tuple[Any, Floats | None] = (None, None)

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
        self._weighed = copy(self.class_weight), self._class_factors()

    def _class_factors(self) -> Floats | None:
        """Each class's factor, if `class_weight` is a dict."""
        given = self.class_weight
        if given is None or (isinstance(given, str) and given == "balanced"):
            return None
        if not isinstance(given, dict):
            raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {given!r}.")
        for label, weight in given.items():
            check_number(weight, f"class_weight[{label!r}]")
        return compute_class_weight(given, classes=self.classes_, y=self.classes_)

    def _combine(
        self, indices: Ints, weights: Floats, groups: Ints | None, piece: slice | None
    ) -> Floats:
        votes = tally(self._targets[indices], weights, len(self.classes_))
        if self.class_weight is None:
            return shares(votes)
        fitted, factors = self._weighed
        if not isinstance(self.class_weight, dict) or self.class_weight != fitted:
            factors = self._class_factors()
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
