"""The learned metric on its own, for any neighbour method."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from nnklearn._data.rows import TableLike
from nnklearn._data.targets import checked_labels, checked_values
from nnklearn._estimators.base import atomic
from nnklearn._learn.base import Learner, by_user_column, encoded_labels, n_rows_of, value_columns
from nnklearn._learn.maps import mapped
from nnklearn._learn.ramps import Ramps
from nnklearn._learn.workers import Workers
from nnklearn._util.checks import check_choice
from nnklearn._util.types import Array, Seed

_FEW_CLASSES = 20


def _are_classes(y: ArrayLike) -> bool:
    values = np.asarray(y)
    if values.dtype == object:
        values = np.array(values.tolist())
    declared = str(getattr(y, "dtype", "")).lower().startswith("categ")
    if values.dtype.kind not in "iuf" or not values.size or declared:
        return True
    distinct = np.unique(values)
    if not np.array_equal(distinct, np.round(distinct)):
        return False
    counted = distinct[0] in (0, 1) and np.ptp(distinct) < len(distinct) <= len(values) / 2
    return len(distinct) <= _FEW_CLASSES or (counted and values.dtype.kind != "f")


class LearnedMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Learner):
    """Map a raw table or embeddings to rows whose Euclidean distance follows the target.

    For a table, each number is bent and weighted, each category embedded, and a few oblique
    directions added, by gradient descent on the leave-one-out error of kernel weights. Embeddings
    are whitened within their classes and stretched between them. Where the input could be either,
    the one that predicts held-out rows better is taken.

    `X` may be an array, a sparse matrix, or a pandas or polars frame of numbers, booleans, text,
    categories, dates and durations, with gaps anywhere.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" takes for classes whatever is no number, up to 20 distinct whole numbers, and
        integers that count up from 0 or 1 with none left out.
    random_state : int, RandomState or None, default=None
    n_jobs : int or None, default=None
        Threads, as in `Index`.
    progress : bool, default=False
        Count the steps of `fit`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each of your columns' share in the metric. They sum to 1, unless no column varies.
    kind_ : {"table", "embedding", "unlearned"}
        The last, standardised columns, is for fewer than 20 distinct rows or a constant target.

    Notes
    -----
    The metric has seen the targets of its training rows, so their leave-one-out score under it is
    too good. Score a pipeline that includes it, on other rows.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from nnklearn import KNeighborsClassifier, LearnedMetric
    >>> X = np.random.default_rng(0).normal(size=(600, 12))
    >>> y = X[:, 0] * X[:, 1] > 0
    >>> model = make_pipeline(LearnedMetric(random_state=0), KNeighborsClassifier())
    >>> bool(model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9)
    True
    """

    def __init__(
        self,
        *,
        task: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.task = task
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    @atomic
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the metric, from at most 30,000 of the rows.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), default=None
            Weight 0 equals leaving the row out.
        groups : array-like of shape (n_rows,), default=None
            The metric is learned so as to predict each row from other groups than its own.

        Returns
        -------
        self
        """
        check_choice(self.task, "task", ["auto", "classification", "regression"])
        table, classes = self._table(X, reset=True), list[Array]()
        targets: Array
        if _are_classes(y) if self.task == "auto" else self.task == "classification":
            classes, targets = encoded_labels(checked_labels(y, n_rows_of(table), several=True))
        else:
            targets = value_columns(checked_values(y, n_rows_of(table)))
        with self._fitting(table, targets, classes, sample_weight, groups) as (encoder, fitting):
            space = fitting.contenders(n_roles=1)[0][0]
            (found,), importances = fitting.propose(space, None, 1, fitting.workers)
        self.kind_ = "embedding" if fitting.learns else "unlearned"
        if isinstance(space, Ramps):
            self.kind_, seen = "table", slice(-len(found.trend))
            found = replace(found, matrix=found.matrix[:, seen], offset=found.offset[seen])
        self.feature_importances_ = by_user_column(encoder, importances)
        self._fitted = [encoder, space, replace(found, trend=np.zeros((0, 0)))]
        return self

    @property
    def _n_features_out(self) -> int:
        return int(self._fitted[2].width)

    def transform(self, X: TableLike) -> Array:
        """Map rows that have the columns of `fit`. A category not seen there is near to none.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of float32, shape (n_rows, n_coordinates)
        """
        table = self._table(X, reset=False)
        encoder, space, found = self._fitted
        rows = np.arange(n_rows_of(table))
        return mapped(space, [found], encoder.codes(table), rows, Workers())[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
