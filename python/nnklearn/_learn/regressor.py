"""The regressor that needs no options."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from nnklearn._data.rows import TableLike
from nnklearn._data.targets import checked_values
from nnklearn._estimators.base import atomic
from nnklearn._learn.auto import AutoNNK, Explained, Fitted
from nnklearn._learn.base import value_columns
from nnklearn._learn.views import Evidence
from nnklearn._util.checks import check_number
from nnklearn._util.types import Array, Floats


class AutoNNKRegressor(RegressorMixin, AutoNNK):
    """Predict values from a raw table or embeddings by NNK under learned metrics, with no tuning.

    A prediction is the weighted mean of the targets in the query's polytopes, plus a trend term:
    how much an additive fit changes between those rows and the query. The metric, kernel, ridge
    and the trend's share are chosen on rows held out from the metric and from the index. Rows that
    repeat are pooled.

    Parameters
    ----------
    random_state : int, RandomState or None, default=None
    device : {"cpu", "cuda"}, default="cpu"
        Where the rows are searched. The metrics are learned on the CPU.
    n_jobs : int or None, default=None
        Threads, as in `Index`.
    progress : bool, default=False
        Show progress bars.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each of your columns' share in the metrics. They sum to 1, unless no column varies.
    kind_ : {"table", "embedding", "both", "unlearned"}
        The kind of metric that scored better, as in `LearnedMetric`; "both" if neither clearly did.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from nnklearn import AutoNNKRegressor
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> model = AutoNNKRegressor(random_state=0).fit(X[:400], y[:400])
    >>> bool(model.score(X[400:], y[400:]) > 0.9)
    True
    >>> model.predict_interval(X[400:], coverage=0.9).shape
    (200, 2)
    """

    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[list[Array], Array, bool]:
        values = checked_values(y, n_rows)
        return [], value_columns(values), values.ndim == 1

    def _decoded(self, fitted: Fitted, targets: Array) -> Array:
        return targets[..., 0] if fitted.flat else targets

    def _explained(self, fitted: Fitted, evidence: list[Evidence]) -> Explained:
        votes, trend = (self._decoded(fitted, one) for one in fitted.model.values(evidence))
        return Explained(votes + trend, [], [{"votes": votes, "trend": trend}])

    @atomic
    def partial_fit(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Store more rows under the metric as fitted. The first call is a `fit`.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), default=None

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._add(X, y, sample_weight)
        return self

    def predict_interval(self, X: TableLike, *, coverage: float = 0.9) -> Floats:
        """Conformal intervals, wider where the neighbours disagree or are far away.

        If queries are drawn as the training rows were, about `coverage` of them, or more, have
        their value in their interval. That holds on average, not for each query. `partial_fit`
        leaves the quantile as it is, so the promise does not follow a change in the data.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
        coverage : float, default=0.9
            Between 0 and 1. If too few rows were held out to vouch for it, the ends are infinite.

        Returns
        -------
        ndarray of shape (n_queries, 2) or (n_queries, n_outputs, 2)
            The lower and upper ends.
        """
        coverage = check_number(coverage, "coverage", 0, 1, ends="()")
        fitted, answers = self._answers(X)
        model, parts = fitted.model, []
        ends = model.thresholds(coverage)[:, None] * [-1, 1]
        for one in answers:
            predictions, sizes = np.add(*model.values(one.roles)), model.error_sizes(one.roles)
            parts.append(predictions[..., None] + sizes[..., None] * ends)
        return np.concatenate(parts)[:, 0] if fitted.flat else np.concatenate(parts)
