"""Permutation tests of two sets of rows: the shuffles, and one p-value from several statistics."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, ndtri_exp

from nnklearn._analysis.votes import Matrix
from nnklearn._data.rows import Csr
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Floats, Ints, Mask

# The rows that are ranked exactly and searched, which takes time as their square.
MOST_SAMPLED = 12_000
_MOST_LOPSIDED = 20  # More rows of the larger set, for each of the smaller, add next to no power.
# The smaller set is cut into at least this many blocks. A real shift inflates the shuffled
# statistics by about one part in the number of blocks, which then costs no visible power.
_FEWEST_BLOCKS = 250
# A matrix of choices that is emptier than this is multiplied as a sparse one.
_SPARSE_SHARE = 1 / 32
# Past a statistic's tenth largest value, its tail is an exponential through that and the fortieth.
# With few shuffles, those are a twentieth and a fifth of the way down.
_TAIL_RANKS, _FEW_SHUFFLES = np.array([40, 10]), 200


class Shuffles:
    """The pooled rows in equal blocks, which change sets whole.

    If both sets come from one distribution, so do their blocks: shuffling blocks is as exact as
    shuffling rows, and its cost does not grow with them. The rows left over are not used.

    A `sample` of bounded size and the `others` are shuffled apart, each keeping its count from
    either set. So whatever is built from the sample alone is still blind to every shuffle.
    """

    def __init__(self, counted: Ints, in_X: Mask, random: np.random.Generator) -> None:
        order = random.permutation(counted)
        smaller, larger = sorted((order[in_X[order]], order[~in_X[order]]), key=len)
        self.chooses_X = bool(in_X[smaller[0]])
        few = min(len(smaller), MOST_SAMPLED // 2)
        many = MOST_SAMPLED - few
        strata = [(smaller[:few], larger[:many])]
        if len(smaller) > few:
            strata.append((smaller[few:], larger[many:][: _MOST_LOPSIDED * (len(smaller) - few)]))
        self.block_of = np.full(len(in_X), -1)
        self._strata: list[tuple[int, int]] = []  # How many blocks are chosen, and of how many.
        self.spread, start = 0.0, 0  # The variance of a chosen sum of values with variance 1.
        for sides in strata:
            size = max(1, len(sides[0]) // _FEWEST_BLOCKS)
            used = np.concatenate([rows[: len(rows) // size * size] for rows in sides])
            self.block_of[used] = start + np.arange(len(used)) // size
            n_chosen, n_blocks = len(sides[0]) // size, len(used) // size
            self._strata.append((n_chosen, n_blocks))
            self.spread += len(used) * n_chosen / n_blocks * (1 - n_chosen / n_blocks)
            start += n_blocks
        self.shares = np.concatenate([np.full(n, chosen / n) for chosen, n in self._strata])
        self.blocks = self.blocks_of(np.arange(len(in_X)))[1]
        is_sampled = np.zeros(len(in_X), bool)
        is_sampled[np.concatenate(strata[0])] = True
        # Ties among neighbours go by position, which must say nothing of a row's set.
        self.sample = random.permutation(np.flatnonzero(is_sampled))
        others = np.flatnonzero(~is_sampled)
        self.others = others[np.argsort(self.block_of[others], kind="stable")]

    def blocks_of(self, rows: Ints) -> tuple[int, Csr]:
        """Return the first block that these rows are in, and the matrix that sums them from it."""
        at = np.flatnonzero(self.block_of[rows] >= 0)
        blocks = self.block_of[rows[at]]
        start, end = (blocks.min(), blocks.max() + 1) if len(at) else (0, 0)
        entries = np.ones(len(at), np.float32), (blocks - start, at)
        return start, sparse.csr_array(entries, (end - start, len(rows)))

    def _drawn(self, line: int, random: np.random.Generator) -> Ints:
        parts, start = [], 0
        for n_chosen, n_blocks in self._strata:
            drawn = (
                random.choice(n_blocks, n_chosen, False, shuffle=False) if line else range(n_chosen)
            )
            parts.append(start + np.asarray(drawn))
            start += n_blocks
        return np.concatenate(parts)

    def choices(self, count: int, random: np.random.Generator, bytes_each: int) -> Iterator[Matrix]:
        """Yield, in pieces, a line for the true split and then one for each of `count` shuffles.

        A line has a 1 for each block that belongs to the smaller set.
        """
        for piece in pieces(count + 1, bytes_each + 4 * len(self.shares)):
            chosen = np.array(
                [self._drawn(line, random) for line in range(piece.start, piece.stop)]
            )
            starts = chosen.shape[1] * np.arange(len(chosen) + 1)
            lines = sparse.csr_array(
                (np.ones(chosen.size, np.float32), chosen.ravel(), starts),
                (len(chosen), len(self.shares)),
            )
            yield lines if self.shares.mean() < _SPARSE_SHARE else lines.toarray()


def _surprise(values: Floats, asked: Floats) -> Floats:
    """Return −log p for each asked value among `values`, extrapolated past their largest."""
    reached = len(values) - np.searchsorted(np.sort(values), asked)
    surprise = -np.log(np.maximum(reached, 1) / len(values))
    at_low, at_high = _TAIL_RANKS / max(len(values), _FEW_SHUFFLES)
    low, high = np.quantile(values, [1 - at_low, 1 - at_high])
    if high > low:
        tail = asked > high
        beyond = (asked[tail] - high) / (high - low)
        surprise[tail] = beyond * np.log(at_low / at_high) - np.log(at_high)
    return surprise


def family_pvalues(largest: Floats, values: Floats) -> Floats:
    """For each column, return the share of shuffles in which any column is as surprising as it is.

    Both have a line for each statistic: each shuffle's largest value, and each column's true one.
    """
    shuffled = np.max([_surprise(line, line) for line in largest], axis=0)
    true = np.max([_surprise(*pair) for pair in zip(largest, values, strict=True)], axis=0)
    return (len(shuffled) - np.searchsorted(np.sort(shuffled), true)) / len(shuffled)


def combine(statistics: Floats) -> tuple[float, float]:
    """Combine the statistics, each a line with the true value first, into a deviate and a p-value.

    Each shuffle gets the harmonic mean of its p-values, which is nearly their minimum, and the
    true one is ranked among those. All shuffles are treated alike, so the level is exact however
    the statistics depend on each other, and however rough their tails are.
    """
    surprise = logsumexp([_surprise(line, line) for line in statistics], axis=0)
    surprise -= np.log(len(statistics))
    deviate = -ndtri_exp(-surprise[0] - np.log(2))
    return abs(float(deviate)), float(np.mean(surprise >= surprise[0]))
