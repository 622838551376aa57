"""Checking a labelled data set against itself, by predicting every row from the others by NNK."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from nnklearn._data.targets import checked_labels, encode, group_codes
from nnklearn._estimators.targets import vote_shares
from nnklearn._nnk.pipeline import polytopes, store
from nnklearn._nnk.polytopes import Polytopes
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike
from nnklearn._search.searcher import Queries
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints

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
    labels: Array
    suggested: Array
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
    def __init__(
        self,
        X: RowsLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        alpha: float,
        n_neighbors: int,
        kernel: Kernel,
        bandwidth: Bandwidth,
        candidates: object,
        device: str,
        n_jobs: int | None,
        progress: bool,
    ) -> None:
        setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
        searcher = store(X, setting, candidates=candidates, device=device, n_jobs=n_jobs).searcher
        self.classes, self.codes = encode(checked_labels(y, searcher.rows.shape[0]))
        own_rows = Queries(None, "X", group_codes(groups, len(self.codes)), progress=progress)
        # Each piece's own labels and polytopes.
        self.pieces: Iterator[tuple[Ints, Polytopes]] = (
            (self.codes[piece], one) for piece, (one,) in polytopes(searcher, own_rows, [setting])
        )

    def votes(self) -> tuple[Floats, Ints, Floats]:
        """The own label's share, the winning label, and its share."""
        parts = []
        for own, found in self.pieces:
            shares = vote_shares(self.codes[found.indices], found.weights, len(self.classes))
            parts.append(
                (shares[np.arange(len(own)), own], shares.argmax(axis=1), shares.max(axis=1))
            )
        scores, winners, confidence = map(np.concatenate, zip(*parts, strict=True))
        return scores, winners, confidence


def label_scores(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Floats:
    """The share of each row's neighbours' weight that agrees with its label.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of labels
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it, so near-duplicates cannot predict each other.
    alpha : float, default=1.0
        The ridge. Averaging finds wrong labels better than interpolation does.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    candidates : "approximate", faiss index or fitted searcher, default=None
        In place of the exact search.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    ndarray of shape (n_rows,)
        In [0, 1]. Low is suspect.

    Examples
    --------
    >>> from nnklearn import audit
    >>> audit.label_scores([[0], [1], [2], [3], [4]], list("aabaa")).argmin().item()
    2
    """
    return _Audit(
        X, y, groups, alpha, n_neighbors, kernel, bandwidth, candidates, device, n_jobs, progress
    ).votes()[0]


def suspects(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Suspects:
    """Rank the likely wrong labels, each with a suggested label.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of labels
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it, so near-duplicates cannot predict each other.
    alpha : float, default=1.0
        The ridge. Averaging finds wrong labels better than interpolation does.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    candidates : "approximate", faiss index or fitted searcher, default=None
        In place of the exact search.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    Suspects
    """
    audit = _Audit(
        X, y, groups, alpha, n_neighbors, kernel, bandwidth, candidates, device, n_jobs, progress
    )
    scores, winners, confidence = audit.votes()
    order = np.lexsort((-confidence, scores))
    rows, classes = order[confidence[order] > scores[order]], audit.classes
    return Suspects(
        indices=rows,
        labels=classes[audit.codes[rows]],
        suggested=classes[winners[rows]],
        scores=scores[rows],
        confidence=confidence[rows],
    )


def curriculum(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Ints:
    """Order the rows from easy to hard: by falling label score, then by row number.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of labels
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it, so near-duplicates cannot predict each other.
    alpha : float, default=1.0
        The ridge. Averaging finds wrong labels better than interpolation does.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    candidates : "approximate", faiss index or fitted searcher, default=None
        In place of the exact search.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    audit = _Audit(
        X, y, groups, alpha, n_neighbors, kernel, bandwidth, candidates, device, n_jobs, progress
    )
    return np.argsort(-audit.votes()[0], kind="stable")


def influence(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Influence:
    """How much each row counts in the predictions of the others, for better and for worse.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of labels
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it, so near-duplicates cannot predict each other.
    alpha : float, default=1.0
        The ridge. Averaging finds wrong labels better than interpolation does.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        As in `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        σ, as in `nnk_neighbors`.
    candidates : "approximate", faiss index or fitted searcher, default=None
        In place of the exact search.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    Influence
    """
    audit = _Audit(
        X, y, groups, alpha, n_neighbors, kernel, bandwidth, candidates, device, n_jobs, progress
    )
    sums = np.zeros((2, len(audit.codes)))
    for own, found in audit.pieces:
        differs = audit.codes[found.indices] != own[:, None]
        np.add.at(sums, (differs.astype(np.intp), found.indices), found.weights)
    return Influence(total=sums.sum(axis=0), helpful=sums[0], harmful=sums[1])
