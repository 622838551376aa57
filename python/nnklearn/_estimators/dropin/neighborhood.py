"""What the replacements for `sklearn.neighbors` share: the fit, and the two kinds of query.

Each public class has scikit-learn's as its last base, since other libraries test `isinstance`.
From there come the tags and the rules for parameters; every method that fits or searches is ours.
"""

from __future__ import annotations

import warnings
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.exceptions import EfficiencyWarning
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE, BallTree, KDTree
from sklearn.neighbors._base import NeighborsBase
from sklearn.utils.validation import check_is_fitted

from nnklearn._data.columns import Names
from nnklearn._data.rows import Csr, Table, check_values, is_sparse, kept_rows
from nnklearn._estimators.base import Estimator
from nnklearn._estimators.dropin.named_metrics import NamedMetric
from nnklearn._estimators.fitted import Fitted, searcher_under
from nnklearn._nnk.stored import Stored
from nnklearn._search.backends.matrices import DistanceMatrix
from nnklearn._search.index import Index, RowsLike, index_over, rows_of
from nnklearn._search.metrics import Metric
from nnklearn._search.protocols import Backend
from nnklearn._search.results import checked_radius, ragged_neighbors
from nnklearn._search.searcher import Queries, Searcher, checked_recall
from nnklearn._search.selection import Ragged, neighbor_matrix, ragged_matrix
from nnklearn._util.checks import check_choice
from nnklearn._util.saving import State
from nnklearn._util.types import Array

GRAPH_MODES = ["connectivity", "distance"]
_TREES = ("ball_tree", "kd_tree")
_MOST_TREE_COLUMNS = 15  # Beyond this, scikit-learn's algorithm="auto" builds no tree.


def as_configured(matrix: Csr) -> Csr:
    """Convert a matrix to the sparse class that scikit-learn itself is set to return."""
    return (
        matrix if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix(matrix)
    )


def fitted_rows(estimator: NeighborsBase) -> Table:
    """Return the rows that a neighbours estimator holds, be it scikit-learn's or ours."""
    check_is_fitted(estimator)
    return rows_of(estimator._fit_X, "X")  # noqa: SLF001


def _fitted_columns(estimator: NeighborsBase) -> Names:
    names = getattr(estimator, "feature_names_in_", None)
    return getattr(estimator, "_columns", None) if names is None else tuple(names)


def _has_tree_there(ours: Neighborhood) -> bool:
    """Tell whether scikit-learn's estimator would have built a tree in this one's place."""
    rows, metric = fitted_rows(ours), ours.effective_metric_
    if is_sparse(rows) or ours.algorithm != "auto":
        return not is_sparse(rows) and ours.algorithm in _TREES
    is_metric = (ours.effective_metric_params_.get("p") or 2) >= 1
    is_known = callable(metric) or metric in VALID_METRICS["ball_tree"]
    asks_few = ours.n_neighbors is None or ours.n_neighbors < rows.shape[0] // 2
    return is_metric and is_known and asks_few and rows.shape[1] <= _MOST_TREE_COLUMNS


def _rows_and_metric(X: RowsLike | NeighborsBase, own: NamedMetric) -> tuple[RowsLike, NamedMetric]:
    """Return the rows to fit, and their metric.

    As in scikit-learn, a tree brings its own metric, and so does an estimator that has a tree.
    """
    if isinstance(X, KDTree | BallTree):
        return np.asarray(X.data), NamedMetric.of_tree(X)
    if not isinstance(X, NeighborsBase):
        return X, own
    rows, tree = fitted_rows(X), X._tree  # noqa: SLF001
    if isinstance(X, Neighborhood) and own == ("euclidean", {}) and _has_tree_there(X):
        return rows, NamedMetric(X.effective_metric_, X.effective_metric_params_)
    return rows, own if tree is None else NamedMetric.of_tree(tree)


def _warn_if_unsorted(graph: Table) -> None:
    if is_sparse(graph):
        falls = np.flatnonzero(graph.data[1:] < graph.data[:-1]) + 1
        if not np.isin(falls, graph.indptr).all():
            message = "Precomputed sparse input was not sorted by row values, so it is sorted here."
            warnings.warn(message, EfficiencyWarning, 4)


