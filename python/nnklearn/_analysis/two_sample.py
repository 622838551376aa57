"""A test of whether two sets of rows come from one distribution, and of what moved."""

from dataclasses import field

import numpy as np
from scipy import optimize, sparse
from sklearn.utils import check_random_state

from nnklearn import _core
from nnklearn._analysis.drift_statistics import Columns, Graph, Mmd, ranked
from nnklearn._analysis.permutations import Matrix, Shuffles, combine
from nnklearn._analysis.pooling import Pooled, pooled
from nnklearn._data.rows import Table, as_rows, is_sparse
from nnklearn._nnk.pipeline import all_polytopes, farthest_candidates, store
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import check_count, thread_count
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints, Mask, Seed

_RIDGE = 0.1  # Keeps the graph's weights unique where the cosine kernel is singular.
# Lengths are compared in steps of this ratio, so that the rounding of unit rows is no shift.
_LENGTH_STEP = 1e-3
# Repeats count once only if independent rows would be so unlikely to stay within their sets.
_BY_CHANCE = 1e-3
_FEWEST_DISTINCT = 20  # With fewer, a set is taken for a few values that are each common.
_STUCK = 10  # A row with this many times the usual copies is a shift, and keeps them.


def _none() -> Array:
    return np.zeros(0, np.int64)


@record
class TwoSampleTest:
    """The outcome of `two_sample_test`. `plot.drift` draws it.

    Attributes
    ----------
    statistic : float
        The combined evidence of a difference, in standard errors.
    pvalue : float
        The chance of so large a statistic if both sets come from one distribution.
    columns : ndarray of shape (n_columns,)
        The columns' names, or an array's column numbers, with the one that moved most first.
    column_scores : ndarray of shape (n_columns,)
        How far each of those moved, in standard errors.
    column_pvalues : ndarray of shape (n_columns,)
        The chance that any column would move so far. They need no further correction.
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
    rows: Ints = field(default_factory=_none)
    reference_rows: Ints = field(default_factory=_none)


def _counted(first: Ints, in_X: Mask) -> Mask:
    """The rows that count, given each one's first copy.

    Copies that arise by chance fall into both sets. If many copies exist and none does, the rows
    were recorded several times over, and every test that counted them would raise false alarms.
    """
    copies, from_X = np.bincount(first), np.bincount(first, in_X)
    repeats, share = copies[copies > 1], in_X.mean()
    chance = np.logaddexp(repeats * np.log(share), repeats * np.log1p(-share)).sum()
    sides = copies[from_X > 0], copies[copies > from_X]
    if (
        np.any((from_X > 0) & (from_X < copies))
        or chance > np.log(_BY_CHANCE)
        or min(map(len, sides)) < _FEWEST_DISTINCT
    ):
        return np.ones(len(first), bool)
    usual = np.where(in_X, *map(np.median, sides))
    return (first == np.arange(len(first))) | (copies[first] >= _STUCK * usual)


def _lengths(rows: Table) -> Floats:
    if is_sparse(rows):
        squares = (rows * rows).sum(axis=1)
    else:
        values = np.asarray(rows)
        squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    logs = np.log(squares + np.finfo(float).tiny) / 2
    return np.round((logs - np.median(logs)) / _LENGTH_STEP)


def _geometry(ranks: Array) -> Array:
    """Rows of ranks, in which a rare indicator neither vanishes nor outweighs the other columns.

    A constant column keeps rows of few columns apart under the cosine kernel.
    """
    spreads = np.sqrt(np.einsum("ij,ij->j", ranks, ranks) / len(ranks))
    rows = np.full((len(ranks), len(spreads) + 1), 1.5, np.float32)
    np.divide(ranks, np.sqrt(np.where(spreads > 0, spreads, 1)), out=rows[:, :-1])
    return rows


class _Test:
    """The statistics of rows in random order."""

    def __init__(
        self,
        rows: Table,
        in_X: Mask,
        first: Ints,
        setting: Setting,
        device: str,
        n_jobs: int | None,
        progress: bool,
    ) -> None:
        self.shuffles = shuffles = Shuffles(in_X)
        geometry: Matrix
        if is_sparse(rows):
            geometry = sparse.csr_array(rows / (abs(rows).max() or 1), dtype=np.float32)
            self.columns = Columns(geometry, None, shuffles)
        else:
            ranks, common = ranked(np.asarray(rows))
            self.columns, geometry = Columns(ranks, common, shuffles), _geometry(ranks)
        self.mmd = Mmd(geometry, shuffles)
        traits = [_lengths(rows), _lengths(geometry), geometry.sum(axis=1)]

        distinct, nodes = np.unique(first, return_inverse=True)
        in_users_units = setting.entry.metric is None or not isinstance(setting.bandwidth, str)
        searched = (rows if in_users_units else geometry)[distinct]
        searcher = store(searched, setting, device=device, n_jobs=n_jobs).searcher
        found = all_polytopes(searcher, Queries(None, "X", progress=progress), setting)
        self.graph = Graph(found.to_csr(), nodes, shuffles)
        # Unlike the residual, these two hardly change if a row has a near copy in the other set.
        radii = farthest_candidates(found.distances, setting.n_neighbors)
        listings = np.bincount(found.indices.ravel(), minlength=len(distinct))
        traits += [radii[nodes], listings[nodes]]
        self.traits = Columns(*ranked(np.column_stack(traits)), shuffles)
        self._bytes_each = self.columns.bytes_each + 8 * len(distinct)

    def run(self, count: int, random: np.random.Generator) -> tuple[Floats, Array, Array]:
        """Each statistic's true and shuffled values; the true ones by column, and by trait."""
        lines, true = [], None
        for choices in self.shuffles.choices(count, random, self._bytes_each):
            squares = self.columns.squares(choices)
            by_column = Columns.by_column(squares)
            by_trait = Columns.by_column(self.traits.squares(choices))
            true = true or (by_column[0].copy(), by_trait[0])
            locations = squares[:, :, 0].sum(axis=1)
            others = self.mmd(choices), self.graph(choices)
            lines.append([by_column.max(axis=1), locations, by_trait.max(axis=1), *others])
        assert true is not None
        return np.hstack(lines, dtype=np.float64), *true

    def excess(self, in_X: Mask, column: int, trait: int) -> Floats:
        """How much each row looks like one of X's, by the blend of witnesses that tells best."""
        signs = (in_X - in_X.mean()).astype(np.float32)
        witnesses = np.column_stack(
            [
                self.columns.witness(signs, column),
                self.traits.witness(signs, trait),
                self.mmd.witness(signs),
                self.graph.witness(signs),
            ]
        ).astype(np.float64)
        witnesses -= witnesses.mean(axis=0)
        return witnesses @ optimize.nnls(witnesses, signs)[0]


