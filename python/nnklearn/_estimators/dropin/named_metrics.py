"""scikit-learn's ways of giving a metric, and which of our searches serves each."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import BallTree, KDTree

from nnklearn._data.rows import Table, is_sparse
from nnklearn._search.backends.mapped import Form, MappedRows
from nnklearn._search.backends.matrices import DistanceMatrix, MetricLike, Options
from nnklearn._search.metrics import METRICS, Metric, checked_metric
from nnklearn._search.protocols import Backend
from nnklearn._util.checks import OptionError, check_number, thread_count
from nnklearn._util.types import Floats

_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "sokalmichener": "rogerstanimoto",
}


class NamedMetric(NamedTuple):
    metric: MetricLike
    options: Options

    @classmethod
    def effective(cls, metric: MetricLike, p: float | None, given: Options | None) -> "NamedMetric":
        """Return what scikit-learn reports as `effective_metric_`, with its parameters."""
        options: Options = {
            name: value.copy() if isinstance(value, np.ndarray | list) else value
            for name, value in (given or {}).items()
        }
        if "p" in options and p is not None:
            message = "Parameter p is found in metric_params, and overrides the parameter p."
            warnings.warn(message, SyntaxWarning, 7)
        elif metric == "p" and p not in (None, 2):
            message = f"As in scikit-learn, metric='p' ignores p={p!r}. Use metric='minkowski'."
            warnings.warn(message, stacklevel=7)
        if metric != "minkowski":
            return cls(metric, options)
        p, w = options.pop("p", p), options.pop("w", None)
        power = check_number(p, "p", ends="(]")
        if w is None and power in _POWERS:
            return cls(_POWERS[power], options)
        return cls(metric, {**options, "p": p, "w": w})

    @classmethod
    def of_tree(cls, tree: KDTree | BallTree) -> "NamedMetric":
        """Return a tree's metric, which the tree shows only in the state that it pickles."""
        (metric,) = (part for part in tree.__getstate__() if isinstance(part, DistanceMetric))
        return cls(metric, {}).plain()

    def plain(self) -> "NamedMetric":
        """Return the same metric under its usual name, if it has one."""
        metric = self.metric
        options = {name: value for name, value in self.options.items() if value is not None}
        if isinstance(metric, DistanceMetric):
            return _named(metric)
        if metric == "pyfunc":
            if not callable(options.get("func")):
                raise OptionError("metric='pyfunc' needs a function in metric_params['func'].")
            return NamedMetric(options.pop("func"), options)
        return NamedMetric(metric if callable(metric) else _ALIASES.get(metric, metric), options)

    def indexed(self) -> Metric | None:
        """Return this metric as `Index` knows it, or None if `Index` lacks it."""
        metric, options = self.plain()
        p = options.pop("p", 2) if metric == "minkowski" else 2
        known = isinstance(metric, str) and metric in METRICS and p >= 1 and not options
        return checked_metric(str(metric), p) if known else None

    def may_be_mapped(self) -> bool:
        return self.plain().metric in ("mahalanobis", "minkowski", "seuclidean", "sqeuclidean")

    def backend(self, rows: Table, n_jobs: int | None) -> Backend:
        """Return the back end that searches checked rows under a metric that `Index` lacks."""
        keeps_object = is_sparse(rows) and isinstance(self.metric, DistanceMetric)
        metric, options = (self.metric, {}) if keeps_object else self.plain()
        form = None if is_sparse(rows) else _form(NamedMetric(metric, options), rows.shape[1])
        if metric == "mahalanobis" and form:
            options = {"VI": form.weights}  # SciPy does not take V.
        mapped = form and MappedRows.over(rows, form, thread_count(n_jobs))
        return mapped or DistanceMatrix(rows, metric, options, n_jobs and thread_count(n_jobs))


def _named(metric: DistanceMetric) -> NamedMetric:
    """Name a metric object, whose parameters show only in its pickle: p, a vector and a matrix."""
    name = type(metric).__name__.partition("Distance")[0].lower()
    p, vector, matrix, *rest = metric.__getstate__()
    if name == "minkowski":
        weights = {"w": np.asarray(vector)} if len(vector) else {}
        return NamedMetric.effective(name, p, weights).plain()
    if name == "seuclidean":
        return NamedMetric(name, {"V": np.asarray(vector)})
    if name == "mahalanobis":
        return NamedMetric(name, {"VI": np.asarray(matrix)})
    if name == "pyfunc":
        return NamedMetric(rest[0], dict(rest[1]))
    return NamedMetric(name if name in METRICS else metric, {})


def _form(named: NamedMetric, width: int) -> Form | None:
    """Return the linear map under which the metric is one that `Index` has, if there is one."""
    metric, options = named

    def given(name: str, *shape: int) -> Floats:
        if name not in options:
            raise OptionError(f"metric={metric!r} needs {name!r} in metric_params.")
        values = np.array(options[name], np.float64)
        if values.shape != shape:
            raise ValueError(
                f"metric_params[{name!r}] must have shape {shape}, not {values.shape}."
            )
        return values

    if metric == "sqeuclidean" and not options:
        return Form(np.ones(width), squared=True)
    if metric == "seuclidean" and options.keys() <= {"V"}:
        return Form(given("V", width), divides=True)
    if metric == "mahalanobis" and options.keys() <= {"V", "VI"}:
        if options.keys() == {"V"}:
            return Form(np.asarray(np.linalg.inv(given("V", width, width)), np.float64))
        if not options:
            raise OptionError("metric='mahalanobis' needs 'V' or 'VI' in metric_params.")
        return Form(given("VI", width, width))
    if metric == "minkowski" and options.keys() - {"p"} == {"w"}:
        if np.any((weights := given("w", width)) < 0):
            raise ValueError("metric_params['w'] cannot contain negative weights.")
        return Form(weights, float(options.get("p", 2)))
    return None