class Neighborhood(Estimator):
    """Stores rows under one of scikit-learn's metrics, and gives their searcher."""

    _SAVED: ClassVar[dict[str, str]] = {
        "stored": "_fitted",
        "metric": "effective_metric_",
        "metric_params": "effective_metric_params_",
    }

    _fitted: Fitted
    recall: float = 1.0  # Not every class has this parameter.

    # scikit-learn's estimators have both, whichever they use.
    n_neighbors: int | None = None
    radius: float | None = None

    # scikit-learn reads these two and `_fit_X` from a fitted estimator that it is handed.
    _tree = None
    _fit_method = "brute"

    @property
    def _fit_X(self) -> Table:
        return rows_of(self._fitted.store.searcher.rows, "X")

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows that the estimator holds."""
        return self._fitted.store.searcher.rows.shape[0]

    @property
    def index_(self) -> Index | None:
        """An `Index` of the training rows, or None if no index supports the metric.

        It is a copy, so changing it does not change the model.
        """
        return self._fitted.index(self._columns)

    def _metric(self) -> NamedMetric:
        return NamedMetric(self.effective_metric_, self.effective_metric_params_)

    def _asked_metric(self) -> NamedMetric:
        self._validate_params()
        return NamedMetric.effective(self.metric, self.p, self.metric_params)

    def _index_metric(self) -> Metric | None:
        return self._asked_metric().indexed()

    def _matrix(self, rows: Table) -> Backend:
        return self._metric().backend(rows, self.n_jobs)

    def _searcher(self, stored: Stored) -> Searcher:
        # The fit built the back end of mapped rows, which would be slow to build again.
        if stored.index_or_none is None and self._metric().may_be_mapped():
            return stored.searcher._replace(n_jobs=self.n_jobs)
        return searcher_under(stored, self._matrix, self.recall, self.n_jobs)

    def _store(self, X: RowsLike) -> Stored:
        checked_recall(self.recall)
        given, (X, named) = X, _rows_and_metric(X, self._asked_metric())
        self.effective_metric_, self.effective_metric_params_ = named
        table, (metric, options) = self._fit_input(X), named.plain()
        if isinstance(given, NeighborsBase):
            self._columns = _fitted_columns(given)
        if is_sparse(table) and self.algorithm in _TREES:
            warnings.warn(
                "cannot use tree with sparse input: the algorithm parameter is ignored.",
                stacklevel=4,
            )
        if metric == "minkowski" and options.get("p", 2) < 1:
            message = (
                "Mind that for 0 < p < 1 the Minkowski formula is not a true distance, because "
                "the triangle inequality fails. Every query is therefore compared with every row."
            )
            warnings.warn(message, stacklevel=4)
        indexed = named.indexed()
        if indexed is None:
            return self._unindexed(rows_of(table, "X"))
        if isinstance(table, Index) and indexed.kind not in ("minkowski", "cosine", table.metric):
            table = rows_of(table, "X")
        where = {"device": self.device, "n_jobs": self.n_jobs}
        return Stored.of_index(index_over(table, indexed, needed_by=type(self).__name__, **where))

    def _unindexed(self, rows: Table) -> Stored:
        metric = self.effective_metric_
        check_choice(self.device, f"With metric={metric!r}, device", ["cpu"])
        DistanceMatrix(rows, metric, {}, None).check(rows, "X")
        if metric == "precomputed":
            if rows.shape[0] != rows.shape[1]:
                raise ValueError(
                    f"Precomputed matrix must be square, but its shape is {rows.shape}."
                )
            _warn_if_unsorted(rows)
        takes_sparse = {"pyfunc", *VALID_METRICS_SPARSE["brute"]}
        if is_sparse(rows) and isinstance(metric, str) and metric not in takes_sparse:
            raise ValueError(f"Metric {metric!r} is not valid for sparse input.")
        return Stored.of_matrix(self._matrix(kept_rows(rows)))

    def _queries(self, X: RowsLike | None) -> Queries:
        # scikit-learn reports a NaN before any other fault, so that check comes first.
        if X is not None and self.metric == "precomputed":
            check_values(table := rows_of(X, "X"), "X")
            _warn_if_unsorted(table)
        return super()._queries(X)

    def _restore(self, attributes: State) -> None:
        super()._restore(attributes)
        if "_fitted" in attributes:
            self._fitted = attributes["_fitted"].rebuilt(self._matrix, None)


class NearestQueries(Neighborhood):
    """Adds the queries for the k nearest rows."""

    def kneighbors(
        self,
        X: RowsLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Array, Array] | Array:
        """Find the nearest training rows of each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            The queries. With None, each training row is a query and is left out of its own
            neighbours.
        n_neighbors : int, default=None
            If this is given, it is used in place of the estimator's own `n_neighbors`.
        return_distance : bool, default=True
            Whether to return the distances as well as the row numbers.

        Returns
        -------
        distances, indices : ndarray of shape (n_queries, n_neighbors)
            The distances to the neighbours, and their row numbers. With `return_distance=False`
            only the row numbers are returned.
        """
        queries, k = self._queries(X), self.n_neighbors if n_neighbors is None else n_neighbors
        searcher = self._searcher(self._fitted.store)
        distances, places = searcher.nearest(queries, k)
        indices = searcher.numbered(places)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: RowsLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Csr:
        """Return the result of `kneighbors` as a sparse graph.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            The queries. With None, each training row is a query and is left out of its own
            neighbours.
        n_neighbors : int, default=None
            If this is given, it is used in place of the estimator's own `n_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            With "connectivity" each edge of the graph has the value 1, and with "distance" it has
            the distance between its rows.

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        check_choice(mode, "mode", GRAPH_MODES)
        distances, indices = self.kneighbors(X, n_neighbors)
        values = distances if mode == "distance" else np.ones_like(distances)
        width = self._fitted.store.searcher.n_numbers
        return as_configured(neighbor_matrix(values, indices, width))


