"""What `LearnedMetric` and the Auto estimators share: reading tables, and starting a fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from nnklearn._data.frames import LARGEST, ColumnKinds, Columns, Schema, read, row_labels
from nnklearn._data.rows import Table, TableLike
from nnklearn._data.targets import (
    checked_labels,
    checked_values,
    checked_weights,
    encode,
    group_codes,
)
from nnklearn._estimators.base import Estimator
from nnklearn._learn.fitting import Fitting
from nnklearn._learn.model import ColumnModel
from nnklearn._learn.rows import Rows
from nnklearn._learn.training import Training
from nnklearn._learn.workers import Workers
from nnklearn._util.blas import ONE_BLAS_THREAD
from nnklearn._util.checks import thread_count
from nnklearn._util.types import Array, Ints, Seed


def encoded_labels(labels: Array) -> tuple[list[Array], Ints]:
    """Each output's classes, and the (rows, outputs) places among them."""
    found = [encode(column) for column in labels.T]
    return [classes for classes, _ in found], np.column_stack([places for _, places in found])


def given_rows(
    X: TableLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    *,
    classifies: bool,
    some: bool = True,
) -> tuple[Rows, list[Array], bool]:
    """The checked rows, with the user's own table; each output's classes; whether y has one axis.

    With `some`, a row must have weight.
    """
    count, classes = (table := read(X)).shape[0], list[Array]()
    given = checked_labels(y, count, several=True) if classifies else checked_values(y, count)
    if not classifies and np.abs(given).max() > LARGEST:
        raise ValueError(f"y contains a value beyond ±{LARGEST:g}. Scale it down.")
    weights = checked_weights(sample_weight, count, some=some)
    weights = np.ones(count) if weights is None else weights
    targets = given.reshape(count, -1)[weights > 0]
    if classifies:
        classes, targets = encoded_labels(targets)
    known = row_labels(X), weights, table, targets, group_codes(groups, count, weights)
    return Rows(count, np.arange(count), *known), classes, given.ndim == 1


class Learner(Estimator):
    """All that is fitted is in `_fitted`, which is replaced whole, and has the `schema`."""

    _fitted: Any
    columns: ColumnKinds
    random_state: Seed
    n_jobs: int | None
    progress: bool

    def _state(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    @contextmanager
    def _fitting(
        self, schema: Schema, codes: Table, rows: Rows, classes: list[Array], seed: int, **more: Any
    ) -> Iterator[Fitting]:
        threads, rng = thread_count(self.n_jobs), np.random.default_rng(seed)
        with (
            ONE_BLAS_THREAD,
            tqdm(desc="fit", unit="step", disable=not self.progress) as bar,
        ):
            training = Training.of(schema, codes, rows, classes, rng)
            yield Fitting(training, rng, Workers(threads, bar.update), **more)

    def _describe(self, schema: Schema, columns: ColumnModel) -> None:
        self._fit_names(schema)
        self.kind_ = columns.kind
        sources = schema.sources[columns.used]
        self.feature_importances_ = np.bincount(sources, columns.importances, len(schema.names))

    @property
    def columns_(self) -> Columns:
        """How each column was read, and why if it is not used."""
        fitted = self._state()
        columns: Columns = fitted.schema.describe(np.unique(fitted.columns.used))
        return columns

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags
