"""What `LearnedMetric` and the Auto estimators share: reading tables, and starting a fit."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from nnklearn._data.frames import LARGEST, ColumnKinds, Columns, Frame, Schema, read
from nnklearn._data.rows import Table, TableLike
from nnklearn._data.targets import checked_weights, encode
from nnklearn._estimators.base import Estimator
from nnklearn._learn.fitting import Fitting
from nnklearn._learn.model import ColumnModel
from nnklearn._learn.training import Training
from nnklearn._learn.workers import Workers
from nnklearn._util.checks import thread_count
from nnklearn._util.types import Array, Floats, Ints, Seed

_libraries = functools.cache(ThreadpoolController)


def weights_of(sample_weight: ArrayLike | None, n_rows: int, *, some: bool = True) -> Floats:
    weights = checked_weights(sample_weight, n_rows, some=some)
    return np.ones(n_rows) if weights is None else weights


def encoded_labels(labels: Array) -> tuple[list[Array], Ints]:
    """Each output's classes, and the (rows, outputs) places among them."""
    found = [encode(column) for column in labels.T]
    return [classes for classes, _ in found], np.column_stack([places for _, places in found])


def value_columns(values: Floats) -> Floats:
    if np.abs(values).max() > LARGEST:
        raise ValueError(f"y contains a value beyond ±{LARGEST:g}. Scale it down.")
    return values.reshape(len(values), -1)


def with_weight(codes: Table, weights: Floats) -> Table:
    return codes if weights.all() else codes[np.flatnonzero(weights)]


class Learner(Estimator):
    """All that is fitted is in `_fitted`, which is replaced whole, and has the `schema`."""

    _fitted: Any
    columns: ColumnKinds
    random_state: Seed
    n_jobs: int | None
    progress: bool

    def _read_for_fit(self, X: TableLike) -> Table | Frame:
        table = read(X)
        named = isinstance(table, Frame) and all(isinstance(one, str) for one in table.names)
        validate_data(self, X if named else np.empty((0, table.shape[1])), skip_check_array=True)
        return table

    def _state(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    @contextmanager
    def _fitting(
        self,
        schema: Schema,
        codes: Table,
        targets: Array,
        classes: list[Array],
        weights: Floats,
        groups: Ints | None,
        seed: int,
        **options: Any,
    ) -> Iterator[Fitting]:
        threads, rng = thread_count(self.n_jobs), np.random.default_rng(seed)
        # The matrices are too small for a BLAS's threads, whose number would change the result.
        with (
            _libraries().limit(limits=1, user_api="blas"),
            tqdm(desc="fit", unit="step", disable=not self.progress) as bar,
        ):
            training = Training.of(schema, codes, targets, classes, weights, groups, rng)
            yield Fitting(training, rng, Workers(threads, bar.update), **options)

    def _describe(self, schema: Schema, columns: ColumnModel) -> None:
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
