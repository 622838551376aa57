"""A map from a space's features to the rows that are searched, and what a map is fitted on."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse

from nnklearn._data.rows import Table, as_floats
from nnklearn._learn.plain import Plain
from nnklearn._learn.pool import Pool
from nnklearn._learn.ramps import Ramps
from nnklearn._learn.workers import Workers
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

Space: TypeAlias = Ramps | Plain

MOST_TARGETS = 32  # More classes or outputs than this are projected at random, to learn from.
_FARTHEST = 1e15  # Its square fits a float32.


@dataclass(frozen=True)
class Map:
    """Features f become the row [f[kept] ∘ scales, f @ matrix + offset].

    The row's last coordinates times `trend` give its trend: for values, a linear fit of them; for
    classes, coordinates in which each class has unit spread about its mean.
    """

    lookups: list[tuple[int, Floats]]  # A column of codes, and further features for each code.
    kept: Ints
    scales: Floats
    matrix: Floats
    offset: Floats
    trend: Floats
    trend_outputs: Ints  # The output that each coordinate of the trend is for.
    kernel: str
    bandwidth: str | float
    ridges: Floats  # Those to choose among.
    saturation: float  # A point of c rows weighs c / (c + saturation), times their mean weight.

    @property
    def width(self) -> int:
        return len(self.kept) + self.matrix.shape[1]

    def widened(self, used: Ints, n_features: int) -> "Map":
        """For a wider space, of whose features it has so far read those `used`."""
        n_looked_up = len(self.matrix) - len(used)
        places = np.append(used, n_features + np.arange(n_looked_up))
        matrix = np.zeros((n_features + n_looked_up, self.matrix.shape[1]))
        matrix[places] = self.matrix
        return replace(self, kept=places[self.kept], matrix=matrix)

    def rows(self, features: Floats, codes: Table) -> Array:
        """Computed in float64 and then rounded, so that they do not depend on the batch."""
        if self.lookups:
            features = np.hstack([features, *looked_up(self.lookups, codes)])
        out = np.empty((len(features), self.width), np.float32)
        parts = features.take(self.kept, axis=1) * self.scales, features @ self.matrix + self.offset
        for part, place in zip(parts, np.hsplit(out, [len(self.kept)]), strict=True):
            np.clip(part, -_FARTHEST, _FARTHEST, out=place, casting="same_kind")
        return out


def looked_up(lookups: list[tuple[int, Floats]], codes: Table) -> list[Floats]:
    return [table[as_floats(codes[:, column]).astype(np.int64)] for column, table in lookups]


def mapped(
    space: Space, maps: list[Map], codes: Table, rows: Ints, workers: Workers
) -> list[Array]:
    """Those rows of the codes under each map, a piece at a time."""
    outs = [np.empty((len(rows), one.width), np.float32) for one in maps]

    def fill(piece: slice, workers: Workers) -> None:
        workers.tick()
        part = codes[rows[piece]]
        features = space.features(part)
        for one, out in zip(maps, outs, strict=True):
            out[piece] = one.rows(features, part)

    workers.each(fill, pieces(len(rows), 32 * (space.width + 1)))
    return outs


class Training(NamedTuple):
    """Every row given to `fit`."""

    codes: Table
    sizes: Ints  # As the encoder's.
    pool: Pool
    groups: Ints | None
    coding: Array  # From `pool.numeric` to a few dense columns for each output.
    coded_outputs: Ints

    @classmethod
    def of(
        cls, codes: Table, sizes: Ints, pool: Pool, groups: Ints | None, rng: np.random.Generator
    ) -> "Training":
        blocks = [np.ones((1, 1))] * len(pool.centre)
        for output in pool.outputs:
            shares = pool.class_masses[output] / pool.class_masses[output].sum()
            present = np.flatnonzero(shares)
            block = np.zeros((len(shares), min(len(present), MOST_TARGETS)))
            if len(present) > MOST_TARGETS:
                block[present] = rng.normal(size=(len(present), MOST_TARGETS))
            else:
                block[present] = np.eye(len(present))
            block = block[:, : 1 if len(present) == 2 else None]
            block -= shares @ block
            blocks.append(block / (np.sqrt((shares @ block**2).mean()) or 1))
        outputs = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        coding = sparse.csr_array(sparse.block_diag(blocks))
        return cls(codes, sizes, pool, groups, coding, outputs)

    def targets(self, rows: Ints, count: int | None = None) -> Floats:
        """Dense, centred and of unit mean variance; or the first `count` columns of that."""
        return as_floats(self.pool.numeric(rows) @ self.coding[:, :count])

    def weights(self, rows: Ints) -> Floats:
        return self.pool.weights[rows] / self.pool.weights[rows].mean()

    def whitening(self, trend: Floats, rows: Ints) -> Floats:
        """The matrix that gives each class unit spread in those rows' trend. Values need none."""
        if not self.pool.classifies:
            return np.eye(trend.shape[1])
        blocks, weights = [], self.weights(rows)
        for output, labels in enumerate(self.pool.targets[rows].T):
            own = trend[:, self.coded_outputs == output]
            within = own - class_means(own, labels, weights)[0][labels]
            spread = (within.T * weights) @ within / len(rows)
            # The floor bounds the scores of classes that the trend separates without error.
            floor = 1e-3 * own.var(axis=0).mean() + 1e-12
            factor = linalg.cholesky(spread + floor * np.eye(len(spread)))
            blocks.append(linalg.inv(factor))
        return np.asarray(linalg.block_diag(*blocks))


def class_means(rows: Array, labels: Ints, weights: Floats) -> tuple[Floats, Array]:
    """The mean of each class up to the highest label, and its weight."""
    masses = np.bincount(labels, weights)
    shares = weights / masses[labels], (labels, np.arange(len(labels)))
    return sparse.csr_array(shares) @ rows, masses


class Proposal(NamedTuple):
    """A space's maps, one for each of its roles, and the importance of each column of codes."""

    maps: list[Map]
    importances: Floats


def shares_of(values: Array) -> Floats:
    return values / (values.sum() or 1)
