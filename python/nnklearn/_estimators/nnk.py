"""The NNK classifier and regressor."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from nnklearn._data.targets import checked_labels
from nnklearn._estimators.base import Fitted, NNKEstimator, atomic
from nnklearn._estimators.predictor import Classifier, PredictingEstimator, Regressor, Weigher
from nnklearn._estimators.targets import ClassWeight, Labels, Outputs, Targets, label_targets
from nnklearn._nnk.pipeline import all_polytopes, polytopes
from nnklearn._nnk.setting import Bandwidth, Kernel
from nnklearn._search.index import RowsLike, rows_of
from nnklearn._search.store import Store
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints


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

    predictions: Array
    probabilities: Outputs | None
    indices: Ints
    weights: Floats
    distances: Floats
    labels: Array
    size: Ints
    residual: Floats


class NNKPredictor(NNKEstimator, PredictingEstimator):
    def _weigher(self) -> Weigher:
        return polytopes

    def _prepare(self, X: RowsLike, y: ArrayLike) -> tuple[Store, Targets]:
        stored, targets = super()._prepare(X, y)
        self._warn_of_conflicts(stored, targets)
        return stored, targets

    def _warn_of_conflicts(self, stored: Store, targets: Targets) -> None:
        k = self._setting().n_neighbors
        if stored.searcher.rows.shape[0] <= k:
            return
        first = stored.searcher.first_copies(fetch=False)
        crowded = np.flatnonzero(np.bincount(first)[first] > k)
        differ = np.nonzero(targets.at(crowded) != targets.at(first[crowded]))[0]
        if len(differ):
            row = first[crowded[differ[0]]]
            warnings.warn(
                f"Row {row} occurs {np.sum(first == row)} times with differing targets, and only "
                f"the first n_neighbors={k} of them can vote. Raise n_neighbors or merge the rows.",
                stacklevel=5,
            )

    def explain(self, X: RowsLike | None) -> Explanation:
        """Predict, and give the training rows and weights behind each prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        Explanation
        """
        queries = self._queries(X)
        searcher, _, setting, targets = self._predictor()
        found = all_polytopes(searcher, queries, setting)
        outputs = targets.combine(found.indices, found.weights)
        order = np.argsort(-found.weights, axis=1, kind="stable")
        indices = np.take_along_axis(found.indices, order, axis=1)
        return Explanation(
            predictions=targets.decode(outputs),
            probabilities=None if targets.classes is None else outputs,
            indices=indices,
            weights=np.take_along_axis(found.weights, order, axis=1),
            distances=np.take_along_axis(found.distances, order, axis=1),
            labels=targets.at(indices),
            size=found.size,
            residual=found.residual,
        )


class Growing(NNKPredictor):
    def _grown(self, X: RowsLike, y: ArrayLike) -> Fitted:
        """The state with these rows added, or with them alone."""
        if not hasattr(self, "_fitted"):
            return self._measured(*self._prepare(X, y))
        table, (stored, targets, _) = rows_of(self._queries(X).table, "X"), self._fitted
        assert targets is not None
        self._ready(self._fitted)
        targets = self._as_set(targets.extended(y, table.shape[0]))
        return self._measured(stored.extended(table), targets)


class Voting(Classifier, NNKPredictor):
    def _targets(self, y: ArrayLike, n_rows: int) -> Targets:
        return label_targets(y, n_rows, several=False)

    def _as_set(self, targets: Targets) -> Targets:
        assert isinstance(targets, Labels)
        return targets.weighted(self.class_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # One of scikit-learn's checks wants a heavy class to win 87% of the queries on pure noise.
        # No weight can elect a class that has no row in the polytope, and only this tag waives it.
        tags.classifier_tags.poor_score = True
        return tags


class NNKClassifier(Voting, Growing):
    """Classification by the few training rows that surround each query.

    A query's nearest rows get the θ ≥ 0 that minimises 1 − 2θᵀg + θᵀ(G + alpha·I)θ, as in
    `nnk_neighbors`. A class's probability is its rows' share of θ (Shekkizhar and Ortega,
    "Revisiting local neighborhood methods in machine learning", equations 2 and 3).

    Parameters
    ----------
    n_neighbors : int, default=50
        The most candidates a query gets. It needs no tuning: more are slower, and rarely worse.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        "cosine" suits embeddings, and "gaussian" both them and tables.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float, default=0.0
        The ridge. At 0 the labels are interpolated; noisy labels want about 1.
    class_weight : dict or "balanced", default=None
        Multiplies each class's votes. "balanced" divides them by the class's size.
    candidates : "approximate", faiss index or fitted searcher, default=None
        In place of the exact search.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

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
        class_weight: ClassWeight = None,
        candidates: object = None,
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

    @atomic
    def partial_fit(self, X: RowsLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add rows, with new labels or old. The result equals that of `fit` on all so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_added, n_columns)
        y : array-like of length n_added
        classes : array-like, default=None
            Never needed. If given, they get columns in `predict_proba` from now on.

        Returns
        -------
        self
        """
        fitted = self._grown(X, y)
        if classes is not None and isinstance(fitted.targets, Labels):
            more = fitted.targets.with_classes(checked_labels(classes))
            fitted = fitted._replace(targets=self._as_set(more))
        self._fitted = fitted
        return self


class NNKRegressor(Regressor, Growing):
    """Regression, with one output or several, by the rows that surround each query.

    A prediction is the mean of their targets under the weights of `nnk_neighbors` (Shekkizhar and
    Ortega, equation 2).

    Parameters
    ----------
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

    Attributes
    ----------
    index_, bandwidth_
        As in `NNKClassifier`.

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
        candidates: object = None,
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

    @atomic
    def partial_fit(self, X: RowsLike, y: ArrayLike) -> Self:
        """Add rows. The result equals that of `fit` on all the rows so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_added, n_columns)
        y : array-like of length n_added

        Returns
        -------
        self
        """
        self._fitted = self._grown(X, y)
        return self
