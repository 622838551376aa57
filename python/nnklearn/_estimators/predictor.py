"""From polytopes to predictions and explanations, whatever the kind of target."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnklearn import _core
from nnklearn._checks import thread_count
from nnklearn._estimators.base import NNKEstimator, atomic
from nnklearn._index import rows_of
from nnklearn._pipeline import all_polytopes, each_piece
from nnklearn._records import record
from nnklearn._rows import Floats, Ints, RemoteRows, check_values, stack
from nnklearn._setting import Setting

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
