"""The pipeline's first steps for a kernel that the user supplies, and the bare solver."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from nnklearn import _core
from nnklearn._checks import check_number, thread_count
from nnklearn._engine import Exclusion, simd_setting
from nnklearn._index import rows_of
from nnklearn._matrices import exclude, smallest
from nnklearn._polytopes import Polytopes, assemble
from nnklearn._rows import Floats, Ints, Table, check_values, pieces
from nnklearn._setting import Kernel, Setting

_TOLERANCE = 1e-5  # Kernels are often computed in float32.


@contextmanager
def _naming_bad_problems(what: str, first: int = 0) -> Iterator[None]:
    try:
        yield
    except _core.BadProblem as error:
        raise ValueError(
            f"{what} {first + error.args[0]} has no solution: its values must be finite, and its "
            "Gram matrix symmetric, positive semi-definite and consistent with its similarities."
        ) from None


def solve_nnk(
    gram: ArrayLike, similarity: ArrayLike, *, alpha: float = 0.0, n_jobs: int | None = None
) -> Floats:
    """Minimise 1 − 2θᵀg + θᵀ(G + alpha·I)θ over θ ≥ 0, for one problem or a batch.

    This is equation 3 of Shekkizhar and Ortega, "Revisiting local neighborhood methods in machine
    learning". G may be singular; identical candidates then share their θ equally.

    Parameters
    ----------
    gram : array-like of shape (k, k) or (m, k, k)
        G, symmetric and positive semi-definite.
    similarity : array-like of shape (k,) or (m, k)
        g.
    alpha : float
        The ridge.
    n_jobs : int or None
        Threads, as in `Index`.

    Returns
    -------
    theta : ndarray of the shape of `similarity`

    Examples
    --------
    >>> from nnklearn import solve_nnk
    >>> solve_nnk([[1, 0.9], [0.9, 1]], [0.8, 0.6]).tolist()  # The second hides behind the first.
    [0.8, 0.0]
    """
    options: dict[str, Any] = {"dtype": np.float64, "order": "C", "ensure_all_finite": False}
    G = check_array(gram, allow_nd=True, input_name="gram", **options)
    g = check_array(similarity, ensure_2d=False, input_name="similarity", **options)
    k = g.shape[-1]
    if G.shape != (*g.shape, k):
        raise ValueError(
            f"similarity has shape {g.shape}, so gram needs {(*g.shape, k)}, not {G.shape}."
        )
    alpha, threads = check_number(alpha, "alpha"), thread_count(n_jobs)
    with _naming_bad_problems("Problem"):
        return _core.solve(
            G.reshape(-1, k, k), g.reshape(-1, k), alpha, simd_setting(), threads
        ).reshape(g.shape)


def _dense(values: Any) -> Floats:
    return np.array(values.toarray() if sparse.issparse(values) else values, np.float64, order="C")


def _check_diagonal(diagonal: Floats) -> None:
    worst = diagonal.flat[np.argmax(np.abs(diagonal - 1))]
    if not abs(worst - 1) <= _TOLERANCE:
        raise ValueError(
            f"The kernel must have a unit diagonal, but K(x, x) = {worst:g} for a row."
        )


def own_kernel_rows(X: Any, kernel: Kernel) -> Table:
    """The stored rows, or for "precomputed" their kernel matrix."""
    rows = rows_of(X, "X")
    check_values(rows, "X")
    if not callable(kernel):
        if rows.shape[0] != rows.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix, not {rows.shape}.")
        _check_diagonal(rows.diagonal())
    return rows


class OwnKernel:
    """Stored rows under a callable kernel, or a precomputed kernel matrix."""

    def __init__(self, rows: Table, kernel: Kernel, n_jobs: int | None) -> None:
        self.rows, self._kernel, self.threads = rows, kernel, thread_count(n_jobs)

    def _between(self, a: Table, b: Table) -> Floats:
        values = _dense(self._kernel(a, b) if callable(self._kernel) else a)
        if values.shape != (a.shape[0], b.shape[0]):
            raise ValueError(
                f"kernel(A, B) must return shape {(a.shape[0], b.shape[0])}, not {values.shape}."
            )
        if not np.all(np.abs(values) <= 1 + _TOLERANCE):
            raise ValueError("The kernel must have a unit diagonal, so finite values in [−1, 1].")
        return values

    def _gram(self, candidates: Ints) -> Floats:
        if not callable(self._kernel):
            return _dense(self.rows[np.ix_(candidates, candidates)])
        return self._between(self.rows[candidates], self.rows[candidates])

    def polytopes(
        self,
        Q: Any,
        settings: Sequence[Setting],
        *,
        groups: Ints | None = None,
        skip_equal: bool = False,
        progress: bool = False,
    ) -> Iterator[tuple[slice, list[Polytopes]]]:
        """As `IndexedKernel.polytopes`. Rows are equal where K is 1, to float32's precision."""
        n_rows, width = self.rows.shape
        table = self.rows if Q is None else rows_of(Q, "Q", width=width)
        settings = [setting.capped(n_rows - (Q is None)) for setting in settings]
        k = max(setting.n_neighbors for setting in settings)
        for piece in pieces(table.shape[0], 32 * n_rows + 16 * k * k, progress=progress):
            check_values(table[piece], "Q", piece.start)
            negated = -self._between(table[piece], self.rows)
            exclude(negated, Exclusion.of_own_rows(piece, groups) if Q is None else Exclusion())
            if skip_equal:
                equal = negated <= 1e-7 - 1
                negated[equal & (np.cumsum(equal, axis=1) == 1)] = np.nan
            negated, indices = smallest(negated, k)
            distances = np.sqrt(np.maximum(2 + 2 * negated, 0))
            gram = np.stack([self._gram(candidates) for candidates in indices])
            _check_diagonal(gram.diagonal(axis1=1, axis2=2))
            with _naming_bad_problems("Query", piece.start):
                weighed = [
                    _core.weigh_problems(
                        gram[:, :size, :size],
                        -negated[:, :size],
                        alpha,
                        optimise,
                        simd_setting(),
                        self.threads,
                    )
                    for size, _, _, alpha, optimise in settings
                ]
            yield piece, [assemble(distances, indices, one, n_rows) for one in weighed]
