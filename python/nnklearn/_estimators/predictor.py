"""The one predictor, which has a searcher, a weigher and targets, and the estimator around it."""

# ruff: noqa: SLF001  # The functions at the end are the way in for the layers above.

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from nnklearn import _core
from nnklearn._data.columns import Names, column_names
from nnklearn._data.frames import row_labels
from nnklearn._data.ids import IdsLike
from nnklearn._data.rows import Table
from nnklearn._data.targets import checked_values, checked_weights
from nnklearn._estimators.base import Estimator, atomic
from nnklearn._estimators.fitted import Fitted
from nnklearn._estimators.ledger import Ledger
from nnklearn._estimators.targets import Targets, Values, classes_of, label_targets
from nnklearn._estimators.votes import Outputs, Probabilities, joined, probabilities
from nnklearn._nnk.copies import Pooled
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.stored import Stored
from nnklearn._search.index import RowsLike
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


# A weigher finds and weights the neighbours of a piece of the queries at a time. It does so under
# several settings at once, which share one search.
Weigher: TypeAlias = Callable[
    [Searcher, Queries, Sequence[Setting]], Iterator[tuple[slice, Sequence[Weighted]]]
]


class Weighting(Protocol):
    """An estimator's checked parameters for weighting neighbours: by NNK, or as plain kNN does."""

    @property
    def setting(self) -> Setting: ...

    def weigher(self, fitted: Fitted) -> Weigher:
        """Return the weigher of these rows."""

    def inspect(self, fitted: Fitted) -> None:
        """Warn, during `fit`, if these rows suit this weighting badly."""


def _copies_by_target(found: Pooled, targets: Targets) -> Ints:
    """Return the candidates, with those of equal weight put in the order of their targets.

    The copies of a row have equal weights and stand in the table's order. Adding their votes in
    that order would let it change the rounding, and so the winner of an even vote.
    """
    # A crowded query votes through its pools instead, so its candidates need no order.
    indices, queries = found.indices.copy(), np.setdiff1d(found.with_copies, found.crowded)
    weights = found.weights[queries]
    by_weight = np.argsort(weights, axis=1, kind="stable")
    ascending = np.take_along_axis(weights, by_weight, axis=1)
    follows_equal = np.zeros(weights.shape, bool)
    follows_equal[:, 1:] = (ascending[:, 1:] == ascending[:, :-1]) & (ascending[:, 1:] > 0)
    # The runs of equal weights of all the queries are sorted at once, end to end.
    in_run = follows_equal | np.roll(follows_equal, -1, axis=1)
    cells = queries[np.nonzero(in_run)[0]], by_weight[in_run]
    if len(rows := indices[cells]):
        runs = np.cumsum(~follows_equal[in_run])
        indices[cells] = rows[np.lexsort([*targets.sort_keys(rows), runs])]
    return indices


def add_up_votes(
    found: Weighted, targets: Targets, left_out: Exclusion | None = None, threads: int = 1
) -> Outputs:
    """Combine the targets of each query's neighbours. Copies of a neighbour share its weight.

    `left_out` names the rows that a refit for each query would lack.
    """
    if not isinstance(found, Pooled) or not len(found.with_copies):
        return targets.combine(found.indices, found.weights, left_out, threads)
    outputs = targets.combine(_copies_by_target(found, targets), found.weights, left_out, threads)
    if found.shares is None:
        return outputs
    pooled = targets.pool(found.shares, left_out and left_out.of_queries(found.crowded))
    order = np.arange(len(found.indices))
    order[found.crowded] = len(order) + np.arange(len(found.crowded))
    return joined([outputs, pooled], order)


class Predictor(NamedTuple):
    """The searcher finds a query's neighbours, the weigher weights them, and the targets vote."""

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
        return np.concatenate([self.targets.decode(piece) for piece in self.outputs(queries)])

    def probabilities(self, queries: Queries) -> Probabilities:
        classes = classes_of(self.targets)
        n_classes = sum(map(len, classes)) if isinstance(classes, list) else len(classes)
        _core.require_memory(8 * self.searcher.n_queries(queries) * n_classes)
        return probabilities(joined(list(self.outputs(queries))))

    def left_out(
        self, own_rows: Queries, settings: Sequence[Setting]
    ) -> Iterator[tuple[slice, list[tuple[Outputs, Weighted]]]]:
        """Yield what refits without each row, or its group, would give under each setting."""
        exclusion = self.searcher.exclusion(own_rows)
        for piece, by_setting in self.weigher(self.searcher, own_rows, settings):
            lacking = exclusion.of_queries(piece)
            yield piece, [(self.combine(found, lacking), found) for found in by_setting]


