"""A test of whether two sets of rows come from one distribution."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nnklearn._checks import check_count
from nnklearn._distance import residuals_over
from nnklearn._index import rows_of
from nnklearn._pipeline import store
from nnklearn._records import record
from nnklearn._rows import Floats, as_rows, check_values, pieces, stack
from nnklearn._setting import Bandwidth, Kernel, Setting


@record
class TwoSampleTest:
    """The outcome of `two_sample_test`.

    Attributes
    ----------
    statistic : float
        How far apart the held-out halves are, in standard errors, by the most telling score.
    pvalue : float
        The chance of so large a statistic if both sets come from one distribution.
    """

    statistic: float
    pvalue: float


def _scores(over_reference: Floats, over_X: Floats) -> Floats:
    """Standardised columns, each of which some kind of shift raises on the rows of X."""
    gap, both = over_reference - over_X, over_reference + over_X
    gap = gap - np.median(gap)
    # Foreign rows and missing classes put a few rows in the tails of the gap. Noise or blur moves
    # every row's residuals, up or down.
    scores = np.column_stack([gap, gap * np.abs(gap), both, -both])
    spread = scores.std(axis=0)
    return (scores - scores.mean(axis=0)) / np.where(spread > 0, spread, 1)


def two_sample_test(
    X: Any,
    reference: Any,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "cosine",
    bandwidth: Bandwidth = "global",
    n_permutations: int = 999,
    random_state: Any = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> TwoSampleTest:
    """Test whether X and the reference come from one distribution.

    Half of each set is held out, and every held-out row gets its NNK residual over each of the two
    other halves. If the distributions are the same, it is pure chance which held-out rows came from
    X, so shuffling that gives an exact p-value with no further solve. Rows must be independent.

    Parameters
    ----------
    X, reference : array-like, sparse matrix or Index, each of at least 4 rows
    n_permutations : int
        The smallest possible p-value is 1 / (n_permutations + 1).
    random_state : int or RandomState, optional
    n_neighbors, kernel, bandwidth, device, n_jobs, progress
        As in `nnk_neighbors`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from nnklearn import two_sample_test
    >>> X, y = load_digits(return_X_y=True)
    >>> two_sample_test(X[::2][y[::2] != 3], X[1::2], random_state=0).pvalue
    0.001
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth)
    random = check_random_state(random_state)
    n_permutations = check_count(n_permutations, "n_permutations")
    if kernel == "precomputed":
        raise ValueError("two_sample_test needs rows, not a precomputed kernel.")
    first = rows_of(reference, "reference")
    kept, held_out = [], []
    for name, table in (("reference", first), ("X", rows_of(X, "X", width=first.shape[1]))):
        check_values(table, name)
        if table.shape[0] < 4:
            raise ValueError(f"{name} has {table.shape[0]} rows, and the test needs at least 4.")
        one, other = np.array_split(random.permutation(table.shape[0]), 2)
        kept.append(as_rows(table[one], like=first))
        held_out.append(as_rows(table[other], like=first))

    queries, from_X = stack(held_out), held_out[1].shape[0]
    stores = (store(rows, setting, device=device, n_jobs=n_jobs) for rows in kept)
    scores = _scores(*(residuals_over(stored, queries, setting, progress) for stored in stores))
    total = len(scores)
    scores *= np.sqrt((total - 1) / (from_X * (total - from_X)))
    in_X = np.arange(total) >= total - from_X
    statistic = (in_X @ scores).max()
    shuffler, reached = np.random.default_rng(random.randint(2**31 - 1)), 1
    for piece in pieces(n_permutations, 9 * total):
        shuffled = shuffler.permuted(np.tile(in_X, (piece.stop - piece.start, 1)), axis=1)
        reached += np.sum((shuffled @ scores).max(axis=1) >= statistic - 1e-9)
    return TwoSampleTest(statistic=float(statistic), pvalue=float(reached / (n_permutations + 1)))
