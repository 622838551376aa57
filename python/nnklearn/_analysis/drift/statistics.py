"""The statistics of `two_sample_test`. Each is built from the pooled rows, blind to their sets.

Given `Shuffles.choices`, each has a value a line, which is large if the sets differ. Its *witness*
says how far the other rows place each row on the positive side of some centred signs.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from nnklearn._analysis.drift.permutations import Shuffles
from nnklearn._analysis.votes import Matrix
from nnklearn._data.rows import Csr, is_sparse
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Ints, Mask

# The kernel is measured against this many rows, so that no table is quadratic.
_LANDMARKS = 256
# The kernel's leading directions, up to about this many, count alike. Mean power over 15 shifts
# was 0.34 for none, 0.37 for 3, and 0.38 for 10 and for 30, which lost more where the MMD was best.
_EVEN_DIRECTIONS = 10
# Taken from a squared deviate for being the location, spread, tails or ties of a column: the later
# ones must be about three times as surprising as the location, the commonest kind of shift.
_HANDICAPS = np.array([0.0, 2.0, 2.0, 3.0], np.float32)
# A value is common if this many rows have it, and this share of them. It takes more than the few
# copies that overlapping sets make.
_COMMON_COUNT, _COMMON_SHARE = 10, 0.01
_BIN_BITS = 13  # These are a float32's sign, its exponent and four bits of its mantissa.
_BINS = 1 << _BIN_BITS


def ranked(rows: Array) -> tuple[Array, Mask]:
    """Return each value's mid-rank in its column, scaled to (−1, 1), and if it is common."""
    n_rows, width = rows.shape
    ranks, common = np.empty((width, n_rows), np.float32), np.empty((width, n_rows), bool)
    for piece in pieces(width, 128 * n_rows):
        columns = np.ascontiguousarray(rows[:, piece].T)
        order = (np.argsort(columns) + n_rows * np.arange(len(columns))[:, None]).ravel()
        values = columns.ravel()[order]
        is_first = np.r_[True, values[1:] != values[:-1]]
        is_first[::n_rows] = True
        firsts = np.flatnonzero(is_first)
        counts = np.diff(firsts, append=len(values))
        middles = (2 * (firsts % n_rows) + counts) / n_rows - 1
        ranks[piece].ravel()[order] = np.repeat(middles.astype(np.float32), counts)
        many = counts >= max(_COMMON_COUNT, _COMMON_SHARE * n_rows)
        common[piece].ravel()[order] = np.repeat(many, counts)
    return ranks.T, common.T


