"""Copies are equal rows that chance does not explain. This is the one place that judges them.

A join, a bootstrap or oversampling repeats rows, and a repeat says nothing new. But in a table of a
few discrete columns, rows are also equal by chance, and each of those is an observation of its own.
`Copies._expected` says how many rows chance would make equal to a row, and takes the columns for
independent.

A verdict has two strengths, since the two errors do not cost the same everywhere. Rows that are
held out together needlessly cost a model little, so the folds and the reader act on *suspected*
copies. A user who is told of a copy will drop the row, so the audit lists only *proven* ones.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from nnklearn._data.equal_rows import Keys, first_equal_rows, ranks_by_value
from nnklearn._data.rows import Table, as_floats
from nnklearn._util.types import Array, Floats, Ints, Mask

# Chance explains a row's repeats if it would produce the row this many times.
_TIMES_BY_CHANCE = 4
# A join or a bootstrap repeats a row no more often than this. A row that occurs more often is a
# common case, which new rows will equal too.
_MOST_COPIES = 20
_FEWEST_DISTINCT = 20  # A sample with fewer distinct rows is a few values that are each common.
_FALSE_SHARE = 0.02  # About this share of the proven copies are equal by chance after all.
_NEVER = 1e-12  # A lower count by chance than this could change no verdict.


def beyond_chance(pvalues: Floats) -> Mask:
    """Choose the p-values that count as proof, by the rule of Benjamini and Hochberg."""
    return stats.false_discovery_control(np.clip(pvalues, 0, 1)) <= _FALSE_SHARE


def _counts(values: Array) -> Ints:
    """Return how often each value occurs."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]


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

    def _column(self, column: int) -> Ints:
        """Number the distinct values of one of the table's columns, and return each row's."""
        values = as_floats(self._table[:, [column]])[:, 0] + 0.0
        return np.asarray(pd.factorize(values, use_na_sentinel=False)[0])

    def _expected(self, rows: Ints, *, precisely: bool) -> Floats:
        """Return how many of the table's rows chance would make equal to each of these.

        A count under `_TIMES_BY_CHANCE` is only known to be so, unless it is asked for `precisely`.
        """
        expected = np.full(len(rows), float(self._n_rows))
        for column in range(self._table.shape[1]):
            if expected.max(initial=0) < _TIMES_BY_CHANCE:
                break
            values = self._column(column)
            expected *= np.bincount(values)[values[rows]] / self._n_rows
        if precisely and (is_rare := expected < _TIMES_BY_CHANCE).any():
            expected[is_rare] = self._expected_from_others(rows[is_rare])
        return expected

    def _expected_from_others(self, rows: Ints) -> Floats:
        """Count the values of rare rows among the other rows only, lest copies explain themselves.

        A value that no other row has counts as half a row's. It counts as less in a column whose
        values hardly repeat among the distinct rows, as a measurement's do not.
        """
        first = self.first[: self._n_rows]
        own, distinct = np.bincount(first)[first[rows]], np.unique(first)
        expected, least = np.full(len(rows), float(self._n_rows)), np.full(len(rows), np.inf)
        for column in range(self._table.shape[1]):
            if expected.max() < _NEVER:
                break
            values = self._column(column)
            others = np.bincount(values)[values[rows]] - own
            expected *= np.maximum(others, 0.5) / np.maximum(self._n_rows - own, 1)
            # By Good and Turing's estimate, a value that is seen once is worth 2 N₂ / N₁ rows,
            # where Nₖ values are seen k times. The added constant keeps the estimate above 0, and
            # is so small that one copy can be proven by a column in which nothing else repeats.
            seen = np.bincount(np.bincount(values[distinct]), minlength=3)
            worth = (2 * seen[2] + 0.05) / max(seen[1], 1)
            least = np.where(others == 0, np.minimum(least, worth), least)
        # Rows that share such a value are distinct only if they differ elsewhere, so the estimate
        # has missed the share of them that agree in all the other columns.
        differing = np.maximum(1 - expected / 0.5, _NEVER)
        return expected * np.minimum(least / differing / 0.5, 1)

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
        by_chance[repeated] |= self._expected(repeated, precisely=False) >= _TIMES_BY_CHANCE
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
        expected = self._expected(first[matched], precisely=True)
        pvalues[matched] = stats.poisson.sf(matches[matched] - 1, expected)
        samples = (part for part in np.split(pvalues, [n_rows]) if len(part))
        return np.where(np.concatenate([beyond_chance(part) for part in samples]), first, rows)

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
