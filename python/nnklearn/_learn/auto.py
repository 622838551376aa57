"""What the two Auto estimators share: fitting, adding and forgetting rows, and explaining."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from nnklearn._data.forgetting import places_to_forget
from nnklearn._data.ids import IdsLike
from nnklearn._data.rows import TableLike
from nnklearn._estimators.base import atomic
from nnklearn._estimators.nnk import Explanation
from nnklearn._learn.base import Learner, by_user_column, n_rows_of, weights_of
from nnklearn._learn.columns import Encoder, row_labels
from nnklearn._learn.explain import listed, merged
from nnklearn._learn.model import Answers, Model
from nnklearn._learn.pool import FORGOTTEN
from nnklearn._learn.ramps import Ramps
from nnklearn._learn.views import Evidence
from nnklearn._util.types import Array, Floats, Seed


class Fitted(NamedTuple):
    encoder: Encoder
    model: Model
    classes: list[Array]  # For each output; empty for values.
    declared: list[Array]  # Those that stay with no row.
    flat: bool  # Whether y had one axis.


class Explained(NamedTuple):
    """For a piece of the queries; the lists have an entry for each output."""

    predictions: Array
    probabilities: list[Floats]
    terms: list[dict[str, Floats]]


class AutoNNK(Learner):
    def __init__(
        self,
        *,
        random_state: Seed = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[list[Array], Array, bool]:
        """Each output's classes, the (rows, outputs) targets, and whether y had one axis."""
        raise NotImplementedError

    def _explained(self, fitted: Fitted, evidence: list[Evidence]) -> Explained:
        raise NotImplementedError

    def _decoded(self, fitted: Fitted, targets: Array) -> Array:
        """From targets whose last axis is the outputs."""
        raise NotImplementedError

    def _with_classes(
        self, fitted: Fitted, classes: list[Array], targets: Array
    ) -> tuple[Fitted, Array]:
        """The state and more targets, both under the classes of either."""
        return fitted, targets

    def _settled(self, fitted: Fitted) -> Fitted:
        """The state to keep, after a change of its rows."""
        return fitted

    def _check(self, fitted: Fitted) -> None:
        """Refuse parameters that do not suit the classes."""

    @property
    def _state(self) -> Fitted:
        return Fitted(*self._fitted)

    @atomic
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn metrics, index the rows under them, and calibrate on rows held out from both.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
            As `LearnedMetric` takes it. It is not kept.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), default=None
            Multiplies a row's vote, and its part in what is learned. Weight 0 equals leaving the
            row out.
        groups : array-like of shape (n_rows,), default=None
            Rows of one group are held out together, so that the choices, the probabilities and the
            coverage are those for a new group.

        Returns
        -------
        self
        """
        table = self._table(X, reset=True)
        classes, targets, flat = self._targets(y, n_rows_of(table))
        started = self._fitting(table, targets, classes, sample_weight, groups, self.device)
        with started as (encoder, fitting):
            model, importances = Model.fitted(fitting, self.n_jobs)
        model = replace(model, pool=replace(model.pool, labels=row_labels(X)))
        kinds = ["table" if isinstance(one, Ramps) else "embedding" for one in model.spaces]
        self.kind_ = "unlearned" if not fitting.learns else "both" if kinds[1:] else kinds[0]
        self.feature_importances_ = by_user_column(encoder, importances)
        fitted = Fitted(encoder, model, classes, [one[:0] for one in classes], flat)
        self._check(fitted)
        self._fitted = list(self._settled(fitted))
        return self

    def _add(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None) -> None:
        table = self._table(X, reset=False)
        fitted, n_rows = self._state, n_rows_of(table)
        classes, targets, _ = self._targets(y, n_rows)
        n_outputs = fitted.model.pool.targets.shape[1]
        if targets.shape[1] != n_outputs:
            raise ValueError(f"y has {targets.shape[1]} outputs, but had {n_outputs} at fit.")
        codes, weights = fitted.encoder.codes(table), weights_of(sample_weight, n_rows, some=False)
        fitted, targets = self._with_classes(fitted, classes, targets)
        fitted = fitted._replace(
            model=fitted.model.extended(codes, targets, weights, row_labels(X))
        )
        self._fitted = list(fitted if weights.all() else self._settled(fitted))

    @atomic
    def forget(
        self, rows: IdsLike | None = None, *, numbers: IdsLike | None = None, labels: object = None
    ) -> Self:
        """Remove training rows, as if they had never been stored.

        The metric, a table's additive trend and the calibration stay as they were fitted, and so
        keep what they learned from those rows. Only `fit` removes that too.

        Parameters
        ----------
        rows : int, array-like of int, or boolean mask over the row numbers
            As in `explain(...).indices`. The other rows keep theirs.
        numbers, labels : array-like
            In place of `rows`, where a frame's integer labels are not its positions.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        fitted = self._state
        points = fitted.model.pool.points
        present = np.flatnonzero(points != FORGOTTEN)
        known = None if fitted.model.pool.labels is None else fitted.model.pool.labels[present]
        numbers = present[places_to_forget(present, len(points), known, rows, numbers, labels)]
        if len(numbers):
            self._fitted = list(self._settled(fitted._replace(model=fitted.model.without(numbers))))
        return self

    def _answers(self, X: TableLike) -> tuple[Fitted, Iterator[Answers]]:
        table, fitted = self._table(X, reset=False), self._state
        return fitted, fitted.model.answers(fitted.encoder.codes(table), self.n_jobs, self.progress)

    def predict(self, X: TableLike) -> Array:
        """Predict for each query.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        fitted, answers = self._answers(X)
        return np.concatenate([self._explained(fitted, one.roles).predictions for one in answers])

    def explain(self, X: TableLike) -> Explanation:
        """Predict, and return the training rows and the terms behind each prediction.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        Explanation
            Its `weights` include the sample weights, and sum to 1. They, the `distances` and the
            `residual` are means over the metrics. A regressor's `terms` sum to the prediction:
            "votes" is `weights` times `labels`, and "trend" the rest. A classifier's sum to logits
            whose softmax is the `probabilities`.
        """
        fitted, answers = self._answers(X)
        model, pool = fitted.model, fitted.model.pool
        parts = [(merged(model, one), self._explained(fitted, one.roles)) for one in answers]
        rows, (predictions, probabilities, terms) = (
            listed(model, (one for one, _ in parts)),
            zip(*(one for _, one in parts), strict=True),
        )
        terms_of = [
            {name: np.concatenate([piece[name] for piece in output]) for name in output[0]}
            for output in zip(*terms, strict=True)
        ]
        by_output = [np.concatenate(output) for output in zip(*probabilities, strict=True)]
        one_entry = fitted.flat or not pool.classifies
        return Explanation(
            **rows._asdict(),
            predictions=np.concatenate(predictions),
            probabilities=(by_output[0] if one_entry else by_output) if by_output else None,
            labels=self._decoded(fitted, pool.targets[rows.indices]),
            row_labels=rows.indices if pool.labels is None else pool.labels[rows.indices],
            terms=terms_of[0] if one_entry else terms_of,
        )
