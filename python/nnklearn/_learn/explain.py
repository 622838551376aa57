"""The polytopes of all a model's views, merged into one list of training rows for each query."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnklearn import _core
from nnklearn._data.rows import Csr
from nnklearn._learn.model import Answers, Model
from nnklearn._learn.values import ridges_used
from nnklearn._learn.views import spread_over
from nnklearn._util.types import Floats, Ints


class Merged(NamedTuple):
    """Over the points: their shares, and those times their distances. Then the mean residual."""

    shares: Csr
    moments: Csr
    residual: Floats


def merged(model: Model, answers: Answers) -> Merged:
    parts = []
    for blend, views in zip(model.combiner.blends, answers.near, strict=True):
        mix, width = blend[ridges_used(blend)] / len(views), len(model.pool.keys)
        for near in views:
            shares = mix @ near.shares
            pair = (
                spread_over(one, near.points, width) for one in (shares, shares * near.distances)
            )
            parts.append((*pair, near.residuals @ mix))
    return Merged(*(sum(rest, first) for first, *rest in zip(*parts, strict=True)))


class Listed(NamedTuple):
    indices: Ints
    weights: Floats
    distances: Floats
    size: Ints
    residual: Floats


def listed(model: Model, parts: Iterable[Merged]) -> Listed:
    """Heaviest first. A short list repeats its first row, at weight 0 and infinite distance."""
    shares, moments, residuals = zip(*parts, strict=True)
    shares, moments = (sparse.vstack(one, format="csr") for one in (shares, moments))
    shares.eliminate_zeros()
    _core.require_memory(64 * shares.shape[0] * int(((shares > 0) @ model.pool.counts).max()))
    found = (shares @ model.pool.members).tocoo()
    order = np.lexsort([found.col, -found.data, found.row])
    queries, rows = found.row[order], found.col[order].astype(np.int64)
    size = np.bincount(queries, minlength=shares.shape[0])
    starts = size.cumsum() - size
    places, points = (queries, np.arange(len(rows)) - starts[queries]), model.pool.points[rows]
    indices = np.repeat(rows[starts, None], size.max(), axis=1)
    weights, distances = np.zeros(indices.shape), np.full(indices.shape, np.inf)
    indices[places], weights[places] = rows, found.data[order]
    distances[places] = moments[queries, points] / shares[queries, points]
    return Listed(indices, weights, distances, size, np.concatenate(residuals))
