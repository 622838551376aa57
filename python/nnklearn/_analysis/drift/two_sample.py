"""A test of whether two sets of rows come from one distribution, and of what moved."""

from __future__ import annotations

from dataclasses import field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from nnklearn._analysis.drift.effects import MOST_DESCRIBED, effects
from nnklearn._analysis.drift.periods import PeriodTest, period_codes
from nnklearn._analysis.drift.permutations import Shuffles
from nnklearn._analysis.drift.pooled_test import DriftTest, Outcome
from nnklearn._analysis.drift.pooling import PooledRows, pooled
from nnklearn._analysis.votes import Search
from nnklearn._data.copies import Copies
from nnklearn._data.frames import ColumnKinds
from nnklearn._data.targets import complete_array, encode, label_per_row
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike
from nnklearn._util.checks import check_count, thread_count
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints, Mask, Seed

FEWEST_ROWS = 4
RIDGE = 0.1  # Keeps the graph's weights unique where the cosine kernel is singular.
# A row with this many times the usual number of copies is itself a shift, so all of them count.
_STUCK = 10


# The labels of all the pooled rows, or a pair with those of X and those of the reference.
SampleGroups: TypeAlias = ArrayLike | tuple[ArrayLike, ArrayLike]


def _none() -> Array:
    return np.zeros(0, np.int64)


@record
class TwoSampleTest:
    """The result of `two_sample_test`: whether two sets of rows differ, and where.

    All the attributes about columns are in the order of `columns`. `plot.drift` draws the result.

    Attributes
    ----------
    statistic : float
        The combined evidence of a difference, in standard errors. With `periods`, it is the largest
        of the `column_scores`.
    pvalue : float
        The probability of so large a statistic if both sets come from one distribution. With
        `periods`, it is that probability if X is a period like the others.
    columns : ndarray of shape (n_columns,)
        The columns' names, or an array's column numbers. The one that moved most comes first.
    column_scores : ndarray of shape (n_columns,)
        How far each column moved, in standard errors. With `periods`, the unit is how far the
        reference's own periods lie from a usual one.
    column_pvalues : ndarray of shape (n_columns,)
        For each column, the probability that any column at all would move so far by chance. These
        need no further correction for multiple testing.
    column_effects : ndarray of shape (n_columns,)
        The size of each column's change, from 0 to 1: the least share of the rows that would have
        to change to undo it. Under 0.05 is small, and over 0.2 is large. Unlike a score, it does
        not grow with the number of rows. It is the Kolmogorov–Smirnov distance, or for categories
        the total variation distance, minus what chance explains.
    column_shifts : ndarray of shape (n_columns,)
        Each column's mean in X minus its mean in the reference, in the column's own unit or, for
        dates, in days. For categories, it is the largest change in any category's share.
    column_changes : ndarray of shape (n_columns,)
        Each change in words, such as "missing 0% → 4%; mean 64.2 → 65.1". Only the 1,000 columns
        that moved most are described. For the others this is empty, and `column_effects` and
        `column_shifts` are NaN.
    rows : ndarray
        The positions of all the rows of X. Those that are least like the reference come first.
    reference_rows : ndarray
        The positions of all the rows of the reference. Those of a kind that X lacks come first.
    """

    statistic: float
    pvalue: float
    columns: Array = field(default_factory=_none)
    column_scores: Floats = field(default_factory=_none)
    column_pvalues: Floats = field(default_factory=_none)
    column_effects: Floats = field(default_factory=_none)
    column_shifts: Floats = field(default_factory=_none)
    column_changes: Array = field(default_factory=_none)
    rows: Ints = field(default_factory=_none)
    reference_rows: Ints = field(default_factory=_none)


def _counted(copies: Copies, in_X: Mask) -> Mask:
    """Choose the rows that the test counts. A test that counted copies would raise false alarms."""
    first = copies.first
    if not copies.keep_to_their_samples():
        return np.ones(len(first), bool)
    sizes, is_first = np.bincount(first)[first], first == np.arange(len(first))
    usual = np.where(in_X, np.median(sizes[is_first & in_X]), np.median(sizes[is_first & ~in_X]))
    return is_first | (sizes >= _STUCK * usual)


def _group_codes(groups: Any, sizes: tuple[int, int]) -> Ints:
    """Return the group of each pooled row, numbered so that no group has rows in both sets."""
    if np.ndim(groups[0] if isinstance(groups, tuple | list) and groups else 0) == 0:
        whole = complete_array(groups, "groups", "label").reshape(-1)
        groups = whole[: sizes[0]], whole[sizes[0] :]
    if [np.shape(given) for given in groups] != [(size,) for size in sizes]:
        raise ValueError(
            f"groups must be a pair, with a label for each of X's {sizes[0]} rows and for each of "
            f"the reference's {sizes[1]}."
        )
    sides = map(label_per_row, groups, ("groups for X", "groups for the reference"), sizes)
    return np.concatenate([2 * encode(labels)[1] + side for side, labels in enumerate(sides)])


def _result(both: PooledRows, found: Outcome) -> TwoSampleTest:
    order, names = np.lexsort((-found.squares, found.pvalues)), both.schema.names
    shares, shifts = np.full((2, len(order)), np.nan)
    changes, shown = np.full(len(order), "", object), slice(MOST_DESCRIBED)
    shares[shown], shifts[shown], changes[shown] = zip(*effects(both, order[shown]), strict=True)
    return TwoSampleTest(
        statistic=found.statistic,
        pvalue=found.pvalue,
        columns=np.fromiter(names, object)[order] if both.schema.named else order,
        column_scores=np.sqrt(found.squares[order]),
        column_pvalues=found.pvalues[order],
        column_effects=shares,
        column_shifts=shifts,
        column_changes=changes,
        rows=np.argsort(-found.excess[: both.n_from_X], kind="stable"),
        reference_rows=np.argsort(found.excess[both.n_from_X :], kind="stable"),
    )


