"""Checking a data set for faults.

`report` looks for every common fault at once. The other functions look at the targets: which are
probably wrong, and how much each row helps or harms the predictions of others.
"""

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

# An audit needs between 1,000 and 20,000 bytes for each row, and up to 64 more for each cell.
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
    """Look for every common fault in a table or a set of embeddings.

    It always looks for duplicates, near duplicates and outliers. With `y`, it also looks for copies
    of a row whose targets conflict, for wrong targets, and for columns that give the target away.
    With `test`, it looks for drift, and for test rows that are also training rows.

    Parameters
    ----------
    X : frame, array-like or Index of shape (n_rows, n_columns)
        The rows. A frame is read as `describe_columns` says.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs), default=None
        Each row's target: a label, a label for each of several outputs, or values.
    test : frame, array-like or Index, default=None
        A test set, with the same columns as X.
    groups : array-like of shape (n_rows,), default=None
        A label for each row of X, such as its patient. The rows of one group are not allowed to
        vouch for each other. Copies of a row are treated in that way even without it.
    columns : dict, default=None
        How to read some of a frame's columns, by name. See `describe_columns`.
    task : {"auto", "classification", "regression"}, default="auto"
        Whether the targets are classes or values. See `label_scores` for how "auto" decides.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Report
        Print it for a summary, or call its `to_html` for a page that shows the rows.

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
    """Score how well each row's target agrees with those of its neighbours.

    For a class label, the score is the share of the neighbours' weight that has the same label. For
    a value, it is the probability that a correct value would lie so far from the neighbours'
    values. With several outputs, a row gets the lowest of their scores.

    A row is not its own neighbour. Nor are its copies, unless the table has so few distinct rows
    that they are equal by chance. If a neighbour occurs several times, all its copies share its
    vote, so the order of the rows changes nothing.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Each row's target: a label, a label for each of several outputs, or values.
    groups : array-like of shape (n_rows,), default=None
        A label for each row, such as its patient. A row is judged without the other rows of its
        group, so that near-duplicates cannot vouch for each other.
    class_weight : dict or "balanced", default=None
        Factors that multiply each class's votes, as in `NNKClassifier`.
    task : {"auto", "classification", "regression"}, default="auto"
        Whether the targets are classes or values. "auto" takes them for values if any has a
        fraction, or if there are more than 20 distinct whole numbers that do not look like a
        numbering of classes. `Suspects.task` says which it chose.
    learn_metric : bool or None, default=None
        Whether to find the neighbours with a `LearnedMetric`. Each row's metric is fitted without
        that row, so it cannot learn the row's wrong label. None learns a metric for values, and for
        a frame that has categories, dates, missing values or columns of very different ranges.
    columns : dict, default=None
        How to read some of a frame's columns, by name. See `describe_columns`.
    alpha : float, default=1.0
        The strength of NNK's ridge penalty, which spreads the weights more evenly. An average finds
        wrong labels better than an interpolation does, so the default is not 0.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. See `nnk_neighbors`.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, to use in place of the exact search.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    ndarray of shape (n_rows,)
        The scores, from 0 to 1. A low score makes a target suspect.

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

    Each row is predicted from its neighbours and by the column models of `AutoNNKClassifier`, none
    of which has seen that row. If some labels were flipped, a share of the rows disagrees even with
    the surest predictions (Liu and Tao, "Classification with noisy labels by importance
    reweighting", 2016). An outcome that is partly chance, such as a loan's default, also causes
    disagreement. So rows are listed only if there is more of it than chance would leave.

    If the data cannot tell errors from chance, the result's `note` says so, and its `ranking` still
    says where to look first. A warning names any class that is too small or too scattered to judge.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Each row's target: a label, a label for each of several outputs, or values.
    groups : array-like of shape (n_rows,), default=None
        A label for each row, such as its patient. A row is judged without the other rows of its
        group, so that near-duplicates cannot vouch for each other.
    class_weight : dict or "balanced", default=None
        Factors that multiply each class's votes, as in `NNKClassifier`.
    task : {"auto", "classification", "regression"}, default="auto"
        Whether the targets are classes or values. See `label_scores` for how "auto" decides.
    learn_metric : bool or None, default=None
        Whether to find the neighbours in a learned metric. See `label_scores`.
    columns : dict, default=None
        How to read some of a frame's columns, by name. See `describe_columns`.
    alpha : float, default=1.0
        The strength of NNK's ridge penalty, which spreads the weights more evenly. An average finds
        wrong labels better than an interpolation does, so the default is not 0.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. See `nnk_neighbors`.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, to use in place of the exact search.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Suspects
        The listed rows with their suggested targets, and the ranking of all the rows.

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
    if said := unjudged_note(found, names_classes=True):
        warnings.warn(f"{said} The result's `unjudged` lists them.", stacklevel=2)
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
    """Order the rows from easy to hard.

    The rows are sorted by falling `label_scores`. Rows with equal scores keep their order.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Each row's target: a label, a label for each of several outputs, or values.
    groups : array-like of shape (n_rows,), default=None
        A label for each row, such as its patient. A row is judged without the other rows of its
        group, so that near-duplicates cannot vouch for each other.
    class_weight : dict or "balanced", default=None
        Factors that multiply each class's votes, as in `NNKClassifier`.
    task : {"auto", "classification", "regression"}, default="auto"
        Whether the targets are classes or values. See `label_scores` for how "auto" decides.
    learn_metric : bool or None, default=None
        Whether to find the neighbours in a learned metric. See `label_scores`.
    columns : dict, default=None
        How to read some of a frame's columns, by name. See `describe_columns`.
    alpha : float, default=1.0
        The strength of NNK's ridge penalty, which spreads the weights more evenly. An average finds
        wrong labels better than an interpolation does, so the default is not 0.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. See `nnk_neighbors`.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, to use in place of the exact search.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    ndarray of shape (n_rows,)
        The positions of all the rows, with the easiest first.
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
    """Measure how much each row helps and harms the predictions of the other rows.

    Every row is predicted from the others, and each row's NNK weights in those predictions are
    added up. The weights are taken before any `class_weight`, as they are in an estimator's
    `explain`.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The rows.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Each row's target: a label, a label for each of several outputs, or values.
    groups : array-like of shape (n_rows,), default=None
        A label for each row, such as its patient. A row is judged without the other rows of its
        group, so that near-duplicates cannot vouch for each other.
    class_weight : dict or "balanced", default=None
        Factors that multiply each class's votes, as in `NNKClassifier`.
    task : {"auto", "classification", "regression"}, default="auto"
        Whether the targets are classes or values. See `label_scores` for how "auto" decides.
    learn_metric : bool or None, default=None
        Whether to find the neighbours in a learned metric. See `label_scores`.
    columns : dict, default=None
        How to read some of a frame's columns, by name. See `describe_columns`.
    alpha : float, default=1.0
        The strength of NNK's ridge penalty, which spreads the weights more evenly. An average finds
        wrong labels better than an interpolation does, so the default is not 0.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable, default="gaussian"
        The measure of similarity between two rows. See `nnk_neighbors`.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. See `nnk_neighbors`.
    candidates : faiss index or fitted searcher, default=None
        Another library's search over the same rows, to use in place of the exact search.
    recall : float, default=1.0
        The share of the true nearest rows that the search must find, on average. At 1 the search is
        exact, and a lower value makes it faster. See `Index.search`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Influence
        Each row's total weight, and its helpful and harmful parts.
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    with _limits(n_jobs, X) as n_jobs:
        search = Search(setting, candidates, recall, device, n_jobs, progress)
        audit = Audit(X, y, search, groups, class_weight, task, learn_metric, columns)
        return audit.influence()
