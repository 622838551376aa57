"""Leave-one-out estimates, with no refit."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import clone

from nnklearn._data.targets import group_codes
from nnklearn._estimators.knn import KNeighborsPredictor
from nnklearn._estimators.nnk import NNKClassifier, NNKRegressor
from nnklearn._estimators.predictor import PredictingEstimator, Predictor, predictor_over
from nnklearn._estimators.scoring import Scoring, checked_scorer, losses_of, score_of
from nnklearn._estimators.targets import Outputs, joined
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import as_list, check_count, check_number
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints

Name = TypeVar("Name")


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

    risk: float | Floats
    interval: Floats
    score: float | Floats
    mean_size: float | Floats
    n_neighbors: int | Ints
    predictions: Array
    losses: Floats
    probabilities: Outputs | None
    classes: Array | list[Array] | None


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


def unfitted_copy(estimator: object) -> PredictingEstimator:
    if not isinstance(estimator, NNKClassifier | NNKRegressor | KNeighborsPredictor):
        raise ValueError(
            "estimator must be nnklearn's NNKClassifier, NNKRegressor, KNeighborsClassifier or "
            f"KNeighborsRegressor, not {estimator!r}."
        )
    if getattr(estimator, "candidates", None) is None:
        return clone(estimator)
    return type(estimator)(**estimator.get_params(deep=False))  # clone would unfit the searcher.


def summarised(
    predictor: Predictor,
    own_rows: Queries,
    sizes: Sequence[int],
    scoring: Scoring,
    confidence: float,
) -> list[LeaveOneOut]:
    """The result at each number of neighbours."""
    targets, scorer, results = predictor.targets, checked_scorer(scoring), []
    confidence = check_number(confidence, "confidence", 0, 1, ends="()")
    settings = [predictor.setting._replace(n_neighbors=k) for k in sizes]
    pieces = (
        [(outputs, np.count_nonzero(one.weights)) for outputs, one in found]
        for _, found in predictor.left_out(own_rows, settings)
    )
    for k, parts in zip(sizes, zip(*pieces, strict=True), strict=True):
        outputs, classifies = joined([part[0] for part in parts]), targets.classes is not None
        predictions = targets.decode(outputs)
        losses = losses_of(targets, predictions)
        results.append(
            LeaveOneOut(
                risk=float(losses.mean()),
                interval=_interval(losses, own_rows.groups, classifies, confidence),
                score=score_of(targets, outputs, scorer),
                mean_size=float(sum(part[1] for part in parts) / len(losses)),
                n_neighbors=k,
                predictions=predictions,
                losses=losses,
                probabilities=outputs if classifies else None,
                classes=targets.classes,
            )
        )
    return results


def _stacked(values: list[Any]) -> Any:
    if isinstance(values[0], list):
        return [np.array(one) for one in zip(*values, strict=True)]
    return None if values[0] is None else np.array(values)


def leave_one_out(
    estimator: PredictingEstimator,
    X: RowsLike,
    y: ArrayLike,
    *,
    n_neighbors: int | Sequence[int] | None = None,
    groups: ArrayLike | None = None,
    scoring: Scoring = None,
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
    n_neighbors : int or sequence of int, default=None
        In place of the estimator's. A sequence gives the whole curve.
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it. Use this for near-duplicates, such as frames of
        one video, which otherwise predict each other.
    scoring : str or scorer, default=None
        As in scikit-learn.
    confidence : float, default=0.95
        The level of the interval.

    Returns
    -------
    LeaveOneOut

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nnklearn import KNeighborsClassifier, leave_one_out
    >>> leave_one_out(KNeighborsClassifier(1), *load_iris(return_X_y=True)).risk
    0.04
    """
    model = unfitted_copy(estimator)
    asked = model.n_neighbors if n_neighbors is None else n_neighbors
    sizes = [check_count(k, "n_neighbors") for k in as_list(asked, "n_neighbors")]
    predictor = predictor_over(model.set_params(n_neighbors=max(sizes)), X, y)
    codes = group_codes(groups, predictor.searcher.rows.shape[0])
    own_rows = Queries(None, "X", codes, progress=model.progress)
    runs = summarised(predictor, own_rows, sizes, scoring, confidence)
    if np.isscalar(asked):
        return runs[0]
    names = vars(runs[0]).keys() - {"classes"}
    along = {name: _stacked([vars(run)[name] for run in runs]) for name in names}
    return LeaveOneOut(classes=runs[0].classes, **along)


def compare_features(
    estimator: PredictingEstimator,
    features: Mapping[Name, RowsLike],
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    scoring: Scoring = None,
) -> dict[Name, LeaveOneOut]:
    """Rank several descriptions of the same rows, such as networks or layers, by leave-one-out.

    Parameters
    ----------
    estimator : NNKClassifier, NNKRegressor, KNeighborsClassifier or KNeighborsRegressor
    features : mapping
        From a name to its rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it, so near-duplicates cannot predict each other.
    scoring : str or scorer, default=None
        As in scikit-learn.

    Returns
    -------
    dict
        From each name to its `LeaveOneOut`, best first.
    """
    if not isinstance(features, Mapping) or not features:
        raise ValueError("features must map at least one name to its rows.")
    results = {
        name: leave_one_out(estimator, X, y, groups=groups, scoring=scoring)
        for name, X in features.items()
    }
    return dict(sorted(results.items(), key=lambda item: -item[1].score))
