"""Learning a table's metric by gradient descent on the leave-one-out error of kernel weights.

With K a batch's kernel matrix plus a ridge, row i's error when predicted from the others is
(K⁻¹y)ᵢ / (K⁻¹)ᵢᵢ. That prediction is NNK's without the constraint θ ≥ 0, and unlike NNK's it is
smooth in the metric. Batches are neighbourhoods of every size, so a step costs the same however
many rows there are.

A row b of features is mapped to [b ∘ w, u, u M]. Each feature has a weight in w. Each column has
one coordinate in u, a weighted sum of its features that is monotone for a number. M mixes those
into a few oblique directions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._learn.table.additive import Sample
from nnklearn._search.metrics import simd_setting
from nnklearn._util.types import Array, Floats, Ints

# On 32 tables, batches of 128 rows gave a fit's error 0.5% higher, in two thirds of the time. On 14
# tables, the metric's own error was 3% higher without oblique directions, and 5% without
# neighbourhoods.
_BATCH = 256
_OBLIQUE = 8
_RATE = 0.15
_REFRESH = 25  # Steps between two measurements of the neighbourhoods.
_MOST_MEASURED = 8_000  # The neighbourhoods are found among at most so many rows.
_LEAST_RIDGE = 1e-3  # This keeps the float32 factorisation of K sound.
_BATCH_SHARE = 0.25  # How far a batch's error is measured against its own size.


class Start(NamedTuple):
    owners: Ints  # Each feature's column, ascending.
    sums: Floats  # Its first weight in that column's coordinate.
    monotone: Array  # Whether that weight must keep its sign.
    scales: Floats  # Each column's first scale.


def batch_gradient(rows: Array, batch: Sample, ridge: float) -> tuple[float, Array, float] | None:
    """Return the summed squared error, and its gradients for the rows and the ridge's logarithm.

    Return None if rounding has left the kernel matrix indefinite.
    """
    is_grouped = batch.groups is not None and len(np.unique(batch.groups)) < len(rows)
    groups = batch.groups if is_grouped else None
    return _core.left_out_gradient(
        rows, batch.targets, batch.weights, groups, ridge, simd_setting()
    )


class _Parameters:
    """The map's parameters, which the optimiser sees as one vector."""

    def __init__(self, sample: Sample, start: Start, rng: np.random.Generator) -> None:
        self.owners, self.monotone = start.owners, start.monotone
        self.sums = start.sums.astype(np.float32)
        n_features, n_columns = len(start.owners), len(start.scales)
        self.firsts = np.searchsorted(start.owners, np.arange(n_columns))
        variances = np.add.reduceat(sample.features.var(axis=0), self.firsts)
        self.units = (np.maximum(variances, 1e-3) ** -0.5)[start.owners].astype(np.float32)
        root = np.sqrt(n_columns)
        # The first value, the step size, and the precision of a Gaussian prior about that value.
        parts = [
            (np.log(0.7 * start.scales), 1.0, 0.3),  # log w, for each column
            (np.zeros(n_features), 1.0, 1.0),  # and for each feature
            (np.log(start.scales), 1.0, 0.3),  # The scale of each coordinate of u
            (np.zeros(n_features), 0.5, 2.0),  # and the change in each feature's part in it
            (rng.normal(0, 0.1 / root, n_columns * _OBLIQUE), 1 / root, 0.3 * n_columns),  # M
            (np.log([0.3]), 1.0, 0.0),  # The ridge
        ]
        sizes = [len(part[0]) for part in parts]
        self.first = np.concatenate([part[0] for part in parts]).astype(np.float32)
        self.rates = np.repeat([part[1] for part in parts], sizes).astype(np.float32)
        self.precisions = np.repeat([part[2] for part in parts], sizes).astype(np.float32)
        self.vector = self.first.copy()
        self.parts = np.split(self.vector, np.cumsum(sizes)[:-1])
        self.places = (np.arange(n_features), start.owners)
        self.summing = np.zeros((n_features, n_columns), np.float32)
        self.update()

    def update(self) -> None:
        of_column, of_feature, scale, change, oblique, ridge = self.parts
        self.scales = self.units * np.exp(of_column[self.owners] + of_feature)
        self.column_scales = np.exp(scale)[self.owners]
        sums = np.where(self.monotone, self.sums * np.exp(change), self.sums + change)
        self.summing[self.places] = self.entries = sums * self.column_scales
        self.oblique = oblique.reshape(-1, _OBLIQUE)
        self.ridge = float(np.exp(ridge[0])) + _LEAST_RIDGE

    def mapped(self, features: Array) -> Array:
        coordinates = features @ self.summing
        return np.hstack([features * self.scales, coordinates, coordinates @ self.oblique])

    def gradient(self, features: Array, rows: Array, by_rows: Array, by_ridge: float) -> Array:
        own, summed = slice(len(self.owners)), slice(len(self.owners), -_OBLIQUE)
        by_scale = np.einsum("ij,ij->j", by_rows[:, own], rows[:, own])
        by_oblique = by_rows[:, -_OBLIQUE:]
        by_entry = (features.T @ (by_rows[:, summed] + by_oblique @ self.oblique.T))[self.places]
        parts = [
            np.add.reduceat(by_scale, self.firsts),
            by_scale,
            np.add.reduceat(by_entry * self.entries, self.firsts),
            by_entry * np.where(self.monotone, self.entries, self.column_scales),
            (rows[:, summed].T @ by_oblique).ravel(),
            np.array([by_ridge * (1 - _LEAST_RIDGE / self.ridge)], np.float32),
        ]
        return np.concatenate(parts)


