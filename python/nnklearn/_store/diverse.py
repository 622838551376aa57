"""Near rows that do not repeat each other: the query's NNK polytope."""

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._nnk.pipeline import nnk_neighbors
from nnklearn._nnk.setting import KERNELS, Setting
from nnklearn._search.duplicates import find_duplicates
from nnklearn._search.metrics import Metric
from nnklearn._util.types import Array, Ints

# Multiples of a row are up to about 1e-15 apart under the cosine, and share a weight as copies do.
_MULTIPLES = 1e-14


def checked_kernel(metric: Metric, k: int) -> str:
    for name in ("cosine", "gaussian"):
        if (needed := KERNELS[name].metric) and needed.distance == metric.distance:
            Setting.checked(k, name, "local").capped(k)
            return name
    raise ValueError(f"diverse=True needs the metric 'cosine' or 'euclidean', not {metric.name!r}.")


def polytope_of(candidates: Array, query: Table, kernel: str) -> Ints:
    """The places of the candidates that have weight, heaviest first. Copies count as the first."""
    if not len(candidates):
        return np.arange(0)
    found = nnk_neighbors(candidates, query, n_neighbors=len(candidates), kernel=kernel, n_jobs=1)
    weights = np.bincount(found.indices[0], found.weights[0])
    kept = np.flatnonzero(weights)
    if len(np.unique(weights[kept])) < len(kept):  # Copies share their weight equally.
        metric, radius = ("cosine", _MULTIPLES) if kernel == "cosine" else ("euclidean", 0)
        first = find_duplicates(candidates[kept], metric=metric, radius=radius, n_jobs=1)
        weights = np.bincount(kept[first], weights[kept])
    return np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
