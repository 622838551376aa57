"""Copies are equal rows that chance does not explain. This is the one place that judges them.

A join, a bootstrap or oversampling repeats rows, and a repeat says nothing new. But in a table of a
few discrete columns, rows are also equal by chance, and each of those is an observation of its own.
`chance` says how many rows chance would make equal to a row. A near copy is a row that is
equal to another once both are rounded, and is judged in the same way.

A verdict has two strengths, since the two errors do not cost the same everywhere. Rows that are
held out together needlessly cost a model little, so the folds and the reader act on *suspected*
copies: those that independent columns would not explain. A user who is told of a copy will drop the
row, so the audit lists only *proven* ones, which the columns' dependence does not explain either.
"""

from functools import cached_property

import numpy as np
from scipy import stats
from scipy.special import betainc

from nnklearn._data.chance import expected_equals, numbered
from nnklearn._data.equal_rows import Keys, first_equal_rows, ranks_by_value
from nnklearn._data.rows import Csr, Table, as_floats, is_sparse, sparse_rows
from nnklearn._util.types import Array, Floats, Ints, Mask

# Chance explains a row's repeats if it would produce the row this many times.
_TIMES_BY_CHANCE = 4
# A join or a bootstrap repeats a row no more often than this. A row that occurs more often is a
# common case, which new rows will equal too.
_MOST_COPIES = 20
_FEWEST_DISTINCT = 20  # A sample with fewer distinct rows is a few values that are each common.
_FALSE_SHARE = 0.02  # About this share of the proven copies are equal by chance after all.
_DISPERSIONS = 0.05, 4  # The range of the squared relative error of an expected count.
_TINY = 1e-300
_CELLS_APART = 4  # Cells of this width, in standard deviations, no longer part two categories.


def beyond_chance(pvalues: Floats) -> Mask:
    """Choose the p-values that count as proof, by the rule of Benjamini and Hochberg."""
    return stats.false_discovery_control(np.clip(pvalues, 0, 1)) <= _FALSE_SHARE


