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
from scipy.linalg import lapack

from nnklearn._learn.table.additive import Sample
from nnklearn._util.types import Array, Floats, Ints

# Measured on 14 tables, as the change in the test error's geometric mean: batches of 64 rows +1%
# and of 256 −3% at three times the time; no oblique directions +3%; no neighbourhoods +5%.
_BATCH = 128
_OBLIQUE = 8
_RATE = 0.15
_REFRESH = 25  # Steps between two measurements of the neighbourhoods.
_MOST_MEASURED = 8_000  # The neighbourhoods are found among at most so many rows.
_LEAST_RIDGE = 1e-3  # This keeps the float32 factorisation of K sound.
_OFFSET = 0.3  # This is added to the kernel, to stand for a neighbourhood's unknown mean.
_BATCH_SHARE = 0.25  # How far a batch's error is measured against its own size.


class Start(NamedTuple):
    owners: Ints  # Each feature's column, ascending.
    sums: Floats  # Its first weight in that column's coordinate.
    monotone: Array  # Whether that weight must keep its sign.
    scales: Floats  # Each column's first scale.


def _inverse(matrix: Array) -> Array | None:
    factor, failed = lapack.spotrf(matrix.T, lower=1, overwrite_a=1)
    if failed:
        return None
    factor, _ = lapack.strtri(factor, lower=1, overwrite_c=1)
    return np.asarray(factor.T @ factor)


def batch_gradient(rows: Array, batch: Sample, ridge: float) -> tuple[float, Array, float] | None:
    """Return the summed squared error, and its gradients for the rows and the ridge's logarithm.

    Return None if rounding has left the kernel matrix indefinite.
    """
    squares = rows @ rows.T
    lengths = squares.diagonal().copy()
    squares *= -2
    squares += lengths
    squares += lengths[:, None]
    # The upper limit keeps the kernel clear of denormal numbers, which are slow.
    distances = np.sqrt(np.clip(squares, 1e-8, 400, out=squares), out=squares)
    kernel = np.exp(-distances)
    slope = kernel / np.maximum(distances, 1e-2)
    system = kernel + _OFFSET
    system.flat[:: len(rows) + 1] += ridge
    if (inverse := _inverse(system)) is None:
        return None
    dual, weights = inverse @ batch.targets, batch.weights[:, None]
    # With D the blocks of K⁻¹ that are left out together, the errors are r = D⁻¹K⁻¹y. For
    # u = D⁻¹Wr, the gradient of rᵀWr for K is 2K⁻¹(blocks of urᵀ)K⁻¹ − 2K⁻¹u(K⁻¹y)ᵀ.
    if batch.groups is None or len(set(batch.groups.tolist())) == len(rows):
        diagonal = inverse.diagonal()[:, None]
        errors = dual / diagonal
        pulls = weights * errors / diagonal
        half = inverse * np.sqrt((pulls * errors).sum(axis=1))
        by_kernel = half @ half.T
    else:
        together = batch.groups[:, None] == batch.groups
        if (blocks := _inverse(inverse * together)) is None:
            return None
        errors = blocks @ dual
        pulls = blocks @ (weights * errors)
        by_kernel = inverse @ (together * np.dot(pulls, errors.T)) @ inverse
    by_kernel -= np.dot(inverse @ pulls, dual.T)
    by_kernel = by_kernel + by_kernel.T
    by_ridge = float(by_kernel.trace()) * ridge
    by_kernel *= slope
    by_kernel.flat[:: len(rows) + 1] = 0
    by_kernel.flat[:: len(rows) + 1] = -by_kernel.sum(axis=1)
    return float((weights * errors**2).sum()), (2 * by_kernel) @ rows, by_ridge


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
