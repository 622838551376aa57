"""scikit-learn's local outlier factor, on our search."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from nnklearn._estimators.base import atomic
from nnklearn._estimators.dropin.neighborhood import NearestQueries
from nnklearn._estimators.fitted import Fitted
from nnklearn._search.backends.matrices import MetricLike, Options
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._search.selection import Nearest
from nnklearn._util.checks import check_count
from nnklearn._util.types import Array, Floats, Ints

# These three constants are scikit-learn's.
_LEAST_REACH = 1e-10  # It is added to each mean, so that the density among duplicates is finite.
_AUTO_OFFSET = -1.5
_DEGENERATE_FACTOR = 1e7  # Only a row beside more duplicates than neighbours gets past this.


def _if_novelty_is(
    wanted: bool, method: str
) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    def check(estimator: LocalOutlierFactor) -> bool:
        if bool(estimator.novelty) != wanted:
            raise AttributeError(
                f"{method} is not available when novelty={estimator.novelty}. novelty=True is for "
                "new rows; novelty=False is for the fitted ones, through fit_predict."
            )
        return True

    return available_if(check)


def _signs(margins: Floats) -> Ints:
    return np.where(margins < 0, -1, 1)


class LocalOutlierFactor(NearestQueries, neighbors.LocalOutlierFactor):
    """scikit-learn's `LocalOutlierFactor`, exact and faster. See `NearestNeighbors`.

    A row's reach to a neighbour is their distance, or that neighbour's own k-th distance if it is
    larger. Its density is 1 over its mean reach, and its factor is its neighbours' mean density
    over its own (Breunig, Kriegel, Ng and Sander, "LOF: identifying density-based local outliers").

    Parameters
    ----------
    n_neighbors : int, default=20
    algorithm : str, default="auto"
        Changes nothing.
    leaf_size : int, default=30
        Changes nothing.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any of scikit-learn's.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
    contamination : "auto" or float in (0, 0.5], default="auto"
        The share of the fitted rows to call outliers. "auto" takes those with a factor above 1.5.
    novelty : bool, default=False
        True gives `predict`, `decision_function` and `score_samples`, for new rows. False gives
        `fit_predict`.
    n_jobs : int or None, default=None
        Threads. None uses every core.
    device : {"cpu", "cuda"}, default="cpu"
    progress : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_rows,)
        Near −1 for ordinary rows, and lower for outliers.
    n_neighbors_ : int
        `n_neighbors`, or all the other rows if they are fewer.
    offset_ : float
        Rows that score below this are outliers.

    Examples
    --------
    >>> from nnklearn import LocalOutlierFactor
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [50]]).tolist()
    [1, 1, 1, 1, -1]
    """

    _SAVED: ClassVar[dict[str, str]] = {
        "n_neighbors": "n_neighbors_",
        "kth_distances": "_kth_distances",
        "densities": "_densities",
        "scores": "negative_outlier_factor_",
        "offset": "offset_",
    }

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float = 2,
        metric_params: Options | None = None,
        contamination: str | float = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.novelty = novelty
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Index the rows, and score each against the others.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        self
        """
        self._fitted = Fitted(self._store(X))
        k, n_rows = check_count(self.n_neighbors, "n_neighbors"), self.n_samples_fit_
        if k > n_rows:
            message = f"n_neighbors ({k}) is greater than the total number of samples ({n_rows})"
            warnings.warn(f"{message}, so each row gets all the others.", stacklevel=3)
        self.n_neighbors_ = max(1, min(k, n_rows - 1))
        found = self._found(self._queries(None))
        self._kth_distances = found.distances[:, -1].copy()
        self._densities = self._density(found)
        self.negative_outlier_factor_ = scores = self._scores(found)
        self.offset_ = _AUTO_OFFSET
        if self.contamination != "auto":
            self.offset_ = np.percentile(scores, 100.0 * float(self.contamination))
        if scores.min() < -_DEGENERATE_FACTOR and not self.novelty:
            message = "Duplicate values are leading to incorrect results: raise n_neighbors."
            warnings.warn(message, stacklevel=3)
        return self

    def _found(self, queries: Queries) -> Nearest:
        return self._searcher(self._fitted.store).nearest(queries, self.n_neighbors_)

    def _density(self, found: Nearest) -> Floats:
        reaches = np.maximum(found.distances, self._kth_distances[found.indices])
        return 1 / (reaches.mean(axis=1) + _LEAST_REACH)

    def _scores(self, found: Nearest, queries: Queries | None = None) -> Array:
        """Return the negated factors, in float32 if both the rows and the queries are."""
        scores = -(self._densities[found.indices] / self._density(found)[:, None]).mean(axis=1)
        tables = [self._fitted.store.searcher.rows, queries and queries.table]
        single = all(table.dtype == np.float32 for table in tables if table is not None)
        return scores.astype(np.float32) if single else scores

    @_if_novelty_is(False, "fit_predict")
    def fit_predict(self, X: RowsLike, y: ArrayLike | None = None) -> Ints:
        """Fit, and flag the outliers among the rows. Only with novelty=False.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        y : None, default=None
            Ignored.

        Returns
        -------
        ndarray of shape (n_rows,)
            −1 for outliers and 1 for the rest.
        """
        return _signs(self.fit(X).negative_outlier_factor_ - self.offset_)

    @_if_novelty_is(True, "score_samples")
    def score_samples(self, X: RowsLike | None) -> Floats:
        """Score new rows. Only with novelty=True.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            The negated factor. Lower is more unusual.
        """
        queries = self._queries(X)
        if X is None:
            return self.negative_outlier_factor_.copy()
        return self._scores(self._found(queries), queries)

    @_if_novelty_is(True, "decision_function")
    def decision_function(self, X: RowsLike | None) -> Floats:
        """Score new rows against the threshold. Only with novelty=True.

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

    @_if_novelty_is(True, "predict")
    def predict(self, X: RowsLike | None = None) -> Ints:
        """Flag the outliers among new rows. Only with novelty=True.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            None takes each fitted row against the others.

        Returns
        -------
        ndarray of shape (n_queries,)
            −1 for outliers and 1 for the rest.
        """
        return _signs(self.decision_function(X))
