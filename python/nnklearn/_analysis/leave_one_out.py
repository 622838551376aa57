"""Leave-one-out estimates, with no refit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.base import BaseEstimator, clone

from nnklearn._analysis.intervals import mean_interval, rate_interval
from nnklearn._analysis.pipelines import through_steps
from nnklearn._data.targets import group_codes
from nnklearn._estimators.dropin.knn import KNeighborsClassifier, KNeighborsRegressor
from nnklearn._estimators.nnk.supervised import NNKClassifier, NNKRegressor
from nnklearn._estimators.predictor import PredictingEstimator, Predictor, predictor_over
from nnklearn._estimators.scoring import Scorer, Scoring, checked_scorer, losses_of, score_of
from nnklearn._estimators.targets import Targets
from nnklearn._estimators.votes import Outputs, Probabilities, Votes, joined, probabilities
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import as_list, check_count, check_number
from nnklearn._util.records import Deferred, described, record
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Ints

Name = TypeVar("Name")

# A subclass of scikit-learn's may predict in a way of its own, so only these very classes count.
_DROP_INS: dict[type, type[PredictingEstimator]] = {
    neighbors.KNeighborsClassifier: KNeighborsClassifier,
    neighbors.KNeighborsRegressor: KNeighborsRegressor,
}


@record
class LeaveOneOut:
    """The result of predicting each row from all the other rows.

    If `leave_one_out` was given a sequence of `n_neighbors`, every attribute but `classes` and
    `seen_by` gains a first axis, with an entry for each of them.

    Attributes
    ----------
    risk : float
        The error rate of a classifier, or the mean squared error of a regressor.
    interval : ndarray of shape (2,)
        A confidence interval for the risk: Wilson's for an error rate, and otherwise Student's. It
        treats the losses of the rows, or of the groups, as independent. Neighbours' losses are not
        quite so, which makes the interval somewhat too narrow.
    score : float
        The score that `scoring` gives. Without one, it is the accuracy or R².
    mean_size : float
        The mean number of neighbours that have any weight.
    n_neighbors : int
        The `n_neighbors` that was used.
    predictions : ndarray of shape (n_rows,) or (n_rows, n_outputs)
        Each row's prediction.
    losses : ndarray of shape (n_rows,)
        Each row's loss: 1 if its label was predicted wrongly and 0 if not, or its squared error.
    probabilities : ndarray of shape (n_rows, n_classes), or None for a regressor
        Each row's class probabilities. If there are more classes than neighbours, this large table
        is made only when it is first read. With several outputs, it is a list of tables.
    classes : ndarray of shape (n_classes,), or None for a regressor
        The classes, in the order of the probabilities. With several outputs, it is a list of them.
    seen_by : tuple of str
        The names of a pipeline's steps that were fitted on all the rows. Those steps saw each
        left-out row, but not its label.
    """

    risk: float | Floats
    interval: Floats
    score: float | Floats
    mean_size: float | Floats
    n_neighbors: int | Ints
    predictions: Array
    losses: Floats
    probabilities: Deferred[Probabilities | None] = Deferred()
    classes: Array | list[Array] | None
    seen_by: tuple[str, ...] = ()

    def __repr__(self) -> str:
        """Show the summary alone, since the rows' predictions are training targets."""
        shown = "risk", "interval", "score", "mean_size", "n_neighbors", "seen_by"
        return described("LeaveOneOut", {name: getattr(self, name) for name in shown})

    def __getstate__(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def unfitted_copy(estimator: object) -> PredictingEstimator:
    """Return an unfitted estimator of ours that predicts as this one does."""
    if isinstance(estimator, BaseEstimator) and type(estimator) in _DROP_INS:
        return _DROP_INS[type(estimator)](**clone(estimator).get_params(deep=False))
    if not isinstance(
        estimator, NNKClassifier | NNKRegressor | KNeighborsClassifier | KNeighborsRegressor
    ):
        by_radius = neighbors.RadiusNeighborsClassifier | neighbors.RadiusNeighborsRegressor
        hint = (
            " For this one, fit it and call predict(None)."
            if isinstance(estimator, by_radius)
            else ""
        )
        raise ValueError(
            "estimator must be nnklearn's NNKClassifier or NNKRegressor, or nnklearn's or "
            f"scikit-learn's KNeighborsClassifier or KNeighborsRegressor, not {estimator!r}.{hint}"
        )
    if getattr(estimator, "candidates", None) is None:
        return clone(estimator)
    # `clone` would discard the fit of the user's searcher.
    return type(estimator)(**estimator.get_params(deep=False))


def left_out_outputs(
    predictor: Predictor, queries: Queries, sizes: Sequence[int]
) -> list[tuple[Outputs, Ints]]:
    """Return, for each number of neighbours, the outputs and how many neighbours had weight."""
    settings = [predictor.setting._replace(n_neighbors=k) for k in sizes]
    pieces = (
        [(outputs, np.count_nonzero(weighed.weights, axis=1)) for outputs, weighed in found]
        for _, found in predictor.left_out(queries, settings)
    )
    by_size = (zip(*parts, strict=True) for parts in zip(*pieces, strict=True))
    return [(joined(outputs), np.concatenate(counts)) for outputs, counts in by_size]


def summary(
    targets: Targets,
    outputs: Outputs,
    groups: Ints | None,
    scorer: Scorer | None,
    confidence: float,
) -> State:
    losses = losses_of(targets, targets.decode(outputs))
    weights = np.ones(len(losses)) if targets.row_weights is None else targets.row_weights
    interval_of = mean_interval if targets.classes is None else rate_interval
    return {
        "risk": float(np.average(losses, weights=weights)),
        "interval": np.maximum(interval_of(losses, groups, weights, confidence), 0),
        "score": score_of(targets, outputs, scorer),
    }


def _is_compact(outputs: Outputs) -> bool:
    """Return whether the votes take less memory than their table would."""
    each = outputs if isinstance(outputs, list) else [outputs]
    return any(
        isinstance(output, Votes) and output.n_classes > output.shares.shape[1] for output in each
    )


def _stacked(values: list[Any]) -> Array | list[Array]:
    if isinstance(values[0], list):
        return [np.array(per_output) for per_output in zip(*values, strict=True)]
    return np.array(values)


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
) -> LeaveOneOut:
    """Predict each row from all the other rows, to estimate the error on new data.

    The result is what you would get by fitting the estimator again without each row in turn, but it
    takes only one search (equation 7 of Shekkizhar and Ortega). The one difference is that a
    "global" bandwidth is measured once, on all the rows.

    Parameters
    ----------
    estimator : NNKClassifier, NNKRegressor, KNeighborsClassifier or KNeighborsRegressor
        The estimator, which is not changed. Its `n_jobs`, `device` and `progress` apply. A kNN
        estimator may be scikit-learn's own. You may also pass a Pipeline that ends in one of the
        four. Its other steps are then fitted once, on all the rows, and the result names them. A
        step that learns from the labels is refused.
    X : array-like, sparse matrix or Index
        The rows.
    y : array-like
        Each row's label or value.
    n_neighbors : int or sequence of int, default=None
        A number to use in place of the estimator's. With a sequence, all of them are evaluated from
        the one search.
    groups : array-like of shape (n_rows,), default=None
        A label for each row, such as the video that a frame is from. A row is then predicted
        without any row of its group. Without groups, copies and near-duplicates predict each other,
        just as they would in the refits.
    scoring : str or scorer, default=None
        The score to compute: one of scikit-learn's names, or a scorer.
    confidence : float, default=0.95
        The confidence level of the interval.
    sample_weight : array-like of shape (n_rows,), default=None
        A factor for each row, which multiplies its vote and its part in the risk and the score. A
        row of weight 0 is predicted, but counts for nothing else.

    Returns
    -------
    LeaveOneOut
        The risk with its interval, and each row's prediction.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nnklearn import KNeighborsClassifier, leave_one_out
    >>> leave_one_out(KNeighborsClassifier(1), *load_iris(return_X_y=True)).risk
    0.04
    """
    check_number(confidence, "confidence", 0, 1, ends="()")
    scorer = checked_scorer(scoring)
    estimator, X, seen_by = through_steps(estimator, X)
    model = unfitted_copy(estimator)
    asked = model.n_neighbors if n_neighbors is None else n_neighbors
    sizes = [check_count(k, "n_neighbors") for k in as_list(asked, "n_neighbors")]
    model.set_params(n_neighbors=max(sizes))
    predictor, rows, given = predictor_over(model, X, y, sample_weight)
    targets, codes = predictor.targets, group_codes(groups, rows.shape[0], given.row_weights)
    found = left_out_outputs(predictor, Queries(None, "X", codes, progress=model.progress), sizes)
    runs: list[State] = [
        {"n_neighbors": k, "mean_size": float(counts.mean())}
        | summary(targets, outputs, codes, scorer, confidence)
        for k, (outputs, counts) in zip(sizes, found, strict=True)
    ]

    every = [outputs for outputs, _ in found]
    if given.row_weights is not None and (weightless := given.row_weights == 0).any():
        all_codes = group_codes(groups, rows.shape[0])
        own_groups = None if all_codes is None else all_codes[weightless]
        others = Queries(rows[np.flatnonzero(weightless)], "X", codes, own_groups=own_groups)
        order = np.argsort(np.argsort(weightless, kind="stable"))
        pairs = zip(every, left_out_outputs(predictor, others, sizes), strict=True)
        every = [joined([first, second], order) for first, (second, _) in pairs]
    for run, outputs in zip(runs, every, strict=True):
        run["predictions"] = targets.decode(outputs)
        run["losses"] = losses_of(given, run["predictions"])

    def along(values: list[Any]) -> Any:
        return values[0] if np.isscalar(asked) else _stacked(values)

    def tables() -> Probabilities | None:
        return (
            None
            if targets.classes is None
            else along([probabilities(outputs) for outputs in every])
        )

    return LeaveOneOut(
        **{name: along([run[name] for run in runs]) for name in runs[0]},
        probabilities=tables if _is_compact(every[0]) else tables(),
        classes=targets.classes,
        seen_by=tuple(seen_by),
    )


def compare_features(
    estimator: BaseEstimator,
    features: Mapping[Name, RowsLike],
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    scoring: Scoring = None,
) -> dict[Name, LeaveOneOut]:
    """Rank several sets of features for the same rows by their leave-one-out score.

    The sets might come from different networks, or from different layers of one.

    Parameters
    ----------
    estimator : NNKClassifier, NNKRegressor, KNeighborsClassifier or KNeighborsRegressor
        The estimator to score each set with, as in `leave_one_out`.
    features : mapping
        A dict from each set's name to its rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Each row's label or value.
    groups : array-like of shape (n_rows,), default=None
        A label for each row. A row is then predicted without any row of its group.
    scoring : str or scorer, default=None
        The score to compute: one of scikit-learn's names, or a scorer.

    Returns
    -------
    dict
        Each name with its `LeaveOneOut`, with the best first.
    """
    if not isinstance(features, Mapping) or not features:
        raise ValueError(
            "features must be a dict from names to sets of rows, with at least one entry."
        )
    results = {
        name: leave_one_out(estimator, X, y, groups=groups, scoring=scoring)
        for name, X in features.items()
    }
    return dict(sorted(results.items(), key=lambda item: -item[1].score))
