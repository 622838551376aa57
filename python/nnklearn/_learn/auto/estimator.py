"""What the two Auto estimators share: fitting, predicting, and adding and forgetting rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import unique_labels

from nnklearn._data.frames import ColumnKinds, Schema, read, row_labels
from nnklearn._data.ids import IdsLike
from nnklearn._data.rows import Table, TableLike
from nnklearn._estimators.base import atomic
from nnklearn._learn.auto.explain import AutoExplanation, explained
from nnklearn._learn.base import Learner, encoded_labels, given_rows
from nnklearn._learn.coverage.bounds import UNBOUNDED
from nnklearn._learn.fitting import Fitting
from nnklearn._learn.model import Answer
from nnklearn._learn.rows import Rows, copied
from nnklearn._learn.trained import Trained, places_among
from nnklearn._learn.training import Training
from nnklearn._search.searcher import checked_recall
from nnklearn._util.checks import check_choice
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Seed


def with_used_classes(rows: Rows, classes: list[Array]) -> tuple[Rows, list[Array]]:
    """Drop the classes that have no row, and number the targets among the rest."""
    if not classes:
        return rows, classes
    used, targets = encoded_labels(rows.targets)
    return replace(rows, targets=targets), [
        known[at] for known, at in zip(classes, used, strict=True)
    ]


def _joined_classes(trained: Trained, classes: list[Array]) -> list[Array]:
    pairs = list(zip(trained.classes, classes, strict=True))
    for pair in pairs:
        unique_labels(*pair)  # This refuses strings among numbers.
    return [np.union1d(*pair) for pair in pairs]


class AutoNNK(Learner[Trained]):
    """The base of the two Auto estimators."""

    def __init__(
        self,
        *,
        columns: ColumnKinds = None,
        recall: float = 1.0,
        random_state: Seed = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.columns = columns
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    def _offsets(self, trained: Trained) -> Floats:
        """Return what the present parameters add to the logits."""
        return np.zeros(len(trained.model.prior))

    @atomic
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the columns' effects and a metric, index the rows, and calibrate on held-out rows.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
            The training rows. A frame may hold text, categories, dates, vectors and missing values.
            The model keeps a copy, which `explain` and `forget` need.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), default=None
            A weight multiplies the row's vote, and its part in what is learned. A weight of 0 is
            the same as leaving the row out.
        groups : array-like of shape (n_rows,), default=None
            Rows of one group are held out together, so that the choices, the probabilities and the
            coverage hold for a new group. Copies of a row are always held out together.

        Returns
        -------
        self
        """
        classifies = isinstance(self, ClassifierMixin)
        rows, classes, flat = given_rows(X, y, sample_weight, groups, classifies=classifies)
        schema = Schema.fitted(rows.table, rows.used, self.columns)
        codes = schema.codes(rows.table)
        trained = self._trained(schema, rows.stored(codes), rows, classes, flat, self._seed())
        # The rows are copied last, so that they are not in memory beside the fit's own arrays.
        rows = replace(rows, table=copied(schema, rows.table, codes, rows.used))
        self._offsets(trained)  # This refuses parameters that do not suit the classes.
        self._keep(replace(trained, rows=rows))
        return self

    def _trained(
        self,
        schema: Schema,
        codes: Table,
        rows: Rows,
        classes: list[Array],
        flat: bool,
        seed: int,
    ) -> Trained:
        check_choice(self.device, "device", ["cpu", "cuda"])
        checked_recall(self.recall)
        rng = np.random.default_rng(seed)
        with self._workers() as workers:

            def start() -> Fitting:
                training = Training.of(schema, codes, rows, classes, rng)
                return Fitting(training, rng, workers, device=self.device)

            return Trained.learned(start, schema, rows, classes, flat, seed, self.n_jobs)

    def _keep(self, trained: Trained) -> None:
        self._describe(trained.schema, trained.columns)
        self._fitted = trained

    def _with_classes(self, trained: Trained, classes: list[Array]) -> Trained:
        return trained.under(_joined_classes(trained, classes), self.device, self.n_jobs)

    def _more_rows(
        self, trained: Trained, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Rows, list[Array], Table]:
        """Check rows that come after the fit. Return them, their own classes and their codes."""
        classifies = isinstance(self, ClassifierMixin)
        more, classes, _ = given_rows(X, y, sample_weight, None, classifies=classifies, some=False)
        codes = trained.schema.codes(more.table, warn=True)
        if (given := more.targets.shape[1]) != (n_outputs := trained.rows.targets.shape[1]):
            raise ValueError(f"y has {given} outputs, but the model was fitted on {n_outputs}.")
        return more, classes, codes

    def _add(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None) -> None:
        """Fit on the first rows, and store later ones under the model as it was fitted."""
        if not self.__sklearn_is_fitted__():
            self.fit(X, y, sample_weight)
            return
        trained = self._fitted
        more, classes, codes = self._more_rows(trained, X, y, sample_weight)
        targets = more.targets
        if classes and len(targets):
            trained = self._with_classes(trained, classes)
            each = zip(trained.classes, classes, targets.T, strict=True)
            targets = np.column_stack([np.searchsorted(old, new)[y] for old, new, y in each])
        inputs = more.stored(trained.inputs(codes))
        kept = trained.to_store(more, codes)
        self._fitted = trained.extended(replace(more, table=kept, targets=targets), inputs)

    @atomic
    def calibrate(self, X: TableLike, y: ArrayLike) -> Self:
        """Set the limits of sets, intervals and quantiles from fresh rows, and learn nothing else.

        The coverage then holds for queries that are drawn as these rows were. The rows are not
        stored, and predictions stay as they are. The next fit replaces the limits, and so does a
        `forget` that refits.

        Rows from after the training dates set the limits of later queries, and the other rows set
        those of the other queries. Either kind of query keeps its old limits if it gets fewer than
        50 of the rows and less than half of them.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
            Rows that the model has not been given before. A few hundred set a 90% limit well.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            A class that the model does not know counts as missed.

        Returns
        -------
        self
        """
        trained = self._state()
        fresh, classes, codes = self._more_rows(trained, X, y, None)
        model, targets = trained.model, fresh.targets
        forecast = trained.indexed.forecast(model, self._answers(trained, codes))
        if classes:
            _joined_classes(trained, classes)  # This refuses labels of another type.
            each = zip(classes, trained.classes, targets.T, strict=True)
            targets = np.column_stack([places_among(own, known)[y] for own, known, y in each])
            forecast = forecast._replace(totals=forecast.totals + trained.absent)
        bounds = UNBOUNDED if classes else trained.bounds
        limits = model.limits.calibrated(model.outputs, forecast, codes, targets, bounds)
        self._fitted = replace(trained, model=replace(model, limits=limits))
        return self

    @atomic
    def forget(
        self,
        rows: IdsLike | None = None,
        *,
        numbers: IdsLike | None = None,
        labels: object = None,
        refit: bool = True,
    ) -> Self:
        """Remove training rows. The others keep their numbers.

        Parameters
        ----------
        rows : int, array-like of int, or boolean mask over the row numbers, default=None
            The rows to remove. Integers are refused if they could be either row numbers or the
            labels of a frame's index, and the two would mean different rows.
        numbers : int, array-like of int, or boolean mask, default=None
            Use this instead of `rows` to give row numbers, as `explain(...).indices` has them.
        labels : a label or a list of them, default=None
            Use this instead of `rows` to give labels of a pandas frame's index. Every row that has
            such a label is removed.
        refit : bool, default=True
            If True, the model becomes the one that `fit` would give on the remaining rows with the
            same seed, so it has no trace of the removed ones. If False, the call is quick. The rows
            then stop voting and are no longer stored, but their categories and all that was learned
            from them stay.

        Returns
        -------
        self
        """
        trained = self._state()
        places = trained.rows.ledger.places_to_forget(rows, numbers, labels)
        if refit and trained.values is None:
            raise ValueError(
                "This model does not hold its rows' own values, which a refit needs. Fit again "
                "without those rows, or pass refit=False."
            )
        if not refit:
            trained = trained.without(places)
            self._fitted = trained.under(trained.classes_in_use(), self.device, self.n_jobs)
            return self
        left, classes = with_used_classes(trained.rows.without(places), trained.classes)
        schema = Schema.fitted(left.table, columns=self.columns)
        seed = self._seed() if isinstance(self.random_state, Integral) else trained.seed
        new = self._trained(schema, schema.codes(left.table), left, classes, trained.flat, seed)
        if any(map(len, trained.declared)):
            new = self._with_classes(new, trained.declared)
        self._keep(replace(new, declared=trained.declared))
        return self

    def _answers(self, trained: Trained, codes: Table) -> Iterator[Answer]:
        options = checked_recall(self.recall), self.n_jobs, self.progress
        return trained.indexed.answers(trained.model, trained.inputs(codes), *options)

    def _asked(self, X: TableLike) -> tuple[Trained, Table, Iterator[Answer]]:
        """Return the fitted state, the queries' codes, and their answers a piece at a time."""
        trained = self._state()
        codes = trained.schema.codes(read(X), warn=True)
        return trained, codes, self._answers(trained, codes)

    def predict(self, X: TableLike) -> Array:
        """Predict the target of each query.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        trained, _, answers = self._asked(X)
        model, offsets = trained.model, self._offsets(trained)
        best = [trained.best(model.totals(answer) + offsets) for answer in answers]
        return trained.decoded(np.concatenate(best))

    def explain(self, X: TableLike) -> AutoExplanation:
        """Predict, and split each prediction among a baseline, the columns and the rows.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        AutoExplanation
        """
        trained = self._state()
        schema, table = trained.schema, read(X)
        codes = schema.codes(table, warn=True)
        # Some fields of the explanation are computed when they are read, so it gets copies of the
        # queries.
        every = np.arange(codes.shape[0])
        queries = copied(schema, table, codes, every), row_labels(X), codes[every]
        return explained(trained, *queries, self._answers(trained, codes), self._offsets(trained))

    def _restore(self, attributes: State) -> None:
        super()._restore(attributes)
        if "_fitted" in attributes:
            self._fitted = self._fitted.built(self.device, self.n_jobs)
