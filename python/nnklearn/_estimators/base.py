"""What every estimator shares: checked input, fitted state and versioned saving.

What `fit` built or measured (the index, the source of candidates, a global σ, a choice by
leave-one-out) stays until the next fit. Every other parameter is read at each call.
"""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from nnklearn._data.columns import Names, column_order
from nnklearn._data.frames import Schema
from nnklearn._data.rows import Table, plain_rows, restored_rows
from nnklearn._estimators.targets import Targets, restored_targets
from nnklearn._nnk.copies import Copies
from nnklearn._nnk.pipeline import store, with_bandwidths
from nnklearn._nnk.setting import Setting
from nnklearn._nnk.stored import Stored
from nnklearn._search.backends.matrices import KernelMatrix
from nnklearn._search.backends.proposed import recall_under
from nnklearn._search.index import Index, RowsLike, columns_of, rows_of, with_columns
from nnklearn._search.metrics import Metric
from nnklearn._search.protocols import Backend
from nnklearn._search.searcher import Queries, Searcher
from nnklearn._util.saving import State, stamp, unstamp

Method = TypeVar("Method", bound=Callable[..., object])


class _Turns:
    """A lock for each estimator that is being changed, held apart so that no copy shares it."""

    def __init__(self) -> None:
        self._start()
        if hasattr(os, "register_at_fork"):  # A child must not wait for a thread that it lacks.
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()

    def of(self, estimator: object) -> threading.RLock:
        with self._guard:
            return self._locks.setdefault(id(estimator), threading.RLock())


_TURNS = _Turns()


def atomic(method: Method) -> Method:
    """Make a change to an estimator whole or not at all, and one at a time.

    The method runs on a shallow copy, whose attributes replace the estimator's in one step. So a
    failure changes nothing, and neither a pickle nor a forked child holds half of a change.
    """

    @functools.wraps(method)
    def guarded(self: object, *args: object, **options: object) -> object:
        with _TURNS.of(self):
            draft = object.__new__(type(self))
            vars(draft).update(vars(self))
            result = method(draft, *args, **options)
            self.__dict__ = vars(draft)
        return self if result is draft else result

    return cast(Method, guarded)


class Estimator(BaseEstimator):
    _columns: Names = None  # Also those that scikit-learn passes over: an index's, and numbers.

    set_params = atomic(BaseEstimator.set_params)

    def _fit_input(self, X: RowsLike) -> Index | Table:
        """Record the columns' number and names."""
        table = X if isinstance(X, Index) else rows_of(X, "X")
        validate_data(self, X, skip_check_array=True)
        self._columns = columns_of(X)
        return table

    def _fit_names(self, schema: Schema) -> None:
        """Record the columns' number and names, for an estimator that reads by a schema."""
        self.n_features_in_ = len(schema.names)
        self.__dict__.pop("feature_names_in_", None)
        if schema.named and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, object)

    def _queries(self, X: RowsLike | None) -> Queries:
        """Check against the fitted columns. None stands for the stored rows, each left out."""
        if not self.__sklearn_is_fitted__():  # The check alone takes 15% of a small query.
            check_is_fitted(self)
        if X is None:
            return Queries(None, "X", progress=self.progress)
        table, names = rows_of(X, "X"), columns_of(X)
        # scikit-learn's check costs more than a quick search, so it runs only where it may object.
        if hasattr(self, "feature_names_in_") or (names and not self._columns):
            validate_data(self, X, reset=False, skip_check_array=True)
        elif table.shape[1] != self.n_features_in_:
            validate_data(self, table, reset=False, skip_check_array=True)
        order = column_order(names, self._columns, "X")
        return Queries(table if order is None else table[:, order], "X", progress=self.progress)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> State:
        return stamp(super().__getstate__())

    def __setstate__(self, state: State) -> None:
        # A parameter that is younger than the saved estimator takes its default.
        parameters = inspect.signature(type(self)).parameters.values()
        defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
        saved = defaults | unstamp(state, self)
        if "n_features_in_" in saved and "_columns" not in saved:  # Formats 1 and 2.
            names = saved.get("feature_names_in_")
            saved["_columns"] = columns_of(saved.get("index_")) if names is None else tuple(names)
        if isinstance(saved.get("candidates"), str) and saved["candidates"] == "approximate":
            recall = saved["recall"]  # In those formats that word stood for a recall.
            saved |= {"candidates": None, "recall": 0.95 if recall == 1 else recall}
        super().__setstate__(saved)


