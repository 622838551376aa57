"""The exact Shapley value of each training row to a kNN classifier."""

import numpy as np
from numpy.typing import ArrayLike

from nnklearn import _core
from nnklearn._analysis.tables import comparable_rows
from nnklearn._data.columns import column_names, column_order
from nnklearn._data.rows import as_rows, check_values
from nnklearn._data.targets import checked_labels, encode
from nnklearn._search.index import Index, RowsLike, columns_of, rows_of, searcher_of
from nnklearn._search.metrics import METRICS
from nnklearn._util.checks import check_count, thread_count
from nnklearn._util.types import Floats, Ints


def _label_codes(y: ArrayLike, n_rows: int, y_valid: ArrayLike, n_valid: int) -> tuple[Ints, Ints]:
    """Number the labels of both sets alike, with a column for each output.

    A validation label that no training row has gets −1, so no vote for it is right.
    """
    given = checked_labels(y, n_rows, several=True).reshape(n_rows, -1)
    wanted = checked_labels(y_valid, n_valid, several=True, name="y_valid").reshape(n_valid, -1)
    if given.shape[1] != wanted.shape[1]:
        raise ValueError(
            f"y has {given.shape[1]} labels for each row, but y_valid has {wanted.shape[1]}."
        )
    if order := column_order(column_names(y_valid), column_names(y), "y_valid"):
        wanted = wanted[:, order]
    codes, wanted_codes = np.empty(given.shape, np.int64), np.empty(wanted.shape, np.int64)
    for output in range(given.shape[1]):
        classes, codes[:, output] = encode(given[:, output])
        known = {label: code for code, label in enumerate(classes.tolist())}
        wanted_codes[:, output] = [known.get(label, -1) for label in wanted[:, output].tolist()]
    if wanted_codes.max() < 0:
        raise ValueError(
            "No label in y_valid occurs in y, so every row would have the value 0. Check that the "
            "two are of the same type and are spelled alike."
        )
    return codes, wanted_codes


def shapley_values(
    X: RowsLike, y: ArrayLike, X_valid: RowsLike, y_valid: ArrayLike, *, n_neighbors: int = 5
) -> Floats:
    """Return how much each training row adds to a kNN classifier's score on validation rows.

    A row's Shapley value is the gain from adding it to the rows before it, averaged over every
    order of the training rows. A subset of the rows is scored by the share of its k votes that is
    right, averaged over the validation rows. The values are exact (Jia and others, "Efficient
    task-specific data valuation for nearest neighbor algorithms", VLDB 2019, theorem 1).

    Rows that are equally far from a validation row share their votes equally, so the order of the
    rows changes nothing. The time grows with the product of the two numbers of rows, but the memory
    only with their sum. Every core is used, unless threadpoolctl or an index's `n_jobs` limits
    them.

    Parameters
    ----------
    X : frame, array-like, sparse matrix or Index of shape (n_rows, n_columns)
        The training rows. Distances are Euclidean, or by an index's own metric. If a table has more
        than numbers, or has missing values, it is read as `describe_columns` says and is scaled.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        Their class labels. With several outputs, the values are averaged over the outputs.
    X_valid : frame, array-like, sparse matrix or Index of shape (n_valid, n_columns)
        The validation rows, which should not be among the training rows.
    y_valid : array-like of shape (n_valid,) or (n_valid, n_outputs)
        Their class labels.
    n_neighbors : int, default=5
        The number of votes, k.

    Returns
    -------
    ndarray of shape (n_rows,)
        The values, which add up to the score of the whole training set. A row with a negative value
        does harm, as one with a wrong label usually does.

    Examples
    --------
    >>> from nnklearn import audit
    >>> X, y = [[0], [1], [2], [10]], ["a", "b", "a", "b"]
    >>> audit.shapley_values(X, y, [[0.9], [9]], ["a", "b"], n_neighbors=1).round(3).tolist()
    [0.167, -0.167, 0.083, 0.417]
    """
    k = check_count(n_neighbors, "n_neighbors")
    (X, X_valid), _ = comparable_rows(X, {"X_valid": X_valid})
    table = rows_of(X, "X")
    queries = rows_of(X_valid, "X_valid", width=table.shape[1], columns=columns_of(X))
    codes, wanted = _label_codes(y, table.shape[0], y_valid, queries.shape[0])
    check_values(table, "X")
    check_values(queries, "X_valid")
    searcher = searcher_of(X) if isinstance(X, Index) else None
    metric = (searcher and searcher.backend.metric) or METRICS["euclidean"]
    threads = searcher.threads if searcher else thread_count(None)
    rows = as_rows(table)
    return _core.shapley_values(
        metric.space(rows), codes, as_rows(queries, like=rows), wanted, k, threads
    )