def _result(
    both: Pooled, combined: tuple[float, float], squares: Array, largest: Floats, excess: Floats
) -> TwoSampleTest:
    """`squares` are the encoded columns' squared deviates, and `largest` each shuffle's largest."""
    by_column = np.zeros(len(both.names))
    np.maximum.at(by_column, both.sources, squares)
    order = np.argsort(-by_column, kind="stable")
    reached = len(largest) - np.searchsorted(np.sort(largest), by_column[order])
    return TwoSampleTest(
        statistic=combined[0],
        pvalue=combined[1],
        columns=both.names[order],
        column_scores=np.sqrt(by_column[order]),
        column_pvalues=reached / len(largest),
        rows=np.argsort(-excess[: both.n_from_X], kind="stable"),
        reference_rows=np.argsort(excess[both.n_from_X :], kind="stable"),
    )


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
    """Test whether X and the reference come from one distribution, and say what moved.

    The rows are pooled, and each column is replaced by its ranks. Five statistics then look at the
    column that moved most, at all columns together, at the rows' lengths and crowding, at a
    Gaussian MMD (Gretton et al., 2012) and at the NNK graph. They share one set of permutations,
    over which their p-values are joined, so the level is exact for independent rows.

    Parameters
    ----------
    X, reference : frame, array-like, sparse matrix or Index, each of at least 4 rows
        A pandas or polars frame may hold categories, text, dates and gaps. Every column is tested,
        so drop those that are bound to move, such as a serial number.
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
    setting = Setting.checked(n_neighbors, kernel, bandwidth, _RIDGE)
    random = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    n_permutations = check_count(n_permutations, "n_permutations")
    if kernel == "precomputed":
        raise ValueError("two_sample_test needs rows, not a precomputed kernel.")
    both = pooled(X, reference)
    total, from_X = both.rows.shape[0], both.n_from_X
    for name, count in (("reference", total - from_X), ("X", from_X)):
        if count < 4:
            raise ValueError(f"{name} has {count} rows, and the test needs at least 4.")

    rows = as_rows(both.rows)
    first, in_X = _core.first_copies(rows, thread_count(n_jobs)), np.arange(total) < from_X
    if not first.any():
        return _result(both, (0.0, 1.0), np.zeros(rows.shape[1]), np.zeros(1), np.zeros(total))
    # Ties among neighbours go by position, which must say nothing of a row's set.
    order = random.permutation(np.flatnonzero(_counted(first, in_X)))
    places = np.zeros(total, np.int64)
    places[first[order]] = np.arange(len(order))
    test = _Test(rows[order], in_X[order], places[first[order]], setting, device, n_jobs, progress)
    statistics, by_column, by_trait = test.run(n_permutations, random)
    excess = test.excess(in_X[order], int(by_column.argmax()), int(by_trait.argmax()))
    return _result(both, combine(statistics), by_column, statistics[0], excess[places[first]])
