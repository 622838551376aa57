"""The one predictor, and the methods that the classifiers and regressors share."""

# ruff: noqa: SLF001  # The functions at the end are the way in for the layers above.

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from nnklearn import _core
from nnklearn._data.columns import Names, column_names
from nnklearn._data.forgetting import joined_labels, places_to_forget
from nnklearn._data.frames import row_labels
from nnklearn._data.ids import IdsLike
from nnklearn._data.rows import Table
from nnklearn._data.targets import checked_values, checked_weights
from nnklearn._estimators.base import Fitted, WeighingEstimator, atomic
from nnklearn._estimators.targets import Targets, Values, label_targets
from nnklearn._estimators.votes import Outputs, Probabilities, joined, probabilities
from nnklearn._nnk.copies import Pooled
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.stored import Stored
from nnklearn._search.index import Index, RowsLike
from nnklearn._search.metrics import Metric
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Exclusion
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


def add_up_votes(
    found: Weighted, targets: Targets, left_out: Exclusion | None = None, threads: int = 1
) -> Outputs:
    """Combine the targets of each query's neighbours. Copies of a neighbour share its weight.

    `left_out` names the rows that a refit for each query would lack.
    """
    outputs = targets.combine(found.indices, found.weights, left_out, threads)
    if not isinstance(found, Pooled) or found.shares is None:
        return outputs
    pooled = targets.pool(found.shares, left_out and left_out.of_queries(found.crowded))
    order = np.arange(len(found.indices))
    order[found.crowded] = len(order) + np.arange(len(found.crowded))
    return joined([outputs, pooled], order)


class Predictor(NamedTuple):
    searcher: Searcher
    weigher: Weigher
    setting: Setting
    targets: Targets

    def combine(self, found: Weighted, left_out: Exclusion | None = None) -> Outputs:
        return add_up_votes(found, self.targets, left_out, self.searcher.threads)

    def outputs(self, queries: Queries) -> Iterator[Outputs]:
        for _, (found,) in self.weigher(self.searcher, queries, [self.setting]):
            yield self.combine(found)

    def predict(self, queries: Queries) -> Array:
        return np.concatenate([self.targets.decode(one) for one in self.outputs(queries)])

    def left_out(
        self, own_rows: Queries, settings: Sequence[Setting]
    ) -> Iterator[tuple[slice, list[tuple[Outputs, Weighted]]]]:
        """What refits without each row, or its group, would give under each setting."""
        exclusion = self.searcher.exclusion(own_rows)
        for piece, found in self.weigher(self.searcher, own_rows, settings):
            lacking = exclusion.of_queries(piece)
            yield piece, [(self.combine(one, lacking), one) for one in found]


def without_weightless(stored: Stored, targets: Targets, first: int = 0) -> tuple[Stored, Targets]:
    """Leave out the rows of weight 0, of which there are none before `first`."""
    weights = targets.row_weights
    if weights is None or weights[first:].all():
        return stored, targets
    places = first + np.flatnonzero(weights[first:] == 0)
    return stored.without(places), targets.without(places)


