"""Training rows, with those that repeat pooled into one *point* each."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from nnklearn._data.folds import Keys
from nnklearn._data.rows import Csr
from nnklearn._util.growing import Growing
from nnklearn._util.types import Array, Floats, Ints

WEIGHTLESS, FORGOTTEN = -1, -2


@dataclass(frozen=True)
class Pool:
    """A row that is forgotten, or has no weight, keeps its number and belongs to no point."""

    keys: Keys  # Of the points.
    points: Ints
    weights: Floats
    targets: Array  # (rows, outputs): values, or places among each output's classes.
    n_classes: Ints  # For each output; empty for values.
    centre: Floats  # Values are worked on as (value − centre) / scale.
    scale: Floats
    labels: Array | None = None  # The rows' index labels, unless none came with any.
    growing: dict[str, Growing] = field(default_factory=dict, compare=False)  # Room to add rows.

    @property
    def classifies(self) -> bool:
        return len(self.n_classes) > 0

    @property
    def outputs(self) -> list[slice]:
        """Each output's columns, where all the classes stand side by side."""
        return [slice(*ends) for ends in pairwise([0, *np.cumsum(self.n_classes).tolist()])]

    @cached_property
    def members(self) -> Csr:
        """The (points, rows) matrix of weights."""
        rows = np.flatnonzero(self.points >= 0)
        shape = len(self.keys), len(self.points)
        return sparse.csr_array((self.weights[rows], (self.points[rows], rows)), shape)

    @cached_property
    def counts(self) -> Ints:
        return np.diff(self.members.indptr).astype(np.int64)

    @cached_property
    def masses(self) -> Floats:
        return self.members.sum(axis=1)

    def numeric(self, rows: Ints | slice = slice(None)) -> Array:
        """Standardised values, or a sparse indicator of each output's class."""
        targets = self.targets[rows]
        if not self.classifies:
            return (targets - self.centre) / self.scale
        columns = (targets + [output.start for output in self.outputs]).ravel()
        starts = np.arange(0, len(columns) + 1, targets.shape[1])
        shape = len(targets), self.n_classes.sum()
        return sparse.csr_array((np.ones(len(columns)), columns, starts), shape)

    @cached_property
    def totals(self) -> Array:
        """Each point's weighted sum of `numeric`."""
        return self.members @ self.numeric()

    @cached_property
    def squares(self) -> Floats:
        return self.members @ np.square(self.numeric())

    @cached_property
    def class_masses(self) -> Floats:
        return self.totals.sum(axis=0)

    def extended(
        self, keys: Keys, targets: Array, weights: Floats, labels: Array | None = None
    ) -> tuple["Pool", Ints]:
        """With more rows; and for each new point, one of those rows.

        New points are numbered in the order of their keys, so ties do not follow a table's order.
        """
        counted = np.flatnonzero(weights > 0)
        distinct, firsts, inverse = np.unique(keys[counted], return_index=True, return_inverse=True)
        numbers = np.full(len(distinct), -1)
        known = np.flatnonzero(np.isin(self.keys, distinct, kind="sort"))
        numbers[np.searchsorted(distinct, self.keys[known])] = known
        new = numbers < 0
        numbers[new] = len(self.keys) + np.arange(new.sum())
        points = np.full(len(keys), WEIGHTLESS)
        points[counted] = numbers[inverse]
        targets = np.where(points[:, None] >= 0, targets, 0)
        added = {"keys": distinct[new], "points": points, "weights": weights, "targets": targets}
        held = {name: getattr(self, name) for name in added}
        if labels is not None or self.labels is not None:
            held["labels"], added["labels"] = self._joinable(labels, len(keys))
        growing = {}
        for name, array in held.items():
            own = self.growing.get(name)
            growing[name] = (own if own and own.array is array else Growing(array)).extended(
                added[name]
            )
        arrays = {name: one.array for name, one in growing.items()}
        return replace(self, **arrays, growing=growing), counted[firsts[new]]

    def _joinable(self, labels: Array | None, count: int) -> tuple[Array, Array]:
        """The labels so far and more, in one kind of type. A row with none goes by its number."""
        old = np.arange(len(self.points)) if self.labels is None else self.labels
        new = len(old) + np.arange(count) if labels is None else labels
        if old.dtype.kind == new.dtype.kind:
            return old, new
        return old if old.dtype == object else np.fromiter(old, object), np.fromiter(new, object)

    def without(self, rows: Ints) -> tuple["Pool", Ints]:
        """With no trace of those rows; and the points that went, having no row left."""
        points, weights, targets = self.points.copy(), self.weights.copy(), self.targets.copy()
        points[rows], weights[rows], targets[rows] = FORGOTTEN, 0, 0
        emptied = np.flatnonzero(np.bincount(points[points >= 0], minlength=len(self.keys)) == 0)
        keys = np.delete(self.keys, emptied)
        points -= np.searchsorted(emptied, points)
        labels = None if self.labels is None else self.labels.copy()
        if labels is not None:
            labels[rows] = np.zeros((), labels.dtype)
        left = Pool(keys, points, weights, targets, self.n_classes, self.centre, self.scale, labels)
        return left, emptied

    def subset(self, rows: Ints) -> tuple["Pool", Ints]:
        """A pool of those rows alone; and its points' numbers here."""
        kept, points = np.unique(self.points[rows], return_inverse=True)
        keys, weights, targets = self.keys[kept], self.weights[rows], self.targets[rows]
        return Pool(keys, points, weights, targets, self.n_classes, self.centre, self.scale), kept
