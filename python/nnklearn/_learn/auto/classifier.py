"""The classifier that needs no options."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_scalar

from nnklearn._data.frames import ColumnKinds
from nnklearn._data.rows import TableLike
from nnklearn._estimators.base import atomic
from nnklearn._estimators.targets import ClassWeight, Labels
from nnklearn._learn.auto.estimator import AutoNNK
from nnklearn._learn.trained import Trained
from nnklearn._util.checks import check_number
from nnklearn._util.types import Array, Floats, Mask, Seed


def _by_output(trained: Trained, pieces: list[Array]) -> Array | list[Array]:
    whole = np.concatenate(pieces)
    return whole if trained.flat else [whole[:, output] for output in trained.model.outputs.slices]


class AutoNNKClassifier(ClassifierMixin, AutoNNK):
    """Classify a raw table or embeddings by NNK under a learned metric, with no option to tune.

    The columns give each class a logit. The rows around the query then raise a class that is more
    common among them than their own columns would suggest. How much the columns and the rows
    count is fitted on held-out rows, so the probabilities are calibrated.

    Parameters
    ----------
    class_weight : dict, list of dicts, "balanced" or None, default=None
        A factor for each class's probability. The probabilities are then those of a world in which
        that class is so much more common. A change needs no new fit, and `predict_set` ignores it.
    columns : dict, default=None
        The kind of each column that should not be guessed, such as {"zip": "category"}. See
        `describe_columns` for the kinds.
    recall : float, default=1.0
        The share of its true nearest rows that a query must find, on average. At 1 the search is
        exact, and below 1 it is faster. See `Index.search`.
    random_state : int, RandomState or None, default=None
        The seed of the folds and of the learning.
    device : {"cpu", "cuda"}, default="cpu"
        Where the rows are searched. The model is learned on the CPU.
    n_jobs : int or None, default=None
        The number of threads. None uses all the cores. The result does not depend on it.
    progress : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : ndarray, or a list with one for each output
    columns_ : Columns
        How each column was read, and why if it is not used.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The share that each of your columns has in the learned distance. The shares sum to 1, unless
        no column varies.
    kind_ : {"table", "embedding", "unlearned"}
        The kind of model that did better on held-out rows. See `LearnedMetric`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nnklearn import AutoNNKClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = AutoNNKClassifier(random_state=0).fit(X[::2], y[::2])
    >>> bool(model.score(X[1::2], y[1::2]) > 0.9)
    True
    >>> model.predict_set(X[1:2], coverage=0.9).tolist()
    [[True, False, False]]
    """

    def __init__(
        self,
        *,
        class_weight: ClassWeight | list[ClassWeight] = None,
        columns: ColumnKinds = None,
        recall: float = 1.0,
        random_state: Seed = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            columns=columns,
            recall=recall,
            random_state=random_state,
            device=device,
            n_jobs=n_jobs,
            progress=progress,
        )
        self.class_weight = class_weight

    @property
    def classes_(self) -> Array | list[Array]:
        trained = self._state()
        return trained.classes[0] if trained.flat else trained.classes

    @atomic
    def partial_fit(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add training rows, which vote at once, without learning the model again.

        The rows may have new classes. On a model that is not fitted yet, this is `fit`.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        classes : array-like, default=None
            Classes to list in `classes_` although no row has them yet. With several outputs, give a
            list for each.
        sample_weight : array-like of shape (n_rows,), default=None

        Returns
        -------
        self
        """
        self._add(X, y, sample_weight)
        if classes is not None:
            trained = self._fitted
            by_output = [classes] if trained.flat else cast(Iterable[ArrayLike], classes)
            named = [np.unique(labels) for labels in by_output]
            declared = [np.union1d(*pair) for pair in zip(trained.declared, named, strict=True)]
            self._fitted = replace(self._with_classes(trained, named), declared=declared)
        return self

    def _offsets(self, trained: Trained) -> Floats:
        """Return the logarithms of the class weights, with −∞ for a class that has no row."""
        given, masses = self.class_weight, trained.indexed.points.class_masses
        offsets = trained.absent
        if given is None:
            return offsets
        each = given if isinstance(given, list) else [given] * len(trained.classes)
        if len(each) != len(trained.classes):
            raise ValueError(
                f"class_weight has {len(each)} entries for {len(trained.classes)} outputs."
            )
        for classes, weight, output in zip(
            trained.classes, each, trained.model.outputs.slices, strict=True
        ):
            factors = Labels(classes, np.arange(len(classes))).weighted(weight).factors
            if weight == "balanced":
                factors = 1 / np.where(masses[output] > 0, masses[output], 1)
            offsets[output] += 0 if factors is None else np.log(np.maximum(factors, 1e-300))
        return offsets

    def predict_proba(self, X: TableLike) -> Floats | list[Floats]:
        """Predict the probability of each class. No probability is 0.

        For a query that is far from every training row, they move toward the classes' overall
        shares.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one for each output
        """
        trained, _, answers = self._asked(X)
        model, offsets = trained.model, self._offsets(trained)
        chances = [model.outputs.softmax(model.totals(answer) + offsets) for answer in answers]
        return _by_output(trained, chances)

    def predict_set(
        self, X: TableLike, *, coverage: float = 0.9, per_class: bool = False
    ) -> Mask | list[Mask]:
        """Predict for each query a set of classes that is likely to hold its true class.

        The set has the likeliest class, and every class whose probability is above a limit that
        was found on held-out rows. This is conformal prediction.

        If queries are drawn as the training rows were, about `coverage` of them, or more, have
        their class in their set. A query far from every row gets a larger one. A query from after
        the training dates gets the limit that held when `fit` predicted its own later rows from
        earlier ones.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
        coverage : float, default=0.9
            The share of queries whose set should hold their class, between 0 and 1. If too few rows
            were held out to vouch for it, every class is in the set.
        per_class : bool, default=False
            Whether to give that coverage within each class, however rare, and not only on average.
            A class with too few rows to vouch for it, or one added after `fit`, is in every set.

        Returns
        -------
        ndarray of bool, shape (n_queries, n_classes), or a list with one for each output
        """
        coverage = check_number(coverage, "coverage", 0, 1, ends="()")
        check_scalar(per_class, "per_class", (bool, np.bool_))
        trained, codes, answers = self._asked(X)
        model, outputs, sets, start = trained.model, trained.model.outputs, [], 0
        least = model.limits.least_chances(outputs, coverage, per_class)
        for answer in answers:
            chances = outputs.softmax(model.totals(answer) + trained.absent)
            piece = codes[start : (start := start + len(chances))]
            doubted = least(piece) * np.maximum(model.trust(answer) ** 2, 1e-300)
            sets.append(chances >= np.minimum(doubted, outputs.within(np.maximum, chances)))
        return _by_output(trained, sets)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
