"""The approximate libraries, each as an index with settings that trade time for recall.

A graph takes minutes to build, so it is kept in build/graphs, and later runs load it.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from inputs import CACHE

GRAPHS = CACHE / "graphs"
STEPS = sorted({round(1.1**i) for i in range(90)})
LINKS, BUILD_WIDTH = 24, 128


class Peer(NamedTuple):
    """`ladders` holds lists of settings, each of which rises in recall and in time."""

    ladders: list[list[dict]]
    prepare: Callable  # From a setting, k and threads to a function of the queries.
    rows_in: Callable  # From what that returns to row numbers.
    build_seconds: float | None  # None for an index that was loaded.


def _kept(path, build, save, load):
    if path.exists():
        return load(str(path)), None
    start = time.perf_counter()
    index = build()
    took = time.perf_counter() - start
    path.parent.mkdir(parents=True, exist_ok=True)
    save(index, str(draft := path.with_suffix(".part")))
    draft.rename(path)
    return index, took


def _widths(name):
    return [[{name: width} for width in STEPS if width >= 10]]


def hnswlib(X, name):
    import hnswlib

    index = hnswlib.Index("l2", X.shape[1])

    def build():
        index.init_index(len(X), M=LINKS, ef_construction=BUILD_WIDTH)
        index.add_items(X, num_threads=1)

    _, took = _kept(
        GRAPHS / f"{name}.hnswlib", build, lambda _, path: index.save_index(path), index.load_index
    )

    def prepare(setting, k, threads):
        index.set_ef(setting["ef"])
        return lambda Q: index.knn_query(Q, k, threads)

    return Peer(_widths("ef"), prepare, lambda found: found[0], took)


def usearch(X, name):
    """In half precision, which is its quickest that reaches these recalls."""
    from usearch.index import Index

    index = Index(
        ndim=X.shape[1], metric="l2sq", dtype="f16", connectivity=LINKS, expansion_add=BUILD_WIDTH
    )
    _, took = _kept(
        GRAPHS / f"{name}.usearch",
        lambda: index.add(None, X, threads=1),
        lambda _, path: index.save(path),
        index.load,
    )

    def prepare(setting, k, threads):
        index.expansion_search = setting["ef"]
        return lambda Q: index.search(Q, k, threads=threads)

    return Peer(_widths("ef"), prepare, lambda found: np.atleast_2d(found.keys), took)


def faiss_hnsw(X, name):
    import faiss

    def build():
        faiss.omp_set_num_threads(1)
        index = faiss.IndexHNSWFlat(X.shape[1], LINKS)
        index.hnsw.efConstruction = BUILD_WIDTH
        index.add(X)
        return index

    index, took = _kept(GRAPHS / f"{name}.faiss", build, faiss.write_index, faiss.read_index)

    def prepare(setting, k, threads):
        faiss.omp_set_num_threads(threads)
        index.hnsw.efSearch = setting["ef"]
        return lambda Q: index.search(Q, k)

    return Peer(_widths("ef"), prepare, lambda found: found[1], took)


def _faiss_inverted(X, _, threads=1, *, codes):
    """About 2√n cells, from 32 rows each. `k_factor` times k rows are measured in float32."""
    import faiss

    faiss.omp_set_num_threads(threads)
    start, cells = time.perf_counter(), 2 ** round(np.log2(2 * np.sqrt(len(X))))
    index = faiss.index_factory(X.shape[1], codes.format(cells=cells, half=X.shape[1] // 2))
    inverted = faiss.extract_index_ivf(index)
    inverted.cp.min_points_per_centroid, inverted.cp.niter = 1, 10
    if hasattr(codec := faiss.downcast_index(inverted), "pq"):
        codec.pq.cp.min_points_per_centroid = 1  # This only silences a warning for each column.
    index.train(X[:: max(1, len(X) // (32 * cells))])
    index.add(X)
    took = time.perf_counter() - start

    def prepare(setting, k, threads):
        faiss.omp_set_num_threads(threads)
        inverted.nprobe, index.k_factor = setting["nprobe"], setting["k_factor"]
        # Codes of residuals need a table for each query and cell, and faiss crashes past 2 GB.
        step = max(1, 2**15 // inverted.nprobe) if inverted.by_residual else len(X)

        def in_pieces(Q):
            found = (index.search(Q[at : at + step], k) for at in range(0, len(Q), step))
            return [np.vstack(parts) for parts in zip(*found, strict=True)]

        return lambda Q: index.search(Q, k) if len(Q) <= step else in_pieces(Q)

    ladders = [
        [{"nprobe": probes, "k_factor": factor} for probes in STEPS if probes <= cells]
        for factor in (2, 4, 8, 16, 32)
    ]
    return Peer(ladders, prepare, lambda found: found[1], took)


GRAPH_PEERS = {"hnswlib": hnswlib, "usearch": usearch, "faiss HNSW": faiss_hnsw}
PEERS = GRAPH_PEERS | {
    "faiss IVF fast scan": partial(_faiss_inverted, codes="IVF{cells},PQ{half}x4fs,RFlat"),
    "faiss IVF fast scan, residuals": partial(
        _faiss_inverted, codes="IVF{cells},PQ{half}x4fsr,RFlat"
    ),
    "faiss IVF RaBitQ fast scan": partial(_faiss_inverted, codes="RR,IVF{cells},RaBitQfs,RFlat"),
}