def _check_sizes(in_X: Mask, what: str) -> None:
    for name, count in (("reference", np.sum(~in_X)), ("X", np.sum(in_X))):
        if count < FEWEST_ROWS:
            raise ValueError(
                f"{name} has {count} {what}, and the test needs at least {FEWEST_ROWS}."
            )


def _tested_by_period(
    both: PooledRows, periods: ArrayLike, random: np.random.Generator
) -> TwoSampleTest:
    _check_sizes(np.arange(both.n_rows) < both.n_from_X, "rows")
    codes = period_codes(periods, both.n_rows - both.n_from_X, FEWEST_ROWS)
    return _result(both, PeriodTest(both, codes, random).run())


def tested(
    both: PooledRows,
    groups: SampleGroups | None,
    search: Search,
    n_permutations: int,
    random: np.random.Generator,
) -> TwoSampleTest:
    copies = Copies(*both.sets, threads=thread_count(search.n_jobs))
    first, in_X = copies.first, np.arange(both.n_rows) < both.n_from_X
    if groups is None:
        counted = np.flatnonzero(_counted(copies, in_X))
    else:
        codes = _group_codes(groups, (both.n_from_X, both.n_rows - both.n_from_X))
        order = random.permutation(both.n_rows)
        counted = order[np.unique(codes[order], return_index=True)[1]]
    _check_sizes(in_X[counted], "rows" if groups is None else "groups")
    if not first.any():
        none = np.zeros(len(both.schema.names))
        return _result(both, Outcome(0.0, 1.0, none, none + 1, np.zeros(both.n_rows)))
    found = DriftTest(both, first, Shuffles(counted, in_X, random), search).run(
        n_permutations, random
    )
    return _result(both, found._replace(excess=found.excess[first]))


def two_sample_test(
    X: RowsLike,
    reference: RowsLike,
    *,
    periods: ArrayLike | None = None,
    groups: SampleGroups | None = None,
    columns: ColumnKinds = None,
    n_neighbors: int = 50,
    kernel: Kernel = "cosine",
    bandwidth: Bandwidth = "global",
    n_permutations: int = 999,
    random_state: Seed = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> TwoSampleTest:
    """Test whether X and a reference come from the same distribution, and say what has moved.

    The two sets are pooled, and each column is replaced by its ranks. Several statistics then look
    for different kinds of change:

    - in the one column that moved most, and in all the columns together;
    - in the counts of values that are missing, extreme, or stuck at one value;
    - in the rows' lengths, and in how crowded their surroundings are;
    - in the Gaussian maximum mean discrepancy (Gretton and others, 2012);
    - in how often the NNK graph joins rows of the same set.

    Their p-values are combined over one shared set of permutations, so the rate of false alarms is
    exact if the rows, or the groups, are independent. The graph is built on at most 12,000 rows.
    All the rest takes time in proportion to the number of rows.

    Real weeks all differ a little, so on real data that test tends to raise an alarm every week.
    With `periods` it asks instead whether any column of X lies farther from the reference than the
    reference's own periods do. No graph is built then and nothing is permuted, so the options for
    those have no effect.

    Parameters
    ----------
    X, reference : frame, array-like, sparse matrix or Index, each of at least 4 rows
        The new rows, and the rows to compare them with. Frames are read as `describe_columns` says.
        A column that it ignores, such as a serial number, is tested only for how often it is blank.
    periods : array-like, default=None
        A label for each row of the reference that names its period, such as its week if X spans a
        week. The smallest possible p-value is 1 / (the number of periods + 1), so there must be at
        least 19.
    groups : pair of array-like, default=None
        Two arrays: a label for each row of X, and one for each row of the reference. Use them if
        some rows are not independent, such as near copies or one patient's visits. One random row
        of each group is then tested.
    columns : dict, default=None
        How to read some of a frame's columns, as in `describe_columns`. Ignore the columns that are
        bound to move, such as the time of an order.
    n_neighbors : int, default=50
        How many of a row's nearest rows NNK chooses among, for the graph.
    kernel : {"gaussian", "cosine", "laplacian"} or callable, default="cosine"
        The graph's measure of similarity, as in `nnk_neighbors`. A callable is given the rows
        themselves, and not their ranks.
    bandwidth : {"local", "global"} or float, default="global"
        The width σ of that kernel, as in `nnk_neighbors`. A number is in the units of the rows.
    n_permutations : int, default=999
        The number of permutations. The smallest possible p-value is 1 / (n_permutations + 1).
    random_state : int or RandomState, default=None
        The seed for the permutations and the samples.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    TwoSampleTest
        The p-value, and the columns and rows that are responsible.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nnklearn import two_sample_test
    >>> X, y = load_digits(return_X_y=True)
    >>> found = two_sample_test(X[::2][y[::2] != 3], X[1::2], random_state=0)
    >>> found.pvalue < 0.01, y[1::2][found.reference_rows[:5]]
    (True, array([3, 3, 3, 3, 3]))
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, RIDGE)
    random = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    n_permutations = check_count(n_permutations, "n_permutations")
    if kernel == "precomputed":
        raise ValueError("two_sample_test needs the rows themselves, not a precomputed kernel.")
    thread_count(n_jobs)
    if periods is not None:
        if groups is not None:
            raise ValueError(
                "Pass either groups or periods, but not both. With periods, the rows need not be "
                "independent, so groups would have no effect."
            )
        return _tested_by_period(pooled(X, reference, columns), periods, random)
    search = Search(setting, None, 1.0, device, n_jobs, progress)
    return tested(pooled(X, reference, columns), groups, search, n_permutations, random)
