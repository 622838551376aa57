"""A test of whether two sets of rows come from one distribution."""

import numpy as np
from sklearn.utils import check_random_state

from nnklearn._data.rows import as_rows, check_values, stack
from nnklearn._nnk.pipeline import residuals, store
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike, rows_of
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import check_count
from nnklearn._util.pieces import pieces
from nnklearn._util.records import record
from nnklearn._util.types import Floats, Seed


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
    X: RowsLike,
    reference: RowsLike,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "cosine",
    bandwidth: Bandwidth = "global",
    n_permutations: int = 999,
    random_state: Seed = None,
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
    n_permutations : int, default=999
        The smallest possible p-value is 1 / (n_permutations + 1).
    random_state : int or RandomState, default=None
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="cosine"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="global"
        σ, as in `nnk_neighbors`.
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

    queries, from_X = Queries(stack(held_out), progress=progress), held_out[1].shape[0]
    stores = (store(rows, setting, device=device, n_jobs=n_jobs) for rows in kept)
    scores = _scores(*(residuals(stored.searcher, queries, setting) for stored in stores))
    total = len(scores)
    scores *= np.sqrt((total - 1) / (from_X * (total - from_X)))
    in_X = np.arange(total) >= total - from_X
    statistic = (in_X @ scores).max()
    shuffler, reached = np.random.default_rng(random.randint(2**31 - 1)), 1
    for piece in pieces(n_permutations, 9 * total):
        shuffled = shuffler.permuted(np.tile(in_X, (piece.stop - piece.start, 1)), axis=1)
        reached += np.sum((shuffled @ scores).max(axis=1) >= statistic - 1e-9)
    return TwoSampleTest(statistic=float(statistic), pvalue=float(reached / (n_permutations + 1)))
