"""The user's data as rows that both libraries take, and the folds that are held out of it."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from nnklearn import _core
from nnklearn._analysis.comparison.peer import values_in
from nnklearn._analysis.comparison.timing import Fold, affordable, timed
from nnklearn._analysis.labels.auditing import coded_targets, read_targets
from nnklearn._data.folds import folds_of, units_of
from nnklearn._data.frames import Frame, Reading, is_raw, read
from nnklearn._data.frames.scaling import share_a_unit
from nnklearn._data.rows import Table, as_rows, check_values, is_sparse
from nnklearn._data.targets import group_codes
from nnklearn._search.index import RowsLike, rows_of
from nnklearn._util.types import Array, Ints

# At these sizes the slowest fit of either library takes a few seconds. A slow or busy machine gets
# a share of them, down to the least, so that scikit-learn's first call ends in the time given.
_MOST_ROWS, _MOST_VALUES = 1_000_000, 400_000_000
_LEAST_SHARE, _FIRST_CALL_SECONDS = 1 / 8, 5.0
# A value of a sparse matrix costs as much as this many dense ones. A dense value also costs more
# in a row that is too wide for the cache.
_SPARSE_COST, _WIDE = 20, 100_000
_BYTES_A_VALUE = 40  # The sample, a fold of it, and the copies that the estimators make.
_FEWEST_SAMPLED = 40
_FIRST_READ, _READING_SECONDS = 100_000, 8.0  # The reader is first timed on that many cells.
_FOLDS, _ENOUGH_QUERIES, _ENOUGH_UNITS = 5, 10_000, 20


class Sample(NamedTuple):
    """All the rows or a random sample of them, with what is known of each."""

    shape: tuple[int, ...]  # The shape of the user's table.
    rows: Table
    targets: Array | None  # Classes are given by their numbers.
    task: str | None
    units: Ints  # The rows of one unit are held out together.
    is_encoded: bool  # Whether a raw table was turned into scaled numbers.

    @property
    def has_mixed_units(self) -> bool:
        return not (self.is_encoded or is_sparse(self.rows) or share_a_unit(self.rows))

    def held_out(self, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
        """Return the training rows and the queries of as many folds as a steady score needs.

        In a small table every row is a query once. A large one has many folds and uses just one.
        """
        n_rows, n_units = len(self.units), self.units.max() + 1
        n_folds = max(_FOLDS, min(n_rows // _ENOUGH_QUERIES, n_units // _ENOUGH_UNITS))
        strata = (
            np.zeros(n_rows) if self.targets is None else self.targets.reshape(n_rows, -1)[:, 0]
        )
        folds = folds_of(self.units, strata, n_folds, rng)
        share = max(_ENOUGH_QUERIES / n_rows, _ENOUGH_UNITS / n_units)
        n_used = min(folds.max() + 1, math.ceil(share * n_folds))
        most = n_rows if n_rows <= _ENOUGH_QUERIES else _ENOUGH_QUERIES // n_used
        # The queries are shuffled, so the first of them are a fair sample if time runs out.
        return [
            (np.flatnonzero(folds != fold), rng.permutation(np.flatnonzero(folds == fold))[:most])
            for fold in range(n_used)
        ]

    def fold(self, training: Ints, queries: Ints, n_neighbors: int) -> Fold:
        targets = None if self.targets is None else self.targets[training]
        n_classes = 0
        if targets is not None and self.task == "classification":
            n_classes = int(np.sum(targets.max(axis=0) + 1))
        n_outputs = 1 if targets is None else targets[0].size
        each = n_neighbors * n_outputs + n_classes
        return Fold(self.rows[training], targets, self.rows[queries], each)


def _sample_size(n_rows: int, values_a_row: float) -> int:
    """Return how many of the rows can be fitted quickly, and within the memory."""
    most = min(_MOST_ROWS, _MOST_VALUES / max(1, values_a_row))
    if n_rows > _LEAST_SHARE * most:
        most *= np.clip(values_in(_FIRST_CALL_SECONDS) / _MOST_VALUES, _LEAST_SHARE, 1)
    most = min(most, _core.memory_limit() / _BYTES_A_VALUE / max(1, values_a_row))
    return min(n_rows, max(_FEWEST_SAMPLED, int(most)))


def _taken(table: Any, chosen: Ints) -> Any:
    if len(chosen) == table.shape[0]:
        return table
    return table.take(chosen) if isinstance(table, Frame) else table[chosen]


def _read_in_time(table: Table | Frame, order: Ints) -> tuple[Reading, Ints]:
    """Read as many of the rows in `order` as the time allows, and say which those were."""
    size, budget = max(_FEWEST_SAMPLED, _FIRST_READ // table.shape[1]), _READING_SECONDS
    while True:
        chosen = np.sort(order[:size])
        reading, took = timed(partial(Reading.of, _taken(table, chosen), None))
        budget -= took
        wanted = _sample_size(len(order), 2 * reading.rows.shape[1])
        allowed = min(wanted, affordable(size, took, budget))
        if size >= wanted or allowed < min(wanted, 2 * size):
            return reading, chosen
        size = allowed


def _as_floats(table: Table) -> Table:
    """Convert rows to the types that scikit-learn's fast code needs. No value changes."""
    rows = as_rows(table)
    if not is_sparse(rows):
        return np.ascontiguousarray(rows, np.result_type(rows.dtype, np.float32))
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return sparse.csr_array(parts, shape=rows.shape)


def _checked_targets(y: ArrayLike, n_rows: int) -> tuple[Array, str]:
    given, task = read_targets(y, "auto")
    targets = coded_targets(given[:, 0] if given.shape[1:] == (1,) else given, task, n_rows)
    return targets[:, 0] if targets.shape[1] == 1 else targets, task


def sample_of(
    X: RowsLike, y: ArrayLike | None, groups: ArrayLike | None, rng: np.random.Generator
) -> Sample:
    """Check the arguments of `benchmark`, and take as many rows as can be fitted quickly."""
    # A large array is searched for missing values only once it has been sampled.
    table = read(X) if isinstance(X, np.ndarray) or is_raw(X) else rows_of(X, "X")
    n_rows, width = table.shape
    targets, task = (None, None) if y is None else _checked_targets(y, n_rows)
    group_of = group_codes(groups, n_rows)
    cost = _SPARSE_COST * table.nnz / n_rows if is_sparse(table) else width * max(1, width / _WIDE)
    order = rng.choice(n_rows, _sample_size(n_rows, cost), replace=False)
    chosen, reading = np.sort(order), None
    rows = None if isinstance(table, Frame) else _as_floats(_taken(table, chosen))
    if rows is None or is_raw(rows):
        reading, chosen = _read_in_time(table, order)
        rows = _as_floats(reading.rows)
    check_values(rows, "X" if len(chosen) == n_rows else "The sample of X")
    targets = None if targets is None else targets[chosen]
    units = units_of(
        rows if reading is None else reading.codes,
        np.zeros(len(chosen)) if targets is None else targets,
        None if group_of is None else group_of[chosen],
    )
    is_encoded = reading is not None and reading.scaling.factors is not None
    return Sample(table.shape, rows, targets, task, units, is_encoded)
