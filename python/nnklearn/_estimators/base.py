"""What every estimator shares: checked input, changes that happen whole, and saving.

What `fit` built or measured (the index, the source of candidates, a global σ, a choice by
leave-one-out) stays until the next fit. Every other parameter is read at each call.
"""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import ClassVar, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from nnklearn._data.columns import Names, column_order
from nnklearn._data.frames import Schema
from nnklearn._data.rows import Table
from nnklearn._estimators.data_forms import register_data_forms
from nnklearn._search.index import Index, RowsLike, columns_of, rows_of
from nnklearn._search.searcher import Queries
from nnklearn._util.saved_forms import plain, restored
from nnklearn._util.saving import State, stamp, unstamp

Method = TypeVar("Method", bound=Callable[..., object])

register_data_forms()


class _Locks:
    """A lock for each estimator that is being changed.

    The locks are kept outside the estimators, so that no copy of an estimator shares its lock.
    """

    def __init__(self) -> None:
        self._start()
        if hasattr(os, "register_at_fork"):  # A child must not wait for its parent's threads.
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()

    def of(self, estimator: object) -> threading.RLock:
        with self._guard:
            return self._locks.setdefault(id(estimator), threading.RLock())


_LOCKS = _Locks()


def atomic(method: Method) -> Method:
    """Make a change to an estimator whole or not at all, and one at a time.

    The method runs on a shallow copy, whose attributes replace the estimator's in one step. So a
    failure changes nothing, and neither a pickle nor a forked child holds half of a change.
    """

    @functools.wraps(method)
    def guarded(self: object, *args: object, **options: object) -> object:
        with _LOCKS.of(self):
            draft = object.__new__(type(self))
            vars(draft).update(vars(self))
            result = method(draft, *args, **options)
            self.__dict__ = vars(draft)
        return self if result is draft else result

    return cast(Method, guarded)


def saved_schema(cls: type) -> dict[str, str]:
    """Return the fitted attribute behind each name that the class or an ancestor saves."""
    tables = (vars(ancestor).get("_SAVED", {}) for ancestor in reversed(cls.__mro__))
    return {name: attribute for table in tables for name, attribute in table.items()}


class Estimator(BaseEstimator):
    """The base of all our estimators.

    Each class lists the fitted attributes that it adds in `_SAVED`, under the names that they have
    in a pickle. Those names are the format, so an attribute can be renamed by changing its entry.
    Parameters, and whatever a user's subclass adds, are pickled under their own names.
    """

    _SAVED: ClassVar[dict[str, str]] = {
        "n_columns": "n_features_in_",
        "feature_names": "feature_names_in_",
        "column_names": "_columns",
    }
    _PACKS_ARRAYS: ClassVar[bool] = False  # Whether a small pickle matters more than mapping it.

    # Unlike `feature_names_in_`, this also holds an index's names, and names that are numbers.
    _columns: Names = None

    set_params = atomic(BaseEstimator.set_params)

    def _fit_input(self, X: RowsLike) -> Index | Table:
        """Check the rows given to `fit`, and record their columns' number and names."""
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
        """Check queries against the fitted columns. None asks each stored row about the others."""
        if not self.__sklearn_is_fitted__():  # scikit-learn's check takes 15% of a small query.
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

    def _attributes(self) -> State:
        """Return a copy of the attributes. A subclass extends this to save one as its parts."""
        return dict(super().__getstate__())

    def __getstate__(self) -> State:
        state = self._attributes()
        state["saved_fit"] = {
            name: plain(state.pop(attribute), packed=self._PACKS_ARRAYS)
            for name, attribute in saved_schema(type(self)).items()
            if attribute in state
        }
        return stamp(state)

    def __setstate__(self, state: State) -> None:
        state, schema = unstamp(state, self), saved_schema(type(self))
        fit = {schema[name]: restored(saved) for name, saved in state.pop("saved_fit").items()}
        super().__setstate__(default_parameters(type(self)) | state)
        self._restore(fit)

    def _restore(self, attributes: State) -> None:
        """Take the saved attributes. A subclass extends this to rebuild what was not saved."""
        self.__dict__.update(attributes)


def default_parameters(cls: type) -> State:
    """Return the parameters' defaults, which stand in for those that a pickle lacks."""
    parameters = inspect.signature(cls).parameters.items()
    return {name: given.default for name, given in parameters if given.default is not given.empty}
