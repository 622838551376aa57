"""nnklearn and its peers behind one interface, and a race among them."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import THREADS, Process, blas_kernels, timed
from scipy.spatial.distance import cdist

POWERS = {"euclidean": 2, "manhattan": 1}


def _unit(rows):
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def _ours(X, metric):
    from nnklearn import Index

    index = Index(X, metric=metric)
    return lambda Q, k: index.search(Q, k).indices


def _estimator(cls, X, metric, algorithm):
    options = {"p": POWERS[metric]} if metric in POWERS else {"metric": metric}
    model = cls(algorithm=algorithm, n_jobs=THREADS, **options).fit(X)
    return lambda Q, k: model.kneighbors(Q, k)[1]


def _sklearn(X, metric, algorithm="brute"):
    from sklearn.neighbors import NearestNeighbors

    return _estimator(NearestNeighbors, X, metric, algorithm)


def _intelex(X, metric, algorithm="brute"):
    from sklearnex.neighbors import NearestNeighbors

    return _estimator(NearestNeighbors, X, metric, algorithm)


def _faiss(X, metric):
    import faiss

    index = faiss.IndexFlat(X.shape[1], {1: faiss.METRIC_L1, 2: faiss.METRIC_L2}[POWERS[metric]])
    index.add(X)
    return lambda Q, k: index.search(Q, k)[1]


def _panorama(X, metric):
    import faiss

    width = X.shape[1]
    index = faiss.index_factory(width, f"PCA{width},FlatL2Panorama8_512")
    index.train(X[:: max(1, len(X) // (8 * width))])
    index.add(X)
    return lambda Q, k: index.search(Q, k)[1]


def _ckdtree(X, metric):
    from scipy.spatial import cKDTree

    tree = cKDTree(X, balanced_tree=False, compact_nodes=False)
    return lambda Q, k: tree.query(Q, k, p=POWERS[metric], workers=THREADS)[1].reshape(len(Q), k)


def _pykdtree(X, metric):
    from pykdtree.kdtree import KDTree

    tree = KDTree(X)
    return lambda Q, k: tree.query(Q, k)[1].reshape(len(Q), k)


# name: (library, builder, whether it applies to (rows, width, metric))
TOOLS = {
    "nnklearn": ("nnklearn", _ours, lambda n, d, m: True),
    "intelex": ("intelex", _intelex, lambda n, d, m: True),
    "faiss flat": ("faiss", _faiss, lambda n, d, m: True),
    "pykdtree": ("pykdtree", _pykdtree, lambda n, d, m: d < 128 and POWERS.get(m, 2) == 2),
    "cKDTree": ("scipy", _ckdtree, lambda n, d, m: True),
    "faiss Panorama": (
        "faiss",
        _panorama,
        lambda n, d, m: n > 8 * d >= 512 and POWERS.get(m, 2) == 2,
    ),
    "scikit-learn": ("sklearn", _sklearn, lambda n, d, m: True),
    "intelex k-d tree": (
        "intelex",
        lambda X, m: _intelex(X, m, "kd_tree"),
        lambda n, d, m: d <= 16 and m == "euclidean",
    ),
    "scikit-learn k-d tree": (
        "sklearn",
        lambda X, m: _sklearn(X, m, "kd_tree"),
        lambda n, d, m: d <= 16,
    ),
}
PEERS = [name for name in TOOLS if name != "nnklearn"]


def _build(tool, X, metric):
    """Peers get cosine as Euclidean distance on unit rows, which is their fastest way to it."""
    if metric != "cosine" or tool == "nnklearn":
        return TOOLS[tool][1](X, metric)
    search = TOOLS[tool][1](_unit(X), "euclidean")
    return lambda Q, k: search(_unit(Q), k)


@dataclass
class Result:
    seconds: float
    indices: np.ndarray  # Of the first queries.
    estimated: bool = False
    agreement: float = np.nan  # The share of its neighbours that are right.


def _measure(tool, folder, k, metric, mode, give_up):
    """Build and query together. A tool that is heading past `give_up` seconds is extrapolated."""
    X = np.load(folder / "X.npy")
    Q = X if mode == "self" else np.load(folder / "Q.npy")
    if tool != "faiss Panorama":  # Its library is loaded by then, and it needs many rows.
        _build(tool, X[:2000], metric)

    def query(search, some):
        if mode == "single":
            return np.vstack([search(some[i : i + 1], k) for i in range(len(some))])
        if mode == "self" and tool == "nnklearn":
            return search(None, k)
        return search(some, k + 1)[:, 1:] if mode == "self" else search(some, k)

    if tool != "nnklearn" or mode == "single":
        start = time.perf_counter()
        search = _build(tool, X, metric)
        build = 0 if mode == "single" else time.perf_counter() - start
        # Growing samples, until one is long enough to hide the cost of a call.
        size = 8
        while 4 * size <= len(Q) and give_up < np.inf:
            took, found = timed(lambda size=size: query(search, Q[:size]), most=1)
            estimate = build + took * len(Q) / size
            if build > give_up or (took > min(1, give_up / 4) and estimate > give_up):
                return Result(estimate, found, estimated=True)
            size *= 4
        if mode == "single":
            return Result(*timed(lambda: query(search, Q)))
        del search
    took, found = timed(lambda: query(_build(tool, X, metric), Q), 1.0 if give_up > 3 else 0.2, 99)
    return Result(took, found[:256])


def _distances(queries, rows, metric):
    """By SciPy, in float64 and from differences: it shares nothing with any tool in a race."""
    return cdist(queries, rows, "cityblock" if metric == "manhattan" else metric)


def true_limits(X, Q, k, count, metric="euclidean"):
    """The k-th distance of the first `count` queries. Q=None is each row among the others.

    Many Euclidean queries are first narrowed to 4k rows each by a float64 matrix product.
    """
    queries = (X if Q is None else Q)[:count].astype(float)
    narrowed, k = metric == "euclidean" and count > 256, k + (Q is None)
    nearest = np.empty((len(queries), 0))
    step = 2**14 if narrowed else max(1, 2**16 // X.shape[1])
    for first in range(0, len(X), step):
        rows = X[first : first + step].astype(float)
        if narrowed:
            keys = np.einsum("ij,ij->i", rows, rows) - 2 * queries @ rows.T
            some = np.argpartition(keys, min(4 * k, len(rows) - 1))[:, : 4 * k]
            found = [
                _distances([q], rows[i], metric)[0] for q, i in zip(queries, some, strict=True)
            ]
        else:
            found = _distances(queries, rows, metric)
        nearest = np.sort(np.hstack([nearest, found]))[:, :k]
    return nearest[:, -1]


def share_found(X, Q, limits, indices, metric="euclidean"):
    """Ties with the k-th count. A repeat, padding and the query's own row do not."""
    right = []
    for i, (limit, found) in enumerate(zip(limits, indices, strict=False)):
        rows = np.setdiff1d(found, [-1, i] if Q is None else [-1])
        distances = _distances((X if Q is None else Q)[i : i + 1], X[rows], metric)
        right.append(np.sum(distances <= limit * (1 + 1e-12)) / len(found))
    return float(np.mean(right))


