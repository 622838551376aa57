"""scikit-learn's unsupervised neighbour estimators, on our search."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE, BallTree, KDTree

from nnklearn._checks import check_choice, check_count, check_number, thread_count
from nnklearn._estimators.base import Estimator, atomic
from nnklearn._estimators.distances import DistanceSearch, check_distances
from nnklearn._index import (
    POWERS,
    Index,
    check_neighbor_count,
    empty_neighbors,
    index_over,
    rows_of,
)
from nnklearn._pipeline import IndexedKernel
from nnklearn._polytopes import neighbor_matrix, ragged_matrix
from nnklearn._rows import Floats, Ints, Table, check_values

_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "sokalmichener": "rogerstanimoto",
}
_METRICS = sorted({*VALID_METRICS["brute"], *VALID_METRICS["ball_tree"]})


def as_configured(matrix: sparse.csr_array) -> Table:
    """The sparse class that scikit-learn itself is set to return."""
    return (
        matrix if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix(matrix)
    )


class Neighborhood(Estimator):
    """`kneighbors` and its graph. Metrics without a kernel of ours keep `_rows`, not `index_`."""

    index_: Index | None
    radius: float | None = None

    def _resolve_metric(self) -> None:
        if not callable(self.metric):
            check_choice(self.metric, "metric", _METRICS)
        if not isinstance(self.metric_params, dict | None):
            raise ValueError(f"metric_params must be a dict or None, not {self.metric_params!r}.")
        metric, options = self.metric, dict(self.metric_params or {})
        if "p" in options and self.p is not None:
            warnings.warn("The p in metric_params overrides the parameter p.", SyntaxWarning, 5)
        if self.p is not None:
            check_number(self.p, "p", ends="(]")
        if metric in ("minkowski", "p"):
            p, w = options.pop("p", self.p), options.pop("w", None)
            check_number(p, "p", ends="(]")
            named = [name for name, power in POWERS.items() if power == p and w is None]
            metric, options = (
                (named[0], options) if named else (metric, {**options, "p": p, "w": w})
            )
        self.effective_metric_, self.effective_metric_params_ = metric, options

    def _metric(self) -> tuple[Any, dict[str, Any]]:
        """The effective metric under its usual name, and its options."""
        metric = self.effective_metric_
        options = {k: v for k, v in self.effective_metric_params_.items() if v is not None}
        if metric == "pyfunc":
            return options.pop("func"), options
        return (metric if callable(metric) else _ALIASES.get(metric, metric)), options

    def _store(self, X: Any) -> None:
        check_choice(self.algorithm, "algorithm", ["auto", "ball_tree", "kd_tree", "brute"])
        check_count(self.leaf_size, "leaf_size")
        if self.n_neighbors is not None:
            check_count(self.n_neighbors, "n_neighbors")
        self._resolve_metric()
        if isinstance(X, Neighborhood):
            X = X._search().rows
        table = self._fit_input(np.asarray(X.data) if isinstance(X, KDTree | BallTree) else X)
        self.n_samples_fit_ = table.shape[0]

        metric, options = self._metric()
        p = options.pop("p", 2) if metric == "minkowski" else 2
        if metric in (*POWERS, "cosine", "minkowski") and p >= 1 and not options:
            self._rows = None
            self.index_ = index_over(
                table,
                metric,
                p,
                device=self.device,
                n_jobs=self.n_jobs,
                needed_by=type(self).__name__,
            )
            return
        check_choice(self.device, f"With metric={metric!r}, device", ["cpu"])
        self._rows, self.index_ = self._checked(rows_of(table, "X")), None
        if metric == "precomputed" and table.shape[0] != table.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, but it has shape {table.shape}.")
        if (
            sparse.issparse(table)
            and not callable(metric)
            and metric not in VALID_METRICS_SPARSE["brute"]
        ):
            raise ValueError(f"Metric {metric!r} is not valid for sparse input.")

    def _checked(self, table: Table) -> Table:
        if self.effective_metric_ != "nan_euclidean":
            check_values(table, "X")
        if self.effective_metric_ == "precomputed":
            check_distances(table)
        return table

    def _queries(self, X: Any) -> Table:
        self._check_fitted()
        if X is not None and self.index_ is None:
            self._checked(rows_of(X, "X"))
        return super()._queries(X)

    def _search(self) -> IndexedKernel | DistanceSearch:
        if self.index_ is not None:
            return IndexedKernel(self.index_, self.n_jobs)
        return DistanceSearch(
            self._rows, *self._metric(), self.n_jobs and thread_count(self.n_jobs)
        )

    def _neighbors(
        self, table: Table, k: int, groups: Ints | None = None
    ) -> Iterator[tuple[slice, Floats, Ints]]:
        check_neighbor_count(k, self.n_samples_fit_, table is None)
        return self._search().candidates(table, int(k), groups, self.progress)

    def _all_neighbors(self, table: Table, k: int) -> tuple[Floats, Ints]:
        found = self._neighbors(table, k)
        distances, indices = empty_neighbors(
            self.n_samples_fit_ if table is None else table.shape[0], k
        )
        for piece, *arrays in found:
            distances[piece], indices[piece] = arrays
        return distances, indices

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Each query's nearest rows. None takes every fitted row against the others."""
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        distances, indices = self._all_neighbors(self._queries(X), k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Table:
        """`kneighbors` as a CSR matrix of ones or, with mode="distance", of distances."""
        check_choice(mode, "mode", ["connectivity", "distance"])
        distances, indices = self.kneighbors(X, n_neighbors)
        values = distances if mode == "distance" else np.ones_like(distances)
        return as_configured(neighbor_matrix(values, indices, self.n_samples_fit_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


class NearestNeighbors(Neighborhood):
    """scikit-learn's `NearestNeighbors`, exact and faster.

    Parameters, methods and fitted attributes are scikit-learn's. `algorithm` and `leaf_size` change
    nothing; `device`, `n_jobs` and `progress` are as in `nnk_neighbors`.

    Examples
    --------
    >>> from nnklearn import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=1).fit([[0], [1], [3]]).kneighbors()[1].tolist()
    [[1], [0], [1]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows `X`."""
        if self.radius is not None:
            check_number(self.radius, "radius", ends="[]")
        self._store(X)
        return self

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The rows within `radius` of each query, always sorted by distance."""
        table = self._queries(X)
        radius = check_number(
            self.radius if radius is None else radius, "radius", 0, math.inf, ends="[]"
        )
        search = self._search()
        if isinstance(search, DistanceSearch):
            found = search.within(table, radius, self.progress)
        else:
            found = search.index.radius_search(table, radius, progress=self.progress)
        return tuple(found) if return_distance else found.indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Table:
        """`radius_neighbors` as a CSR matrix of ones or, with mode="distance", of distances."""
        check_choice(mode, "mode", ["connectivity", "distance"])
        distances, indices = self.radius_neighbors(X, radius)
        columns, counts = np.concatenate(indices), np.array([len(found) for found in indices])
        values = np.concatenate(distances) if mode == "distance" else np.ones(len(columns))
        return as_configured(ragged_matrix(values, columns, counts, self.n_samples_fit_))


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Neighborhood):
    """scikit-learn's `KNeighborsTransformer`, exact and faster. See `NearestNeighbors`.

    Its graph feeds TSNE, Isomap and DBSCAN with metric="precomputed".
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows `X`."""
        check_choice(self.mode, "mode", ["connectivity", "distance"])
        self._store(X)
        self._n_features_out = self.n_samples_fit_
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Table:
        """Fit, and return the graph of the rows themselves."""
        return self.fit(X).transform(X)

    def transform(self, X: Any) -> Table:
        """The neighbour graph. In distance mode it has one more neighbour: a fitted row's self."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
