"""What `LearnedMetric` and the Auto estimators share: reading tables, and starting a fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from nnklearn._data.frames import ColumnKinds, Columns, Schema, read, row_labels
from nnklearn._data.rows import TableLike
from nnklearn._data.targets import (
    checked_labels,
    checked_values,
    checked_weights,
    encode,
    group_codes,
)
from nnklearn._estimators.base import Estimator
from nnklearn._estimators.ledger import Ledger
from nnklearn._learn.model import ColumnModel
from nnklearn._learn.rows import Rows
from nnklearn._learn.workers import Workers
from nnklearn._util.blas import ONE_BLAS_THREAD
from nnklearn._util.checks import thread_count
from nnklearn._util.types import Array, Ints, Seed

_LARGEST_VALUE = 1e300  # This leaves room for an interval around it.


def encoded_labels(labels: Array) -> tuple[list[Array], Ints]:
    """Return each output's classes, and each label's place among them, as (rows, outputs)."""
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
    """Check the arguments of a fit. With `some`, at least one row must have weight.

    Return the rows, which still hold the user's own table, then each output's classes, and then
    whether y has one axis.
    """
    count, classes = (table := read(X)).shape[0], list[Array]()
    given = checked_labels(y, count, several=True) if classifies else checked_values(y, count)
    if not classifies and np.abs(given).max() > _LARGEST_VALUE:
        raise ValueError(f"y contains a value beyond ±{_LARGEST_VALUE:g}. Scale it down.")
    weights = checked_weights(sample_weight, count, some=some)
    weights = np.ones(count) if weights is None else weights
    targets = given.reshape(count, -1)[weights > 0]
    if classifies:
        classes, targets = encoded_labels(targets)
    ledger, group_numbers = Ledger.of(count, row_labels(X)), group_codes(groups, count, weights)
    return Rows(ledger, weights, table, targets, group_numbers), classes, given.ndim == 1


def importances_of(schema: Schema, columns: ColumnModel) -> Array:
    """Return the share that each of the user's columns has in the metric."""
    return np.bincount(schema.sources[columns.used], columns.importances, len(schema.names))


class Learned(Protocol):
    """What the fitted states of `LearnedMetric` and of the Auto estimators have in common."""

    @property
    def schema(self) -> Schema: ...
    @property
    def columns(self) -> ColumnModel: ...


LearnedState = TypeVar("LearnedState", bound=Learned)


class Learner(Estimator, Generic[LearnedState]):
    """An estimator that learns a column model. Its `_fitted` state is only ever replaced whole."""

    _SAVED: ClassVar[dict[str, str]] = {
        "learned": "_fitted",
        "kind": "kind_",
        "importances": "feature_importances_",
    }
    _PACKS_ARRAYS = True

    _fitted: LearnedState
    columns: ColumnKinds
    random_state: Seed
    n_jobs: int | None
    progress: bool

    def _state(self) -> LearnedState:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    @contextmanager
    def _workers(self) -> Iterator[Workers]:
        """Provide the threads and the progress bar of one fit."""
        threads = thread_count(self.n_jobs)
        with ONE_BLAS_THREAD, tqdm(desc="fit", unit="step", disable=not self.progress) as bar:
            yield Workers(threads, bar.update)

    def _describe(self, schema: Schema, columns: ColumnModel) -> None:
        self._fit_names(schema)
        self.kind_ = columns.kind
        self.feature_importances_ = importances_of(schema, columns)

    @property
    def columns_(self) -> Columns:
        """How each column was read, and why if it is not used."""
        fitted = self._state()
        return fitted.schema.describe(np.unique(fitted.columns.used))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags
