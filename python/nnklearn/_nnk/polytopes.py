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
    """For each of m queries, its k candidates and the weights that NNK gives them.

    Attributes
    ----------
    indices : ndarray of int64, shape (m, k)
        The candidates, nearest first, and by their values where they tie. A query with fewer than
        k repeats its first, at infinite distance and weight 0.
    distances : ndarray of shape (m, k)
        In the candidates' metric; for a user's own kernel, √(2 − 2K).
    theta : ndarray of shape (m, k)
        The optimum. It underflows to 0 for a very far query, whose `weights` stay accurate.
    weights : ndarray of shape (m, k)
        θ / Σθ.
    residual : ndarray of shape (m,)
        1 − 2θᵀg + θᵀGθ: 0 where the candidates explain the query, 1 where they do not at all.
    size : ndarray of int64, shape (m,)
        The number of positive weights.
    diameter : ndarray of shape (m,)
        The largest kernel-space distance between two rows of positive weight.
    bandwidth : ndarray of shape (m,)
        The σ that was used; NaN for a kernel that has none.
    n_rows : int
        The number of rows searched.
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
        """The weights as a sparse matrix.

        Returns
        -------
        scipy.sparse.csr_array of shape (m, n_rows)
            It has no stored zeros.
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
