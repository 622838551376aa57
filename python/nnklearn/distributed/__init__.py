"""The same search and NNK over Dask arrays, with the same bits. Needs the dask extra.

Rows, queries or both may be Dask arrays. Each chunk of rows becomes a shard, whose index stays on
its worker between calls. Work runs on the current `distributed.Client`, or without one on Dask's
local scheduler. Signatures and results are those of the top-level names, except that:

- `n_jobs` is the threads of each task, by default 1, since workers run several tasks at once;
- rows are dense, and kernels are the built-in ones;
- an index or estimator cannot be pickled. Its Dask array says how to build it again. `save`
  writes a file for `nnklearn.Index.load`, but `load` here is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

import nnklearn
from nnklearn._analysis.distance.datasets import kernel_for
from nnklearn._analysis.leave_one_out import unfitted_copy
from nnklearn._data.rows import Table
from nnklearn._estimators.nnk.supervised import NNKPredictor
from nnklearn._estimators.predictor import index_metric
from nnklearn._estimators.scoring import Scoring
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike, index_over, rows_of
from nnklearn._search.metrics import Metric
from nnklearn._search.searcher import Queries
from nnklearn._util.types import Seed
from nnklearn.distributed._backend import ShardedBackend, lazily

__all__ = [
    "Index",
    "NNKClassifier",
    "NNKRegressor",
    "dataset_distance",
    "leave_one_out",
    "nnk_neighbors",
]


class Index(nnklearn.Index):
    """`nnklearn.Index` in shards. It does wherever an index does, in any function or estimator.

    Parameters
    ----------
    X : Dask array or array-like of shape (n_rows, n_columns)
        Each chunk of rows becomes a shard, and so do the rows of each `add`.
    ids : sequence of int or of str, default=None
    metric : str, default="euclidean"
    p : float, default=2
    copy : bool or None, default=None
        These four are as in `nnklearn.Index`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        The threads of each task. None is 1.

    Examples
    --------
    >>> import dask.array as da
    >>> from nnklearn import distributed
    >>> rows = da.arange(100, chunks=30)[:, None]
    >>> distributed.Index(rows).search([[59.2]], 3).indices.tolist()
    [[59, 60, 58]]
    """

    @staticmethod
    def _backend_on(device: str) -> type[ShardedBackend]:
        return ShardedBackend

    @staticmethod
    def _table(X: RowsLike, name: str, width: int | None = None) -> Table:
        return rows_of(lazily(X, name), name, width=width, may_be_empty=True)

    def __getstate__(self) -> NoReturn:
        raise TypeError("A distributed index lives on its workers, and cannot be pickled.")


def _index_for(
    X: RowsLike, metric: Metric | None, device: str, n_jobs: int | None, name: str = "X"
) -> nnklearn.Index:
    if metric is None:
        raise ValueError("nnklearn.distributed has the built-in kernels and metrics only.")
    if isinstance(X, nnklearn.Index):
        return X
    return index_over(X, metric, name=name, device=device, n_jobs=n_jobs, kind=Index)


class _Sharding(NNKPredictor):
    def _fit_input(self, X: RowsLike) -> nnklearn.Index:
        super()._fit_input(lazily(X, "X"))
        return _index_for(X, self._index_metric(), self.device, self.n_jobs)

    def _queries(self, X: RowsLike | None) -> Queries:
        return super()._queries(lazily(X, "X"))


class NNKClassifier(_Sharding, nnklearn.NNKClassifier):
    """`nnklearn.NNKClassifier` over a sharded index.

    Parameters
    ----------
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float, default=0.0
        The ridge.
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        The threads of each task. None is 1.
    progress : bool, default=False
        Show a progress bar.
    class_weight : dict or "balanced", default=None
        Multiplies each class's votes. "balanced" divides them by the class's size.
    """


class NNKRegressor(_Sharding, nnklearn.NNKRegressor):
    """`nnklearn.NNKRegressor` over a sharded index.

    Parameters
    ----------
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float, default=0.0
        The ridge.
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        The threads of each task. None is 1.
    progress : bool, default=False
        Show a progress bar.
    """


def nnk_neighbors(
    X: RowsLike,
    Q: RowsLike | None = None,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    alpha: float = 0.0,
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> nnklearn.Polytopes:
    """As `nnklearn.nnk_neighbors`.

    Parameters
    ----------
    X : Dask array, array-like or Index
    Q : Dask array or array-like, default=None
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    alpha : float, default=0.0
        The ridge.
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        The threads of each task. None is 1.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    Polytopes
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    return nnklearn.nnk_neighbors(
        _index_for(X, setting.entry.metric, device, n_jobs),
        lazily(Q, "Q"),
        n_neighbors=n_neighbors,
        kernel=kernel,
        bandwidth=bandwidth,
        alpha=alpha,
        candidates=candidates,
        recall=recall,
        progress=progress,
    )