def descend(
    sample: Sample,
    start: Start,
    steps: int,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> tuple[Array, float]:
    """Learn the map, as a matrix, for the kernel exp(−distance), and that kernel's ridge.

    The optimiser is Adam, with a rate that falls to 0 over the second half of the steps.
    """
    parameters = _Parameters(sample, start, rng)
    (n_rows, n_targets), size = sample.targets.shape, min(_BATCH, len(sample.targets))
    mean, square = np.zeros((2, len(parameters.vector)), np.float32)
    usual_error, warm_up = 0.0, steps // 8
    for step in range(steps):
        tick()
        if step < warm_up or n_rows == size:
            chosen = rng.choice(n_rows, size, replace=False)
        else:
            if (turn := (step - warm_up) % _REFRESH) == 0:
                measured = rng.permutation(n_rows)[:_MOST_MEASURED]
                measured.sort()
                rows = parameters.mapped(sample.features[measured])
                centres = rows[rng.choice(len(rows), _REFRESH)]
                far = np.einsum("ij,ij->i", rows, rows) - 2 * centres @ rows.T
            count = int(size * (len(measured) / size) ** rng.random())
            among = rng.choice(len(measured), count, replace=False, shuffle=False)
            chosen = measured[among[np.argpartition(far[turn, among], size - 1)[:size]]]
        features = sample.features[chosen]
        features -= features.mean(axis=0)
        groups = None if sample.groups is None else sample.groups[chosen]
        batch = Sample(features, sample.targets[chosen], sample.weights[chosen], groups)
        rows = parameters.mapped(features)
        if (found := batch_gradient(rows, batch, parameters.ridge)) is None:
            continue
        error = found[0] / (size * n_targets) + 1e-6
        usual_error = 0.9 * usual_error + 0.1 * error if usual_error else error
        # The error is scaled to a log-likelihood of all the rows, which is what the prior is
        # weighed against.
        variance = _BATCH_SHARE * error + (1 - _BATCH_SHARE) * usual_error
        gradient = parameters.gradient(features, rows, *found[1:])
        gradient *= n_rows / size / (2 * variance * n_targets**0.5)
        gradient += parameters.precisions * (parameters.vector - parameters.first)
        mean += 0.2 * (gradient - mean)
        square += 0.05 * (gradient * gradient - square)
        rate = _RATE * min(1, 2 * (1 - step / steps))
        rate *= (1 - 0.95 ** (step + 1)) ** 0.5 / (1 - 0.8 ** (step + 1))
        parameters.vector -= rate * parameters.rates * mean / (np.sqrt(square) + 1e-8)
        parameters.update()
    return parameters.mapped(np.eye(len(start.owners), dtype=np.float32)), parameters.ridge
