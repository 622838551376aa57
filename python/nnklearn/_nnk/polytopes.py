"""The result of NNK."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields

import numpy as np

from nnklearn._data.rows import Csr
from nnklearn._search.protocols import Weighed
from nnklearn._search.selection import neighbor_matrix
from nnklearn._util.records import record
from nnklearn._util.types import Floats, Ints


@record
class Polytopes:
    """The NNK weights of m queries, as `nnk_neighbors` returns them.

    A query's *candidates* are its k nearest rows. Its *polytope* is those candidates that get a
    positive weight, which are the ones that surround it. `nnk_neighbors` defines θ, G and g.

    Attributes
    ----------
    indices : ndarray of int64, shape (m, k)
        The row numbers of the candidates, nearest first. Rows at the same distance are ordered by a
        hash of their values. If a query has fewer than k candidates, its first one is repeated to
        fill the row, at infinite distance and with weight 0.
    distances : ndarray of shape (m, k)
        The distances to the candidates, in the metric by which they were found. For a kernel K of
        your own, the distance is √(2 − 2K).
    theta : ndarray of shape (m, k)
        The solution θ of the NNK problem. For a query that is very far from all rows it underflows
        to 0, but `weights` stays accurate.
    weights : ndarray of shape (m, k)
        The solution divided by its sum, so that each query's weights add up to 1.
    residual : ndarray of shape (m,)
        How much of the query its candidates leave unexplained, which is 1 − 2θᵀg + θᵀGθ. It is 0 if
        they explain the query fully, and 1 if they do not explain it at all.
    size : ndarray of int64, shape (m,)
        The number of candidates that have a positive weight.
    diameter : ndarray of shape (m,)
        The largest distance between two rows of the polytope, measured in the kernel's feature
        space.
    bandwidth : ndarray of shape (m,)
        The width σ of the kernel that was used for each query. It is NaN if the kernel has no
        width.
    n_rows : int
        The number of rows that were searched.
    """

    indices: Ints
    distances: Floats
    theta: Floats
    weights: Floats
    residual: Floats
    size: Ints
    diameter: Floats
    bandwidth: Floats
    n_rows: int

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return (
            f"Polytopes({len(self)} queries, {self.indices.shape[1]} candidates, "
            f"mean size {self.size.mean():.1f}, mean residual {self.residual.mean():.4g})"
        )

    def to_csr(self) -> Csr:
        """Return the weights as a sparse matrix, with a row for each query.

        Returns
        -------
        scipy.sparse.csr_array of shape (m, n_rows)
            Each column belongs to one of the rows that were searched. No zeros are stored.
        """
        matrix = neighbor_matrix(self.weights, self.indices, self.n_rows, self.weights > 0)
        matrix.sort_indices()
        return matrix


_ARRAYS = [field.name for field in fields(Polytopes) if field.name != "n_rows"]


def assemble(distances: Floats, indices: Ints, weighed: Weighed, n_rows: int) -> Polytopes:
    """Build polytopes from the core's results, which may cover only the leading candidates."""
    theta, weights, residual, size, diameter, bandwidth = weighed
    return Polytopes(
        indices=indices[:, : theta.shape[1]],
        distances=distances[:, : theta.shape[1]],
        theta=theta,
        weights=weights,
        residual=residual,
        size=size,
        diameter=diameter,
        bandwidth=bandwidth,
        n_rows=n_rows,
    )


def join(parts: Iterable[tuple[slice, Polytopes]], n_queries: int) -> Polytopes:
    """Put the pieces together as they come, so that they are never all held twice."""
    whole = {}
    for piece, part in parts:
        for name in _ARRAYS:
            array = getattr(part, name)
            if len(part) == n_queries:
                whole[name] = array
                continue
            if name not in whole:
                whole[name] = np.empty((n_queries, *array.shape[1:]), array.dtype)
            whole[name][piece] = array
    return Polytopes(**whole, n_rows=part.n_rows)