class RankTable:
    """Ranks for further rows, to within a few percent, at the cost of one look-up a value.

    A value's bin is the leading bits of its float32 distance from its column's median, so the bins
    fit any unit and any tail. A bin's rank is its mid-rank in the sample.
    """

    def __init__(self, sample: Array) -> None:
        some = np.asarray(sample[:1001], np.promote_types(sample.dtype, np.float32))
        self._centres = np.quantile(some, 0.5, axis=0, method="lower")
        distances = np.abs(some - self._centres).max(axis=0)
        self._factors = 1 / np.where(distances > 1e-30, distances, 1)
        self._starts = _BINS * np.arange(sample.shape[1])
        counts = np.bincount(self._bins(sample).ravel(), minlength=_BINS * sample.shape[1])
        ascending = np.r_[_BINS - 1 : _BINS // 2 - 1 : -1, : _BINS // 2]
        counts = counts.reshape(-1, _BINS)[:, ascending].astype(np.float32)
        self._ranks = np.empty(counts.shape, np.float32)
        self._ranks[:, ascending] = (2 * counts.cumsum(axis=1) - counts) / len(sample) - 1

    def _bins(self, rows: Array) -> Ints:
        with np.errstate(over="ignore"):
            bits = ((rows - self._centres) * self._factors).astype(np.float32, copy=False)
        return (bits.view(np.uint32) >> np.uint32(32 - _BIN_BITS)) + self._starts

    def ranks(self, rows: Array) -> Array:
        return self._ranks.take(self._bins(rows), mode="clip")


def _features(values: Matrix, common: Mask | None) -> list[Matrix]:
    if common is None:
        return [values, (values != 0).astype(np.float32)]
    squares = values * values
    tails = np.square(squares)
    tails *= tails
    tails *= values
    return [values, squares, tails, common.astype(np.float32)]


class Marginals:
    """The deviates of each column's location, spread, tails and share of common values.

    Dense columns are judged by their ranks. Sparse ones are judged by their values and by how
    often they are not 0, which keeps them sparse.
    """

    def __init__(
        self, values: Matrix, common: Mask | None, blocks: Csr, shuffles: Shuffles
    ) -> None:
        """Start from the rows of the sample, which `blocks` adds up block by block."""
        self._shares = shuffles.shares.astype(np.float32)
        self._sums, variances, peaks = list[Matrix](), [], []
        for feature in _features(values, common):
            means = feature.mean(axis=0, dtype=np.float64)
            self._sums.append(blocks @ feature)
            variances.append((feature * feature).mean(axis=0, dtype=np.float64) - means**2)
            highest, lowest = (
                _dense(extreme) for extreme in (feature.max(axis=0), feature.min(axis=0))
            )
            peaks.append(np.where(highest > lowest, np.maximum(highest - means, means - lowest), 0))
        variance, peak = shuffles.spread * np.array(variances), np.array(peaks)
        self._variance = np.where((peak > 0) & (variance > 0), variance, np.inf).astype(np.float32)
        self._skew = ((1 - 2 * self._shares[0]) * peak / 3).astype(np.float32)
        self.bytes_each = 16 * variance.size

    @staticmethod
    def summed(values: Matrix, common: Mask | None, blocks: Csr) -> list[Matrix]:
        return [blocks @ feature for feature in _features(values, common)]

    def add(self, start: int, summed: list[Matrix]) -> None:
        """Add the sums of further rows to the blocks from `start` on."""
        for kind, sums in enumerate(summed):
            if is_sparse(sums):
                placed = sparse.eye_array(len(self._shares), sums.shape[0], k=-start, dtype="f")
                self._sums[kind] = self._sums[kind] + placed @ sums
            else:
                self._sums[kind][start : start + len(sums)] += sums

    @cached_property
    def _expected(self) -> Array:
        return np.array([self._shares.astype(np.float64) @ sums for sums in self._sums], np.float32)

    def squares(self, choices: Matrix) -> Array:
        """Return the squared deviates, of shape (choices, features, columns).

        The denominator is Bernstein's, lest one rare value in a small set look like a shift.
        """
        chosen = [safe_sparse_dot(choices, sums, dense_output=True) for sums in self._sums]
        excess = np.stack(chosen, axis=1) - self._expected
        return excess * excess / (self._variance + self._skew * np.abs(excess))

    @staticmethod
    def best(squares: Array) -> Array:
        return (squares - _HANDICAPS[: squares.shape[1], None]).max(axis=1)

    @staticmethod
    def witness(ranks: Array, common: Mask, signs: Array) -> Array:
        """Return a column's most telling feature, signed to be large on the positive side."""
        features = np.hstack(_features(ranks, common))
        features -= features.mean(axis=0)
        deviates = signs @ features / np.maximum(np.linalg.norm(features, axis=0), 1e-6)
        best = np.abs(deviates).argmax()
        return features[:, best] * np.sign(deviates[best])


def _dense(values: Matrix) -> Array:
    return values.toarray() if is_sparse(values) else values


class Mmd:
    """The Gaussian MMD at the median distance, with its leading directions evened out.

    The plain MMD looks mostly along the one or two directions of most variance, while classes lie
    along ten or so.
    """

    def __init__(self, rows: Matrix, blocks: Csr, shuffles: Shuffles) -> None:
        """Start from the rows of the sample, which `blocks` adds up block by block."""
        self._landmarks, self._shares = rows[:_LANDMARKS], shuffles.shares.astype(np.float32)
        self._norms = row_norms(self._landmarks, squared=True)
        values = self._squared_distances(rows)
        among = values[: values.shape[1]]
        apart = among[among > 1e-5 * among.mean()]
        self._rate = np.float32(-1 / np.median(apart) if len(apart) else 0)
        self._kernel(values)
        self._means = values.mean(axis=0, dtype=np.float64).astype(np.float32)
        values -= self._means
        squares, directions = np.linalg.eigh(values.T @ values)
        kept = squares > 1e-5 * squares[-1]  # The rest is float32's rounding.
        sizes = np.sqrt(squares[kept])
        even = sizes[-_EVEN_DIRECTIONS:][:1]
        self._axes = directions[:, kept] / np.sqrt(sizes * (sizes + even))
        self._features, self._sums = values @ self._axes, blocks @ values

    def _squared_distances(self, rows: Matrix) -> Array:
        values = safe_sparse_dot(rows, self._landmarks.T, dense_output=True)
        values *= -2
        values += self._norms
        values += row_norms(rows, squared=True)[:, None]
        return np.maximum(values, 0, out=values)

    def _kernel(self, values: Array) -> None:
        values *= self._rate
        np.exp(values, out=values)
        # A row's mean value says how central it is, which its length says too.
        values -= values.mean(axis=1, keepdims=True)

    def learn(self, signs: Array) -> Array:
        """Set the direction of the witness from the sample, and give the sample's witness."""
        direction = signs @ self._features
        self._direction = self._axes @ direction
        return self._features @ direction - row_norms(self._features, squared=True) * signs

    def summed(self, rows: Matrix, blocks: Csr) -> tuple[Array, Array, Ints, Array]:
        """Return the sums of more rows, and their witnesses, nearest landmarks and distances."""
        values = self._squared_distances(rows)
        nearest = values.argmin(axis=1)
        distances = values[np.arange(len(values)), nearest]
        self._kernel(values)
        values -= self._means
        return blocks @ values, values @ self._direction, nearest, distances

    def add(self, start: int, sums: Array) -> None:
        self._sums[start : start + len(sums)] += sums

    @cached_property
    def _projected(self) -> Array:
        return self._sums @ self._axes

    def __call__(self, choices: Matrix) -> Array:
        return np.square(choices @ self._projected - self._shares @ self._projected).sum(axis=1)


class Graph:
    """How often three steps on the NNK graph end in the set that they began in.

    One step sees the finest differences and four the coarsest; three did best over both kinds.
    Identical rows are one node, so that they neither vouch for each other nor crowd others out.
    """

    def __init__(self, weights: Csr, nodes: Ints, shuffles: Shuffles) -> None:
        edges = weights + weights.T
        scale = sparse.diags_array(edges.sum(axis=1) ** -0.5)
        self._step = (scale @ edges @ scale).tocsr().astype(np.float32)
        self._nodes = sparse.csr_array(
            (np.ones(len(nodes), np.float32), (nodes, np.arange(len(nodes))))
        )
        self._blocks = (self._nodes @ shuffles.blocks[:, shuffles.sample].T).tocsr()
        self._share = shuffles.shares[0]

    def __call__(self, choices: Matrix) -> Array:
        signs = np.ascontiguousarray(_dense(choices).T) - np.float32(self._share)
        once = self._step @ (self._blocks @ signs)
        return np.einsum("ij,ij->j", once, self._step @ once)

    def witness(self, signs: Array) -> Array:
        at_nodes = self._nodes @ signs
        once = self._step @ at_nodes
        back = (self._step * self._step).sum(axis=1)
        return (once + self._step @ once - back * at_nodes) @ self._nodes
