"""Leave-one-out estimates, with no refit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone

from nnklearn._checks import as_list, check_count, check_number, group_codes
from nnklearn._estimators.knn import KNeighborsPredictor
from nnklearn._estimators.nnk import NNKClassifier, NNKRegressor
from nnklearn._estimators.predictor import LeftOut
from nnklearn._estimators.scoring import checked_scorer, joined, losses_of, score_of, true_targets
from nnklearn._records import record
from nnklearn._rows import Floats, Ints


@record
class LeaveOneOut:
    """Each row predicted from the others.

    Given a sequence of `n_neighbors`, every attribute gains a first axis along it.

    Attributes
    ----------
    risk : float
        The error rate, or the mean squared error.
    interval : ndarray of shape (2,)
        A confidence interval for the risk: Wilson's for an error rate, Student's otherwise. It
        takes the rows' (or groups') losses as independent, so it is somewhat too narrow.
    score : float
        By `scoring`; without one, accuracy or R².
    mean_size : float
        The mean number of neighbours with any weight.
    n_neighbors : int
    predictions : ndarray of shape (n_rows,) or (n_rows, n_outputs)
    losses : ndarray of shape (n_rows,)
    probabilities : ndarray of shape (n_rows, n_classes), or None for a regressor
    classes : ndarray of shape (n_classes,), or None for a regressor
        This one never gains an axis. With several outputs it and `probabilities` are lists.
    """

    risk: Any
    interval: Floats
    score: Any
    mean_size: Any
    n_neighbors: Any
    predictions: Any
    losses: Floats
    probabilities: Any
    classes: Any


def _interval(losses: Floats, groups: Ints | None, is_rate: bool, confidence: float) -> Floats:
    risk = losses.mean()
    sums = losses - risk if groups is None else np.bincount(groups, losses - risk)
    units = len(sums)
    variance = np.sum(sums**2) / len(losses) ** 2
    if not is_rate:
        half = stats.t.ppf((1 + confidence) / 2, units - 1) * np.sqrt(
            variance * units / (units - 1)
        )
        return np.array([max(0, risk - half), risk + half])
    # As many independent trials as would give this variance.
    trials = min(len(losses), risk * (1 - risk) / variance) if variance else units
    pull = stats.norm.ppf((1 + confidence) / 2) ** 2 / trials
    half = np.sqrt(pull * risk * (1 - risk) + pull**2 / 4)
    return np.clip((risk + pull / 2 + np.array([-half, half])) / (1 + pull), 0, 1)


def unfitted_copy(estimator: Any) -> Any:
    if not isinstance(estimator, NNKClassifier | NNKRegressor | KNeighborsPredictor):
        raise ValueError(
            "estimator must be nnklearn's NNKClassifier, NNKRegressor, KNeighborsClassifier or "
            f"KNeighborsRegressor, not {estimator!r}."
        )
    if getattr(estimator, "candidates", None) is None:
        return clone(estimator)
    return type(estimator)(**estimator.get_params(deep=False))  # clone would unfit the searcher.


class Plan:
    """The checked options of a leave-one-out run, and the summary of its outputs."""

    def __init__(self, estimator: Any, n_neighbors: Any, scoring: Any, confidence: float) -> None:
        self.model = unfitted_copy(estimator)
        asked = self.model.n_neighbors if n_neighbors is None else n_neighbors
        self.sizes = [check_count(k, "n_neighbors") for k in as_list(asked, "n_neighbors")]
        self.model.n_neighbors = max(self.sizes)
        self._single = np.isscalar(asked)
        self._scorer = checked_scorer(scoring)
        self._confidence = check_number(confidence, "confidence", 0, 1, ends="()")

    def summary(self, left_out: LeftOut, groups: Ints | None) -> LeaveOneOut:
        model, truth = self.model, true_targets(self.model)
        classes, runs = getattr(model, "classes_", None), []
        for k, pieces in zip(
            self.sizes, zip(*(found for _, found in left_out), strict=True), strict=True
        ):
            outputs = joined([piece[0] for piece in pieces])
            predictions = model._decode(outputs)
            losses = losses_of(model, predictions, truth)
            runs.append(
                {
                    "risk": float(losses.mean()),
                    "interval": _interval(losses, groups, classes is not None, self._confidence),
                    "score": score_of(model, outputs, self._scorer),
                    "mean_size": float(joined([piece[1] for piece in pieces]).mean()),
                    "n_neighbors": k,
                    "predictions": predictions,
                    "losses": losses,
                    "probabilities": None if classes is None else outputs,
                }
            )
        if self._single:
            return LeaveOneOut(classes=classes, **runs[0])
        return LeaveOneOut(
            classes=classes, **{name: _stacked([run[name] for run in runs]) for name in runs[0]}
        )


def _stacked(values: list[Any]) -> Any:
    if isinstance(values[0], list):
        return [np.array(one) for one in zip(*values, strict=True)]
    return None if values[0] is None else np.array(values)


def leave_one_out(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_neighbors: int | Sequence[int] | None = None,
    groups: Any = None,
    scoring: Any = None,
    confidence: float = 0.95,
) -> LeaveOneOut:
    """Predict each row from the others, exactly as N refits would, from one search.

    This is equation 7 of Shekkizhar and Ortega. A "global" bandwidth is measured once, on all rows.

    Parameters
    ----------
    estimator : NNKClassifier, NNKRegressor, KNeighborsClassifier or KNeighborsRegressor
        It is not changed. Its `n_jobs`, `device` and `progress` apply.
    X : array-like, sparse matrix or Index
    y : array-like
    n_neighbors : int or sequence of int, optional
        In place of the estimator's. A sequence gives the whole curve.
    groups : array-like of shape (n_rows,), optional
        A row's whole group is left out with it. Use this for near-duplicates, such as frames of
        one video, which otherwise predict each other.
    scoring : str or scorer, optional
        As in scikit-learn.
    confidence : float
        The level of the interval.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nnklearn import KNeighborsClassifier, leave_one_out
    >>> leave_one_out(KNeighborsClassifier(1), *load_iris(return_X_y=True)).risk
    0.04
    """
    plan = Plan(estimator, n_neighbors, scoring, confidence)
    plan.model._prepare(X, y)
    codes = group_codes(groups, len(plan.model._targets))
    return plan.summary(plan.model._left_out(plan.sizes, codes), codes)


def compare_features(
    estimator: Any, features: Mapping[Any, Any], y: Any, *, groups: Any = None, scoring: Any = None
) -> dict[Any, LeaveOneOut]:
    """Rank several descriptions of the same rows, such as networks or layers, by leave-one-out.

    `features` maps a name to its rows. The result maps it to its `leave_one_out`, best first.
    """
    if not isinstance(features, Mapping) or not features:
        raise ValueError("features must map at least one name to its rows.")
    results = {
        name: leave_one_out(estimator, X, y, groups=groups, scoring=scoring)
        for name, X in features.items()
    }
    return dict(sorted(results.items(), key=lambda item: -item[1].score))