class RadiusQueries(Neighborhood):
    """Adds the queries for the rows within a radius."""

    _always_sorts = False

    def _within(self, X: RowsLike | None, radius: ArrayLike | None, sort: bool) -> list[Ragged]:
        """Find the rows, sorted by distance, or else by number as scikit-learn has them."""
        queries, searcher = self._queries(X), self._searcher(self._fitted.store)
        radius = self.radius if radius is None else radius
        found = searcher.within(queries, checked_radius(radius, searcher.n_queries(queries)))
        for place, (distances, indices, counts) in enumerate(found):
            if not (sort or self._always_sorts):
                graph = ragged_matrix(distances, indices, counts, searcher.rows.shape[0])
                graph.sort_indices()
                distances, indices = graph.data, graph.indices.astype(np.int64)
            found[place] = Ragged(distances, searcher.numbered(indices), counts)
        return found

    def radius_neighbors(
        self,
        X: RowsLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, ...] | Array:
        """Find the training rows at distance `radius` or less from each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            The queries. With None, each training row is a query and is left out of its own
            neighbours.
        radius : float or array-like of shape (n_queries,), default=None
            If this is given, it is used in place of the estimator's own `radius`.
        return_distance : bool, default=True
            Whether to return the distances as well as the row numbers.
        sort_results : bool, default=False
            Whether to sort each query's neighbours by distance, rather than by row number.
            `NearestNeighbors` always sorts them by distance.

        Returns
        -------
        distances, indices : object arrays that hold one array for each query
            The distances to the neighbours, and their row numbers. With `return_distance=False`
            only the row numbers are returned.
        """
        if sort_results and not (return_distance or self._always_sorts):
            raise ValueError("return_distance must be True if sort_results is True.")
        found = ragged_neighbors(self._within(X, radius, sort_results))
        return tuple(found) if return_distance else found.indices

    def radius_neighbors_graph(
        self,
        X: RowsLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Csr:
        """Return the result of `radius_neighbors` as a sparse graph.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns), default=None
            The queries. With None, each training row is a query and is left out of its own
            neighbours.
        radius : float or array-like of shape (n_queries,), default=None
            If this is given, it is used in place of the estimator's own `radius`.
        mode : {"connectivity", "distance"}, default="connectivity"
            With "connectivity" each edge of the graph has the value 1, and with "distance" it has
            the distance between its rows.
        sort_results : bool, default=False
            Whether to store each query's neighbours in the order of their distances. It applies
            only with `mode="distance"`.

        Returns
        -------
        sparse matrix of shape (n_queries, n_fitted_rows), in CSR form
        """
        check_choice(mode, "mode", GRAPH_MODES)
        found = self._within(X, radius, sort_results and mode == "distance")
        distances, indices, counts = map(np.concatenate, zip(*found, strict=True))
        values = distances if mode == "distance" else np.ones_like(distances)
        width = self._fitted.store.searcher.n_numbers
        return as_configured(ragged_matrix(values, indices, counts, width))
