"""An Auto model of format 2, fitted again on what can be recovered of its rows.

Such a model never had its rows' own values. What `coordinates` recovers are the codes of a table,
or the features of an embedding. Either is stored in place of the user's table, as are later rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from nnklearn._data.frames import Frame, Schema
from nnklearn._data.rows import Table
from nnklearn._learn.auto.estimator import with_used_classes
from nnklearn._learn.embedding.column_model import EmbeddingModel
from nnklearn._learn.fitting import ColumnLearner, Fitting
from nnklearn._learn.rows import Rows
from nnklearn._learn.trained import Trained
from nnklearn._learn.training import Training
from nnklearn._learn.workers import Workers
from nnklearn._migrations.coordinates import FeatureSpace, recovered_rows
from nnklearn._util.blas import ONE_BLAS_THREAD
from nnklearn._util.checks import thread_count
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Ints


@saved_as("recovered", "schema", "rows", "model", "classes", "declared", "flat", "seed")
@dataclass(frozen=True)
class Recovered(Trained):
    """A model that stores its inputs, and not the user's values."""

    def inputs(self, codes: Table) -> Table:
        columns = self.columns
        if isinstance(columns, EmbeddingModel) and isinstance(columns.space, FeatureSpace):
            return columns.space.features_of_codes(codes)
        return codes

    def stored_inputs(self, rows: Ints | None = None) -> Table:
        table = self.rows.table
        assert not isinstance(table, Frame)
        return table if rows is None else table[rows]

    def to_store(self, more: Rows, codes: Table) -> Table:
        return more.stored(self.inputs(codes))

    @property
    def values(self) -> None:
        return None


class _FittingInSpace(Fitting):
    """The rows are the features of one space, so no other space or kind of model can be tried."""

    space: FeatureSpace

    def _learners(self) -> list[ColumnLearner]:
        return [self._embedding_learner([(self.space, 1)])]

    def _unlearned_space(self, rows: Ints) -> FeatureSpace:
        return self.space


def fitted_again(
    schema: Schema,
    model: State,
    classes: list[Array],
    declared: list[Array],
    flat: bool,
    device: str,
    n_jobs: int | None,
) -> Trained:
    """Recover the rows of a saved `model`, and fit today's model on them."""
    recovered, space = recovered_rows(model, schema)
    rows, present = with_used_classes(recovered, classes)

    def start() -> Fitting:
        assert not isinstance(rows.table, Frame)
        rng, workers = np.random.default_rng(0), Workers(thread_count(n_jobs))
        layout = schema if space is None else Schema.fitted(rows.table)
        training = Training.of(layout, rows.table, rows, present, rng)
        if space is None:
            return Fitting(training, rng, workers, device=device)
        fitting = _FittingInSpace(training, rng, workers, device=device)
        fitting.space = space
        return fitting

    with ONE_BLAS_THREAD:
        trained = Recovered.learned(start, schema, rows, present, flat, 0, n_jobs)
    limits = trained.model.limits
    limits = replace(limits, held=replace(limits.held, unit_size=model["group_size"]))
    trained = replace(trained, model=replace(trained.model, limits=limits))
    return replace(trained.under(classes, device, n_jobs), declared=declared)
