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
                f"{method} is not available when novelty={estimator.novelty}. Use novelty=True to "
                "judge new rows, or novelty=False to judge the training rows with fit_predict."
            )
        return True

    return available_if(check)


def _signs(margins: Floats) -> Ints:
    return np.where(margins < 0, -1, 1)


class LocalOutlierFactor(NearestQueries, neighbors.LocalOutlierFactor):
    """An exact and faster replacement for scikit-learn's `LocalOutlierFactor`.

    It has the parameters, methods and fitted attributes of scikit-learn's class, and adds the
    parameters `device` and `progress`.

    The *reachability distance* from a row to a neighbour is their distance, or the neighbour's
    distance to its own k-th neighbour if that is larger. A row's *density* is the inverse of its
    mean reachability distance. Its *outlier factor* is the mean density of its neighbours divided
    by its own (Breunig, Kriegel, Ng and Sander, "LOF: identifying density-based local outliers").

    Parameters
    ----------
    n_neighbors : int, default=20
        How many neighbours each row is compared with.
    algorithm : str, default="auto"
        It is accepted for compatibility with scikit-learn, and has no effect.
    leaf_size : int, default=30
        It is accepted for compatibility with scikit-learn, and has no effect.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    contamination : "auto" or float in (0, 0.5], default="auto"
        The share of the training rows to call outliers. With "auto", the outliers are the rows
        whose outlier factor is above 1.5.
    novelty : bool, default=False
        With True, the estimator judges new rows through `predict`, `decision_function` and
        `score_samples`. With False, it judges the training rows through `fit_predict`.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    progress : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_rows,)
        The negated outlier factor of each training row. It is near −1 for an ordinary row, and
        lower for an outlier.
    n_neighbors_ : int
        The number of neighbours that was used. It is `n_neighbors`, or the number of other rows if
        that is smaller.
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
        """Store the training rows, and score each of them against the others.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

        Returns
        -------
        self
        """
        self._fitted = Fitted(self._store(X))
        k, n_rows = check_count(self.n_neighbors, "n_neighbors"), self.n_samples_fit_
        if k > n_rows:
            message = f"n_neighbors ({k}) is greater than the total number of samples ({n_rows})"
            warnings.warn(
                f"{message}, so all the other rows are used as each row's neighbours.", stacklevel=3
            )
        self.n_neighbors_ = max(1, min(k, n_rows - 1))
        found = self._found(self._queries(None))
        self._kth_distances = found.distances[:, -1].copy()
        self._densities = self._density(found)
        self.negative_outlier_factor_ = scores = self._scores(found)
        self.offset_ = _AUTO_OFFSET
        if self.contamination != "auto":
            self.offset_ = np.percentile(scores, 100.0 * float(self.contamination))
        if scores.min() < -_DEGENERATE_FACTOR and not self.novelty:
            message = (
                "Duplicate values are leading to incorrect results, because some row has more "
                "copies than n_neighbors. Increase n_neighbors, or use NNKOutlierDetector."
            )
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
        """Fit, and decide which training rows are outliers. This needs `novelty=False`.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

        Returns
        -------
        ndarray of shape (n_rows,)
            The value is −1 for an outlier, and 1 for any other row.
        """
        return _signs(self.fit(X).negative_outlier_factor_ - self.offset_)

    @_if_novelty_is(True, "score_samples")
    def score_samples(self, X: RowsLike | None) -> Floats:
        """Return a score for each new row. This needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,)
            The negated outlier factor. The lower it is, the more unusual the row.
        """
        queries = self._queries(X)
        if X is None:
            return self.negative_outlier_factor_.copy()
        return self._scores(self._found(queries), queries)

    @_if_novelty_is(True, "decision_function")
    def decision_function(self, X: RowsLike | None) -> Floats:
        """Return how far each new row scores above the threshold. This needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,)
            The score minus `offset_`. It is negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    @_if_novelty_is(True, "predict")
    def predict(self, X: RowsLike | None = None) -> Ints:
        """Decide for each new row whether it is an outlier. This needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            The queries. With None, each training row is a query and is left out of its own
            neighbours.

        Returns
        -------
        ndarray of shape (n_queries,)
            The value is −1 for an outlier, and 1 for any other row.
        """
        return _signs(self.decision_function(X))