class PredictingEstimator(Estimator):
    """Keeps rows with their targets, and makes a `Predictor` of them for each call.

    The searcher comes from the estimator's family, `NNKEstimator` or `Neighborhood`, which must be
    an earlier base. The weigher comes from `_weighting`. The targets are labels for an estimator
    with scikit-learn's `ClassifierMixin`, and otherwise values.
    """

    _SAVED: ClassVar[dict[str, str]] = {"target_names": "_target_columns"}

    _fitted: Fitted
    _target_columns: Names = None  # The names of y's columns, if it came in a frame.

    def _index_metric(self) -> Metric | None:
        """Return the metric of the index that a fit would build, or None if it would build none."""
        raise NotImplementedError

    def _store(self, X: RowsLike) -> Stored:
        """Check the parameters and the user's rows, and prepare the rows to be searched."""
        raise NotImplementedError

    def _searcher(self, stored: Stored) -> Searcher:
        """Return the rows' searcher under the present parameters."""
        raise NotImplementedError

    def _weighting(self) -> Weighting | None:
        """Return None if the estimator has no `n_neighbors`, and so predicts in its own way."""
        return None

    def _class_weighted(self, targets: Targets) -> Targets:
        """Return the targets under the present `class_weight`, if the estimator has one."""
        return targets

    @property
    def bandwidth_(self) -> float | None:
        """The kernel's width σ as `fit` measured it, or None unless `bandwidth` was "global"."""
        return self._fitted.bandwidth

    def _checked_targets(
        self, y: ArrayLike, sample_weight: ArrayLike | None, n_rows: int
    ) -> Targets:
        self._target_columns, weights = column_names(y), checked_weights(sample_weight, n_rows)
        if isinstance(self, ClassifierMixin):
            return label_targets(y, n_rows, weights)
        return Values(checked_values(y, n_rows), weights)

    def _given(self, X: RowsLike, stored: Stored, targets: Targets) -> Fitted:
        """Return the state of all the rows of `X`, including those of weight 0."""
        n_rows, n_numbers = stored.searcher.rows.shape[0], stored.searcher.n_numbers
        if n_rows < n_numbers:  # X is an index from which rows were removed.
            return Fitted(stored, targets, Ledger.of_numbers(stored.numbers(), n_numbers))
        return Fitted(stored, targets, Ledger.of(0).extended(n_rows, row_labels(X)))

    def _read(self, X: RowsLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Fitted:
        """Check the arguments of a first fit, and return the state of all their rows."""
        stored = self._store(X)
        targets = self._checked_targets(y, sample_weight, stored.searcher.rows.shape[0])
        return self._given(X, stored, targets)

    def _voting_rows(self, given: Fitted) -> Fitted:
        """Return the state without the rows of weight 0, once the weighting has seen it."""
        fitted = given.without_zero_weights()
        if weighting := self._weighting():
            weighting.inspect(fitted)
        return fitted

    def _completed(self, fitted: Fitted) -> Fitted:
        """Add what depends on all the rows, and so changes with them: class weights, and σ."""
        assert fitted.targets is not None
        if (targets := self._class_weighted(fitted.targets)) is not fitted.targets:
            fitted = replace(fitted, targets=targets)
        weighting = self._weighting()
        if weighting is None or not weighting.setting.needs_global_bandwidth:
            return fitted
        return fitted.measured(self._searcher(fitted.store), weighting.setting, self.progress)

    def _predictor(self, fitted: Fitted | None = None) -> Predictor:
        fitted, weighting = fitted or self._fitted, self._weighting()
        assert fitted.targets is not None
        assert weighting is not None
        weigher, setting = weighting.weigher(fitted), fitted.with_bandwidth(weighting.setting)
        targets = self._class_weighted(fitted.targets)
        return Predictor(self._searcher(fitted.store), weigher, setting, targets)

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the training rows and their targets, and prepare the rows to be searched.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows. They are copied, unless they come in an `Index` or a read-only memory
            map.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The label or target value of each row.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's vote is multiplied by its weight. A row of weight 0 is left out altogether.

        Returns
        -------
        self
        """
        self._fitted = self._completed(self._voting_rows(self._read(X, y, sample_weight)))
        return self

    @atomic
    def forget(
        self, rows: IdsLike | None = None, *, numbers: IdsLike | None = None, labels: object = None
    ) -> Self:
        """Remove training rows, so that the model predicts as if it had been fitted without them.

        Rows are numbered from 0 in the order in which they were added, and the rows that remain
        keep their numbers. Settings that `fit` chose by leave-one-out are not chosen again. Pass
        exactly one of the three arguments.

        Parameters
        ----------
        rows : int, array-like of int, or boolean mask over the row numbers, default=None
            The rows to remove, by their numbers or their labels. If the values could be either and
            the two readings differ, an error asks you to use `numbers` or `labels` instead.
        numbers : int, array-like of int, or boolean mask over the row numbers, default=None
            The rows to remove, by the numbers that `explain` and `kneighbors` return.
        labels : a label or a list of them, default=None
            The rows to remove, by their labels in the index of the pandas frame that they came in,
            or by their ids in an `Index`. Every row that has one of these labels is removed.

        Returns
        -------
        self
        """
        self._queries(None)  # This refuses an estimator that is not fitted.
        fitted, ledger = self._fitted, self._fitted.ledger
        assert ledger is not None
        if ledger.labels is None and (ids := fitted.store.ids()) is not None:
            ledger = replace(ledger, labels=ids)  # An index keeps its rows' ids itself.
        places = ledger.places_to_forget(rows, numbers, labels)
        if len(places) == ledger.n_rows:
            raise ValueError("Forgetting every row would leave nothing to predict from.")
        self._fitted = self._completed(fitted.without(places))
        return self

    def predict(self, X: RowsLike | None) -> Array:
        """Predict the target of each query from its neighbours.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        queries = self._queries(X)
        return self._predictor().predict(queries)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = True
        return tags


def predictor_over(
    estimator: PredictingEstimator,
    X: RowsLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> tuple[Predictor, Table, Targets]:
    """Return the predictor that fitting `estimator` would give, and the checked rows and targets.

    Those still have the rows of weight 0, which the predictor lacks. A global σ is not measured,
    since the caller's search of the rows among themselves can give it at no cost.
    """
    given = estimator._read(X, y, sample_weight)
    assert given.targets is not None
    predictor = estimator._predictor(estimator._voting_rows(given))
    return predictor, given.store.searcher.rows, given.targets


def index_metric(estimator: PredictingEstimator) -> Metric | None:
    """Return the metric of the index that fitting `estimator` would build, if any."""
    return estimator._index_metric()
