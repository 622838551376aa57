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
            f"{what} {first + error.args[0]} has no solution. Its kernel values must be finite, "
            "and its Gram matrix must be symmetric, positive semi-definite and consistent with "
            "its similarities to the query."
        ) from None


def solve_nnk(
    gram: ArrayLike, similarity: ArrayLike, *, alpha: float = 0.0, n_jobs: int | None = None
) -> Floats:
    """Solve for the NNK weights, given kernel values that you have computed yourself.

    Non-negative kernel regression (NNK) writes a query as a weighted sum of k candidate rows. The
    weights θ minimise 1 − 2θᵀg + θᵀ(G + alpha·I)θ subject to θ ≥ 0. This is equation 3 of
    Shekkizhar and Ortega, "Revisiting local neighborhood methods in machine learning". You can pass
    one problem, or a batch of m problems.

    Parameters
    ----------
    gram : array-like of shape (k, k) or (m, k, k)
        The Gram matrix G, which holds the kernel's value for every pair of candidates. It must be
        symmetric and positive semi-definite. It may be singular, and identical candidates then
        share their weight equally.
    similarity : array-like of shape (k,) or (m, k)
        The vector g, which holds the kernel's value between the query and each candidate.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. A larger value spreads the weight over more
        candidates, which averages out noise.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Returns
    -------
    theta : ndarray of the shape of `similarity`
        The weights θ. They are not scaled to sum to 1.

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
            f"similarity has shape {g.shape}, so gram needs shape {(*g.shape, k)}, but it has "
            f"shape {G.shape}."
        )
    alpha, threads = check_number(alpha, "alpha"), thread_count(n_jobs)
    with naming_bad_problems("Problem"):
        return _core.solve(
            G.reshape(-1, k, k), g.reshape(-1, k), alpha, simd_setting(), threads
        ).reshape(g.shape)
