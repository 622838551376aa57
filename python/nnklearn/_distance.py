"""How well one data set covers another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nnklearn._checks import check_choice, check_count
from nnklearn._index import rows_of
from nnklearn._pipeline import IndexedKernel, Stored, each_piece, store
from nnklearn._records import record
from nnklearn._rows import Floats, Ints, Table, check_values, naming
from nnklearn._setting import Bandwidth, Kernel, Setting


@record
class DatasetDistance:
    """The residuals of one set's rows over their candidates in another.

    Attributes
    ----------
    value, std : float
        Their mean and standard deviation.
    standard_error : float
        Of `value` as an estimate from a sample; 0 if every row was used.
    residuals : ndarray
        The largest belong to the rows that the reference covers least.
    indices : ndarray
        The row that each residual belongs to.
    """

    value: float
    std: float
    standard_error: float
    residuals: Floats
    indices: Ints


def distance_setting(
    n_neighbors: int, kernel: Kernel, bandwidth: Bandwidth, method: str
) -> Setting:
    check_choice(method, "method", ["nnk", "knn"])
    return Setting.checked(n_neighbors, kernel, bandwidth)._replace(optimise=method == "nnk")


def sampled_rows(n_rows: int, n_samples: int | None, random_state: Any) -> Ints:
    if n_samples is None or check_count(n_samples, "n_samples", least=2) >= n_rows:
        return np.arange(n_rows)
    return np.sort(check_random_state(random_state).choice(n_rows, n_samples, replace=False))


def summarise(residuals: Floats, indices: Ints, n_rows: int) -> DatasetDistance:
    std, count = float(residuals.std()), len(residuals)
    # Sampling is without replacement.
    error = std * math.sqrt((1 - count / n_rows) / (count - 1)) if count < n_rows else 0.0
    return DatasetDistance(
        value=float(residuals.mean()),
        std=std,
        standard_error=error,
        residuals=residuals,
        indices=indices,
    )


def residuals_over(
    stored: Stored, table: Table, setting: Setting, progress: bool = False
) -> Floats:
    return np.concatenate(
        [found.residual for found in each_piece(stored, table, setting, progress)]
    )


def dataset_distance(
    X: Any,
    reference: Any,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "cosine",
    bandwidth: Bandwidth = "global",
    method: str = "nnk",
    n_samples: int | None = None,
    random_state: Any = None,
    candidates: Any = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> DatasetDistance:
    """NNK(X | reference): the mean residual of X's rows over their candidates in the reference.

    It is 0 if the reference holds every row of X, and large if X has rows unlike any there. It is
    not symmetric and obeys no triangle inequality. It falls as the reference grows, and does not
    rise when classes vanish from X: swap the arguments to see those. (Shekkizhar and Ortega,
    definition 1, with the factor 2 of their equation 3.)

    Parameters
    ----------
    X, reference : array-like, sparse matrix or Index
    method : {"nnk", "knn"}
        "knn" sets θ = g / Σg in place of the optimum (equation 12).
    n_samples : int, optional
        Estimate from this many random rows of X.
    random_state : int or RandomState, optional
    n_neighbors, kernel, bandwidth, candidates, device, n_jobs, progress
        As in `nnk_neighbors`.

    Examples
    --------
    >>> from nnklearn import dataset_distance
    >>> dataset_distance([[1, 0], [0, 1]], [[1, 0]]).residuals.tolist()
    [0.0, 0.75]
    """
    setting, table = distance_setting(n_neighbors, kernel, bandwidth, method), rows_of(X, "X")
    indices = sampled_rows(table.shape[0], n_samples, random_state)
    with naming(X="reference"):
        stored = store(reference, setting, candidates=candidates, device=device, n_jobs=n_jobs)
    if len(indices) < table.shape[0]:
        check_values(table, "X")
    with naming(Q="X"):
        asked = table if len(indices) == table.shape[0] else table[indices]
        return summarise(residuals_over(stored, asked, setting, progress), indices, table.shape[0])


def dataset_distance_matrix(
    datasets: Sequence[Any],
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "cosine",
    bandwidth: Bandwidth = "global",
    method: str = "nnk",
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Floats:
    """Entry (i, j) is `dataset_distance(datasets[i], datasets[j]).value`. Each is indexed once."""
    setting = distance_setting(n_neighbors, kernel, bandwidth, method)
    if kernel == "precomputed":
        raise ValueError("Distances among several sets need rows, not a precomputed kernel.")
    tables = [rows_of(X, f"datasets[{i}]") for i, X in enumerate(datasets)]
    matrix = np.zeros((len(tables), len(tables)))
    for j, reference in enumerate(datasets):
        with naming(X=f"datasets[{j}]"):
            stored = store(reference, setting, device=device, n_jobs=n_jobs)
        fixed = (
            stored.with_bandwidths([setting])[0] if isinstance(stored, IndexedKernel) else setting
        )
        for i, table in enumerate(tables):
            with naming(Q=f"datasets[{i}]"):
                matrix[i, j] = residuals_over(stored, table, fixed, progress).mean()
    return matrix
