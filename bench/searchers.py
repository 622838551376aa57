"""nnklearn and its peers behind one interface, and a race among them."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import THREADS, Process, blas_kernels, timed

POWERS = {"euclidean": 2, "manhattan": 1, "L3": 3}


def _unit(rows):
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def _ours(X, metric):
    from nnklearn import Index

    index = Index(X, metric="minkowski", p=3) if metric == "L3" else Index(X, metric=metric)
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

    index = faiss.IndexFlat(
        X.shape[1], {1: faiss.METRIC_L1, 2: faiss.METRIC_L2, 3: faiss.METRIC_Lp}[POWERS[metric]]
    )
    index.metric_arg = POWERS[metric]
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
    agreement: float = 1.0  # The share of its neighbours that are no farther than our k-th.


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
    took, found = timed(lambda: query(_build(tool, X, metric), Q), 1.5 if give_up > 3 else 0.3, 99)
    return Result(took, found[:256])


def _agreement(X, Q, metric, ours, theirs):
    def distances(indices):
        rows, queries = X[indices].astype(float), Q[: len(indices), None].astype(float)
        if metric == "cosine":
            rows, queries = (v / np.linalg.norm(v, axis=2, keepdims=True) for v in (rows, queries))
        return np.linalg.norm(rows - queries, POWERS.get(metric, 2), axis=2)

    count = min(len(ours), len(theirs), max(8, 2**22 // (ours.shape[1] * X.shape[1])))
    exact, other = distances(ours[:count]), np.sort(distances(theirs[:count]), axis=1)
    assert np.all(other >= exact * (1 - 1e-12)), "A peer found a nearer row than nnklearn."
    return float(np.mean(other <= exact[:, -1:] * (1 + 1e-12)))


class Race(ExitStack):
    """Keeps a process for each library, and times tools one after another on the same data."""

    def __init__(self, **options):
        super().__init__()
        self._options, self._processes = options, {}
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def run(self, X, Q, k, metric="euclidean", mode="batch", peers=PEERS, in_full=(), patience=15):
        """Results by tool. A peer counts as right if 99.9% of its neighbours are."""
        np.save(self._folder / "X.npy", X)
        np.save(self._folder / "Q.npy", X[:1] if Q is None else Q)
        results, best = {}, patience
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
            if tool != "nnklearn":
                ours = results["nnklearn"].indices
                result.agreement = _agreement(
                    X, X if Q is None else Q, metric, ours, result.indices
                )
                best = min(best, result.seconds) if result.agreement >= 0.999 else best
        return results

    def blas(self):
        return "; ".join(f"{name}: {run(blas_kernels)}" for name, run in self._processes.items())


def fastest_peer(results):
    right = [tool for tool in results if tool != "nnklearn" and results[tool].agreement >= 0.999]
    return min(right, key=lambda tool: results[tool].seconds)
