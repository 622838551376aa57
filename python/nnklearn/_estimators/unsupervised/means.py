"""NNK-Means: a small dictionary of atoms that surround the rows."""

from __future__ import annotations

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import normalize
from sklearn.utils import check_array, check_random_state
from sklearn.utils.extmath import row_norms, safe_sparse_dot
from tqdm.auto import trange

from nnklearn import _core
from nnklearn._data.equal_rows import row_keys
from nnklearn._data.rows import (
    Csr,
    Table,
    as_floats,
    as_rows,
    check_values,
    dense_values,
    is_sparse,
    row_bytes,
    stack,
)
from nnklearn._estimators.base import Estimator, atomic
from nnklearn._nnk.pipeline import each_piece, store
from nnklearn._nnk.setting import KERNELS, Bandwidth, Setting
from nnklearn._search.backends.sparse_queries import LEAST_SHARE, for_sparse_queries
from nnklearn._search.index import RowsLike, rows_of
from nnklearn._search.searcher import Queries
from nnklearn._util.checks import check_choice, check_count, check_number
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Floats, Ints, Seed


class NNKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """Learn cluster centres such that each row is close to a weighted mean of a few of them.

    This is Shekkizhar and Ortega's NNK-Means, in which the centres are called *atoms*. Where
    k-means assigns a row to one centre, this gives it weights on the few atoms that surround it, as
    `nnk_neighbors` does. With `n_neighbors=1` it is k-means.

    Each iteration computes every row's weights, which sum to 1, and then refits the atoms by least
    squares. An atom that no row uses is replaced by one of the rows that are approximated worst.
    The order of the rows does not affect the result.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of atoms.
    n_neighbors : int, default=5
        How many of a row's nearest atoms may get a weight.
    kernel : {"gaussian", "laplacian", "cosine"}, default="gaussian"
        The measure of similarity between two rows. `nnk_neighbors` gives the formulas. With
        "cosine", the rows are first scaled to unit length.
    locality : float in [0, 1], default=0.0
        How strongly the atoms are kept among the rows. At 0, least squares pushes them outside the
        data so that they enclose it. A positive value gives that share of a row's cost to its
        weighted mean squared distance from its atoms. Use about 0.3 if the atoms are to stand in
        for the rows as prototypes.
    init : {"k-means++", "random"} or array of shape (n_clusters, n_columns), default="k-means++"
        How the first atoms are chosen, as in scikit-learn's `KMeans`, or else the first atoms
        themselves.
    max_iter : int, default=20
        The largest number of iterations.
    tol : float, default=0.0001
        The fit stops when an iteration changes `inertia_` by no more than this share of its value.
    random_state : int or RandomState, default=None
        The seed of the random choices. Pass an integer to get the same result each time.
    bandwidth : {"local", "global"} or float, default="local"
        The width σ of the kernel. "local" uses the distance from each row to the farthest of its
        `n_neighbors` atoms, and "global" uses the mean of that distance among the atoms themselves.
    alpha : float, default=0.0
        The strength of a ridge penalty on the weights. A larger value spreads a row's weight over
        more atoms.
    device : {"cpu", "cuda"}, default="cpu"
        Where the search runs. "cuda" needs an NVIDIA GPU, and a build of nnklearn with CUDA.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.
    progress : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_columns)
        The atoms.
    labels_ : ndarray of shape (n_rows,)
        For each training row, the atom that has the highest weight.
    inertia_ : float
        The sum of the squared distances between each row and its weighted mean of atoms.
    n_iter_ : int
        The number of iterations that were run.

    Examples
    --------
    >>> from nnklearn import NNKMeans
    >>> model = NNKMeans(2, n_neighbors=1, random_state=0).fit([[0], [2], [10], [12]])
    >>> sorted(model.cluster_centers_.ravel().round(6).tolist())
    [1.0, 11.0]
    """

    _SAVED: ClassVar[dict[str, str]] = {
        "atoms": "cluster_centers_",
        "labels": "labels_",
        "inertia": "inertia_",
        "n_iterations": "n_iter_",
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_neighbors: int = 5,
        kernel: str = "gaussian",
        bandwidth: Bandwidth = "local",
        alpha: float = 0.0,
        locality: float = 0.0,
        init: str | RowsLike = "k-means++",
        max_iter: int = 20,
        tol: float = 1e-4,
        random_state: Seed = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.locality = locality
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.progress = progress

    def _first_atoms(self, rows: Table, order: Ints) -> Floats:
        count = check_count(self.n_clusters, "n_clusters")
        random = check_random_state(self.random_state)
        if count > rows.shape[0]:
            raise ValueError(
                f"n_clusters={count} needs at least that many rows, but n_samples={rows.shape[0]}."
            )
        # A refit holds three matrices of atoms by atoms, and four of atoms by columns.
        _core.require_memory(8 * count * (3 * count + 4 * rows.shape[1]))
        if not isinstance(self.init, str):
            given = rows_of(self.init, "init", width=rows.shape[1], columns=self._columns)
            atoms = dense_values(given, "init").copy()
            if len(atoms) != count:
                raise ValueError(f"init has {len(atoms)} rows, but n_clusters={count}.")
            return atoms
        check_choice(self.init, "init", ["k-means++", "random"])
        # Seeding from a sample keeps its cost below that of one round.
        size = count if self.init == "random" else min(rows.shape[0], 20 * count + 1000)
        sample = rows[random.choice(order, size, replace=False)]
        if self.init == "random":
            return as_floats(sample)
        return as_floats(
            sample[kmeans_plusplus(_in_float64(sample), count, random_state=random)[1]]
        )

    def _code(self, table: Table | None, progress: bool = False) -> Csr:
        setting = Setting.checked(self.n_neighbors, self.kernel, self.bandwidth, self.alpha)
        atoms = store(self.cluster_centers_, setting, device=self.device, n_jobs=self.n_jobs)
        # Atoms that tie go by their numbers. A hash of their values would follow their rounding,
        # which differs between sparse and dense rows.
        queries = Queries(rows_of(table, "X"), "X", progress=progress, presorted=True)
        searcher = for_sparse_queries(atoms.searcher) if is_sparse(table) else atoms.searcher
        return stack([piece.to_csr() for piece in each_piece(searcher, queries, setting)])

    def _errors(self, rows: Table, codes: Csr) -> Floats:
        """Return each row's squared distance to its weighted mean of atoms."""
        atoms, errors = self.cluster_centers_, np.empty(rows.shape[0])
        dense = np.arange(rows.shape[0])
        # Sparse rows' errors come from dot products, unless too much of those cancels.
        if is_sparse(rows):
            columns, gram, own = (
                np.ascontiguousarray(atoms.T),
                atoms @ atoms.T,
                row_norms(rows, True),
            )
            for piece in pieces(len(own), row_bytes(rows, rows) + 32 * len(atoms)):
                terms = codes[piece] @ gram - 2 * (rows[piece] @ columns)
                errors[piece] = own[piece] + np.einsum("ij,ij->i", codes[piece].toarray(), terms)
            dense = np.flatnonzero(~(errors > LEAST_SHARE * own))
        for piece in pieces(len(dense), 24 * rows.shape[1]):
            some = dense[piece] if is_sparse(rows) else piece
            differences = codes[some] @ atoms - as_floats(rows[some])
            errors[some] = np.einsum("ij,ij->i", differences, differences)
        return errors

    def _refit(self, rows: Table, codes: Csr, errors: Floats, order: Ints) -> None:
        # The system is solved for the atoms' change, with a slight ridge, so that an atom which the
        # rows do not determine stays where it is.
        atoms, codes = self.cluster_centers_, codes[order]
        normal = (codes.T @ codes).toarray()
        normal += float(self.locality) * (np.diag(normal.sum(axis=0)) - normal)
        residual = -normal @ atoms
        for piece in pieces(rows.shape[0], row_bytes(rows, rows)):
            residual += safe_sparse_dot(codes[piece].T, rows[order[piece]], dense_output=True)
        unused = np.flatnonzero(normal.diagonal() == 0)
        normal[np.diag_indices_from(normal)] += 1e-9
        atoms += linalg.cho_solve(linalg.cho_factor(normal), residual)
        if len(unused):
            worst = order[np.argsort(-errors[order], kind="stable")[: len(unused)]]
            atoms[unused] = as_floats(rows[worst])

    @atomic
    def fit(self, X: RowsLike, y: ArrayLike | None = None) -> Self:
        """Learn the atoms.

        Parameters
        ----------
        X : array-like, sparse matrix or Index of shape (n_rows, n_columns)
            The training rows.
        y : None, default=None
            It is ignored, and is accepted only so that the estimator fits into a pipeline.

        Returns
        -------
        self
        """
        check_choice(self.kernel, "kernel", KERNELS)
        check_number(self.locality, "locality", 0, 1, ends="[]")
        rounds, tolerance = check_count(self.max_iter, "max_iter"), check_number(self.tol, "tol")
        rows = as_rows(rows_of(self._fit_input(X), "X"))
        check_values(rows, "X")
        # The rows are drawn and summed in the order of their values, so their own does not matter.
        order = np.argsort(row_keys(rows), kind="stable")
        rows = normalize(_in_float64(rows)) if self.kernel == "cosine" else rows
        self.cluster_centers_ = self._first_atoms(rows, order)
        codes = self._code(rows)
        errors = self._errors(rows, codes)
        for done in trange(rounds, disable=not self.progress):
            self.n_iter_ = done + 1
            self._refit(rows, codes, errors, order)
            before, codes = errors[order].sum(), self._code(rows)
            errors = self._errors(rows, codes)
            if abs(before - errors[order].sum()) <= tolerance * before:
                break
        self.labels_, self.inertia_ = _heaviest(codes), float(errors[order].sum())
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def transform(self, X: RowsLike | None) -> Csr:
        """Return each query's weights on the atoms, as a sparse matrix.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, n_clusters)
        """
        return self._code(self._queries(X).table, self.progress)

    def predict(self, X: RowsLike | None) -> Ints:
        """Return, for each query, the atom that has the highest weight.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_columns)
            The queries.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        return _heaviest(self._code(self._queries(X).table, self.progress))


def _in_float64(rows: Table) -> Table:
    return check_array(rows, accept_sparse=True, dtype=np.float64)


def _heaviest(codes: Csr) -> Ints:
    """Return the column of each row's largest entry. Every row must have an entry.

    SciPy's own argmax loops over the rows in Python.
    """
    starts = codes.indptr[:-1]
    most = np.repeat(np.maximum.reduceat(codes.data, starts), np.diff(codes.indptr))
    heaviest = np.where(codes.data == most, codes.indices, codes.shape[1])
    return np.minimum.reduceat(heaviest, starts).astype(np.int64)
