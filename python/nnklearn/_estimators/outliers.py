"""Outliers: the queries that lie far from what the fitted rows can explain."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from nnklearn._estimators.base import Fitted, NNKEstimator, atomic
from nnklearn._nnk.pipeline import farthest_candidates, residuals
from nnklearn._nnk.polytopes import Polytopes, assemble
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._nnk.solve import naming_bad_problems
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._search.selection import Nearest, write_smallest
from nnklearn._search.store import Store
from nnklearn._util.checks import check_number
from nnklearn._util.saving import State
from nnklearn._util.types import Floats, Ints

# Of the usual radius. A tighter cluster makes the queries beside it no stranger than this does.
_LEAST_RADIUS = 0.01
_COMMON_SHARE = 0.1  # A row that makes up this share of all is half as strange for it.
# Of the usual distance to the nearest row. In more than a few dimensions, little but a copy with
# some noise is so close; in fewer, other candidates take its place.
_NEAR_COPY = 0.25


class _Distinct(NamedTuple):
    """The fitted rows, each once."""

    first: Ints  # For each fitted row, the first that it is taken to be a copy of.
    store: Store
    copies: Ints  # How often each occurs.
    repeated: Store | None  # Those that occur more than once.

    @classmethod
    def of(cls, stored: Store, first: Ints) -> "_Distinct":
        numbers, copies = np.unique(first, return_counts=True)
        if len(numbers) == len(first):
            return cls(first, stored, copies, None)
        every, repeated = (
            stored._replace(searcher=stored.searcher.subset(rows))
            for rows in (numbers, numbers[copies > 1])
        )
        return cls(first, every, copies, repeated)


def _mean_of_real(values: Floats, distances: Floats) -> Floats:
    return values.mean(axis=1, where=np.isfinite(distances))


def _usual(radii: Floats) -> float:
    return float(np.median(radii[radii > 0])) if radii.any() else 1.0


class NNKOutlierDetector(OutlierMixin, NNKEstimator):
    """Flag the queries that the fitted rows explain poorly, or that lie where rows are few.

    A query's *strangeness* is the mean of two distances: what its NNK residual leaves unexplained,
    and its *radius*, the mean distance to its candidates. That is divided by the geometric mean of
    its candidates' radius and the median one, so it is judged half locally and half globally.

    Identical rows are one candidate, and those that equal a query, or nearly, are left out. So new
    and fitted rows are scored alike, and an outlier cannot explain itself by being repeated. Its
    copies count for it as they near a tenth of all rows, or if most rows have as many.

    Parameters
    ----------
    n_neighbors : int, default=50
        The most candidates a query gets; never more than half of the rows.
    contamination : float in (0, 0.5], default=0.1
        The share of the fitted rows to call outliers, which sets `offset_`.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`. With "precomputed", copies stay separate candidates.
    bandwidth : {"local", "global"} or float, default="global"
        σ, as in `nnk_neighbors`, except that "global" is a median, which no huge value can move.
    alpha : float, default=0.0
        The ridge.
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search. With a searcher of yours, copies stay separate candidates.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    offset_ : float
        `decision_function` is `score_samples` less this.

    Examples
    --------
    >>> from nnklearn import NNKOutlierDetector
    >>> rows = [[i] for i in range(60)] + [[1e12], [200], [200], [200]]
    >>> NNKOutlierDetector().fit(rows).predict([[7.5], [200]]).tolist()
    [1, -1]
    """

    # None in a detector that was saved when the score was the residual alone, as it then stays.
    _radii: Floats | None = None

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        contamination: float = 0.1,
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "global",
        alpha: float = 0.0,
        candidates: object = None,
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.candidates = candidates
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Index the rows, and set the threshold from their own scores.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        self
        """
        share = check_number(self.contamination, "contamination", 0, 0.5, ends="(]")
        stored, own_rows = self._store(X), Queries(None, "X", progress=self.progress)
        self._setting().capped(stored.searcher.available(own_rows))
        first = stored.searcher.first_copies(fetch=False)
        by_number = self.kernel == "precomputed" or self.candidates is not None
        if by_number or not first.any():
            first = np.arange(len(first))
        self._distinct = _Distinct.of(stored, first)

        searcher, setting = self._among_distinct(self._setting())
        found = list(searcher.each_nearest(own_rows, setting.n_neighbors))
        distances = [searcher.backend.reported(nearest.distances) for _, nearest in found]
        self._near = _NEAR_COPY * _usual(np.concatenate([one[:, 0] for one in distances]))
        sigma = _usual(np.hstack([farthest_candidates(d, setting.n_neighbors) for d in distances]))
        self._fitted = Fitted(stored, None, sigma if setting.needs_global_bandwidth else None)
        apart = (self._without_near_copies(searcher, nearest) for _, nearest in found)
        distances = [searcher.backend.reported(nearest.distances) for nearest in apart]
        self._radii = np.concatenate([_mean_of_real(one, one) for one in distances])
        self._usual_radius = _usual(self._radii)
        self._usual_copies = float(np.median(np.bincount(first)[first]))
        self.offset_ = float(np.quantile(self._scores(own_rows, found), share))
        return self

    def _without_near_copies(self, searcher: Searcher, found: Nearest) -> Nearest:
        """A query that has found nothing else keeps them."""
        near = searcher.backend.reported(found.distances) <= self._near
        dropped = near | np.isinf(found.distances)
        lines = np.flatnonzero(near[:, 0] & ~dropped.all(axis=1))
        if not len(lines):
            return found
        kept = Nearest.empty(len(lines), near.shape[1])
        write_smallest(
            np.where(dropped, np.nan, found.distances)[lines], kept, found.indices[lines]
        )
        distances, indices = found.distances.copy(), found.indices.copy()
        distances[lines], indices[lines] = kept
        return Nearest(distances, indices)

    def _among_distinct(self, setting: Setting) -> tuple[Searcher, Setting]:
        """With half of the rows as candidates at most, the other half may be anything."""
        searcher = self._searcher(self._distinct.store)
        return searcher, setting.capped(len(self._distinct.copies) // 2)

    def _strangeness(self, found: Polytopes, setting: Setting, radii: Floats) -> Floats:
        # The distance at which one row would leave this residual, if the nearest is not closer.
        with np.errstate(divide="ignore", invalid="ignore"):
            alone = setting.entry.distance(np.sqrt(1 - found.residual), found.bandwidth)
        unexplained = np.fmin(alone, found.distances[:, 0])
        radius = _mean_of_real(found.distances, found.distances)
        around = _mean_of_real(radii[found.indices], found.distances) / self._usual_radius
        return (unexplained + radius) / (2 * self._usual_radius * np.sqrt(around + _LEAST_RADIUS))

    def _familiarity(self, queries: Queries) -> Floats | float:
        """By how much each query's copies among the fitted rows divide its strangeness."""
        first, _, copies, repeated = self._distinct
        if repeated is None:
            return 1.0
        if queries.table is not None:
            searcher, among = self._searcher(repeated), np.flatnonzero(copies > 1)
            found = searcher.nearest(queries._replace(progress=False), 1)
            distances, rows = searcher.backend.reported(found.distances), among[found.indices]
            copies = np.where(distances <= self._near, copies[rows], 1)[:, 0]
        as_usual = (np.minimum(copies, self._usual_copies) - 1) / self.n_neighbors
        return 1 + (as_usual + (copies - 1) / (_COMMON_SHARE * len(first))) ** 2

    def _scores(self, queries: Queries, found: Iterable[tuple[slice, Nearest]] = ()) -> Floats:
        """`found` is the queries' candidates, if they are at hand."""
        (searcher, setting), radii = self._ready(self._fitted), self._radii
        asked = queries._replace(skip_equal=queries.table is not None)
        if radii is None:
            return -residuals(searcher, asked, setting)
        searcher, setting = self._among_distinct(setting)
        if setting.needs_global_bandwidth:  # Set after a fit that measured none.
            setting = setting._replace(bandwidth=self._usual_radius)
        found = found or searcher.each_nearest(asked, setting.n_neighbors)
        parts = []
        for piece, nearest in found:
            apart = self._without_near_copies(searcher, nearest)
            with naming_bad_problems("Query", piece.start):
                distances, (weighed,) = searcher.weigh(apart, [setting.rule()])
            polytopes = assemble(distances, apart.indices, weighed, len(radii))
            parts.append(self._strangeness(polytopes, setting, radii))
        strangeness = np.concatenate(parts) / self._familiarity(queries)
        if queries.table is None:
            strangeness = strangeness[np.unique(self._distinct.first, return_inverse=True)[1]]
        return 1 / (1 + strangeness) - 1

    def score_samples(self, X: RowsLike | None) -> Floats:
        """Score each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            −s / (1 + s) for a strangeness s, so from −1 to 0. Lower is more unusual.
        """
        return self._scores(self._queries(X))

    def decision_function(self, X: RowsLike | None) -> Floats:
        """Score each query against the threshold.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            Negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: RowsLike | None) -> Ints:
        """Flag the outliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            −1 for outliers and 1 for the rest.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        return state | {"_distinct": self._distinct.first} if "_distinct" in state else state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "_distinct" in state:
            self._distinct = _Distinct.of(self._fitted.store, state["_distinct"])
