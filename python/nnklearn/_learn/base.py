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

from nnklearn._data.folds import row_keys, units_of
from nnklearn._data.rows import Table, TableLike
from nnklearn._data.targets import checked_weights, encode, group_codes
from nnklearn._estimators.base import Estimator
from nnklearn._learn.columns import LARGEST, Column, Encoder, read
from nnklearn._learn.fitting import Fitting
from nnklearn._learn.maps import Training
from nnklearn._learn.pool import Pool
from nnklearn._learn.saving import plain, restored
from nnklearn._learn.workers import Workers
from nnklearn._util.checks import check_choice, thread_count
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Ints, Seed

_libraries = functools.cache(ThreadpoolController)


def n_rows_of(table: Table | list[Column]) -> int:
    return len(table[0].values) if isinstance(table, list) else table.shape[0]


def weights_of(sample_weight: ArrayLike | None, n_rows: int, *, some: bool = True) -> Floats:
    weights = checked_weights(sample_weight, n_rows, some=some)
    return np.ones(n_rows) if weights is None else weights


def encoded_labels(labels: Array) -> tuple[list[Array], Ints]:
    """Each output's classes, and the (rows, outputs) places among them."""
    found = [encode(column) for column in labels.reshape(len(labels), -1).T]
    return [classes for classes, _ in found], np.column_stack([places for _, places in found])


def value_columns(values: Floats) -> Floats:
    if np.abs(values).max() > LARGEST:
        raise ValueError(f"y contains a value beyond ±{LARGEST:g}. Scale it down.")
    return values.reshape(len(values), -1)


def _groups_of(groups: ArrayLike | None, weights: Floats) -> Ints | None:
    """Numbered as if the rows with no weight were not there."""
    codes = group_codes(groups, len(weights))
    if codes is not None:
        names, codes[weights > 0] = encode(codes[weights > 0])
        if len(names) < 2:
            raise ValueError("Only one of the groups has any weight.")
    return codes


def _empty_pool(targets: Array, weights: Floats, classes: list[Array]) -> Pool:
    centre = scale = np.zeros(0)
    if not classes:
        # Sorted, so that not even the rounding depends on the order of the rows.
        values = np.sort(targets[weights > 0], axis=0)
        centre, scale = values.mean(axis=0), values.std(axis=0)
        scale = np.where(np.ptp(values, axis=0) * scale > 0, scale, 1)
    n_classes = np.array([len(one) for one in classes], np.int64)
    none = np.zeros(0, np.int64)
    return Pool(none.astype(np.uint64), none, weights[:0], targets[:0], n_classes, centre, scale)


class Learner(Estimator):
    """All that is fitted is in `_fitted`, a list that is replaced whole, with the encoder first."""

    _fitted: list[Any]
    random_state: Seed
    n_jobs: int | None
    progress: bool

    def _table(self, X: TableLike, *, reset: bool) -> Table | list[Column]:
        if not reset:
            check_is_fitted(self)
        table = read(X)
        validate_data(
            self, X if hasattr(X, "shape") else _shaped(table), reset=reset, skip_check_array=True
        )
        return table

    @contextmanager
    def _fitting(
        self,
        table: Table | list[Column],
        targets: Array,
        classes: list[Array],
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        device: str = "cpu",
    ) -> Iterator[tuple[Encoder, Fitting]]:
        check_choice(device, "device", ["cpu", "cuda"])
        threads = thread_count(self.n_jobs)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        weights = weights_of(sample_weight, len(targets))
        encoder = Encoder.fitted(table, np.flatnonzero(weights))
        codes = encoder.codes(table)
        pool, _ = _empty_pool(targets, weights, classes).extended(row_keys(codes), targets, weights)
        rows, units = np.flatnonzero(weights), _groups_of(groups, weights)
        own = units_of(codes[rows], targets[rows], None if units is None else units[rows])
        if own.max() + 1 < len(rows):
            units = np.zeros(len(weights), np.int64)
            units[rows] = own
        training = Training.of(codes, encoder.sizes, pool, units, rng)
        # The matrices are too small for a BLAS's threads, whose number would change the result.
        with (
            _libraries().limit(limits=1, user_api="blas"),
            tqdm(desc="fit", unit="step", disable=not self.progress) as bar,
        ):
            yield encoder, Fitting(training, rng, device, Workers(threads, bar.update))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> State:
        state = super().__getstate__()
        return state | {"_fitted": plain(self._fitted)} if "_fitted" in state else state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "_fitted" in state:
            self._fitted = restored(state["_fitted"])


def _shaped(table: Table | list[Column]) -> Table:
    return np.empty((0, len(table))) if isinstance(table, list) else table


def by_user_column(encoder: Encoder, importances: Floats) -> Array:
    return np.bincount(encoder.sources, importances, len(encoder.kinds))
