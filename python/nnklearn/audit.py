"""Checking a data set against itself. `report` does it all, and the others look at its labels."""

from __future__ import annotations

import math
import warnings
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import ArrayLike

from nnklearn._analysis.labels.auditing import Audit
from nnklearn._analysis.labels.influence import Influence
from nnklearn._analysis.labels.shapley import shapley_values
from nnklearn._analysis.labels.suspects import Suspects, suspects_of, unjudged_note
from nnklearn._analysis.report.building import build_report
from nnklearn._analysis.report.result import Finding, Report
from nnklearn._analysis.votes import Search
from nnklearn._data.frames import ColumnKinds
from nnklearn._data.rows import is_sparse
from nnklearn._estimators.targets import ClassWeight
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import RowsLike
from nnklearn._util.checks import check_choice
from nnklearn._util.limits import within_limits
from nnklearn._util.types import Floats, Ints

__all__ = [
    "Finding",
    "Influence",
    "Report",
    "Suspects",
    "curriculum",
    "influence",
    "label_scores",
    "report",
    "shapley_values",
    "suspects",
]

# An audit's memory for each row lies between the first two, and is at most the third for each cell.
_LEAST_ROW_BYTES, _MOST_ROW_BYTES, _MOST_CELL_BYTES = 1000, 20_000, 64


def _limits(n_jobs: int | None, *tables: object) -> AbstractContextManager[int | None]:
    """Keep an audit of these tables, which are not checked yet, within the process's limits."""
    n_rows = n_cells = 0
    for table in tables:
        shape = getattr(table, "shape", [len(table)] if isinstance(table, list | tuple) else [])
        if len(shape) and all(isinstance(length, int) for length in shape):
            n_rows += shape[0]
            n_cells += table.nnz if is_sparse(table) else math.prod(shape)
    most = n_rows * _MOST_ROW_BYTES + n_cells * _MOST_CELL_BYTES
    return within_limits("The audit", n_rows * _LEAST_ROW_BYTES, most, n_jobs)


def report(
    X: RowsLike,
    y: ArrayLike | None = None,
    *,
    test: RowsLike | None = None,
    groups: ArrayLike | None = None,
    columns: ColumnKinds = None,
    task: str = "auto",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Report:
    """Look for every common fault of a table or of embeddings.

    Those are duplicates, near duplicates and outliers; with `y`, copies whose labels conflict,
    wrong labels and columns that give the target away; and with `test`, drift and test rows that
    are also in training.

    Parameters
    ----------
    X : frame, array-like or Index of shape (n_rows, n_columns)
        Read as `describe_columns` says.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs), default=None
    test : frame, array-like or Index, default=None
        Rows with the columns of X.
    groups : array-like of shape (n_rows,), default=None
        Rows of X that belong together, such as one patient's visits, and so must not vouch for
        each other. Copies are found without it.
    columns : dict, default=None
        As in `describe_columns`.
    task : {"auto", "classification", "regression"}, default="auto"
        As in `label_scores`.
    n_jobs : int or None, default=None
        Threads. None uses every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    Report

    Examples
    --------
    >>> import numpy as np
    >>> from nnklearn import audit
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> X[7], X[9, 2] = X[3], 50
    >>> audit.report(X).counts
    {'duplicates': 1, 'near_duplicates': 0, 'outliers': 1}
    """
    check_choice(task, "task", ["auto", "classification", "regression"])
    with _limits(n_jobs, X, test) as n_jobs:
        return build_report(X, y, test, groups, columns, task, n_jobs, progress)


def label_scores(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    columns: ColumnKinds = None,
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
    """Return the share of each row's neighbours' weight that agrees with its label.

    A neighbour that is repeated votes for all its copies, so the order of the rows decides nothing.
    A row's own copies are left out with it, unless the table is so discrete that they are chance.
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
        "auto" takes for values any fractions, and over 20 distinct whole numbers unless they look
        like a numbering of classes. `Suspects.task` says which it was.
    learn_metric : bool or None, default=None
        Whether neighbours are found by a `LearnedMetric`, fitted out of fold so that it cannot
        learn the wrong labels. None does so for values, and for a frame with categories, dates,
        missing values or columns of very different ranges.
    columns : dict, default=None
        As in `describe_columns`.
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
    with _limits(n_jobs, X) as n_jobs:
        search = Search(setting, candidates, recall, device, n_jobs, progress)
        return Audit(X, y, search, groups, class_weight, task, learn_metric, columns).scores()


def suspects(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    columns: ColumnKinds = None,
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
    """List the targets that are more likely wrong than right, and rank all the rows by suspicion.

    Each row is predicted by its neighbours and by the column models of `AutoNNKClassifier`, all out
    of fold. Flipped labels show as a floor of disagreement where that prediction is surest (Liu and
    Tao, "Classification with noisy labels by importance reweighting", 2016). Rows are listed only
    if the floor is more than outcomes that are partly chance would leave. Where the data cannot
    tell, `note` says so, and `ranking` still says where to look. A class that cannot be judged is
    named in a warning.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), default=None
    class_weight : dict or "balanced", default=None
    task : {"auto", "classification", "regression"}, default="auto"
    learn_metric : bool or None, default=None
    columns : dict, default=None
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
    with _limits(n_jobs, X) as n_jobs:
        search = Search(setting, candidates, recall, device, n_jobs, progress)
        found = suspects_of(Audit(X, y, search, groups, class_weight, task, learn_metric, columns))
    if said := unjudged_note(found):
        warnings.warn(f"{said} See `unjudged`.", stacklevel=2)
    return found


def curriculum(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    columns: ColumnKinds = None,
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
    columns : dict, default=None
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
    with _limits(n_jobs, X) as n_jobs:
        search = Search(setting, candidates, recall, device, n_jobs, progress)
        scores = Audit(X, y, search, groups, class_weight, task, learn_metric, columns).scores()
    return np.argsort(-scores, kind="stable")


def influence(
    X: RowsLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    task: str = "auto",
    learn_metric: bool | None = None,
    columns: ColumnKinds = None,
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
    """Measure how much each row counts in the predictions of the others, for better and for worse.

    The weights are NNK's, before any `class_weight`, as in an estimator's `explain`.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), default=None
    class_weight : dict or "balanced", default=None
    task : {"auto", "classification", "regression"}, default="auto"
    learn_metric : bool or None, default=None
    columns : dict, default=None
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
    with _limits(n_jobs, X) as n_jobs:
        search = Search(setting, candidates, recall, device, n_jobs, progress)
        audit = Audit(X, y, search, groups, class_weight, task, learn_metric, columns)
        return audit.influence()
