"""Checking a labelled data set against itself.

Each function predicts every row from the others by NNK. All take the same arguments:

X : array-like, sparse matrix or Index
y : array-like of labels
groups : array-like, optional
    A row's whole group is left out with it, so that near-duplicates cannot vouch for each other.
alpha : float
    The ridge. Its default here is 1, since averaging finds wrong labels better than interpolation.
**options
    `NNKClassifier`'s `n_neighbors`, `kernel`, `bandwidth`, `candidates`, `device`, `n_jobs` and
    `progress`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnklearn._checks import group_codes
from nnklearn._estimators.nnk import NNKClassifier
from nnklearn._polytopes import Polytopes
from nnklearn._records import record
from nnklearn._rows import Floats, Ints

__all__ = ["Influence", "Suspects", "curriculum", "influence", "label_scores", "suspects"]


@record
class Suspects:
    """The rows whose neighbours prefer another label, most suspect first.

    Attributes
    ----------
    indices : the rows
    labels : the labels that they have
    suggested : the labels that their neighbours give them
    scores : their `label_scores`
    confidence : the suggested labels' share of the weight
    """

    indices: Ints
    labels: NDArray[Any]
    suggested: NDArray[Any]
    scores: Floats
    confidence: Floats


@record
class Influence:
    """For each row, the total weight that it has in the predictions of the others.

    Attributes
    ----------
    total : ndarray of shape (n_rows,)
        1 on average, and 0 for a row that no prediction uses.
    helpful, harmful : ndarray of shape (n_rows,)
        The parts of it spent on rows with the same label, and with another.
    """

    total: Floats
    helpful: Floats
    harmful: Floats


class _Audit:
    def __init__(self, X: Any, y: Any, groups: Any, alpha: float, options: dict[str, Any]) -> None:
        self.model = NNKClassifier(alpha=alpha, class_weight=None, **options)
        self.model._prepare(X, y)
        self.codes = self.model._targets
        self._groups = group_codes(groups, len(self.codes))

    def pieces(self) -> Iterator[tuple[Ints, Polytopes]]:
        """Each piece's own labels and polytopes."""
        model = self.model
        found = model._stored().polytopes(
            None, [model._setting()], groups=self._groups, progress=model.progress
        )
        return ((self.codes[piece], polytopes) for piece, (polytopes,) in found)

    def votes(self) -> tuple[Floats, Ints, Floats]:
        """The own label's share, the winning label, and its share."""
        parts = []
        for own, polytopes in self.pieces():
            shares = self.model._combine(polytopes.indices, polytopes.weights, None, None)
            parts.append(
                (shares[np.arange(len(own)), own], shares.argmax(axis=1), shares.max(axis=1))
            )
        scores, winners, confidence = map(np.concatenate, zip(*parts, strict=True))
        return scores, winners, confidence


def label_scores(
    X: Any, y: Any, *, groups: Any = None, alpha: float = 1.0, **options: Any
) -> Floats:
    """The share of each row's neighbours' weight that agrees with its label. Low is suspect.

    Examples
    --------
    >>> from nnklearn import audit
    >>> audit.label_scores([[0], [1], [2], [3], [4]], list("aabaa")).argmin().item()
    2
    """
    return _Audit(X, y, groups, alpha, options).votes()[0]


def suspects(X: Any, y: Any, *, groups: Any = None, alpha: float = 1.0, **options: Any) -> Suspects:
    """Rank the likely wrong labels, each with a suggested label."""
    audit = _Audit(X, y, groups, alpha, options)
    scores, winners, confidence = audit.votes()
    order = np.lexsort((-confidence, scores))
    rows, classes = order[confidence[order] > scores[order]], audit.model.classes_
    return Suspects(
        indices=rows,
        labels=classes[audit.codes[rows]],
        suggested=classes[winners[rows]],
        scores=scores[rows],
        confidence=confidence[rows],
    )


def curriculum(X: Any, y: Any, *, groups: Any = None, alpha: float = 1.0, **options: Any) -> Ints:
    """The row numbers from easy to hard: by falling label score, then by row number."""
    return np.argsort(-label_scores(X, y, groups=groups, alpha=alpha, **options), kind="stable")


def influence(
    X: Any, y: Any, *, groups: Any = None, alpha: float = 1.0, **options: Any
) -> Influence:
    """How much each row counts in the predictions of the others, for better and for worse."""
    audit = _Audit(X, y, groups, alpha, options)
    sums = np.zeros((2, len(audit.codes)))
    for own, polytopes in audit.pieces():
        differs = audit.codes[polytopes.indices] != own[:, None]
        np.add.at(sums, (differs.astype(np.intp), polytopes.indices), polytopes.weights)
    return Influence(total=sums.sum(axis=0), helpful=sums[0], harmful=sums[1])
