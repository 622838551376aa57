"""The learned metric on its own, for any neighbour method."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from nnklearn._data.frames import ColumnKinds, Schema, read
from nnklearn._data.rows import TableLike
from nnklearn._data.targets import task_of
from nnklearn._estimators.base import atomic
from nnklearn._learn.base import Learner, given_rows
from nnklearn._learn.embedding.column_model import EmbeddingModel
from nnklearn._learn.fitting import Fitting
from nnklearn._learn.model import ColumnModel, mapped
from nnklearn._learn.training import Training
from nnklearn._learn.workers import Workers
from nnklearn._util.checks import check_choice
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Seed


@saved_as("metric", "schema", "columns")
class FittedMetric(NamedTuple):
    schema: Schema
    columns: ColumnModel


class LearnedMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Learner[FittedMetric]):
    """Map a raw table or embeddings to rows whose Euclidean distance follows the target.

    For a table, each number is bent and weighted, each category becomes a point, and a few mixtures
    of columns are added. All this is learned by gradient descent on the leave-one-out error of
    kernel weights. Embeddings are whitened within their classes and stretched between them. Where
    the input could be either, the kind that predicts held-out rows better is taken.

    `X` may be an array, a sparse matrix, or a frame as `describe_columns` reads it.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        With "auto", the targets are classes if they are not numbers, if they are at most 20
        distinct whole numbers, or if they count up from 0 or 1 with no integer left out.
    columns : dict, default=None
        The kind of each column that should not be guessed, such as {"zip": "category"}. See
        `describe_columns` for the kinds.
    random_state : int, RandomState or None, default=None
        The seed of the folds and of the learning.
    n_jobs : int or None, default=None
        The number of threads. None uses all the cores. The result does not depend on it.
    progress : bool, default=False
        Whether to show a count of the steps of `fit`.

    Attributes
    ----------
    columns_ : Columns
        How each column was read, and why if it is not used.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The share that each of your columns has in the learned distance. The shares sum to 1, unless
        no column varies.
    kind_ : {"table", "embedding", "unlearned"}
        The kind of metric. "unlearned" only standardises the columns. It is used for a constant
        target, and for fewer than 20 rows, not counting copies.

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
        columns: ColumnKinds = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.task = task
        self.columns = columns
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
            How much each row counts. A weight of 0 is the same as leaving the row out.
        groups : array-like of shape (n_rows,), default=None
            The metric is learned so as to predict each row from other groups than its own.

        Returns
        -------
        self
        """
        check_choice(self.task, "task", ["auto", "classification", "regression"])
        classifies = (task_of(y) if self.task == "auto" else self.task) == "classification"
        rows, classes, _ = given_rows(X, y, sample_weight, groups, classifies=classifies)
        schema = Schema.fitted(rows.table, rows.used, self.columns)
        codes = rows.stored(schema.codes(rows.table))
        rng = np.random.default_rng(self._seed())
        with self._workers() as workers:
            training = Training.of(schema, codes, rows, classes, rng)
            fitting = Fitting(training, rng, workers, metric_only=True)
            self._fitted = FittedMetric(schema, fitting.metric())
        self._describe(*self._fitted)
        return self

    @property
    def _n_features_out(self) -> int:
        columns = self._fitted.columns
        if columns.metric is not None:
            return int(columns.metric.shape[1])
        assert isinstance(columns, EmbeddingModel)
        return columns.space.width

    def transform(self, X: TableLike) -> Array:
        """Map rows to their coordinates under the learned metric.

        A category that `fit` did not see is not near any of those that it saw.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of float32, shape (n_rows, n_coordinates)
        """
        schema, columns = self._state()
        codes = schema.codes(read(X), warn=True)
        rows = np.arange(codes.shape[0])
        return mapped(columns.rows, lambda some: columns.read(codes[some]), rows, Workers())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
