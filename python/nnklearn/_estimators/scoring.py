"""Scores of predictions that have already been made."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring

from nnklearn._estimators.targets import Targets
from nnklearn._estimators.votes import Outputs, Probabilities, probabilities
from nnklearn._util.types import Array, Floats

Scorer: TypeAlias = Callable[..., float]
Scoring: TypeAlias = str | Scorer | None


class _Replay(BaseEstimator):
    """An estimator that answers with given outputs, since scikit-learn's scorers need one."""

    def __init__(self, targets: Targets, outputs: Outputs) -> None:
        self.targets, self.outputs, self.classes_ = targets, outputs, targets.classes

    def fit(self, X: object, y: object) -> None:
        raise TypeError(
            "The scorer called fit, but a leave-one-out scorer cannot refit the estimator. It "
            "may only call predict or predict_proba."
        )

    def predict(self, X: object) -> Array:
        return self.targets.decode(self.outputs)


class _ReplayedRegressor(RegressorMixin, _Replay):
    pass


class _ReplayedClassifier(ClassifierMixin, _Replay):
    def predict_proba(self, X: object) -> Probabilities:
        return probabilities(self.outputs)


def losses_of(targets: Targets, predictions: Array, rows: slice = slice(None)) -> Floats:
    """Return each row's loss: 1 if any label is wrong, or else the mean squared error."""
    truth = targets.at(rows)
    if targets.classes is not None:
        return (predictions != truth).reshape(len(truth), -1).any(axis=1).astype(np.float64)
    return ((predictions - truth) ** 2).reshape(len(truth), -1).mean(axis=1)


def checked_scorer(scoring: Scoring) -> Scorer | None:
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError(
            f"scoring must be one of scikit-learn's names or a scorer, not {scoring!r}."
        )
    return None if scoring is None else check_scoring(scoring=scoring)


def score_of(targets: Targets, outputs: Outputs, scorer: Scorer | None) -> float:
    """Score the outputs. With no scorer, give accuracy or R², as an estimator's `score` does."""
    classifies, truth = targets.classes is not None, targets.at(slice(None))
    if scorer is None and classifies:  # accuracy_score refuses several outputs.
        losses = losses_of(targets, targets.decode(outputs))
        return float(1 - np.average(losses, weights=targets.row_weights))
    replay = (_ReplayedClassifier if classifies else _ReplayedRegressor)(targets, outputs)
    weights = {} if targets.row_weights is None else {"sample_weight": targets.row_weights}
    score = scorer or type(replay).score
    return float(score(replay, np.empty((len(truth), 0)), truth, **weights))