class PredictingEstimator(WeighingEstimator):
    """Configures a `Predictor`. Subclasses give the weigher and the kind of targets."""

    _row_labels: Array | None = None  # By row number, unless every row goes by its number.
    _target_columns: Names = None  # If y came in a frame.

    def _fit_input(self, X: RowsLike) -> Index | Table:
        table, self._row_labels = super()._fit_input(X), None
        self._label_rows(X, 0, table.shape[0])
        return table

    def _label_rows(self, X: RowsLike, first: int, count: int) -> None:
        """Keep a frame's index labels, for the rows whose numbers start at `first`."""
        labels, numbers = row_labels(X), first + np.arange(count)
        if self._row_labels is not None or not (labels is None or np.array_equal(labels, numbers)):
            self._row_labels = joined_labels(self._row_labels, np.arange(first), labels, numbers)

    def _weigher(self, fitted: Fitted) -> Weigher:
        raise NotImplementedError

    def _targets(self, y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Targets:
        raise NotImplementedError

    def _as_set(self, targets: Targets) -> Targets:
        """The targets under the present parameters."""
        return targets

    def _given(self, stored: Stored, y: ArrayLike, sample_weight: ArrayLike | None) -> Targets:
        """For every row, whatever its weight."""
        n_rows = stored.searcher.rows.shape[0]
        self._target_columns = column_names(y)
        return self._targets(y, n_rows, checked_weights(sample_weight, n_rows))

    def _prepared(self, stored: Stored, targets: Targets) -> tuple[Stored, Targets]:
        stored, targets = without_weightless(stored, targets)
        return stored, self._as_set(targets)

    def _predictor(self, fitted: Fitted | None = None) -> Predictor:
        fitted = fitted or self._fitted
        assert fitted.targets is not None
        searcher, setting = self._ready(fitted)
        return Predictor(searcher, self._weigher(fitted), setting, self._as_set(fitted.targets))

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the rows, and store their targets.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The rows are copied, unless they come in an `Index` or a read-only memory map.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), default=None
            Multiplies each row's vote. Weight 0 leaves the row out.

        Returns
        -------
        self
        """
        stored = self._store(X)
        self._fitted = self._measured(
            *self._prepared(stored, self._given(stored, y, sample_weight))
        )
        return self

    @atomic
    def forget(
        self, rows: IdsLike | None = None, *, numbers: IdsLike | None = None, labels: Any = None
    ) -> Self:
        """Drop training rows, as a refit without them would. The rest keep their numbers.

        Parameters
        ----------
        rows : int, array-like of int, or boolean mask over the row numbers, default=None
            Refused where they could be either numbers or labels, and the two differ.
        numbers : likewise, default=None
            In place of `rows`: as `explain` and `kneighbors` give them.
        labels : a label or a list of them, default=None
            In place of `rows`: as in a pandas frame's index, or an `Index`'s ids. Every row with
            such a label goes.

        Returns
        -------
        self
        """
        self._queries(None)
        stored, targets = self._fitted.store, self._fitted.targets
        assert targets is not None
        present, known = stored.numbers(), self._row_labels
        given = stored.ids() if known is None else known[present], rows, numbers, labels
        places = places_to_forget(present, stored.searcher.n_numbers, *given)
        if known is not None:
            self._row_labels = known.copy()
            self._row_labels[present[places]] = np.zeros((), known.dtype)
        if len(places) == stored.searcher.rows.shape[0]:
            raise ValueError("Forgetting every row would leave nothing to predict from.")
        self._fitted = self._measured(stored.without(places), self._as_set(targets.without(places)))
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


class Classifier(PredictingEstimator, ClassifierMixin, BaseEstimator):
    def _targets(self, y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Targets:
        return label_targets(y, n_rows, row_weights)

    @property
    def classes_(self) -> Any:
        """The sorted labels; with several outputs, a list of them for each."""
        return self._fitted.targets and self._fitted.targets.classes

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
        queries, predictor, classes = self._queries(X), self._predictor(), self.classes_
        columns = sum(map(len, classes)) if isinstance(classes, list) else len(classes)
        _core.require_memory(8 * predictor.searcher.n_queries(queries) * columns)
        return probabilities(joined(list(predictor.outputs(queries))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


class Regressor(PredictingEstimator, RegressorMixin, BaseEstimator):
    def _targets(self, y: ArrayLike, n_rows: int, row_weights: Floats | None) -> Targets:
        return Values(checked_values(y, n_rows), row_weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def predictor_over(
    estimator: PredictingEstimator,
    X: RowsLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> tuple[Predictor, Table, Targets]:
    """For an unfitted estimator, with the rows and targets as given, those of weight 0 too.

    A global σ is left for the search of the rows themselves to give.
    """
    stored = estimator._store(X)
    targets = estimator._given(stored, y, sample_weight)
    predictor = estimator._predictor(Fitted(*estimator._prepared(stored, targets)))
    return predictor, stored.searcher.rows, targets


def index_metric(estimator: PredictingEstimator) -> Metric | None:
    """The metric of the index that an estimator that is not fitted would build."""
    return estimator._index_metric()
