"""The one predictor, and the methods that the classifiers and regressors share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from nnklearn._data.targets import checked_values
from nnklearn._estimators.base import Fitted, WeighingEstimator, atomic
from nnklearn._estimators.targets import Outputs, Targets, Values, joined
from nnklearn._nnk.setting import Setting
from nnklearn._search.index import RowsLike
from nnklearn._search.metrics import Metric
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.store import Store
from nnklearn._util.types import Array, Floats, Ints


class Weighted(Protocol):
    """Each query's neighbours, and their weights."""

    @property
    def indices(self) -> Ints: ...
    @property
    def weights(self) -> Floats: ...


# Finds and weights the neighbours of a piece of the queries at a time, under each setting.
Weigher: TypeAlias = Callable[
    [Searcher, Queries, Sequence[Setting]], Iterator[tuple[slice, Sequence[Weighted]]]
]


class Predictor(NamedTuple):
    searcher: Searcher
    weigher: Weigher
    setting: Setting
    targets: Targets

    def outputs(self, queries: Queries) -> Iterator[Outputs]:
        for _, (found,) in self.weigher(self.searcher, queries, [self.setting]):
            yield self.targets.combine(found.indices, found.weights)

    def predict(self, queries: Queries) -> Array:
        return np.concatenate([self.targets.decode(one) for one in self.outputs(queries)])

    def left_out(
        self, own_rows: Queries, settings: Sequence[Setting]
    ) -> Iterator[tuple[slice, list[tuple[Outputs, Weighted]]]]:
        """What refits without each row, or its group, would give under each setting."""
        exclusion = self.searcher.exclusion(own_rows)
        for piece, found in self.weigher(self.searcher, own_rows, settings):
            lacking = exclusion.of_queries(piece)
            yield piece, [(self.targets.combine(f.indices, f.weights, lacking), f) for f in found]


class PredictingEstimator(WeighingEstimator):
    """Configures a `Predictor`. Subclasses give the weigher and the kind of targets."""

    def _weigher(self) -> Weigher:
        raise NotImplementedError

    def _targets(self, y: ArrayLike, n_rows: int) -> Targets:
        raise NotImplementedError

    def _as_set(self, targets: Targets) -> Targets:
        """The targets under the present parameters."""
        return targets

    def _prepare(self, X: RowsLike, y: ArrayLike) -> tuple[Store, Targets]:
        stored = self._store(X)
        return stored, self._as_set(self._targets(y, stored.searcher.rows.shape[0]))

    def _predictor(self, fitted: Fitted | None = None) -> Predictor:
        fitted = fitted or self._fitted
        assert fitted.targets is not None
        searcher, setting = self._ready(fitted)
        return Predictor(searcher, self._weigher(), setting, self._as_set(fitted.targets))

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike) -> Self:
        """Index the rows, and store their targets.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            A suitable array is borrowed, as by `Index`, and must not be changed afterwards.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)

        Returns
        -------
        self
        """
        self._fitted = self._measured(*self._prepare(X, y))
        return self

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
        queries = self._queries(X)
        return self._predictor().predict(queries)


class Classifier(ClassifierMixin, PredictingEstimator):
    @property
    def classes_(self) -> Any:
        """The sorted labels; with several outputs, a list of them for each."""
        return self._fitted.targets and self._fitted.targets.classes

    def predict_proba(self, X: RowsLike | None) -> Outputs:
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
        return joined(list(self._predictor().outputs(queries)))


class Regressor(RegressorMixin, PredictingEstimator):
    def _targets(self, y: ArrayLike, n_rows: int) -> Targets:
        return Values(checked_values(y, n_rows))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def predictor_over(estimator: PredictingEstimator, X: RowsLike, y: ArrayLike) -> Predictor:
    """For a spare estimator. A global σ is left for the search of the rows themselves to give."""
    return estimator._predictor(Fitted(*estimator._prepare(X, y)))  # noqa: SLF001


def index_metric(estimator: PredictingEstimator) -> Metric | None:
    """The metric of the index that a spare estimator would build."""
    return estimator._index_metric()  # noqa: SLF001