class Race(ExitStack):
    """Keeps a process for each library, and times tools one after another on the same data."""

    def __init__(self, **options):
        super().__init__()
        self._options, self._processes = options, {}
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def run(self, X, Q, k, metric="euclidean", mode="batch", peers=PEERS, in_full=(), patience=15):
        """Results by tool. A peer counts as right if 99.9% of its neighbours are; we need all."""
        np.save(self._folder / "X.npy", X)
        np.save(self._folder / "Q.npy", X[:1] if Q is None else Q)
        checked = int(np.clip(2**31 // X.size, 16, 256))
        results, best, limits = {}, patience, true_limits(X, Q, k, checked, metric)
        for tool in ["nnklearn", *peers]:
            library, _, applies = TOOLS[tool]
            if not applies(*X.shape, metric):
                continue
            if library not in self._processes:
                self._processes[library] = self.enter_context(Process(**self._options))
            give_up = np.inf if tool in in_full else min(patience, 1.5 * best)
            result = self._processes[library](
                _measure, tool, self._folder, k, metric, mode, give_up
            )
            results[tool] = result
            result.agreement = share_found(X, Q, limits, result.indices, metric)
            if tool == "nnklearn":
                assert result.agreement == 1, "nnklearn missed a neighbour."
            elif result.agreement >= 0.999:
                best = min(best, result.seconds)
        return results

    def blas(self):
        return "; ".join(f"{name}: {run(blas_kernels)}" for name, run in self._processes.items())


def fastest_peer(results):
    right = [tool for tool in results if tool != "nnklearn" and results[tool].agreement >= 0.999]
    return min(right, key=lambda tool: results[tool].seconds)
