"""Rows → candidates → Gram matrices → polytopes, a piece of the queries at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._checks import check_choice, thread_count
from nnklearn._index import Index, empty_neighbors, index_over, query_pieces, query_table, rows_of
from nnklearn._own_kernel import OwnKernel, own_kernel_rows
from nnklearn._polytopes import Polytopes, assemble, join
from nnklearn._proposals import Proposer, proposer_for
from nnklearn._rows import Floats, Ints, as_rows, naming_bad_rows
from nnklearn._setting import Bandwidth, Kernel, Setting

Found: TypeAlias = tuple[slice, Floats, Ints]


class IndexedKernel:
    """Stored rows under the built-in kernels. A proposer stands in for the exact search."""

    def __init__(
        self, index: Index, n_jobs: int | None = None, proposer: Proposer | None = None
    ) -> None:
        self.index, self.proposer = index, proposer
        self._engine = index._engine
        self.rows = self._engine.rows
        self.threads = thread_count(index._n_jobs if n_jobs is None else n_jobs)

    def candidates(
        self, Q: Any, k: int, groups: Ints | None = None, progress: bool = False, copies: int = 1
    ) -> Iterator[Found]:
        """Pieces small enough to be weighed `copies` times over."""
        engine = self._engine
        for piece, queries, exclusion in query_pieces(
            engine,
            query_table(engine, Q),
            Q is None,
            groups=groups,
            extra_bytes=16 * k * (1 + copies),
            progress=progress,
        ):
            distances, indices = empty_neighbors(queries.shape[0], k)
            with naming_bad_rows(queries, "Q", piece.start):
                if self.proposer is None:
                    engine.search(queries, distances, indices, exclusion, self.threads)
                else:
                    proposals = self.proposer.propose(queries, piece, k, exclusion)
                    engine.rank(queries, proposals, distances, indices, self.threads)
            if indices[:, 0].min() < 0:
                raise ValueError(f"Query {piece.start + indices[:, 0].argmin()} has no candidates.")
            yield piece, distances, indices

    def with_bandwidths(
        self, settings: Sequence[Setting], progress: bool = False, found: Iterable[Found] = ()
    ) -> list[Setting]:
        """Turn "global" into a number. `found` is the rows' own candidates, if they are at hand."""
        sizes = sorted({one.n_neighbors for one in settings if one.needs_global_bandwidth})
        others = self.rows.shape[0] - 1
        means = dict.fromkeys(sizes, 0.0)
        if sizes and others:
            found = found or self.candidates(None, min(sizes[-1], others), progress=progress)
            farthest = np.hstack([farthest_candidates(piece[1], sizes) for piece in found])
            means = {size: float(row.mean()) for size, row in zip(sizes, farthest, strict=True)}
        return [
            one._replace(bandwidth=means[one.n_neighbors]) if one.needs_global_bandwidth else one
            for one in settings
        ]

    def polytopes(
        self,
        Q: Any,
        settings: Sequence[Setting],
        *,
        groups: Ints | None = None,
        skip_equal: bool = False,
        progress: bool = False,
    ) -> Iterator[tuple[slice, list[Polytopes]]]:
        """Each piece's polytopes under every setting, from one search and one Gram matrix.

        With `skip_equal`, a query does not find the first stored row that equals it.
        """
        settings = [setting.capped(self.rows.shape[0] - (Q is None)) for setting in settings]
        k = max(setting.n_neighbors for setting in settings)
        found: Iterable[Found] = self.candidates(Q, k + skip_equal, groups, progress, len(settings))
        if skip_equal:
            found = (self._without_equal(Q, *one) for one in found)
        elif Q is None and groups is None and any(one.needs_global_bandwidth for one in settings):
            found = list(found)
            settings = self.with_bandwidths(settings, found=found)
        settings = self.with_bandwidths(settings, progress)
        for piece, distances, indices in found:
            yield piece, self.weigh(distances, indices, settings)

    def _without_equal(self, Q: Any, piece: slice, distances: Floats, indices: Ints) -> Found:
        queries, places = as_rows(Q[piece], like=self.rows), np.arange(distances.shape[1])
        skipped = np.full(len(distances), places[-1])
        # Under the cosine metric, distance 0 does not prove equality, and zero rows are at 1.
        possible = (distances == 0) | (
            (distances == 1) & (distances[:, :1] == 1) & self._engine.cosine
        )
        for place in np.flatnonzero(possible.any(axis=0)):
            asked = np.flatnonzero(possible[:, place] & (skipped > place))
            differences = (as_rows(self.rows[indices[asked, place]]) != queries[asked]).sum(axis=1)
            skipped[asked[differences == 0]] = place
        kept = places[:-1] + (places[:-1] >= skipped[:, None])
        return piece, np.take_along_axis(distances, kept, 1), np.take_along_axis(indices, kept, 1)

    def weigh(
        self, distances: Floats, indices: Ints, settings: Sequence[Setting]
    ) -> list[Polytopes]:
        asked = [setting.for_core() for setting in settings]
        weighed = self._engine.weigh(distances, indices, asked, self.threads)
        return [assemble(distances, indices, one, self.rows.shape[0]) for one in weighed]


