"""The steps of a scikit-learn pipeline that come before its predictor."""

from typing import NoReturn

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from nnklearn._search.index import RowsLike


class _LabelsWanted(BaseException):
    """Raised when a step reads the labels. It is no Exception, so that no step can catch it."""


class _SealedLabels:
    """Stands in for y. Steps may hand it on, as a ColumnTransformer does, but not look inside."""

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise _LabelsWanted

    __array__ = __getitem__ = __iter__ = __len__ = _refuse


def through_steps(
    estimator: BaseEstimator, X: RowsLike
) -> tuple[BaseEstimator, RowsLike, list[str]]:
    """Run X through the steps of a pipeline that come before its last.

    Return the last step, the rows as it sees them, and the names of the steps that learned from all
    the rows. Anything but a pipeline is its own last step.
    """
    if not isinstance(estimator, Pipeline):
        return estimator, X, []
    seen_by = []
    for name, step in estimator.steps[:-1]:
        if step is None or step == "passthrough":
            continue
        try:
            if get_tags(step).target_tags.required or hasattr(step, "fit_resample"):
                raise _LabelsWanted
            X = clone(step).fit_transform(X, _SealedLabels())
        except _LabelsWanted:
            raise ValueError(
                f"The step {name!r} learns from the labels, so it would have seen the label of "
                "each left-out row. Use sklearn.model_selection.cross_val_predict, which fits the "
                "step again for every fold."
            ) from None
        if get_tags(step).requires_fit:
            seen_by.append(name)
    last, X, within = through_steps(estimator.steps[-1][1], X)
    return last, X, seen_by + within