def _counts(values: Array) -> Ints:
    """Return how often each value occurs."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]


def _sparse_if_independent(table: Csr) -> Floats:
    """Return how many rows independent columns would make equal to each row. `table` is changed.

    This starts from the chance of a row of zeros and corrects it for each stored value, since
    taking the columns of a CSR matrix one at a time would read the whole matrix for each.
    """
    table.eliminate_zeros()
    n_rows, columns = table.shape[0], numbered(table.indices)
    # A column that has no zeros gets a count of one, which every row's correction then cancels.
    zeros = np.maximum(n_rows - np.bincount(columns), 1)
    equal = _counts(numbered(table.data) * len(zeros) + columns)
    table.data = np.log(equal / zeros[columns])
    return np.asarray(n_rows * np.exp(np.log(zeros / n_rows).sum() + table.sum(axis=1)))


def _oversampled(sets: Ints, outcomes: Ints) -> Mask:
    """Find the rows that are repeated with one target, about as often as others that have it."""
    counts = _counts(sets)
    has_one_target = _counts(sets * len(sets) + outcomes) == counts
    n_distinct = np.bincount(outcomes, 1 / counts)[outcomes]
    is_usual = (n_distinct > _TIMES_BY_CHANCE) & (counts * n_distinct < 2 * _counts(outcomes))
    return has_one_target & is_usual & (len(sets) <= _MOST_COPIES * sets.max())


class Copies:
    """The equal rows of a table of codes, and which of them are copies.

    `other` is a second sample with the same columns, such as a test set. Its rows are numbered on
    from the table's, and chance is measured on the table alone.
    """

    def __init__(self, table: Table, other: Table | None = None, *, threads: int = 1) -> None:
        self._table, self._other, self._threads = table, other, threads
        self._n_rows = table.shape[0]

    @cached_property
    def first(self) -> Ints:
        """For each row, the first row that equals it, whether or not it is a copy of that."""
        others = [] if self._other is None else [self._other]
        return first_equal_rows(self._table, *others, threads=self._threads)

    def _if_independent(self, rows: Ints) -> Floats:
        """Return how many rows independent columns would make equal to each of these.

        A count under `_TIMES_BY_CHANCE` is only known to be so, which is quick to find.
        """
        if is_sparse(self._table):
            return _sparse_if_independent(sparse_rows(self._table, copy=True))[rows]
        expected = np.full(len(rows), float(self._n_rows))
        for column in range(self._table.shape[1]):
            if expected.max(initial=0) < _TIMES_BY_CHANCE:
                break
            values = numbered(as_floats(self._table[:, [column]])[:, 0])
            expected *= np.bincount(values)[values[rows]] / self._n_rows
        return expected

    def pvalues(self, rows: Ints, matches: Ints) -> Floats:
        """Return the chance that so many other rows would equal each of these rows of the table."""
        if not len(rows):
            return np.ones(0)
        distinct, sizes = np.unique(self.first[: self._n_rows], return_counts=True)
        asked = np.searchsorted(distinct, self.first[rows])
        expected, independent = expected_equals(self._table[distinct], sizes, asked)
        # The further the columns are from independent, the less sure the expected count is. So the
        # tail is a negative binomial's, which is heavier than Poisson's by that much.
        dispersion = np.clip(
            np.abs(np.log((expected + _TINY) / (independent + _TINY))), *_DISPERSIONS
        )
        common = self._if_independent(rows)
        expected = np.maximum(expected, common * (common >= _TIMES_BY_CHANCE))
        odds = dispersion * expected
        return np.asarray(betainc(matches, 1 / dispersion, odds / (1 + odds)))

    def suspected(self, targets: Array | None = None, keys: Keys | None = None) -> Ints:
        """Give each of the table's rows a number that it shares with its suspected copies.

        The numbers count from 0, and follow the rows' values and not their order. `keys` are the
        table's `row_keys`, if the caller has them already.
        """
        n_rows, sets = self._n_rows, ranks_by_value(self._table, keys)
        outcomes = 0 * sets if targets is None else ranks_by_value(targets.reshape(n_rows, -1))
        counts = np.bincount(sets)[sets]
        if (by_chance := counts > _MOST_COPIES).any():
            by_chance &= ~_oversampled(sets, outcomes)
        repeated = np.flatnonzero(counts > 1)
        by_chance[repeated] |= self._if_independent(repeated) >= _TIMES_BY_CHANCE
        # Rows that are equal by chance are copies only if they also share a target that is rare.
        is_alone = by_chance & (_counts(outcomes) * counts > n_rows / 2)
        parts = [np.where(is_alone, np.arange(n_rows), 0), np.where(by_chance, outcomes, 0), sets]
        order = np.lexsort(parts)
        starts = np.any([np.diff(part[order], prepend=-1) != 0 for part in parts], axis=0)
        numbers = np.empty(n_rows, np.int64)
        numbers[order] = starts.cumsum() - 1
        return numbers

    def proven(self) -> Ints:
        """For each row, return the first of the table's rows of which it is a proven copy.

        A row that is no copy gets its own number. The other sample's rows are judged as a family
        of tests of their own, and only against the table's rows.
        """
        first, rows, n_rows = self.first, np.arange(len(self.first)), self._n_rows
        in_table = np.bincount(first[:n_rows], minlength=len(first))[first]
        matches = np.where(rows < n_rows, in_table - 1, np.minimum(in_table, 1))
        matched, pvalues = np.flatnonzero(matches), np.ones(len(first))
        pvalues[matched] = self.pvalues(first[matched], matches[matched])
        # The table's equal rows are a single test, for which the first of them stands.
        tested, is_proven = (
            np.flatnonzero(first[:n_rows] == rows[:n_rows]),
            np.zeros(len(first), bool),
        )
        for family in filter(len, (tested, rows[n_rows:])):
            is_proven[family] = beyond_chance(pvalues[family])
        is_proven[:n_rows] = is_proven[first[:n_rows]]
        return np.where(is_proven, first, rows)

    def keep_to_their_samples(self) -> bool:
        """Return whether the two samples prove that all their repeats are copies.

        Rows that are equal by chance fall into both samples, however the columns depend on each
        other. So if many rows repeat and none does across the samples, they were recorded several
        times over.
        """
        sizes = np.bincount(self.first)
        in_table = np.bincount(self.first[: self._n_rows], minlength=len(sizes))
        n_distinct = np.count_nonzero(in_table), np.count_nonzero(sizes - in_table)
        if np.any((in_table > 0) & (in_table < sizes)) or min(n_distinct) < _FEWEST_DISTINCT:
            return False
        repeats, share = sizes[sizes > 1], self._n_rows / len(self.first)
        chance = np.exp(np.logaddexp(repeats * np.log(share), repeats * np.log1p(-share)).sum())
        return bool(beyond_chance(np.array([chance]))[0])


def near_pvalues(numbers: Array, categories: Array, rows: Ints, gaps: Floats) -> Floats:
    """Return the chance that a row would lie within its gap of each of these, in every column.

    Each is judged as a copy, in the table that is rounded to cells wide enough to hold its gap on
    both sides. A row of the table that lies so near must have been made equal to it.
    """
    widths, pvalues = 2 ** np.ceil(np.log2(3 * gaps)), np.ones(len(rows))
    for width in np.unique(widths).tolist():
        own = widths == width
        rounded = np.hstack([np.round(numbers / width), categories * (width < _CELLS_APART)])
        pvalues[own] = Copies(rounded).pvalues(rows[own], np.ones(own.sum(), np.int64))
    return pvalues
