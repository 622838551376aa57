"""Scores of predictions that have already been made."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring

from nnklearn._rows import Floats


class _Replay(BaseEstimator):
    """scikit-learn's scorers ask an estimator, so this one answers with what it was given."""

    def __init__(self, model: Any = None, outputs: Any = None) -> None:
        self.model, self.outputs = model, outputs

    def fit(self, X: Any, y: Any) -> None:
        raise TypeError("A leave-one-out scorer cannot refit the estimator.")

    def predict(self, X: Any) -> NDArray[Any]:
        return self.model._decode(self.outputs)


class _ReplayedRegressor(RegressorMixin, _Replay):
    pass


class _ReplayedClassifier(ClassifierMixin, _Replay):
    @property
    def classes_(self) -> Any:
        return self.model.classes_

    def predict_proba(self, X: Any) -> Any:
        return self.outputs


def true_targets(model: Any) -> NDArray[Any]:
    """The y that a predictor was fitted on."""
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list):
        return np.column_stack(
            [one[codes] for one, codes in zip(classes, model._targets.T, strict=True)]
        )
    return model._targets if classes is None else classes[model._targets]


def losses_of(model: Any, predictions: NDArray[Any], truth: NDArray[Any]) -> Floats:
    """For each row, whether any label is wrong, or the squared error averaged over the outputs."""
    if hasattr(model, "classes_"):
        return (predictions != truth).reshape(len(truth), -1).any(axis=1).astype(np.float64)
    return ((predictions - truth) ** 2).reshape(len(truth), -1).mean(axis=1)


def checked_scorer(scoring: Any) -> Any:
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError(
            f"scoring must be one of scikit-learn's names or a scorer, not {scoring!r}."
        )
    return None if scoring is None else check_scoring(_Replay(), scoring)


def score_of(model: Any, outputs: Any, scorer: Any) -> float:
    """By default, the score of the model's own `score` method: accuracy or R²."""
    replay = (_ReplayedClassifier if hasattr(model, "classes_") else _ReplayedRegressor)(
        model, outputs
    )
    truth = true_targets(model)
    if scorer is None and hasattr(model, "classes_"):  # accuracy_score refuses several outputs.
        return float(1 - losses_of(model, model._decode(outputs), truth).mean())
    placeholder = np.empty((len(truth), 0))
    return float(
        replay.score(placeholder, truth) if scorer is None else scorer(replay, placeholder, truth)
    )


def joined(pieces: list[Any]) -> Any:
    """Outputs from pieces, each an array or a list with one array an output."""
    if isinstance(pieces[0], list):
        return [np.concatenate(one) for one in zip(*pieces, strict=True)]
    return np.concatenate(pieces)
