"""Permutation tests of two sets of rows: the shuffles, and one p-value from several statistics."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse, stats
from scipy.special import logsumexp, ndtri_exp

from nnklearn._data.rows import Csr
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Mask

Matrix: TypeAlias = Array | Csr

# The smaller set is cut into at least this many blocks. A real shift inflates the shuffled
# statistics by about one part in the number of blocks, which then costs no visible power.
_FEWEST_BLOCKS = 250
# A matrix of choices that is emptier than this is multiplied as a sparse one.
_SPARSE_SHARE = 1 / 32
# Past a statistic's tenth largest value, its tail is an exponential through that and the fortieth.
# With few shuffles, those are a twentieth and a fifth of the way down.
_TAIL_RANKS, _FEW_SHUFFLES = np.array([40, 10]), 200


class Shuffles:
    """The pooled rows, which must be in random order, in equal blocks that change sets whole.

    If both sets come from one distribution, so do their blocks: shuffling blocks is as exact as
    shuffling rows, and its cost does not grow with them. The rows left over are not used.
    """

    def __init__(self, in_X: Mask) -> None:
        smaller, larger = sorted((np.flatnonzero(in_X), np.flatnonzero(~in_X)), key=len)
        size = max(1, len(smaller) // _FEWEST_BLOCKS)
        used = np.concatenate([rows[: len(rows) // size * size] for rows in (smaller, larger)])
        self.n_chosen, self.n_blocks = len(smaller) // size, len(used) // size
        self.share = self.n_chosen / self.n_blocks
        self.blocks = sparse.csr_array(
            (np.ones(len(used), np.float32), (np.arange(len(used)) // size, used)),
            (self.n_blocks, len(in_X)),
        )

    def choices(self, count: int, random: np.random.Generator, bytes_each: int) -> Iterator[Matrix]:
        """Lines that mark the smaller set's blocks with 1: the truth, then `count` shuffles."""
        for piece in pieces(count + 1, bytes_each + 4 * self.n_blocks):
            chosen = np.array(
                [
                    random.choice(self.n_blocks, self.n_chosen, replace=False, shuffle=False)
                    if line
                    else np.arange(self.n_chosen)
                    for line in range(piece.start, piece.stop)
                ]
            )
            starts = self.n_chosen * np.arange(len(chosen) + 1)
            lines = sparse.csr_array(
                (np.ones(chosen.size, np.float32), chosen.ravel(), starts),
                (len(chosen), self.n_blocks),
            )
            yield lines if self.share < _SPARSE_SHARE else lines.toarray()


def _surprise(values: Floats) -> Floats:
    """−log of each value's p-value among all, continued past 1 / len(values) so that none tie."""
    surprise = -np.log(stats.rankdata(-values, method="max") / len(values))
    at_low, at_high = _TAIL_RANKS / max(len(values), _FEW_SHUFFLES)
    low, high = np.quantile(values, [1 - at_low, 1 - at_high])
    if high > low:
        tail = values > high
        beyond = (values[tail] - high) / (high - low)
        surprise[tail] = beyond * np.log(at_low / at_high) - np.log(at_high)
    return surprise


def combine(statistics: Floats) -> tuple[float, float]:
    """A normal deviate and a p-value, from a line for each statistic with the true value first.

    Each shuffle gets the harmonic mean of its p-values, which is nearly their minimum, and the
    true one is ranked among those. All shuffles are treated alike, so the level is exact however
    the statistics depend on each other, and however rough their tails are.
    """
    surprise = logsumexp([_surprise(line) for line in statistics], axis=0) - np.log(len(statistics))
    deviate = -ndtri_exp(-surprise[0] - np.log(2))
    return abs(float(deviate)), float(np.mean(surprise >= surprise[0]))
