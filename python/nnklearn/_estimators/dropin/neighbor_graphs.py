"""scikit-learn's two graph functions, on our search."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from sklearn.neighbors._base import NeighborsBase

from nnklearn._data.rows import Csr
from nnklearn._estimators.dropin.neighborhood import (
    GRAPH_MODES,
    NearestQueries,
    Neighborhood,
    RadiusQueries,
    fitted_rows,
)
from nnklearn._estimators.dropin.neighbors import NearestNeighbors, RadiusNeighborsTransformer
from nnklearn._search.backends.matrices import MetricLike, Options
from nnklearn._search.index import RowsLike
from nnklearn._util.checks import OptionError, check_count, check_number

Kind = TypeVar("Kind", bound=Neighborhood)


def _fitted(X: RowsLike | NeighborsBase, unfitted: Kind, kind: type[Kind]) -> Kind:
    """Return `X` if it is a fitted estimator that can answer, or else `unfitted` fitted on `X`."""
    if isinstance(X, NeighborsBase):
        for name in ("metric", "p", "metric_params"):
            given, held = getattr(unfitted, name), getattr(X, name)
            if given != held:
                raise ValueError(
                    f"Got {given!r} for {name}, while the estimator has {held!r}. Pass the same "
                    "value as the estimator has."
                )
    return X if isinstance(X, kind) else unfitted.fit(X)


def _includes_self(include_self: bool | str, mode: str) -> bool:
    if not (isinstance(mode, str) and mode in GRAPH_MODES):
        raise OptionError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
    if isinstance(include_self, bool | np.bool_):
        return bool(include_self)
    if not (isinstance(include_self, str) and include_self == "auto"):
        raise OptionError(f"include_self must be True, False or 'auto', not {include_self!r}.")
    return mode == "connectivity"


def kneighbors_graph(
    X: RowsLike | NeighborsBase,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float = 2,
    metric_params: Options | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Csr:
    """Return the sparse graph that joins each row to its nearest rows.

    This is an exact and faster replacement for scikit-learn's function of the same name.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows. You may instead pass a fitted neighbours estimator that has the same metric.
    n_neighbors : int
        How many neighbours each row gets.
    mode : {"connectivity", "distance"}, default="connectivity"
        With "connectivity" each edge of the graph has the value 1, and with "distance" it has the
        distance between its rows.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    include_self : bool or "auto", default=False
        Whether a row counts as one of its own neighbours. "auto" means True if `mode` is
        "connectivity", and False otherwise.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    sparse matrix of shape (n_rows, n_rows), in CSR form

    Examples
    --------
    >>> from nnklearn import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [3]], 1, mode="distance").toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """
    k, with_self = check_count(n_neighbors, "n_neighbors"), _includes_self(include_self, mode)
    unfitted = NearestNeighbors(metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs)
    model = _fitted(X, unfitted, NearestQueries)
    return model.kneighbors_graph(fitted_rows(model) if with_self else None, k, mode)


def radius_neighbors_graph(
    X: RowsLike | NeighborsBase,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float = 2,
    metric_params: Options | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Csr:
    """Return the sparse graph that joins each row to the rows within a radius.

    This is an exact and faster replacement for scikit-learn's function of the same name.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows. You may instead pass a fitted neighbours estimator that has the same metric.
    radius : float
        Rows at this distance from each other, or nearer, are joined.
    mode : {"connectivity", "distance"}, default="connectivity"
        With "connectivity" each edge of the graph has the value 1, and with "distance" it has the
        distance between its rows.
    metric : str, callable or DistanceMetric, default="minkowski"
        The distance between rows. Every metric that scikit-learn accepts is accepted here.
    p : float, default=2
        The power of the Minkowski metric: 1 gives the Manhattan distance, and 2 the Euclidean.
    metric_params : dict, default=None
        Further keyword arguments of the metric, as in scikit-learn.
    include_self : bool or "auto", default=False
        Whether a row counts as one of its own neighbours. "auto" means True if `mode` is
        "connectivity", and False otherwise.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    sparse matrix of shape (n_rows, n_rows), in CSR form

    Examples
    --------
    >>> from nnklearn import radius_neighbors_graph
    >>> radius_neighbors_graph([[0], [1], [3]], 1.5).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    radius, with_self = (
        check_number(radius, "radius", ends="[]"),
        _includes_self(include_self, mode),
    )
    unfitted = RadiusNeighborsTransformer(
        metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs
    )
    model = _fitted(X, unfitted, RadiusQueries)
    return model.radius_neighbors_graph(fitted_rows(model) if with_self else None, radius, mode)
