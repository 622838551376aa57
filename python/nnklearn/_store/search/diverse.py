"""Near rows that do not repeat each other: the query's NNK polytope."""

import numpy as np

from nnklearn._data.rows import Table
from nnklearn._nnk.pipeline import nnk_neighbors
from nnklearn._nnk.setting import KERNELS, Setting
from nnklearn._search.duplicates import find_duplicates
from nnklearn._search.metrics import Metric
from nnklearn._store.search.ranking import Ranked
from nnklearn._util.types import Array, Floats

# Multiples of a row are up to about 1e-15 apart under the cosine, and share a weight as copies do.
_MULTIPLES = 1e-14


def checked_kernel(metric: Metric, k: int) -> str:
    for name in ("cosine", "gaussian"):
        if (needed := KERNELS[name].metric) and needed.distance == metric.distance:
            Setting.checked(k, name, "local").capped(k)
            return name
    raise ValueError(f"diverse=True needs the metric 'cosine' or 'euclidean', not {metric.name!r}.")


def _weights(candidates: Array, query: Table, kernel: str) -> Floats:
    """Return each candidate's NNK weight. Of several copies, the first gets the weight of all."""
    found = nnk_neighbors(candidates, query, n_neighbors=len(candidates), kernel=kernel, n_jobs=1)
    weights = np.bincount(found.indices[0], found.weights[0], len(candidates))
    kept = np.flatnonzero(weights)
    if len(np.unique(weights[kept])) < len(kept):  # Copies share their weight equally.
        metric, radius = ("cosine", _MULTIPLES) if kernel == "cosine" else ("euclidean", 0)
        first = find_duplicates(candidates[kept], metric=metric, radius=radius, n_jobs=1)
        weights = np.bincount(kept[first], weights[kept], len(candidates))
    return weights.astype(np.float64)


def polytope_of(found: Ranked, rows: Array, query: Table, kernel: str) -> Ranked:
    """Return those of the found rows that have weight, heaviest first, with that as their score.

    A row that equals the query would take all the weight. It comes first, with a score of 1, and
    the other rows are weighed without it.
    """
    is_equal = found.distances <= (_MULTIPLES if kernel == "cosine" else 0)
    weights = np.zeros(len(rows))
    if not is_equal.all():
        weights[~is_equal] = _weights(rows[~is_equal], query, kernel)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    weights[is_equal] = 1
    return found._replace(scores=weights).chosen(np.append(np.flatnonzero(is_equal)[:1], order))
