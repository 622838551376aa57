"""All that an Auto estimator holds once fitted, and how its rows and classes change."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnklearn._data.frames import Frame, Schema
from nnklearn._data.rows import Table
from nnklearn._learn.coverage.bounds import UNBOUNDED, bounds_of, clipped
from nnklearn._learn.fitting import Fitting
from nnklearn._learn.indexed import Indexed, Ranges
from nnklearn._learn.model import ColumnModel, Model, counted, with_classes
from nnklearn._learn.rows import Rows, copied, taken
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

_USUAL_ROWS = 2000  # An explanation's baseline is the mean of so many rows' scores.


def places_among(classes: Array, others: Array) -> Ints:
    """Return each class's place among the sorted `others`, or −1 if it is not there."""
    return np.where(np.isin(classes, others), np.searchsorted(others, classes), -1)


@saved_as("trained", "schema", "rows", "model", "classes", "declared", "flat", "seed")
@dataclass(frozen=True)
class Trained:
    schema: Schema
    rows: Rows
    model: Model
    classes: list[Array]  # The classes of each output. It is empty for values.
    declared: list[Array]  # The classes that stay even when they have no row.
    flat: bool  # Whether y had one axis.
    seed: int
    indexed: Indexed = None  # type: ignore[assignment]  # `built` gives it.

    @classmethod
    def learned(
        cls,
        start: Callable[[], Fitting],
        schema: Schema,
        rows: Rows,
        classes: list[Array],
        flat: bool,
        seed: int,
        n_jobs: int | None,
    ) -> "Trained":
        """Run the fit that `start` begins, and index the rows under its model."""
        fitting = start()
        inputs, device = fitting.training.codes, fitting.device
        model = fitting.model(rows.stored_numbers)
        model = counted(model, inputs, rows.targets, rows.stored_weights)
        sample = inputs[fitting.training.rows[:500]]
        del fitting  # No caller holds it, so its arrays make room for the index.
        declared = [known[:0] for known in classes]
        trained = cls(schema, rows, model, classes, declared, flat, seed)
        trained = trained.built(device, n_jobs, inputs)
        return replace(trained, model=trained.indexed.with_usual_distance(model, sample))

    @property
    def columns(self) -> ColumnModel:
        return self.model.columns

    def inputs(self, codes: Table) -> Table:
        """Return what the model takes for rows with those codes."""
        return codes

    def stored_inputs(self, rows: Ints | None = None) -> Table:
        """Return the model's inputs for those stored rows, or for all."""
        return self.schema.codes(self.rows.table if rows is None else taken(self.rows.table, rows))

    def to_store(self, more: Rows, codes: Table) -> Table | Frame:
        """Return what is kept of new rows, given the codes of all of them."""
        return copied(self.schema, more.table, codes, more.used)

    @property
    def values(self) -> Table | Frame | None:
        """The stored rows in the user's own values, or None if the model does not hold those."""
        return self.rows.table

    def built(self, device: str, n_jobs: int | None, inputs: Table | None = None) -> "Trained":
        """Return the state with its rows indexed. `inputs` saves computing those again."""
        inputs = self.stored_inputs() if inputs is None else inputs
        indexed = Indexed.built(self.model, self.schema, inputs, self.rows, device, n_jobs)
        return replace(self, indexed=indexed)

    @cached_property
    def usual(self) -> Table:
        """An even sample of the stored rows, whatever their order."""
        points = self.indexed.points
        order = np.argsort(self.indexed.keys[points.of_row])
        count = min(len(order), _USUAL_ROWS)
        return self.stored_inputs(order[np.arange(count) * len(order) // count])

    @cached_property
    def usual_scores(self) -> Floats:
        return self.model.blend.scores(self.model.outputs, self.columns.usual_parts(self.usual))

    @cached_property
    def bounds(self) -> Floats:
        """The bounds of predicted values. They follow the rows that are added or forgotten."""
        return bounds_of(self.rows.targets) if self.model.bounded else UNBOUNDED

    @property
    def absent(self) -> Floats:
        """What to add to the logits so that a class without a row is never predicted."""
        return np.where(self.indexed.points.class_masses > 0, 0, -np.inf)

    def best(self, totals: Floats) -> Array:
        """Return the targets that those values or logits predict."""
        best = self.model.outputs.best(totals)
        return best if self.classes else clipped(best, self.bounds)

    def decoded(self, targets: Array) -> Array:
        """Return targets as the user gave them, from an array whose last axis is the outputs."""
        if self.classes:
            targets = np.stack(
                [classes[targets[..., at]] for at, classes in enumerate(self.classes)], -1
            )
        return targets[..., 0] if self.flat else targets

    def extended(self, more: Rows, inputs: Table) -> "Trained":
        rows = self.rows.extended(more)
        if not len(more.used):
            return replace(self, rows=rows)
        model = counted(self.model, inputs, more.targets, more.stored_weights)
        indexed = self.indexed.extended(model, inputs, more, self.stored_inputs)
        return replace(self, rows=rows, model=model, indexed=indexed)

    def without(self, places: Ints) -> "Trained":
        """Drop the rows at those places of the ledger, and keep the model as it was fitted."""
        old, model, (neighbors, expected, ranges, keys) = self.rows, self.model, self.indexed
        left, stays = replace(self, rows=old.without(places)), ~np.isin(old.used, places)
        if len(gone := np.flatnonzero(~stays)):
            inputs = self.stored_inputs(gone)
            model = counted(model, inputs, old.targets[gone], -old.stored_weights[gone])
            if (ranges.beyond(inputs) == 0)[:, ranges.highest > ranges.lowest].any():
                ranges = Ranges.of(self.columns, self.schema, left.stored_inputs())
        limits = model.limits.changed(lambda held: held.among(left.rows.ledger.numbers))
        neighbors = neighbors.changed(neighbors.points.taken(np.flatnonzero(stays)))
        indexed = Indexed(neighbors, expected, ranges, keys)
        return replace(left, model=replace(model, limits=limits), indexed=indexed)

    def classes_in_use(self) -> list[Array]:
        """Return each output's classes that have a row or were declared."""
        each = zip(self.classes, self.declared, self.rows.targets.T, strict=False)
        return [
            classes[(np.bincount(y, minlength=len(classes)) > 0) | np.isin(classes, declared)]
            for classes, declared, y in each
        ]

    def under(self, classes: list[Array], device: str, n_jobs: int | None) -> "Trained":
        """Return the state with more classes, or without some that have no row."""
        if list(map(len, classes)) == list(map(len, self.classes)):
            return self
        places = [places_among(*pair) for pair in zip(self.classes, classes, strict=True)]
        targets = [own[y] for own, y in zip(places, self.rows.targets.T, strict=True)]
        rows = replace(self.rows, targets=np.column_stack(targets))
        model = with_classes(self.model, places, np.array(list(map(len, classes))))
        return replace(self, rows=rows, model=model, classes=classes).built(device, n_jobs)
