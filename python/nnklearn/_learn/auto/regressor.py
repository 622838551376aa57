"""The regressor that needs no options."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from nnklearn._data.rows import Table, TableLike
from nnklearn._data.targets import checked_values
from nnklearn._estimators.base import atomic
from nnklearn._learn.auto.estimator import AutoNNK
from nnklearn._learn.coverage.bounds import clipped
from nnklearn._learn.coverage.spread import Forecast
from nnklearn._learn.trained import Trained
from nnklearn._util.checks import check_number
from nnklearn._util.types import Floats

_FEWEST_BOUNDED = 10  # Fewer rows may well lie within a bound by chance, so the limits ignore it.


def _around(trained: Trained, forecast: Forecast, offsets: Floats) -> Floats:
    """Return the predictions plus each of the standardised `offsets`, along a last axis."""
    model, few = trained.model, len(trained.rows.targets) < _FEWEST_BOUNDED
    ends = trained.best(forecast.totals) + offsets * model.outputs.scale
    ends = ends if few else clipped(ends, model.limits.bounds(trained.bounds))
    return np.moveaxis(trained.decoded(ends), 0, -1)


class AutoNNKRegressor(RegressorMixin, AutoNNK):
    """Predict values from a raw table or embeddings by NNK under a learned metric, with no tuning.

    A prediction is the weighted mean of the targets of the rows around the query, each adjusted for
    how its columns differ from the query's. How much the rows and the columns count is fitted on
    held-out rows.

    A target that is never negative gets no negative answer, and one from 0 to 1 gets none above 1.

    Parameters
    ----------
    columns : dict, default=None
        The kind of each column that should not be guessed, such as {"zip": "category"}. See
        `describe_columns` for the kinds.
    recall : float, default=1.0
        The share of its true nearest rows that a query must find, on average. At 1 the search is
        exact, and below 1 it is faster. See `Index.search`.
    random_state : int, RandomState or None, default=None
        The seed of the folds and of the learning.
    device : {"cpu", "cuda"}, default="cpu"
        Where the rows are searched. The model is learned on the CPU.
    n_jobs : int or None, default=None
        The number of threads. None uses all the cores. The result does not depend on it.
    progress : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    columns_ : Columns
        How each column was read, and why if it is not used.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The share that each of your columns has in the learned distance. The shares sum to 1, unless
        no column varies.
    kind_ : {"table", "embedding", "unlearned"}
        The kind of model that did better on held-out rows. See `LearnedMetric`.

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
        """Add training rows, which vote at once, without learning the model again.

        On a model that is not fitted yet, this is `fit`.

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
        """Predict for each query an interval that is likely to hold its true value.

        The width comes from the errors on held-out rows, which is conformal prediction. It is
        larger where the neighbours disagree or are far away.

        If queries are drawn as the training rows were, about `coverage` of them, or more, have
        their value in their interval. That holds within each fifth of the predicted values, given
        750 rows to learn from. A query from after the training dates gets the limits that held when
        `fit` predicted its own later rows from earlier ones, and they grow with the time ahead.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
        coverage : float, default=0.9
            The share of queries whose interval should hold their value, between 0 and 1. If too few
            rows were held out to vouch for it, the ends are infinite, or are the target's bounds.

        Returns
        -------
        ndarray of shape (n_queries, 2) or (n_queries, n_outputs, 2)
            The lower and upper ends.
        """
        coverage = check_number(coverage, "coverage", 0, 1, ends="()")
        trained, codes, forecast = self._forecast(X)
        half = trained.model.limits.half_widths(forecast, codes, coverage)
        return _around(trained, forecast, np.stack([-half, half]))

    def predict_quantiles(self, X: TableLike, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """Predict quantiles of each query's value. They never cross.

        They hold under the same conditions as `predict_interval`. An interval is centred on the
        prediction, but quantiles follow the skew of the errors.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
        quantiles : array-like of shape (n_quantiles,), default=(0.05, 0.5, 0.95)
            The levels, each between 0 and 1, in any order. If too few rows were held out to vouch
            for a quantile, it is infinite, or is the target's bound.

        Returns
        -------
        ndarray of shape (n_queries, n_quantiles) or (n_queries, n_outputs, n_quantiles)
        """
        given = np.atleast_1d(np.asarray(quantiles, object))
        if given.ndim > 1 or not len(given):
            raise ValueError(f"quantiles must be a flat list of numbers, not {quantiles!r}.")
        levels = [check_number(level, "quantiles", 0, 1, ends="()") for level in given]
        trained, codes, forecast = self._forecast(X)
        offsets = [trained.model.limits.offsets(forecast, codes, level) for level in levels]
        return _around(trained, forecast, np.stack(offsets))

    def _forecast(self, X: TableLike) -> tuple[Trained, Table, Forecast]:
        trained, codes, answers = self._asked(X)
        return trained, codes, trained.indexed.forecast(trained.model, answers)

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination, R², averaged over the outputs.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            The true values, on any scale that `fit` takes.
        sample_weight : array-like of shape (n_queries,), default=None
            How much each query counts.

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        truth = checked_values(y, len(predicted))
        # In the target's own units, the squares could be too small or too large for a float.
        scale = self._fitted.model.outputs.scale
        if truth.size != predicted.size:
            raise ValueError(
                f"y has {truth[0].size} outputs, but the model was fitted on {len(scale)}."
            )
        return float(r2_score(truth / scale, predicted / scale, sample_weight=sample_weight))
