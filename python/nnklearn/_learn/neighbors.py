"""Stored rows under a metric, and a query's weights over them.

Rows that are equal are pooled into one *point*, so all of them count, whatever their order.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnklearn._data.rows import Csr, as_floats
from nnklearn._estimators.votes import MOST_GATHERED, weighted_sums
from nnklearn._nnk.pipeline import presorted_polytopes
from nnklearn._nnk.setting import Setting
from nnklearn._search.index import Index
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

NEAREST = 12  # A query's distance from the rows is its mean distance to this many points.


@saved_as("weighing", "candidates", "kernel", "bandwidth", "ridge", "saturation")
class Weighing(NamedTuple):
    candidates: int
    kernel: str
    bandwidth: str | float
    ridge: float
    saturation: float  # A point of c rows weighs c / (c + saturation), times their mean weight.


class Near(NamedTuple):
    """Each query's candidate points. Their weights sum to 1."""

    points: Ints
    distances: Floats
    weights: Floats
    residual: Floats

    @property
    def distance(self) -> Floats:
        return self.distances[:, :NEAREST].mean(axis=1)

    def mean(self, values: Array) -> Floats:
        """Return the vote: each query's weighted mean of its points' `values`."""
        return weighted_sums(self.points, self.weights, values, most_gathered=np.inf)


@dataclass(frozen=True)
class Points:
    """The distinct rows. A point keeps its number for life, which is its number in the index."""

    n_points: int  # How many there have been, including those that have no row left.
    of_row: Ints
    weights: Floats  # This and `numeric` have an entry for each row, and not for each point.
    numeric: Array

    @classmethod
    def of(cls, sets: Ints, weights: Floats, numeric: Array) -> tuple["Points", Ints]:
        """Return the points, and one row of each, given the rows' `ranks_by_value`.

        The points are numbered in the order of those ranks, so ties do not follow a table's order.
        """
        _, firsts, of_row = np.unique(sets, return_index=True, return_inverse=True)
        return cls(len(firsts), of_row, weights, numeric), firsts

    def extended(self, of_row: Ints, weights: Floats, numeric: Array) -> "Points":
        """Append rows that belong to those points, which may be new."""
        stack = sparse.vstack if sparse.issparse(numeric) else np.vstack
        return Points(
            max(self.n_points, int(of_row.max()) + 1),
            np.append(self.of_row, of_row),
            np.append(self.weights, weights),
            stack([self.numeric, numeric]),
        )

    def taken(self, rows: Ints) -> "Points":
        return Points(self.n_points, self.of_row[rows], self.weights[rows], self.numeric[rows])

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.of_row, minlength=self.n_points)

    @cached_property
    def masses(self) -> Floats:
        return np.asarray(np.bincount(self.of_row, self.weights, self.n_points), np.float64)

    @cached_property
    def members(self) -> Csr:
        """The matrix of points by rows that holds each row's share in its point's weight."""
        shares, rows = self.weights / self.masses[self.of_row], np.arange(len(self.of_row))
        return sparse.csr_array((shares, (self.of_row, rows)), (self.n_points, len(rows)))

    @cached_property
    def means(self) -> Array:
        means = self.members @ self.numeric
        return as_floats(means) if means.shape[1] <= MOST_GATHERED else means

    @cached_property
    def variances(self) -> Floats:
        """The variance of the target values within each point."""
        return self.members @ np.square(self.numeric - self.means[self.of_row])

    @cached_property
    def class_masses(self) -> Floats:
        return self.weights @ self.numeric


@dataclass(frozen=True)
class PointSearch:
    points: Points
    index: Index
    weighing: Weighing

    def near(self, rows: Array, recall: float, n_jobs: int | None) -> Near:
        candidates, kernel, bandwidth, ridge, saturation = self.weighing
        setting = Setting.checked(candidates, kernel, bandwidth, ridge)
        found = presorted_polytopes(self.index, rows, setting, recall, n_jobs)
        # A point of c rows has 1/c of the noise, so its weight grows with c, up to a limit.
        at, points = found.indices, self.points
        weights = found.weights * points.masses[at] / (1 + points.counts[at] / saturation)
        weights /= weights.sum(axis=1, keepdims=True)
        return Near(at, found.distances, weights, found.residual)

    def changed(self, points: Points, added: Array | None = None) -> "PointSearch":
        """Add the coordinates of any new points, and remove the points that have no row left."""
        index, before = copy.copy(self.index), self.points.counts
        if added is not None and len(added):
            index.add(added)
        if len(emptied := np.flatnonzero((before > 0) & (points.counts[: len(before)] == 0))):
            index.remove(emptied)
        return replace(self, points=points, index=index)