def leave_one_out(
    estimator: BaseEstimator,
    X: RowsLike,
    y: ArrayLike,
    *,
    n_neighbors: int | Sequence[int] | None = None,
    groups: ArrayLike | None = None,
    scoring: Scoring = None,
    confidence: float = 0.95,
    sample_weight: ArrayLike | None = None,
) -> nnklearn.LeaveOneOut:
    """As `nnklearn.leave_one_out`.

    Parameters
    ----------
    estimator : NNKClassifier, NNKRegressor, KNeighborsClassifier or KNeighborsRegressor
        The last two may be scikit-learn's. Not a Pipeline, whose steps would need all the rows in
        one process.
    X : Dask array, array-like or Index
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    n_neighbors : int or sequence of int, default=None
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it, so near-duplicates cannot predict each other.
    scoring : str or scorer, default=None
    confidence : float, default=0.95
    sample_weight : array-like of shape (n_rows,), default=None

    Returns
    -------
    LeaveOneOut
    """
    model = unfitted_copy(estimator)
    X = _index_for(X, index_metric(model), model.device, model.n_jobs)
    return nnklearn.leave_one_out(
        model,
        X,
        y,
        n_neighbors=n_neighbors,
        groups=groups,
        scoring=scoring,
        confidence=confidence,
        sample_weight=sample_weight,
    )


def dataset_distance(
    X: RowsLike,
    reference: RowsLike,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "auto",
    bandwidth: Bandwidth = "global",
    method: str = "nnk",
    columns: None = None,
    n_samples: int | None = None,
    random_state: Seed = None,
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> nnklearn.DatasetDistance:
    """As `nnklearn.dataset_distance`.

    Parameters
    ----------
    X, reference : Dask array, array-like or Index
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"auto", "gaussian", "cosine", "laplacian", "precomputed"} or callable, default="auto"
        As in `dataset_distance`.
    bandwidth : {"local", "global"} or float, default="global"
        σ, as in `nnk_neighbors`.
    method : {"nnk", "knn"}, default="nnk"
        As in `dataset_distance`.
    columns : None, default=None
        Sharded rows are numbers already.
    n_samples : int, default=None
    random_state : int or RandomState, default=None
    candidates : faiss index or fitted searcher, default=None
        In place of the exact search.
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        The threads of each task. None is 1.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    DatasetDistance
    """
    reference = lazily(reference, "reference")
    kernel = kernel_for(reference, kernel)
    metric = Setting.checked(n_neighbors, kernel, bandwidth).entry.metric
    index = _index_for(reference, metric, device, n_jobs, "reference")
    return nnklearn.dataset_distance(
        lazily(X, "X"),
        index,
        n_neighbors=n_neighbors,
        kernel=kernel,
        bandwidth=bandwidth,
        method=method,
        columns=columns,
        n_samples=n_samples,
        random_state=random_state,
        candidates=candidates,
        recall=recall,
        progress=progress,
    )
