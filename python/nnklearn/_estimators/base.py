"""What every estimator shares: checked input, all-or-nothing fitting and versioned saving."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from nnklearn._index import Index, plain_rows, restored_rows, rows_of
from nnklearn._own_kernel import OwnKernel
from nnklearn._pipeline import IndexedKernel, Stored, store
from nnklearn._proposals import proposer_for
from nnklearn._rows import Table
from nnklearn._saving import stamp, unstamp
from nnklearn._setting import Setting

Method = TypeVar("Method", bound=Callable[..., Any])


def atomic(method: Method) -> Method:
    """Leave the estimator as it was if the method fails or is interrupted."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **options: Any) -> Any:
        before = dict(self.__dict__)
        try:
            return method(self, *args, **options)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


class Estimator(BaseEstimator):
    """Rows that no `Index` can hold are kept in `_rows`."""

    _rows: Table

    def _fit_input(self, X: Any) -> Index | Table:
        """Record the columns' number and names."""
        table = X if isinstance(X, Index) else rows_of(X, "X")
        validate_data(self, X, skip_check_array=True)
        return table

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _queries(self, X: Any) -> Table:
        """Check against the fitted columns. None stays None: the stored rows, each left out."""
        self._check_fitted()
        if X is None:
            return None
        table = rows_of(X, "X")
        validate_data(self, X, reset=False, skip_check_array=True)
        return table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_proposer", None)
        if "_rows" in state:
            state["_rows"] = plain_rows(state["_rows"])
        return stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unstamp(state, self)
        if "_rows" in state:
            state["_rows"] = restored_rows(state["_rows"])
        super().__setstate__(state)


class NNKEstimator(Estimator):
    """Stores rows under the kernel that its parameters name."""

    candidates: Any = None
    index_: Index | None
    bandwidth_: float | None

    def _setting(self) -> Setting:
        return Setting.checked(self.n_neighbors, self.kernel, self.bandwidth, self.alpha)

    def _store(self, table: Index | Table, setting: Setting) -> Self:
        stored = store(
            table, setting, candidates=self.candidates, device=self.device, n_jobs=self.n_jobs
        )
        if isinstance(stored, OwnKernel):
            self.index_, self._rows = None, stored.rows
        else:
            self.index_, self._rows, self._proposer = stored.index, None, stored.proposer
        setting.capped(stored.rows.shape[0])
        self.bandwidth_ = None
        return self

    def _measure_bandwidth(self) -> None:
        stored, setting = self._stored(), self._setting()
        if isinstance(stored, IndexedKernel) and setting.needs_global_bandwidth:
            self.bandwidth_ = float(stored.with_bandwidths([setting], self.progress)[0].bandwidth)

    def _fitted_setting(self) -> Setting:
        setting = self._setting()
        if setting.needs_global_bandwidth and self.bandwidth_ is not None:
            return setting._replace(bandwidth=self.bandwidth_)
        return setting

    def _stored(self) -> Stored:
        setting = self._setting()
        if setting.metric != (self.index_ and _kernel_metric(self.index_)):
            raise ValueError(f"kernel={setting.kernel!r} was set after fit: call fit again.")
        if self.index_ is None:
            return OwnKernel(self._rows, setting.kernel, self.n_jobs)
        if not hasattr(self, "_proposer"):  # It is not saved.
            self._proposer = proposer_for(self.candidates, self.index_)
        return IndexedKernel(self.index_, self.n_jobs, self._proposer)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags


def _kernel_metric(index: Index) -> str:
    return "cosine" if index.metric == "cosine" else "euclidean"
