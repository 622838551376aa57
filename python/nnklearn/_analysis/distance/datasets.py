"""How well one data set covers another."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from sklearn.utils import check_random_state

from nnklearn._analysis.tables import comparable_rows
from nnklearn._data.frames import ColumnKinds
from nnklearn._data.rows import check_values
from nnklearn._nnk.pipeline import residuals, store, with_bandwidths
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import Index, RowsLike, columns_of, rows_of
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import check_choice, check_count
from nnklearn._util.records import record
from nnklearn._util.types import Floats, Ints, Seed

# Rows with at least this many columns are taken for embeddings, whose meaning is their direction.
_FEWEST_FOR_COSINE = 32


@record
class DatasetDistance:
    """How poorly a reference set covers the rows of another set.

    A row's *residual* is the part of it that its neighbours in the reference cannot reconstruct. It
    is 0 for a row that the reference holds, and at most 1.

    Attributes
    ----------
    value, std : float
        The mean of the residuals, which is the distance, and their standard deviation.
    standard_error : float
        The standard error of `value`, if it was estimated from a sample of the rows. It is 0 if
        every row was used.
    residuals : ndarray
        The residual of each row that was used. The largest belong to the rows that the reference
        covers least.
    indices : ndarray
        The position of the row that each residual belongs to.
    """

    value: float
    std: float
    standard_error: float
    residuals: Floats
    indices: Ints


def kernel_for(reference: RowsLike, kernel: Kernel, name: str = "reference") -> Kernel:
    """Return the kernel, with "auto" settled for a reference that is in its own units.

    The cosine ignores the rows' lengths. In a table of measurements it would therefore find a set
    nearer to the reference, the farther that set had moved from the origin.
    """
    if kernel != "auto":
        return kernel
    if isinstance(reference, Index):
        return "cosine" if reference.metric == "cosine" else "gaussian"
    n_rows, width = rows_of(reference, name).shape
    # A single row has no neighbours from which to measure a bandwidth.
    return "cosine" if width >= _FEWEST_FOR_COSINE or n_rows == 1 else "gaussian"


def distance_setting(
    n_neighbors: int, kernel: Kernel, bandwidth: Bandwidth, method: str
) -> Setting:
    check_choice(method, "method", ["nnk", "knn"])
    return Setting.checked(n_neighbors, kernel, bandwidth)._replace(optimise=method == "nnk")


def sampled_rows(n_rows: int, n_samples: int | None, random_state: Seed) -> Ints:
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


def _as_rows(
    reference: RowsLike,
    others: dict[str, RowsLike],
    columns: ColumnKinds,
    kernel: Kernel,
    name: str = "reference",
) -> tuple[list[RowsLike], Kernel]:
    """Return the reference and then the others as rows, and the kernel that compares them."""
    sets, are_scaled = comparable_rows(reference, others, columns)
    if not are_scaled or kernel not in ("auto", "cosine"):
        return sets, kernel_for(sets[0], kernel, name)
    # A constant coordinate lets the angle between centred rows show their lengths too.
    level = np.sqrt(np.median(np.square(np.asarray(sets[0])).sum(axis=1))) or 1
    return [np.insert(np.asarray(rows), 0, level, axis=1) for rows in sets], "cosine"


def dataset_distance(
    X: RowsLike,
    reference: RowsLike,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "auto",
    bandwidth: Bandwidth = "global",
    method: str = "nnk",
    columns: ColumnKinds = None,
    n_samples: int | None = None,
    random_state: Seed = None,
    candidates: object = None,
    recall: float = 1.0,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> DatasetDistance:
    """Measure how far the rows of X lie from a reference set.

    Each row of X is reconstructed by NNK from its nearest rows in the reference, and what is left
    over is its *residual*. The distance is the mean residual. Shekkizhar and Ortega write it NNK(X
    | reference) in their definition 1, to which this adds the factor 2 of their equation 3.

    The distance is 0 if the reference holds every row of X, and large if X has rows unlike any
    there. It falls as the reference grows. It is not symmetric, and obeys no triangle inequality.
    In particular it does not rise when a class vanishes from X, so swap the arguments to look for
    that.

    Parameters
    ----------
    X, reference : frame, array-like, sparse matrix or Index
        The two sets of rows. If a table has more than numbers, or has missing values, the columns
        of both are encoded and scaled as the reference's are.
    columns : dict, default=None
        How to read some of a frame's columns, by name. See `describe_columns`.
    method : {"nnk", "knn"}, default="nnk"
        How the neighbours are weighted. "nnk" finds the best weights. "knn" makes them proportional
        to the neighbours' similarities, θ = g / Σg (equation 12 of the paper).
    n_samples : int, default=None
        If given, the distance is estimated from this many random rows of X.
    random_state : int or RandomState, default=None
        The seed for that sample.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"auto", "gaussian", "cosine", "laplacian", "precomputed"} or callable, default="auto"
        The measure of similarity between two rows, as in `nnk_neighbors`. "auto" is the Gaussian
        kernel for plain numbers in fewer than 32 columns. It is the paper's cosine kernel for wider
        rows, such as embeddings, and for a table that is scaled. If the reference is an `Index`,
        "auto" follows its metric.
    bandwidth : {"local", "global"} or float, default="global"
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
    DatasetDistance
        The distance, as `value`, and each row's residual.

    Examples
    --------
    >>> from nnklearn import dataset_distance
    >>> dataset_distance([[1, 0], [0, 1]], [[1, 0]]).residuals.tolist()
    [0.0, 0.75]
    """
    (reference, X), kernel = _as_rows(reference, {"X": X}, columns, kernel)
    setting = distance_setting(n_neighbors, kernel, bandwidth, method)
    searcher = store(
        reference,
        setting,
        name="reference",
        candidates=candidates,
        recall=recall,
        device=device,
        n_jobs=n_jobs,
    ).searcher
    table = rows_of(X, "X", width=searcher.rows.shape[1], columns=columns_of(reference))
    indices, n_rows = sampled_rows(table.shape[0], n_samples, random_state), table.shape[0]
    if len(indices) < n_rows:
        check_values(table, "X")
        table = table[indices]
    found = residuals(searcher, Queries(table, "X", progress=progress), setting)
    return summarise(found, indices, n_rows)


def dataset_distance_matrix(
    datasets: Sequence[RowsLike],
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "auto",
    bandwidth: Bandwidth = "global",
    method: str = "nnk",
    columns: ColumnKinds = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Floats:
    """Return the `dataset_distance` between every two of several sets. Each set is indexed once.

    Parameters
    ----------
    datasets : sequence of frame, array-like, sparse matrix or Index
        The sets of rows.
    columns : dict, default=None
        How to read some of a frame's columns, by name. See `describe_columns`.
    n_neighbors : int, default=50
        How many of the nearest rows NNK chooses among. These are called a query's candidates.
    kernel : {"auto", "gaussian", "cosine", "laplacian", "precomputed"} or callable, default="auto"
        The measure of similarity between two rows. See `dataset_distance`.
    bandwidth : {"local", "global"} or float, default="global"
        The width σ of the kernel. See `nnk_neighbors`.
    method : {"nnk", "knn"}, default="nnk"
        How the neighbours are weighted. See `dataset_distance`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    ndarray of shape (n_sets, n_sets)
        Entry (i, j) is `dataset_distance(datasets[i], datasets[j]).value`.
    """
    if kernel == "precomputed":
        raise ValueError(
            "dataset_distance_matrix needs the rows themselves, not a precomputed kernel."
        )
    datasets = list(datasets)
    names = [f"datasets[{i}]" for i in range(len(datasets))]
    matrix = np.zeros((len(names), len(names)))
    for j, given in enumerate(datasets):
        (reference, *sets), chosen = _as_rows(
            given, dict(zip(names, datasets, strict=True)), columns, kernel, names[j]
        )
        setting = distance_setting(n_neighbors, chosen, bandwidth, method)
        searcher = store(reference, setting, name=names[j], device=device, n_jobs=n_jobs).searcher
        (fixed,) = with_bandwidths(searcher, [setting])
        for i, name in enumerate(names):
            table = rows_of(
                sets[i], name, width=searcher.rows.shape[1], columns=columns_of(reference)
            )
            matrix[i, j] = residuals(
                searcher, Queries(table, name, progress=progress), fixed
            ).mean()
    return matrix
