"""The classifier that needs no options."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import unique_labels

from nnklearn._data.rows import TableLike
from nnklearn._data.targets import checked_labels
from nnklearn._estimators.base import atomic
from nnklearn._estimators.targets import ClassWeight, Labels
from nnklearn._learn.auto import AutoNNK, Explained, Fitted
from nnklearn._learn.base import encoded_labels
from nnklearn._learn.classes import probabilities_of
from nnklearn._learn.views import Evidence
from nnklearn._util.checks import check_number
from nnklearn._util.types import Array, Floats, Mask, Seed


class AutoNNKClassifier(ClassifierMixin, AutoNNK):
    """Classify a raw table or embeddings by NNK under learned metrics, with no option to tune.

    A query's polytopes vote. A softmax turns the votes, and the query's nearness to each class's
    mean, into probabilities. It is fitted, like the choice of metric, kernel and ridge, on rows
    held out from the metric and from the index. Rows that repeat are pooled.

    Parameters
    ----------
    class_weight : dict, list of dicts, "balanced" or None, default=None
        Multiplies each class's probability, which is then calibrated for classes that much more
        common. It is read at each call. `predict_set` ignores it.
    random_state : int, RandomState or None, default=None
    device : {"cpu", "cuda"}, default="cpu"
        Where the rows are searched. The metrics are learned on the CPU.
    n_jobs : int or None, default=None
        Threads, as in `Index`.
    progress : bool, default=False
        Show progress bars.

    Attributes
    ----------
    classes_ : ndarray, or a list with one for each output
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each of your columns' share in the metrics. They sum to 1, unless no column varies.
    kind_ : {"table", "embedding", "both", "unlearned"}
        The kind of metric that scored better, as in `LearnedMetric`; "both" if neither clearly did.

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
        random_state: Seed = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(random_state=random_state, device=device, n_jobs=n_jobs, progress=progress)
        self.class_weight = class_weight

    @property
    def classes_(self) -> Array | list[Array]:
        fitted = self._state
        return fitted.classes[0] if fitted.flat else fitted.classes

    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[list[Array], Array, bool]:
        labels = checked_labels(y, n_rows, several=True)
        return *encoded_labels(labels), labels.ndim == 1

    def _decoded(self, fitted: Fitted, targets: Array) -> Array:
        columns = [classes[targets[..., i]] for i, classes in enumerate(fitted.classes)]
        return columns[0] if fitted.flat else np.stack(columns, axis=-1)

    @staticmethod
    def _under(fitted: Fitted, classes: list[Array]) -> Fitted:
        places = [
            np.where(np.isin(old, new), np.searchsorted(new, old), -1)
            for old, new in zip(fitted.classes, classes, strict=True)
        ]
        model, counts = fitted.model, np.array([len(one) for one in classes])
        if (counts != model.pool.n_classes).any():
            model = model.renumbered(places, counts)
        return fitted._replace(model=model, classes=classes)

    def _with_classes(
        self, fitted: Fitted, classes: list[Array], targets: Array
    ) -> tuple[Fitted, Array]:
        joined = []
        for old, new in zip(fitted.classes, classes, strict=True):
            unique_labels(old, new)  # Refuses strings among numbers.
            joined.append(np.union1d(old, new))
        added = zip(joined, classes, targets.T, strict=True)
        columns = [np.searchsorted(one, new)[y] for one, new, y in added]
        return self._under(fitted, joined), np.column_stack(columns)

    def _settled(self, fitted: Fitted) -> Fitted:
        """A class lasts as long as it has a row, unless it was declared."""
        pool, kept = fitted.model.pool, []
        for classes, declared, y in zip(
            fitted.classes, fitted.declared, pool.targets.T, strict=True
        ):
            stored = np.bincount(y, pool.weights, len(classes)) > 0
            kept.append(classes[stored | np.isin(classes, declared)])
        return self._under(fitted, kept)

    @atomic
    def partial_fit(
        self,
        X: TableLike,
        y: ArrayLike,
        classes: Any = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Store more rows, of any classes, under the metric as fitted. The first call is a `fit`.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        classes : array-like, default=None
            Classes to list in `classes_` although no row has them yet; for each output, if several.
        sample_weight : array-like of shape (n_rows,), default=None

        Returns
        -------
        self
        """
        if self.__sklearn_is_fitted__():
            self._add(X, y, sample_weight)
        else:
            self.fit(X, y, sample_weight)
        if classes is not None:
            fitted = self._state
            named = [np.unique(one) for one in ([classes] if fitted.flat else classes)]
            fitted = self._with_classes(fitted, named, fitted.model.pool.targets[:0])[0]
            declared = [np.union1d(*one) for one in zip(fitted.declared, named, strict=True)]
            self._fitted = list(fitted._replace(declared=declared))
        return self

    def _class_weights(self, fitted: Fitted) -> list[Floats]:
        """For each output, unless there are none."""
        given, pool = self.class_weight, fitted.model.pool
        if given is None:
            return []
        each = given if isinstance(given, list) else [given] * len(fitted.classes)
        if len(each) != len(fitted.classes):
            raise ValueError(
                f"class_weight has {len(each)} entries for {len(fitted.classes)} outputs."
            )
        factors = []
        for classes, one, output in zip(fitted.classes, each, pool.outputs, strict=True):
            stated = Labels(classes, np.arange(len(classes))).weighted(one).factors
            masses = pool.class_masses[output] if one == "balanced" else np.ones(len(classes))
            factors.append(1 / np.where(masses > 0, masses, 1) if stated is None else stated)
        return factors

    def _check(self, fitted: Fitted) -> None:
        self._class_weights(fitted)

    def _explained(self, fitted: Fitted, evidence: list[Evidence]) -> Explained:
        model, probabilities = fitted.model, []
        terms, factors = model.logit_terms(evidence), self._class_weights(fitted)
        for number, (own, output) in enumerate(zip(terms, model.pool.outputs, strict=True)):
            present = evidence[0]["prior"][:, output] > 0
            if factors:
                logarithms = np.log(np.maximum(factors[number], 1e-300))
                own["class_weight"] = np.broadcast_to(logarithms, present.shape)
            if not present.all():
                own["prior"] = np.where(present, own["prior"], -np.inf)
            probabilities.append(probabilities_of(np.sum(list(own.values()), axis=0), present))
        best = np.column_stack([one.argmax(axis=1) for one in probabilities])
        return Explained(self._decoded(fitted, best), probabilities, terms)

    def predict_proba(self, X: TableLike) -> Floats | list[Floats]:
        """Calibrated probabilities, none of them 0. Far from the rows, they near the base rates.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one for each output
        """
        fitted, answers = self._answers(X)
        parts = [self._explained(fitted, one.roles).probabilities for one in answers]
        outputs = [np.concatenate(output) for output in zip(*parts, strict=True)]
        return outputs[0] if fitted.flat else outputs

    def predict_set(self, X: TableLike, *, coverage: float = 0.9) -> Mask | list[Mask]:
        """Conformal sets: the likeliest class, and all above a probability set on held-out rows.

        If queries are drawn as the training rows were, about `coverage` of them, or more, have
        their class in their set. That holds on average, not for each class or query. `partial_fit`
        leaves the threshold as it is, so the promise does not extend to new classes.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_queries, n_columns)
        coverage : float, default=0.9
            Between 0 and 1. If too few rows were held out to vouch for it, every class is in.

        Returns
        -------
        ndarray of bool, shape (n_queries, n_classes), or a list with one for each output
        """
        coverage = check_number(coverage, "coverage", 0, 1, ends="()")
        fitted, answers = self._answers(X)
        least = -fitted.model.thresholds(coverage)
        parts = [
            [
                p >= np.minimum(limit, p.max(axis=1, keepdims=True))
                for p, limit in zip(fitted.model.probabilities(one.roles), least, strict=True)
            ]
            for one in answers
        ]
        outputs = [np.concatenate(output) for output in zip(*parts, strict=True)]
        return outputs[0] if fitted.flat else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
