"""The same search and NNK over Dask arrays, with the same bits. Needs the dask extra.

Rows, queries or both may be Dask arrays. Each chunk of rows becomes a shard, whose index stays on
its worker between calls. Work runs on the current `distributed.Client`, or without one on Dask's
local scheduler. Signatures and results are those of the top-level names, except that:

- `n_jobs` is the threads of each task, by default 1, since workers run several tasks at once;
- rows are dense, and kernels are the built-in ones;
- an index or estimator cannot be pickled. Its Dask array says how to build it again.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import nnklearn
from nnklearn._checks import thread_count
from nnklearn._estimators.knn import KNeighborsPredictor
from nnklearn._estimators.predictor import NNKPredictor
from nnklearn._leave_one_out import unfitted_copy
from nnklearn._rows import Table, naming
from nnklearn._setting import Bandwidth, Kernel, Setting
from nnklearn.distributed._engine import lazily, sharded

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

    Examples
    --------
    >>> import dask.array as da
    >>> from nnklearn import distributed
    >>> rows = da.arange(100, chunks=30)[:, None]
    >>> distributed.Index(rows).search([[59.2]], 3).indices.tolist()
    [[59, 60, 58]]
    """

    @staticmethod
    def _build(X: Any, p: float, cosine: bool, copy: bool, device: str, n_jobs: int | None) -> Any:
        thread_count(n_jobs)
        return sharded(X, p, cosine, device, n_jobs)

    def search(
        self, Q: Any = None, n_neighbors: int = 5, *, progress: bool = False
    ) -> nnklearn.Neighbors:
        """As `nnklearn.Index.search`."""
        return super().search(lazily(Q, "Q"), n_neighbors, progress=progress)

    def radius_search(self, Q: Any, radius: float, *, progress: bool = False) -> nnklearn.Neighbors:
        """As `nnklearn.Index.radius_search`."""
        return super().radius_search(lazily(Q, "Q"), radius, progress=progress)

    def add(self, X: Any) -> None:
        """Append rows, as new shards."""
        super().add(lazily(X, "X"))

    def __getstate__(self) -> NoReturn:
        raise TypeError("A distributed index lives on its workers, and cannot be pickled.")


def _index_for(X: Any, setting: Setting, device: str, n_jobs: int | None) -> nnklearn.Index:
    if setting.metric is None:
        raise ValueError("nnklearn.distributed has the built-in kernels only.")
    return (
        X
        if isinstance(X, nnklearn.Index)
        else Index(X, metric=setting.metric, device=device, n_jobs=n_jobs)
    )


class _Sharding(NNKPredictor):
    def _fit_input(self, X: Any) -> Table:
        index = _index_for(X, self._setting(), self.device, self.n_jobs)
        super()._fit_input(lazily(X, "X"))
        return index

    def _queries(self, X: Any) -> Table:
        return super()._queries(lazily(X, "X"))


class NNKClassifier(_Sharding, nnklearn.NNKClassifier):
    """`nnklearn.NNKClassifier` over a sharded index."""


class NNKRegressor(_Sharding, nnklearn.NNKRegressor):
    """`nnklearn.NNKRegressor` over a sharded index."""


def nnk_neighbors(
    X: Any,
    Q: Any = None,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    alpha: float = 0.0,
    candidates: Any = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> nnklearn.Polytopes:
    """As `nnklearn.nnk_neighbors`."""
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    return nnklearn.nnk_neighbors(
        _index_for(X, setting, device, n_jobs),
        lazily(Q, "Q"),
        n_neighbors=n_neighbors,
        kernel=kernel,
        bandwidth=bandwidth,
        alpha=alpha,
        candidates=candidates,
        progress=progress,
    )


def leave_one_out(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_neighbors: int | Sequence[int] | None = None,
    groups: Any = None,
    scoring: Any = None,
    confidence: float = 0.95,
) -> nnklearn.LeaveOneOut:
    """As `nnklearn.leave_one_out`."""
    model = unfitted_copy(estimator)
    if not isinstance(model, KNeighborsPredictor):
        X = _index_for(X, model._setting(), model.device, model.n_jobs)
    elif not isinstance(X, nnklearn.Index):
        model._resolve_metric()
        metric, options = model._metric()
        if set(options) - {"p"}:
            raise ValueError("nnklearn.distributed has only the metrics of an Index.")
        X = Index(X, metric=metric, device=model.device, n_jobs=model.n_jobs, **options)
    return nnklearn.leave_one_out(
        model, X, y, n_neighbors=n_neighbors, groups=groups, scoring=scoring, confidence=confidence
    )


def dataset_distance(
    X: Any,
    reference: Any,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "cosine",
    bandwidth: Bandwidth = "global",
    method: str = "nnk",
    n_samples: int | None = None,
    random_state: Any = None,
    candidates: Any = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> nnklearn.DatasetDistance:
    """As `nnklearn.dataset_distance`."""
    with naming(X="reference"):
        index = _index_for(
            reference, Setting.checked(n_neighbors, kernel, bandwidth), device, n_jobs
        )
    return nnklearn.dataset_distance(
        lazily(X, "X"),
        index,
        n_neighbors=n_neighbors,
        kernel=kernel,
        bandwidth=bandwidth,
        method=method,
        n_samples=n_samples,
        random_state=random_state,
        candidates=candidates,
        progress=progress,
    )
