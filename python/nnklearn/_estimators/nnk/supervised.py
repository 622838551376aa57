"""The NNK classifier and regressor."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from nnklearn import _core
from nnklearn._data.columns import column_names, column_order
from nnklearn._data.frames import row_labels
from nnklearn._data.targets import checked_weights
from nnklearn._estimators.base import atomic
from nnklearn._estimators.fitted import Fitted
from nnklearn._estimators.kernel_search import NNKEstimator, check_same_metric
from nnklearn._estimators.predictor import PredictingEstimator, Weigher
from nnklearn._estimators.targets import (
    Classes,
    ClassWeight,
    LabelColumns,
    Labels,
    Targets,
    classes_of,
)
from nnklearn._estimators.votes import Probabilities, joined, probabilities
from nnklearn._nnk.copies import widened
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike, rows_of
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints


@record
class Explanation:
    """Predictions with the training rows behind them, heaviest first.

    Attributes
    ----------
    predictions : ndarray of shape (m,) or (m, n_outputs)
    probabilities : ndarray of shape (m, n_classes), or None for a regressor
        With several outputs, a list of them.
    indices, weights, distances : ndarray of shape (m, k)
        Only the first `size[i]` rows of query i have any weight. The weights are NNK's, before
        any `sample_weight` or `class_weight`; the Auto estimators' include `sample_weight`.
        k exceeds `n_neighbors` where more identical rows than that vote.
    labels : ndarray of shape (m, k) or (m, k, n_outputs)
        Those rows' labels or target values.
    size : ndarray of shape (m,)
    residual : ndarray of shape (m,)
        How poorly the rows explain the query, from 0 to 1.
    row_labels : ndarray of the shape of `indices`, or None
        From the Auto estimators: the rows' labels in the index of the pandas frame that they came
        in, or else their numbers.
    terms : dict of ndarray, a list of them for several labels, or None
        From the Auto estimators: named parts that add up to the prediction or, for a classifier,
        to the scores whose softmax is `probabilities`.
    """

    predictions: Array
    probabilities: Probabilities | None
    indices: Ints
    weights: Floats
    distances: Floats
    labels: Array
    size: Ints
    residual: Floats
    row_labels: Array | None = None
    terms: dict[str, Floats] | list[dict[str, Floats]] | None = None


class NNKWeighting(NamedTuple):
    """The `Weighting` of the NNK estimators."""

    setting: Setting

    def weigher(self, fitted: Fitted) -> Weigher:
        check_same_metric(self.setting, fitted)
        return fitted.copies.polytopes

    def inspect(self, fitted: Fitted) -> None:
        """NNK suits any rows, since all the copies of a row vote."""


class NNKPredictor(NNKEstimator, PredictingEstimator):
    """Predicts from NNK weights, and can show the rows behind a prediction."""

    def _weighting(self) -> NNKWeighting:
        return NNKWeighting(self._setting())

    def _class_weighted(self, targets: Targets) -> Targets:
        return targets if targets.classes is None else targets.weighted(self.class_weight)

    def _extended(self, X: RowsLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Fitted:
        """Return the state with these rows added. Before any fit, they are its only rows."""
        if not hasattr(self, "_fitted"):
            stored = self._store(X)
            targets = self._checked_targets(y, sample_weight, stored.searcher.rows.shape[0])
            return self._completed(self._voting_rows(self._given(X, stored, targets)))
        table, old = rows_of(self._queries(X).table, "X"), self._fitted
        assert old.targets is not None
        assert old.ledger is not None
        check_same_metric(self._setting(), old)
        n_added = table.shape[0]
        weights = checked_weights(sample_weight, n_added, some=False)
        if order := column_order(column_names(y), self._target_columns, "y"):
            y = np.asarray(y)[:, order]
        targets = old.targets.extended(y, n_added, weights)
        ledger = old.ledger.extended(n_added, row_labels(X))
        fitted = Fitted(old.store.extended(table), targets, ledger)
        return self._completed(fitted.without_zero_weights(first=old.ledger.n_rows))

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
        queries, fitted = self._queries(X), self._fitted
        searcher, _, setting, targets = predictor = self._predictor(fitted)
        n_queries = searcher.n_queries(queries)
        _core.require_memory(64 * n_queries * min(setting.n_neighbors, searcher.rows.shape[0]))
        found = [piece for _, (piece,) in fitted.copies.polytopes(searcher, queries, [setting])]
        outputs, voters = joined(list(map(predictor.combine, found))), [f.voters() for f in found]
        width = max(rows.shape[1] for rows, _, _ in voters)
        _core.require_memory(64 * n_queries * width)
        indices, weights, distances = map(
            np.vstack, zip(*(widened(*arrays, width) for arrays in voters), strict=True)
        )
        order = np.argsort(-weights, axis=1, kind="stable")
        indices = np.take_along_axis(indices, order, axis=1)
        return Explanation(
            predictions=targets.decode(outputs),
            probabilities=None if targets.classes is None else probabilities(outputs),
            indices=searcher.numbered(indices),
            weights=np.take_along_axis(weights, order, axis=1),
            distances=np.take_along_axis(distances, order, axis=1),
            labels=targets.at(indices),
            size=np.count_nonzero(weights, axis=1),
            residual=np.concatenate([piece.polytopes.residual for piece in found]),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            # One of scikit-learn's checks wants a heavy class to win 87% of the queries on pure
            # noise. No weight can elect a class that has no row in the polytope, and only this tag
            # waives that check.
            tags.classifier_tags.poor_score = True
        return tags


class NNKClassifier(NNKPredictor, ClassifierMixin, BaseEstimator):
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
        Multiplies each class's votes. "balanced" divides them by the class's size. With
        several outputs, a dict may be given for each, in a list.
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray, or a list of them if y has several columns (as multi-label targets have)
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
        recall: float = 1.0,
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
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    @property
    def classes_(self) -> Classes:
        """The sorted labels; with several outputs, a list of them for each."""
        return classes_of(self._fitted.targets)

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

    @atomic
    def partial_fit(
        self,
        X: RowsLike,
        y: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add rows, with new labels or old. The result equals that of `fit` on all so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_added, n_columns)
        y : array-like of length n_added
        classes : array-like, default=None
            Never needed. If given, they get columns in `predict_proba` from now on. With several
            outputs, a list of them for each.
        sample_weight : array-like of shape (n_rows,), default=None
            Multiplies each row's vote. Weight 0 leaves the row out.

        Returns
        -------
        self
        """
        fitted = self._extended(X, y, sample_weight)
        if classes is not None and isinstance(targets := fitted.targets, Labels | LabelColumns):
            fitted = replace(fitted, targets=self._class_weighted(targets.declaring(classes)))
        self._fitted = fitted
        return self


class NNKRegressor(NNKPredictor, RegressorMixin, BaseEstimator):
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
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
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
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.candidates = candidates
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    @atomic
    def partial_fit(
        self, X: RowsLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result equals that of `fit` on all the rows so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_added, n_columns)
        y : array-like of length n_added
        sample_weight : array-like of shape (n_rows,), default=None
            Multiplies each row's vote. Weight 0 leaves the row out.

        Returns
        -------
        self
        """
        self._fitted = self._extended(X, y, sample_weight)
        return self
