"""The statistics of `two_sample_test`. Each is built from the pooled rows, blind to their sets.

Given `Shuffles.choices`, each has a value a line, which is large if the sets differ. Its *witness*
says how far the other rows place each row on the positive side of some centred signs.
"""

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import safe_sparse_dot

from nnklearn._analysis.permutations import Matrix, Shuffles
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


def ranked(rows: Array) -> tuple[Array, Mask]:
    """Each value's mid-rank in its column, scaled to (−1, 1), and whether it is a common value."""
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


class Columns:
    """The largest deviate of any column's location, spread, tails or share of common values.

    Dense columns are judged by their ranks. Sparse ones are judged by their values and by how
    often they are not 0, which keeps them sparse.
    """

    def __init__(self, values: Matrix, common: Mask | None, shuffles: Shuffles) -> None:
        self._values, self._common, self._share = values, common, shuffles.share
        n_rows, width = values.shape
        sums, variances, peaks = [], [], []
        cuts = [slice(0, width)] if common is None else pieces(width, 32 * n_rows)
        for piece in cuts:
            features = self._features(piece)
            means = features.mean(axis=0, dtype=np.float64)
            sums.append(shuffles.blocks @ features)
            variances.append((features * features).mean(axis=0, dtype=np.float64) - means**2)
            highest, lowest = (_dense(one) for one in (features.max(axis=0), features.min(axis=0)))
            peaks.append(np.where(highest > lowest, np.maximum(highest - means, means - lowest), 0))
        self._sums = sums[0] if common is None else np.hstack(sums)
        self._expected = (self._share * self._sums.sum(axis=0, dtype=np.float64)).astype(np.float32)
        variance, peak = np.concatenate(variances), np.concatenate(peaks)
        variance *= shuffles.blocks.nnz * self._share * (1 - self._share)
        self._variance = np.where((peak > 0) & (variance > 0), variance, np.inf).astype(np.float32)
        self._skew = ((1 - 2 * self._share) * peak / 3).astype(np.float32)
        self.bytes_each = 16 * self._sums.shape[1]

    def _features(self, piece: slice) -> Matrix:
        """Those of each column side by side."""
        values = self._values[:, piece]
        if self._common is None:
            both = sparse.hstack([values, values != 0], "csc", np.float32)
            return both[:, np.arange(both.shape[1]).reshape(2, -1).T.ravel()].tocsr()
        squares = values * values
        tails = values * np.square(squares * squares)
        features = np.empty((*values.shape, 4), np.float32)
        return np.stack([values, squares, tails, self._common[:, piece]], 2, features).reshape(
            len(values), -1
        )

    def squares(self, choices: Matrix) -> Array:
        """Squared deviates, of shape (choices, columns, features).

        The denominator is Bernstein's, lest one rare value in a small set look like a shift.
        """
        excess = safe_sparse_dot(choices, self._sums, dense_output=True) - self._expected
        squares = excess * excess / (self._variance + self._skew * np.abs(excess))
        return squares.reshape(len(squares), self._values.shape[1], -1)

    @staticmethod
    def by_column(squares: Array) -> Array:
        return np.maximum.reduce(
            [squares[:, :, kind] - _HANDICAPS[kind] for kind in range(squares.shape[2])]
        )

    def witness(self, signs: Array, column: int) -> Array:
        """The column's most telling feature, turned so that it is large on the positive side."""
        features = _dense(self._features(slice(column, column + 1)))
        features = features - features.mean(axis=0)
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

    def __init__(self, rows: Matrix, shuffles: Shuffles) -> None:
        n_rows = rows.shape[0]
        count = min(n_rows, _LANDMARKS)
        values = np.empty((n_rows, count), np.float32)
        for piece in pieces(n_rows, 8 * count):
            values[piece] = euclidean_distances(rows[piece], rows[:count], squared=True)
        apart = values[:count][values[:count] > 1e-5 * values[:count].mean()]
        values /= -np.median(apart) if len(apart) else -np.inf
        np.exp(values, out=values)
        # A row's mean value says how central it is, which its length says too.
        values -= values.mean(axis=1, keepdims=True)
        values -= values.mean(axis=0, dtype=np.float64).astype(np.float32)
        squares, directions = np.linalg.eigh(values.T @ values)
        kept = squares > 1e-5 * squares[-1]  # The rest is float32's rounding.
        sizes = np.sqrt(squares[kept])
        even = sizes[-_EVEN_DIRECTIONS:][:1]
        self._features = values @ (directions[:, kept] / np.sqrt(sizes * (sizes + even)))
        self._sums = shuffles.blocks @ self._features
        self._sums -= self._sums.mean(axis=0)

    def __call__(self, choices: Matrix) -> Array:
        return np.square(choices @ self._sums).sum(axis=1)

    def witness(self, signs: Array) -> Array:
        own = np.einsum("ij,ij->i", self._features, self._features)
        return self._features @ (signs @ self._features) - own * signs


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
        self._blocks, self._share = (self._nodes @ shuffles.blocks.T).tocsr(), shuffles.share

    def __call__(self, choices: Matrix) -> Array:
        signs = np.ascontiguousarray(_dense(choices).T) - np.float32(self._share)
        once = self._step @ (self._blocks @ signs)
        return np.einsum("ij,ij->j", once, self._step @ once)

    def witness(self, signs: Array) -> Array:
        at_nodes = self._nodes @ signs
        once = self._step @ at_nodes
        back = (self._step * self._step).sum(axis=1)
        return (once + self._step @ once - back * at_nodes) @ self._nodes