@dataclass(frozen=True)
class Fitted:
    """All that a call reads. It is replaced whole, so a call sees one state from start to end."""

    store: Stored
    targets: Targets | None = None
    bandwidth: float | None = None  # A measured global σ.
    copies: Copies = field(default_factory=Copies)


class SearchEstimator(Estimator):
    """Stores rows. Subclasses say how."""

    _fitted: Fitted
    candidates: object = None
    recall: float = 1.0

    def _index_metric(self) -> Metric | None:
        """The metric of the index that a fit would build, or None if it would build none."""
        raise NotImplementedError

    def _matrix(self, rows: Table) -> Backend:
        """The back end of rows that no index holds."""
        raise NotImplementedError

    def _store(self, X: RowsLike) -> Stored:
        """Check the parameters and the user's rows, and prepare those to be searched."""
        raise NotImplementedError

    def _searcher(self, stored: Stored) -> Searcher:
        backend, n_jobs, _, catalog = stored.searcher
        if stored.index_or_none is None:
            backend = self._matrix(backend.rows)
        recall = recall_under(stored.candidates, self.recall)
        return Searcher(backend, n_jobs if self.n_jobs is None else self.n_jobs, recall, catalog)

    @property
    def index_(self) -> Index | None:
        """The stored rows' index, if one can hold them. Changing it does not change the model."""
        index = self._fitted.store.index_or_none
        return None if index is None else with_columns(index, self._columns)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if "_fitted" not in state:
            return state
        fitted = state.pop("_fitted")
        stored, targets, bandwidth = fitted.store, fitted.targets, fitted.bandwidth
        searcher, index, _ = stored
        if index is None and (numbering := stored.numbering()):
            state["_numbering"] = numbering
        rows = plain_rows(searcher.rows) if index is None else None
        state |= {"index_": index, "_rows": rows, "bandwidth_": bandwidth}
        return state | ({} if targets is None else targets.plain())

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        saved = self.__dict__
        if "index_" not in saved:
            return
        index, rows = saved.pop("index_"), saved.pop("_rows")
        if index is None:
            stored = Stored.of_matrix(
                self._matrix(restored_rows(rows)), saved.pop("_numbering", None)
            )
        else:
            stored = Stored.of_index(index, self.candidates)
        self._fitted = Fitted(stored, restored_targets(saved), saved.pop("bandwidth_", None))


class WeighingEstimator(SearchEstimator):
    """Weights each query's neighbours under a setting."""

    def _setting(self) -> Setting:
        """As the parameters now say."""
        raise NotImplementedError

    def _measured(self, stored: Stored, targets: Targets | None = None) -> Fitted:
        setting = self._setting()
        if not setting.needs_global_bandwidth:
            return Fitted(stored, targets)
        (setting,) = with_bandwidths(self._searcher(stored), [setting], self.progress)
        return Fitted(stored, targets, float(setting.bandwidth))

    def _ready(self, fitted: Fitted) -> tuple[Searcher, Setting]:
        """What a call runs on: the fitted state under the present parameters."""
        setting = self._setting()
        if setting.needs_global_bandwidth and fitted.bandwidth is not None:
            setting = setting._replace(bandwidth=fitted.bandwidth)
        return self._searcher(fitted.store), setting

    @property
    def bandwidth_(self) -> float | None:
        """The measured σ, if `bandwidth` was "global"."""
        return self._fitted.bandwidth


class NNKEstimator(WeighingEstimator):
    """Stores rows under the kernel that its parameters name."""

    def _setting(self) -> Setting:
        return Setting.checked(self.n_neighbors, self.kernel, self.bandwidth, self.alpha)

    def _index_metric(self) -> Metric | None:
        return self._setting().entry.metric

    def _matrix(self, rows: Table) -> Backend:
        return KernelMatrix(rows, self._setting().kernel)

    def _store(self, X: RowsLike) -> Stored:
        return self._store_under(self._setting(), self._fit_input(X))

    def _store_under(self, setting: Setting, table: Index | Table) -> Stored:
        setting.capped(table.shape[0])
        return store(
            table,
            setting,
            candidates=self.candidates,
            recall=self.recall,
            keeps=True,
            device=self.device,
            n_jobs=self.n_jobs,
        )

    def _ready(self, fitted: Fitted) -> tuple[Searcher, Setting]:
        searcher, setting = super()._ready(fitted)
        needed, held = setting.entry.metric, searcher.backend.metric
        if (needed and needed.distance) != (held and held.distance):
            raise ValueError(f"kernel={setting.kernel!r} was set after fit: call fit again.")
        return searcher, setting

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags
