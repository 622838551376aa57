"""The solver, for Gram matrices that users bring."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from nnklearn import _core
from nnklearn._data.columns import numbers_in
from nnklearn._search.metrics import simd_setting
from nnklearn._util.checks import check_number, thread_count
from nnklearn._util.types import Floats


@contextmanager
def naming_bad_problems(what: str, first: int = 0) -> Iterator[None]:
    """Turn the core's refusal of a problem into a message. Its problem 0 is the user's `first`."""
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
    alpha : float, default=0.0
        The ridge.
    n_jobs : int or None, default=None
        Threads. None uses every core.

    Returns
    -------
    theta : ndarray of the shape of `similarity`

    Examples
    --------
    >>> from nnklearn import solve_nnk
    >>> solve_nnk([[1, 0.9], [0.9, 1]], [0.8, 0.6]).tolist()  # The second hides behind the first.
    [0.8, 0.0]
    """
    options = {"dtype": np.float64, "order": "C"}
    G = numbers_in(gram, "gram", allow_nd=True, **options)
    g = numbers_in(similarity, "similarity", ensure_2d=False, **options)
    k = g.shape[-1]
    if G.shape != (*g.shape, k):
        raise ValueError(
            f"similarity has shape {g.shape}, so gram needs {(*g.shape, k)}, not {G.shape}."
        )
    alpha, threads = check_number(alpha, "alpha"), thread_count(n_jobs)
    with naming_bad_problems("Problem"):
        return _core.solve(
            G.reshape(-1, k, k), g.reshape(-1, k), alpha, simd_setting(), threads
        ).reshape(g.shape)
