"""NNK weights as features, and the residual as a novelty score."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OutlierMixin, TransformerMixin

from nnklearn._checks import check_choice, check_number
from nnklearn._estimators.base import NNKEstimator, atomic
from nnklearn._pipeline import each_piece
from nnklearn._polytopes import Polytopes, neighbor_matrix
from nnklearn._rows import Floats, Table, stack
from nnklearn._setting import Bandwidth, Kernel


class _Unlabelled(NNKEstimator):
    """A query leaves out the first stored row that equals it, lest a row explain itself."""

    def _fit_rows(self, X: Any) -> None:
        setting, table = self._setting(), self._fit_input(X)
        setting.capped(table.shape[0] - 1)
        self._store(table, setting)._measure_bandwidth()

    def _polytopes(self, table: Table) -> Iterator[Polytopes]:
        stored, setting = self._stored(), self._fitted_setting()
        return each_piece(stored, table, setting, self.progress, skip_equal=table is not None)


class NNKTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unlabelled):
    """Turn each query into a sparse row over the fitted rows of its polytope.

    The first fitted row that equals the query is left out, so `fit_transform` gives the directed
    NNK graph. For a symmetric graph that duplicates cannot split, see `nnk_graph`.

    Parameters
    ----------
    mode : {"weight", "distance"}
        What is stored for the rows of positive weight. Distances ascend within a row, and a
        distance of 0 is stored, as scikit-learn's metric="precomputed" expects.
    n_neighbors, kernel, bandwidth, alpha, candidates, device, n_jobs, progress
        As in `nnk_neighbors`.

    Examples
    --------
    >>> from nnklearn import NNKTransformer
    >>> NNKTransformer().fit_transform([[0], [1], [2]]).toarray().round(2).tolist()
    [[0.0, 1.0, 0.0], [0.5, 0.0, 0.5], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        mode: str = "weight",
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "local",
        alpha: float = 0.0,
        candidates: Any = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.candidates = candidates
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows `X`."""
        check_choice(self.mode, "mode", ["weight", "distance"])
        self._fit_rows(X)
        self._n_features_out = self._stored().rows.shape[0]
        return self

    def transform(self, X: Any) -> Table:
        """A CSR array of shape (n_queries, n_fitted_rows)."""
        found = self._polytopes(self._queries(X))
        if self.mode == "weight":
            return stack([piece.to_csr() for piece in found])
        return stack(
            [neighbor_matrix(p.distances, p.indices, p.n_rows, p.weights > 0) for p in found]
        )


class NNKOutlierDetector(OutlierMixin, _Unlabelled):
    """Flag the queries that the fitted rows explain poorly: those with a large NNK residual.

    It scores new rows and the fitted ones alike, since the first fitted row that equals a query is
    left out.

    Parameters
    ----------
    contamination : float in (0, 0.5]
        The share of the fitted rows to call outliers, which sets `offset_`.
    n_neighbors, kernel, bandwidth, alpha, candidates, device, n_jobs, progress
        As in `nnk_neighbors`. A local bandwidth would hide how far away a query is.

    Attributes
    ----------
    offset_ : float
        `decision_function` is `score_samples` less this.

    Examples
    --------
    >>> from nnklearn import NNKOutlierDetector
    >>> NNKOutlierDetector().fit([[i] for i in range(20)]).predict([[7.5], [60]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        n_neighbors: int = 50,
        *,
        contamination: float = 0.1,
        kernel: Kernel = "gaussian",
        bandwidth: Bandwidth = "global",
        alpha: float = 0.0,
        candidates: Any = None,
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
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows `X`, and set the threshold from their own scores."""
        share = check_number(self.contamination, "contamination", 0, 0.5, ends="(]")
        self._fit_rows(X)
        self.offset_ = float(np.quantile(self._scores(self._stored().rows), share))
        return self

    def _scores(self, table: Table) -> Floats:
        return -np.concatenate([piece.residual for piece in self._polytopes(table)])

    def score_samples(self, X: Any) -> Floats:
        """The negated residual, from −1 to 0. Lower is more unusual."""
        return self._scores(self._queries(X))

    def decision_function(self, X: Any) -> Floats:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        """−1 for outliers and 1 for the rest."""
        return np.where(self.decision_function(X) < 0, -1, 1)
