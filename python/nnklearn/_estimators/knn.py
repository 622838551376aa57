"""scikit-learn's kNN classifier and regressor, on our search."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from nnklearn import _core
from nnklearn._checks import check_choice
from nnklearn._estimators.base import atomic
from nnklearn._estimators.neighbors import Neighborhood
from nnklearn._estimators.predictor import LeftOut
from nnklearn._estimators.scoring import joined
from nnklearn._estimators.targets import (
    checked_labels,
    checked_values,
    encode,
    shares,
    tally,
    weighted_sum,
)
from nnklearn._pipeline import farthest_candidates
from nnklearn._rows import Floats, Ints
from nnklearn._setting import KERNEL_METRICS, Bandwidth, Setting


class KNeighborsPredictor(Neighborhood):
    """Weights each query's k nearest rows; subclasses say how their targets combine."""

    _targets: NDArray[Any]

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        kernel: str = "auto",
        bandwidth: Bandwidth = "local",
        device: str = "cpu",
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.device = device
        self.progress = progress

    def _set_targets(self, y: Any, n_rows: int) -> None:
        raise NotImplementedError

    def _combine(self, indices: Ints, weights: Floats) -> Any:
        raise NotImplementedError

    def _decode(self, outputs: Any) -> NDArray[Any]:
        return outputs

    def _prepare(self, X: Any, y: Any) -> None:
        if not callable(self.weights):
            check_choice(self.weights, "weights", ["uniform", "distance", "kernel", None])
        self._store(X)
        self._set_targets(y, self.n_samples_fit_)
        self._setting(1)

    @atomic
    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows `X`, which may be a built `Index`, and store their targets `y`."""
        self._prepare(X, y)
        self.bandwidth_ = self._global_bandwidths([self.n_neighbors])[0]
        return self

    def _setting(self, k: int) -> Setting:
        check_choice(self.kernel, "kernel", ["auto", *KERNEL_METRICS])
        by_cosine = self.effective_metric_ == "cosine"
        if self.kernel == "cosine" and not by_cosine:
            raise ValueError(f"kernel='cosine' needs the metric 'cosine', not {self.metric!r}.")
        kernel = self.kernel if self.kernel != "auto" else "cosine" if by_cosine else "gaussian"
        return Setting.checked(k, kernel, self.bandwidth)

    def _global_bandwidths(self, sizes: Sequence[int]) -> list[float | None]:
        if self.weights != "kernel" or not self._setting(1).needs_global_bandwidth:
            return [None] * len(sizes)
        found = self._neighbors(None, min(max(sizes), self.n_samples_fit_ - 1))
        farthest = np.hstack([farthest_candidates(distances, sizes) for _, distances, _ in found])
        return [float(row.mean()) for row in farthest]

    def _weights(self, distances: Floats, sigma: float | None) -> Floats:
        if self.weights in (None, "uniform"):
            return np.ones_like(distances)
        if self.weights == "kernel":
            _, kernel, given, _, _ = self._setting(1).for_core()
            return _core.weigh_distances(distances, kernel, given if sigma is None else sigma)
        if self.weights == "distance":
            with np.errstate(divide="ignore", over="ignore"):
                weights = 1 / distances
            touching = np.isinf(weights)
            weights = np.where(touching.any(axis=1, keepdims=True), touching, weights)
        else:
            weights = np.asarray(self.weights(distances), np.float64)
        if weights.shape != distances.shape or not np.isfinite(weights).all():
            raise ValueError("weights must return finite values in the shape of the distances.")
        if not weights.sum(axis=1).all():
            raise ValueError("All neighbors of some sample are getting zero weights.")
        return weights

    def _outputs(self, X: Any) -> Iterator[Any]:
        table = self._queries(X)
        # A callable may look at the whole batch, so it gets the whole batch.
        if callable(self.weights):
            found: Any = [(None, *self._all_neighbors(table, self.n_neighbors))]
        else:
            found = self._neighbors(table, self.n_neighbors)
        sigma = self.bandwidth_ if self.bandwidth == "global" else None
        if sigma is None:  # The options may have been set after `fit`.
            (sigma,) = self._global_bandwidths([self.n_neighbors])
        for _, distances, indices in found:
            yield self._combine(indices, self._weights(distances, sigma))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict for each query. None predicts each training row from the others."""
        return np.concatenate([self._decode(outputs) for outputs in self._outputs(X)])

    def _left_out(self, sizes: Sequence[int], groups: Ints | None) -> LeftOut:
        if groups is not None and max(sizes) > (left := len(groups) - np.bincount(groups).max()):
            raise ValueError(
                f"n_neighbors={max(sizes)}, but leaving a group out leaves {left} rows."
            )
        sigmas = self._global_bandwidths(sizes)
        for piece, distances, indices in self._neighbors(None, max(sizes), groups):
            weights = [
                self._weights(distances[:, :k], sigma)
                for k, sigma in zip(sizes, sigmas, strict=True)
            ]
            yield (
                piece,
                [
                    (self._combine(indices[:, : w.shape[1]], w), np.count_nonzero(w, axis=1))
                    for w in weights
                ],
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class KNeighborsClassifier(ClassifierMixin, KNeighborsPredictor):
    """scikit-learn's `KNeighborsClassifier`, exact and faster.

    Parameters, methods and fitted attributes are scikit-learn's, with these additions. `algorithm`
    and `leaf_size` change nothing; `device`, `n_jobs` and `progress` are as in `nnk_neighbors`.

    Parameters
    ----------
    weights : {"uniform", "distance", "kernel"} or callable
        "kernel" weights each neighbour by K(query, neighbour): the Nadaraya–Watson estimator.
    kernel : {"auto", "gaussian", "laplacian", "cosine"}
        For weights="kernel", a function of the metric's distance. "auto" is "cosine" under
        metric="cosine", and otherwise "gaussian".
    bandwidth : {"local", "global"} or float
        For weights="kernel", as in `nnk_neighbors`.

    Examples
    --------
    >>> from nnklearn import KNeighborsClassifier
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[1.1]]).tolist()
    [0]
    """

    def _set_targets(self, y: Any, n_rows: int) -> None:
        labels = checked_labels(y, n_rows, several=True)
        self.outputs_2d_ = labels.ndim == 2
        classes, codes = zip(*map(encode, labels.reshape(n_rows, -1).T), strict=True)
        self.classes_ = list(classes) if self.outputs_2d_ else classes[0]
        self._targets = np.column_stack(codes) if self.outputs_2d_ else codes[0]

    def _combine(self, indices: Ints, weights: Floats) -> Any:
        if not self.outputs_2d_:
            return shares(tally(self._targets[indices], weights, len(self.classes_)))
        return [
            shares(tally(codes[indices], weights, len(classes)))
            for codes, classes in zip(self._targets.T, self.classes_, strict=True)
        ]

    def _decode(self, outputs: Any) -> NDArray[Any]:
        if not self.outputs_2d_:
            return self.classes_[outputs.argmax(axis=1)]
        pairs = zip(self.classes_, outputs, strict=True)
        return np.column_stack([classes[one.argmax(axis=1)] for classes, one in pairs])

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the weight; with several outputs, a list of such arrays."""
        return joined(list(self._outputs(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, KNeighborsPredictor):
    """scikit-learn's `KNeighborsRegressor`, exact and faster. See `KNeighborsClassifier`."""

    def _set_targets(self, y: Any, n_rows: int) -> None:
        self._targets = checked_values(y, n_rows)

    def _combine(self, indices: Ints, weights: Floats) -> Any:
        return (weighted_sum(self._targets, indices, weights).T / weights.sum(axis=1)).T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.metric == "precomputed"
        return tags
