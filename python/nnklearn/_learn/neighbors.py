"""Stored rows under a metric, and a query's weights over them.

Rows that are equal are pooled into one *point*, so all of them count, whatever their order.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnklearn._data.equal_rows import Keys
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
        return weighted_sums(self.points, self.weights, values)


@dataclass(frozen=True)
class Points:
    """The distinct rows. A point keeps its number for life, which is its number in the index."""

    keys: Keys
    of_row: Ints
    weights: Floats  # This and `numeric` have an entry for each row, and not for each point.
    numeric: Array

    @classmethod
    def of(cls, keys: Keys, weights: Floats, numeric: Array) -> tuple["Points", Ints]:
        none = cls(keys[:0], np.zeros(0, np.int64), weights[:0], numeric[:0])
        return none.extended(keys, weights, numeric)

    def extended(self, keys: Keys, weights: Floats, numeric: Array) -> tuple["Points", Ints]:
        """Return the points with more rows, and for each new point one of its rows.

        New points are numbered in the order of their keys, so ties do not follow a table's order.
        """
        distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        numbers = np.full(len(distinct), -1)
        places = np.minimum(distinct.searchsorted(self.keys), len(distinct) - 1)
        known = np.flatnonzero((distinct[places] == self.keys) & (self.counts > 0))
        numbers[places[known]] = known
        new = numbers < 0
        numbers[new] = len(self.keys) + np.arange(new.sum())
        stack = sparse.vstack if sparse.issparse(numeric) else np.vstack
        return Points(
            np.append(self.keys, distinct[new]),
            np.append(self.of_row, numbers[inverse]),
            np.append(self.weights, weights),
            stack([self.numeric, numeric]),
        ), firsts[new]

    def taken(self, rows: Ints) -> "Points":
        return Points(self.keys, self.of_row[rows], self.weights[rows], self.numeric[rows])

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.of_row, minlength=len(self.keys))

    @cached_property
    def masses(self) -> Floats:
        return np.asarray(np.bincount(self.of_row, self.weights, len(self.keys)), np.float64)

    @cached_property
    def members(self) -> Csr:
        """The matrix of points by rows that holds each row's share in its point's weight."""
        shares, rows = self.weights / self.masses[self.of_row], np.arange(len(self.of_row))
        return sparse.csr_array((shares, (self.of_row, rows)), (len(self.keys), len(rows)))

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
