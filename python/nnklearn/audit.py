"""Checking a labelled data set against itself, by predicting every row from the others by NNK."""

import warnings
from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from nnklearn._analysis.auditing import FEWEST_JUDGED, Audit
from nnklearn._analysis.votes import Search
from nnklearn._estimators.targets import ClassWeight
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike
from nnklearn._util.records import brief, record
from nnklearn._util.types import Array, Floats, Ints

__all__ = ["Influence", "Suspects", "curriculum", "influence", "label_scores", "suspects"]


@record
class Suspects:
    """The rows whose target is probably wrong, most suspect first.

    Attributes
    ----------
    indices : ndarray of shape (m,)
        The rows.
    labels, suggested : ndarray of shape (m,) or (m, n_outputs)
        The targets that they have, and those that their neighbours give them.
    scores : ndarray of shape (m,)
        Their `label_scores`, ascending.
    confidence : ndarray of shape (m,)
        The suggested label's share of the weight. For values, the same as `probabilities`.
    probabilities : ndarray of shape (m,)
        The chance that each is wrong.
    n_wrong : int
        An estimate of how many of all rows are wrong, including those that cannot be picked out.
    unjudged : ndarray, or a list of them for several outputs
        The classes that are too small or too scattered to judge. None of their rows is listed.
    """

    indices: Ints
    labels: Array
    suggested: Array
    scores: Floats
    confidence: Floats
    probabilities: Floats = field(default_factory=lambda: np.zeros(0))
    n_wrong: int = 0
    unjudged: Array | list[Array] = field(default_factory=list)


@record
class Influence:
    """For each row, the total weight that it has in the predictions of the others.

    Attributes
    ----------
    total : ndarray of shape (n_rows,)
        1 on average, and 0 for a row that no prediction uses.
    helpful, harmful : ndarray of shape (n_rows,)
        The parts of it spent on rows with the same label, and with another. Values count as the
        same within their interquartile range, and several outputs are averaged.
    """

    total: Floats
    helpful: Floats
    harmful: Floats


