"""The search and NNK over Dask arrays. Install nnklearn with its `dask` extra to use this module.

The rows, the queries or both may be Dask arrays. Each chunk of the rows becomes a *shard*: an index
of its own, which stays on one worker between calls. The work runs on the current
`distributed.Client`, or on Dask's local scheduler if there is none.

The names here take the same arguments as those of `nnklearn` itself, and give the same results bit
for bit. They differ in three ways:

- `n_jobs` is the number of threads of each task. Its default is one, since a worker runs several
  tasks at once.
- The rows must be dense, and the kernel must be a built-in one.
- An index or an estimator cannot be pickled, so build it again from its Dask array. `Index.save`
  writes a file that `nnklearn.Index.load` opens, but the `Index` of this module cannot load one.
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
    """An `nnklearn.Index` whose rows are spread over Dask workers.

    You can pass it to any function or estimator that accepts an `nnklearn.Index`.

    Parameters
    ----------
    X : Dask array or array-like of shape (n_rows, n_columns)
        The rows to search. Each chunk of them becomes a shard on one worker, and so do the rows of
        each later `add`.
    ids : sequence of int or of str, default=None
        A unique name for each row. Without ids, each row's id is its number.
    metric : str, default="euclidean"
        The distance between rows, as in `nnklearn.Index`.
    p : float, default=2
        The power of the Minkowski metric.
    copy : bool or None, default=None
        Whether the index keeps its own copy of the rows, as in `nnklearn.Index`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads that each Dask task uses. None means one.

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
        raise TypeError(
            "A distributed index is held by its Dask workers, and cannot be pickled. Build it "
            "again from its Dask array, or write it to a file with save."
        )


def _index_for(
    X: RowsLike, metric: Metric | None, device: str, n_jobs: int | None, name: str = "X"
) -> nnklearn.Index:
    if metric is None:
        raise ValueError(
            "nnklearn.distributed supports only the built-in kernels and metrics, and not "
            "precomputed or callable ones."
        )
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
    """An `nnklearn.NNKClassifier` whose training rows are spread over Dask workers.

    Parameters
    ----------
    n_neighbors : int, default=50
        How many of a query's nearest rows NNK may choose among. These rows are its candidates.
    kernel : {"gaussian", "cosine", "laplacian"}, default="gaussian"
        The measure of similarity between two rows. `nnk_neighbors` gives the formulas.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. "local" uses the distance from each query to its farthest
        candidate, and "global" uses the mean of that distance over the training rows.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. A larger value spreads the weight over more
        candidates, which averages out noise.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, which then finds the candidates in place of the
        exact search. A fitted searcher is any object with a `kneighbors` method.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads that each Dask task uses. None means one.
    progress : bool, default=False
        Whether to show a progress bar.
    class_weight : dict or "balanced", default=None
        A dict gives a factor by which each class's votes are multiplied. "balanced" divides each
        class's votes by the size of the class.
    """


class NNKRegressor(_Sharding, nnklearn.NNKRegressor):
    """An `nnklearn.NNKRegressor` whose training rows are spread over Dask workers.

    Parameters
    ----------
    n_neighbors : int, default=50
        How many of a query's nearest rows NNK may choose among. These rows are its candidates.
    kernel : {"gaussian", "cosine", "laplacian"}, default="gaussian"
        The measure of similarity between two rows. `nnk_neighbors` gives the formulas.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. "local" uses the distance from each query to its farthest
        candidate, and "global" uses the mean of that distance over the training rows.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. A larger value spreads the weight over more
        candidates, which averages out noise.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, which then finds the candidates in place of the
        exact search. A fitted searcher is any object with a `kneighbors` method.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads that each Dask task uses. None means one.
    progress : bool, default=False
        Whether to show a progress bar.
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
    """Find the few rows that surround each query, with the rows spread over Dask workers.

    `nnklearn.nnk_neighbors` describes the method.

    Parameters
    ----------
    X : Dask array, array-like or Index
        The rows to search.
    Q : Dask array or array-like, default=None
        The queries. With None, each row of `X` is a query and is left out of its own candidates.
    n_neighbors : int, default=50
        How many of a query's nearest rows NNK may choose among. These rows are its candidates.
    kernel : {"gaussian", "cosine", "laplacian"}, default="gaussian"
        The measure of similarity between two rows. `nnk_neighbors` gives the formulas.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. "local" uses the distance from each query to its farthest
        candidate, and "global" uses the mean of that distance over the training rows.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. A larger value spreads the weight over more
        candidates, which averages out noise.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, which then finds the candidates in place of the
        exact search. A fitted searcher is any object with a `kneighbors` method.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads that each Dask task uses. None means one.
    progress : bool, default=False
        Whether to show a progress bar.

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
    """Predict each row from all the others, with the rows spread over Dask workers.

    `nnklearn.leave_one_out` describes the method.

    Parameters
    ----------
    estimator : NNKClassifier, NNKRegressor, KNeighborsClassifier or KNeighborsRegressor
        The estimator to evaluate. The last two may be scikit-learn's own classes. It cannot be a
        Pipeline, whose steps would need all the rows in one process.
    X : Dask array, array-like or Index
        The rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The label or target value of each row.
    n_neighbors : int or sequence of int, default=None
        If this is given, it is used in place of the estimator's own. With a sequence, every value
        in it is evaluated.
    groups : array-like of shape (n_rows,), default=None
        A group label for each row. When a row is predicted, its whole group is left out, so that
        near-duplicates cannot predict each other.
    scoring : str or scorer, default=None
        The score to report, as in scikit-learn.
    confidence : float, default=0.95
        The level of the confidence interval.
    sample_weight : array-like of shape (n_rows,), default=None
        Each row's vote, and its part in the result, is multiplied by its weight.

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
    """Measure how poorly a reference explains `X`, with the rows spread over Dask workers.

    `nnklearn.dataset_distance` describes the method.

    Parameters
    ----------
    X, reference : Dask array, array-like or Index
        The rows to explain, and the rows that explain them.
    n_neighbors : int, default=50
        How many of a query's nearest rows NNK may choose among. These rows are its candidates.
    kernel : {"auto", "gaussian", "cosine", "laplacian"}, default="auto"
        The measure of similarity between two rows, as in `nnklearn.dataset_distance`.
    bandwidth : {"local", "global"} or float, default="global"
        The width σ of the kernel. "local" uses the distance from each query to its farthest
        candidate, and "global" uses the mean of that distance over the training rows.
    method : {"nnk", "knn"}, default="nnk"
        "nnk" uses the optimal weights, and "knn" uses weights in proportion to the kernel.
    columns : None, default=None
        It must be None, since the rows of a Dask array are numbers already.
    n_samples : int, default=None
        If this is given, the distance is estimated from so many random rows of `X`.
    random_state : int or RandomState, default=None
        The seed of the random choices. Pass an integer to get the same result each time.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, which then finds the candidates in place of the
        exact search. A fitted searcher is any object with a `kneighbors` method.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads that each Dask task uses. None means one.
    progress : bool, default=False
        Whether to show a progress bar.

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
