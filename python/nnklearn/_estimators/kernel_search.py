"""The base of the NNK estimators, whose kernel decides how their rows are stored and searched."""

from __future__ import annotations

from typing import ClassVar

from sklearn.utils import Tags

from nnklearn._data.rows import Table
from nnklearn._estimators.base import Estimator
from nnklearn._estimators.fitted import Fitted, searcher_under
from nnklearn._nnk.pipeline import store
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.stored import Stored
from nnklearn._search.backends.matrices import KernelMatrix
from nnklearn._search.index import Index, RowsLike
from nnklearn._search.metrics import Metric
from nnklearn._search.protocols import Backend
from nnklearn._search.searcher import Searcher
from nnklearn._util.saving import State


def check_same_metric(setting: Setting, fitted: Fitted) -> None:
    """Refuse a kernel that needs another metric than the rows were stored under."""
    needed, held = setting.entry.metric, fitted.store.searcher.backend.metric
    if (needed and needed.distance) != (held and held.distance):
        raise ValueError(
            f"kernel={setting.kernel!r} was set after fit, and it needs another metric than the "
            "rows were indexed with, so you must call fit again."
        )


class NNKEstimator(Estimator):
    """Stores rows under the kernel that its parameters name, and gives their searcher."""

    _SAVED: ClassVar[dict[str, str]] = {"stored": "_fitted"}

    _fitted: Fitted
    # The tuned estimators lack these two parameters.
    candidates: object = None
    recall: float = 1.0

    @property
    def index_(self) -> Index | None:
        """An `Index` of the training rows, or None if no index supports the kernel.

        It is a copy, so changing it does not change the model.
        """
        return self._fitted.index(self._columns)

    @property
    def bandwidth_(self) -> float | None:
        """The kernel's width σ as `fit` measured it, or None unless `bandwidth` was "global"."""
        return self._fitted.bandwidth

    def _setting(self) -> Setting:
        """Check the present parameters of the NNK problem."""
        return Setting.checked(self.n_neighbors, self.kernel, self.bandwidth, self.alpha)

    def _index_metric(self) -> Metric | None:
        return self._setting().entry.metric

    def _matrix(self, rows: Table) -> Backend:
        return KernelMatrix(rows, self._setting().kernel)

    def _store(self, X: RowsLike) -> Stored:
        """Check the parameters and the user's rows, and prepare the rows to be searched."""
        return self._store_under(self._setting(), self._fit_input(X))

    def _store_under(self, setting: Setting, table: Index | Table) -> Stored:
        setting.capped(table.shape[0])  # This refuses more candidates than NNK can weigh.
        return store(
            table,
            setting,
            candidates=self.candidates,
            recall=self.recall,
            keeps=True,
            device=self.device,
            n_jobs=self.n_jobs,
        )

    def _searcher(self, stored: Stored) -> Searcher:
        return searcher_under(stored, self._matrix, self.recall, self.n_jobs)

    def _ready(self, fitted: Fitted) -> tuple[Searcher, Setting]:
        """Return what a call runs on: the fitted state under the present parameters."""
        setting = self._setting()
        check_same_metric(setting, fitted)
        return self._searcher(fitted.store), fitted.with_bandwidth(setting)

    def _restore(self, attributes: State) -> None:
        super()._restore(attributes)
        if "_fitted" in attributes:
            self._fitted = attributes["_fitted"].rebuilt(self._matrix, self.candidates)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags
