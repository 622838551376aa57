"""The regressor that needs no options."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from nnklearn._data.rows import TableLike
from nnklearn._estimators.base import atomic
from nnklearn._learn.auto.estimator import AutoNNK
from nnklearn._util.checks import check_number
from nnklearn._util.types import Floats


class AutoNNKRegressor(RegressorMixin, AutoNNK):
    """Predict values from a raw table or embeddings by NNK under a learned metric, with no tuning.

    A prediction is the targets of the rows around the query, each adjusted for how its columns
    differ from the query's. How far the rows and the columns count is set on held-out rows.

    Parameters
    ----------
    columns : dict, default=None
        Overrides how columns are read, as in `describe_columns`: {"zip": "category"}.
    recall : float, default=1.0
        The mean share of the nearest rows to find for a query. Less is faster; see `Index.search`.
    random_state : int, RandomState or None, default=None
    device : {"cpu", "cuda"}, default="cpu"
        Where the rows are searched. The model is learned on the CPU.
    n_jobs : int or None, default=None
        Threads, as in `Index`.
    progress : bool, default=False
        Show progress bars.

    Attributes
    ----------
    columns_ : Columns
        How each column was read, and why if it is not used.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each of your columns' share in the metric. They sum to 1, unless no column varies.
    kind_ : {"table", "embedding", "unlearned"}
        The kind of model that scored better, as in `LearnedMetric`.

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

    @atomic
    def partial_fit(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Store more rows under the model as fitted. The first call is a `fit`.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), default=None

        Returns
        -------
        self
        """
        self._add(X, y, sample_weight)
        return self

    def predict_interval(self, X: TableLike, *, coverage: float = 0.9) -> Floats:
        """Conformal intervals, wider where the neighbours disagree or are far away.

        If queries are drawn as the training rows were, about `coverage` of them, or more, have
        their value in their interval. That holds within each fifth of the predicted values, given
        750 rows to learn from.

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
        trained, answers = self._asked(X)
        model, parts = trained.model, []
        for answer in answers:
            half = trained.indexed.half_widths(model, answer, coverage)
            middle = model.outputs.best(model.totals(answer))
            parts.append(np.stack([middle - half, middle + half], axis=-1))
        return np.concatenate(parts)[:, 0] if trained.flat else np.concatenate(parts)
