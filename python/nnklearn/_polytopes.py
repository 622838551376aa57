"""The result of NNK, and sparse matrices of neighbours."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnklearn import _core
from nnklearn._records import record
from nnklearn._rows import Floats, Ints


@record
class Polytopes:
    """For each of m queries, its k candidates and the weights that NNK gives them.

    Attributes
    ----------
    indices : ndarray of int64, shape (m, k)
        The candidates, nearest first. A query with fewer than k repeats its first, at infinite
        distance and weight 0.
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

    def to_csr(self) -> sparse.csr_array:
        """The weights as an (m, n_rows) matrix with no stored zeros."""
        matrix = neighbor_matrix(self.weights, self.indices, self.n_rows, self.weights > 0)
        matrix.sort_indices()
        return matrix


_ARRAYS = [field.name for field in fields(Polytopes) if field.name != "n_rows"]


def assemble(distances: Floats, indices: Ints, weighed: tuple[Any, ...], n_rows: int) -> Polytopes:
    """From the core's results, which may cover only the leading candidates."""
    k = weighed[0].shape[1]
    arrays: dict[str, Any] = dict(
        zip(_ARRAYS, (indices[:, :k], distances[:, :k], *weighed), strict=True)
    )
    return Polytopes(**arrays, n_rows=n_rows)


def join(parts: Iterable[Polytopes], n_queries: int) -> Polytopes:
    """Put consecutive pieces together as they come."""
    whole, done = None, 0
    for part in parts:
        if len(part) == n_queries:
            whole = part
            continue
        arrays = {name: getattr(part, name) for name in _ARRAYS}
        if whole is None:
            _core.require_memory(32 * n_queries * part.indices.shape[1])
            empty = {
                name: np.empty((n_queries, *a.shape[1:]), a.dtype) for name, a in arrays.items()
            }
            whole = Polytopes(**empty, n_rows=part.n_rows)
        for name, array in arrays.items():
            getattr(whole, name)[done : done + len(part)] = array
        done += len(part)
    assert whole is not None
    return whole


def ragged_matrix(values: Floats, columns: Ints, counts: Ints, width: int) -> sparse.csr_array:
    """A CSR matrix from its rows' entries end to end, with 32-bit indices where they fit."""
    index_type = np.int32 if max(len(values), width) < 2**31 else np.int64
    offsets = np.zeros(len(counts) + 1, index_type)
    np.cumsum(counts, out=offsets[1:])
    return sparse.csr_array((values, columns.astype(index_type), offsets), (len(counts), width))


def neighbor_matrix(
    values: Floats, indices: Ints, width: int, stored: NDArray[np.bool_] | None = None
) -> sparse.csr_array:
    """Row i holds values[i] in the columns indices[i], where `stored` is true."""
    if stored is None:
        counts = np.full(len(indices), indices.shape[1])
        return ragged_matrix(values.ravel(), indices.ravel(), counts, width)
    return ragged_matrix(values[stored], indices[stored], stored.sum(axis=1), width)