def label_scores(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Floats:
    """The share of each row's neighbours' weight that agrees with its label.

    A neighbour that is repeated votes for all its copies, so the order of the rows decides nothing.
    For a value, the score is the chance that a right one lies so far from its neighbours'. With
    several outputs, it is the lowest of theirs.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Labels, a column of labels for each output (multi-label), or values.
    groups : array-like of shape (n_rows,), default=None
        A row's whole group is left out with it, so near-duplicates cannot predict each other.
    class_weight : dict or "balanced", default=None
        Multiplies each class's votes, as in `NNKClassifier`.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" takes for values any fractions, and over 20 distinct whole numbers that leave gaps
        and mostly occur once or twice.
    learn_metric : bool or None, default=None
        Whether neighbours are found by a `LearnedMetric`, fitted out of fold so that it cannot
        learn the wrong labels. None does so for values, and for a frame with categories, dates,
        gaps or columns of very different ranges.
    alpha : float, default=1.0
        The ridge. Averaging finds wrong labels better than interpolation does.
    n_neighbors : int, default=50
        The most candidates a query gets.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
    bandwidth : {"local", "global"} or float, default="local"
    candidates : faiss index or fitted searcher, default=None
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
    progress : bool, default=False
        All as in `nnk_neighbors`.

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
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    search = Search(setting, candidates, recall, device, n_jobs, progress)
    return Audit(X, y, groups, class_weight, task, learn_metric, search).scores()


def suspects(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Suspects:
    """Estimate how many labels are wrong, and list those that probably are.

    Each row is judged against what is usual for its class, under a rate of wrong labels that is
    counted where the neighbours are surest (Liu and Tao, "Classification with noisy labels by
    importance reweighting", 2016). A class that cannot be judged is named in a warning.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), default=None
    class_weight : dict or "balanced", default=None
    task : {"auto", "classification", "regression"}, default="auto"
    learn_metric : bool or None, default=None
    alpha : float, default=1.0
    n_neighbors : int, default=50
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
    bandwidth : {"local", "global"} or float, default="local"
    candidates : faiss index or fitted searcher, default=None
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
    progress : bool, default=False
        All as in `label_scores`.

    Returns
    -------
    Suspects

    Examples
    --------
    >>> from nnklearn import audit
    >>> X = [[i] for i in (*range(20), *range(50, 70))]
    >>> y = ["low"] * 20 + ["high"] * 20
    >>> y[7] = "high"
    >>> found = audit.suspects(X, y)
    >>> found.indices.tolist(), found.suggested.tolist(), found.n_wrong
    ([7], ['low'], 1)
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    search = Search(setting, candidates, recall, device, n_jobs, progress)
    outputs = Audit(X, y, groups, class_weight, task, learn_metric, search).findings()
    given, scores, wrong, listed, suggested, confidence = (
        np.column_stack(columns) for columns in list(zip(*outputs, strict=True))[:-1]
    )
    unjudged = [one.unjudged for one in outputs]
    named = [
        brief(classes) + (f" of output {place}" if len(outputs) > 1 else "")
        for place, classes in enumerate(unjudged)
        if len(classes)
    ]
    if named:
        warnings.warn(
            f"The classes {', '.join(named)} are too small (under {FEWEST_JUDGED} rows or groups) "
            "or too scattered to judge, so none of their rows is listed. See `unjudged`.",
            stacklevel=2,
        )

    chances, scores = 1 - np.prod(1 - wrong, axis=1), scores.min(axis=1)
    confidence = np.max(confidence * listed, axis=1)
    order = np.lexsort((-chances, scores))
    rows, shape = order[np.sum(listed[order], axis=1) > 0], slice(None) if len(outputs) > 1 else 0
    return Suspects(
        indices=rows,
        labels=given[rows, shape],
        suggested=np.where(listed, suggested, given)[rows, shape],
        scores=scores[rows],
        confidence=confidence[rows],
        probabilities=chances[rows],
        n_wrong=max(round(chances.sum()), len(rows)),
        unjudged=unjudged[shape],
    )


def curriculum(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Ints:
    """Order the rows from easy to hard: by falling label score, then by row number.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), default=None
    class_weight : dict or "balanced", default=None
    task : {"auto", "classification", "regression"}, default="auto"
    learn_metric : bool or None, default=None
    alpha : float, default=1.0
    n_neighbors : int, default=50
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
    bandwidth : {"local", "global"} or float, default="local"
    candidates : faiss index or fitted searcher, default=None
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
    progress : bool, default=False
        All as in `label_scores`.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    search = Search(setting, candidates, recall, device, n_jobs, progress)
    scores = Audit(X, y, groups, class_weight, task, learn_metric, search).scores()
    return np.argsort(-scores, kind="stable")


def influence(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    alpha: float = 1.0,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Influence:
    """How much each row counts in the predictions of the others, for better and for worse.

    The weights are NNK's, before any `class_weight`, as in an estimator's `explain`.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), default=None
    class_weight : dict or "balanced", default=None
    task : {"auto", "classification", "regression"}, default="auto"
    learn_metric : bool or None, default=None
    alpha : float, default=1.0
    n_neighbors : int, default=50
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
    bandwidth : {"local", "global"} or float, default="local"
    candidates : faiss index or fitted searcher, default=None
    recall : float, default=1.0
        The mean share of the nearest rows to find. Less is faster; see `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int or None, default=None
    progress : bool, default=False
        All as in `label_scores`.

    Returns
    -------
    Influence
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    search = Search(setting, candidates, recall, device, n_jobs, progress)
    audit = Audit(X, y, groups, class_weight, task, learn_metric, search)
    edges = audit.votes.weights.tocoo()
    agrees = audit.agreement(edges.row, edges.col)
    helpful, harmful = (
        np.bincount(edges.col, edges.data * share, edges.shape[1]).astype(float)
        for share in (agrees, 1 - agrees)
    )
    return Influence(total=helpful + harmful, helpful=helpful, harmful=harmful)
