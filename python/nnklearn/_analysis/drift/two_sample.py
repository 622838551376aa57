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
from nnklearn._data.targets import complete_array, encode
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
    """The outcome of `two_sample_test`. `plot.drift` draws it.

    Attributes
    ----------
    statistic : float
        The combined evidence of a difference, in standard errors. With `periods`, the largest of
        the `column_scores`.
    pvalue : float
        The chance of so large a statistic if both sets come from one distribution. With `periods`,
        the chance of it if X is a period like the others.
    columns : ndarray of shape (n_columns,)
        The columns' names, or an array's column numbers, with the one that moved most first.
    column_scores : ndarray of shape (n_columns,)
        How far each of those moved, in standard errors. With `periods`, in multiples of how far
        the reference's periods lie from a usual one.
    column_pvalues : ndarray of shape (n_columns,)
        The chance that any column would move so far. They need no further correction.
    column_effects : ndarray of shape (n_columns,)
        The size of each change, from 0 to 1, which does not grow with the rows: the least share of
        rows that would have to change to undo it. That is the Kolmogorov–Smirnov distance, or the
        total variation for categories, less what chance explains. Under 0.05 is small, and over
        0.2 is large.
    column_shifts : ndarray of shape (n_columns,)
        X's mean less the reference's, in the column's own unit, or in days. For categories, the
        largest change in one's share.
    column_changes : ndarray of shape (n_columns,)
        The same in words, such as "missing 0% → 4%; mean 64.2 → 65.1". Past the first 1,000
        columns these are empty, and the two before are NaN.
    rows : ndarray
        The position of every row of X, the most responsible first: those least like the reference.
    reference_rows : ndarray
        Likewise for the reference. The first are of a kind that X lacks.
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
    sides = [complete_array(given, "groups", "label") for given in groups]
    if [labels.shape for labels in sides] != [(size,) for size in sizes]:
        raise ValueError(
            f"groups must be a pair, with a label for each of X's {sizes[0]} rows and for each of "
            f"the reference's {sizes[1]}."
        )
    if any(np.any(labels != labels) for labels in sides):
        raise ValueError("groups contains a missing label.")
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
    """Test whether X and the reference come from one distribution, and say what moved.

    The rows are pooled, and each column is replaced by its ranks. Statistics then look at the
    column that moved most, at all columns together, at counts of missing, far or stuck values,
    at the rows' lengths and crowding, at a Gaussian MMD (Gretton et al., 2012) and at the NNK
    graph. They share one set of permutations, over which their p-values are joined, so the level is
    exact for independent rows or groups. The graph is of at most 12,000 rows, and all else takes
    time in proportion to the rows.

    Real weeks all differ, so on real data that test tends to alarm every week. With `periods` it
    asks instead whether any column of X lies farther from the reference than the reference's own
    periods do. No graph is built then and nothing is permuted, so their options have no effect.

    Parameters
    ----------
    X, reference : frame, array-like, sparse matrix or Index, each of at least 4 rows
        Read as `describe_columns` says. A column that it ignores, such as a serial number, is
        watched only for going blank or filling up.
    periods : array-like, default=None
        A label for each row of the reference, such as its week, if X spans a week. The smallest
        possible p-value is 1 / (the number of periods + 1), so at least 19 are needed.
    groups : pair of array-like, default=None
        A label for each row of X, and for each of the reference. Rows of one group, such as near
        copies or one patient's visits, need not be independent: one of them, at random, is tested.
    columns : dict, default=None
        As in `describe_columns`. Ignore those that are bound to move, such as the time of an order.
    n_neighbors : int, default=50
        The most candidates that a row gets in the graph.
    kernel : {"gaussian", "cosine", "laplacian"} or callable, default="cosine"
        Of the graph, as in `nnk_neighbors`. A callable gets the rows, not their ranks.
    bandwidth : {"local", "global"} or float, default="global"
        σ, as in `nnk_neighbors`. A number is in the units of the rows.
    n_permutations : int, default=999
        The smallest possible p-value is 1 / (n_permutations + 1).
    random_state : int or RandomState, default=None
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    TwoSampleTest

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
        raise ValueError("two_sample_test needs rows, not a precomputed kernel.")
    thread_count(n_jobs)
    if periods is not None:
        if groups is not None:
            raise ValueError(
                "groups has no use beside periods, since a period's rows need not be independent."
            )
        return _tested_by_period(pooled(X, reference, columns), periods, random)
    search = Search(setting, None, 1.0, device, n_jobs, progress)
    return tested(pooled(X, reference, columns), groups, search, n_permutations, random)