Stored: TypeAlias = IndexedKernel | OwnKernel


def farthest_candidates(distances: Floats, sizes: Sequence[int]) -> Floats:
    """For each size and query, the distance to the last real one of that many candidates."""
    real = np.isfinite(distances).sum(axis=1)
    return np.ascontiguousarray(
        distances[np.arange(len(distances)), np.minimum(np.array(sizes)[:, None], real) - 1]
    )


def store(
    X: Any,
    setting: Setting,
    *,
    candidates: Any = None,
    n_queries: int | None = None,
    device: str,
    n_jobs: int | None,
) -> Stored:
    """Prepare rows to be searched under a setting's kernel.

    `n_queries` allows an array as `candidates`; 0 stands for the rows themselves.
    """
    if setting.metric is None:
        check_choice(device, "With a precomputed or callable kernel, device", ["cpu"])
        if candidates is not None:
            raise ValueError("candidates cannot be combined with a precomputed or callable kernel.")
        return OwnKernel(own_kernel_rows(X, setting.kernel), setting.kernel, n_jobs)
    index = index_over(
        X, setting.metric, device=device, n_jobs=n_jobs, needed_by=f"kernel={setting.kernel!r}"
    )
    return IndexedKernel(
        index, n_jobs, proposer_for(candidates, index, len(index) if n_queries == 0 else n_queries)
    )


def each_piece(
    stored: Stored, Q: Any, setting: Setting, progress: bool = False, *, skip_equal: bool = False
) -> Iterator[Polytopes]:
    for _, (polytopes,) in stored.polytopes(Q, [setting], skip_equal=skip_equal, progress=progress):
        yield polytopes


def all_polytopes(stored: Stored, Q: Any, setting: Setting, progress: bool = False) -> Polytopes:
    table = None if Q is None else rows_of(Q, "Q", width=stored.rows.shape[1])
    n_queries = (stored.rows if table is None else table).shape[0]
    _core.require_memory(32 * n_queries * min(setting.n_neighbors, stored.rows.shape[0]))
    return join(each_piece(stored, table, setting, progress), n_queries)


def nnk_neighbors(
    X: Any,
    Q: Any = None,
    *,
    n_neighbors: int = 50,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = "local",
    alpha: float = 0.0,
    candidates: Any = None,
    device: str = "cpu",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Polytopes:
    """Find the rows that surround each query, and weight them.

    With S the query's `n_neighbors` nearest rows, G = K(S, S) and g = K(S, query), θ minimises
    1 − 2θᵀg + θᵀ(G + alpha·I)θ over θ ≥ 0 (Shekkizhar and Ortega, "Revisiting local neighborhood
    methods in machine learning", equation 3). A candidate that hides behind another gets 0.

    Parameters
    ----------
    X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
        For kernel="precomputed", the kernel matrix of the rows.
    Q : array-like or sparse matrix of shape (n_queries, n_columns), optional
        None takes every row of `X` against the others. For kernel="precomputed", K(queries, rows).
    n_neighbors : int
        The most candidates a query gets, up to 5,000.
    kernel : {"gaussian", "cosine", "laplacian", "precomputed"} or callable
        exp(−d²/2σ²), (1 + cos)/2 or exp(−d/σ). A callable takes two sets of rows and returns
        their kernel matrix. A kernel of your own must be positive semi-definite with K(x, x) = 1.
    bandwidth : {"local", "global"} or float
        σ: the distance to the query's farthest candidate, the mean of that distance over the
        stored rows, or a number.
    alpha : float
        The ridge. As it grows, interpolation turns into kernel-weighted averaging.
    candidates : "approximate", faiss index, fitted searcher or array of row numbers, optional
        Where candidates come from instead of the exact search. Their distances are recomputed
        exactly, and the `n_neighbors` nearest are kept.
    device : {"cpu", "cuda"}
    n_jobs : int or None
        Threads, as in `Index`.
    progress : bool
        Show a progress bar.

    Examples
    --------
    >>> from nnklearn import nnk_neighbors
    >>> polytopes = nnk_neighbors([[-1], [1], [2]], [[0]])
    >>> polytopes.weights.round(2).tolist()
    [[0.5, 0.5, 0.0]]
    """
    setting = Setting.checked(n_neighbors, kernel, bandwidth, alpha)
    Q = None if Q is None else rows_of(Q, "Q")
    n_queries = 0 if Q is None else Q.shape[0]
    stored = store(
        X, setting, candidates=candidates, n_queries=n_queries, device=device, n_jobs=n_jobs
    )
    if (
        n_queries
        and isinstance(stored, IndexedKernel)
        and stored.proposer
        and not stored.proposer.searches
    ):
        # The array says nothing of the stored rows' own candidates.
        (setting,) = IndexedKernel(stored.index).with_bandwidths([setting], progress)
    return all_polytopes(stored, Q, setting, progress)
