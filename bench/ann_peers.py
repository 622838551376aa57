"""The approximate libraries, each as an index with settings that trade time for recall.

A graph takes minutes to build, so it is kept in build/graphs with the time that its build took, and
later runs load it.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import THREADS
from inputs import CACHE

GRAPHS = CACHE / "graphs"
STEPS = sorted({round(1.03**i) for i in range(290)})
LINKS, BUILD_WIDTH = 24, 128


class Peer(NamedTuple):
    """`ladders` holds lists of settings, each of which rises in recall and in time."""

    ladders: list[list[dict]]
    prepare: Callable  # From a setting, k and threads to a function of the queries.
    rows_in: Callable  # From what that returns to row numbers.
    build_seconds: float


def _kept(path, build, save, load):
    """The index is always the one from the file, so that its memory is that of searching alone."""
    if not (timing := path.with_name(f"{path.name}.seconds")).exists():
        start = time.perf_counter()
        index = build()
        took = time.perf_counter() - start
        path.parent.mkdir(parents=True, exist_ok=True)
        save(index, str(path))
        timing.write_text(str(took))
        del index
    return load(str(path)), float(timing.read_text())


def _widths(name):
    return [[{name: width} for width in STEPS if width >= 10]]


def symphony(X, name, bits=32):
    """With its defaults: 32 links, and a build width of 200. With 8 bits it keeps no exact rows."""
    from rabitqlib import SymqgIndex

    def build():
        index = SymqgIndex(X.shape[1], nbits=bits, seed=0)
        index.add(X, num_threads=THREADS)
        return index

    index, took = _kept(GRAPHS / f"{name}.symqg{bits}", build, SymqgIndex.save, SymqgIndex.load)

    def prepare(setting, k, threads):
        width = setting["ef"]
        if threads == 1:
            return lambda Q: index.search(Q, k, width)
        return lambda Q: index.search(Q, k, width, num_threads=threads)

    return Peer(_widths("ef"), prepare, lambda found: found[0], took)


def hnswlib(X, name):
    from hnswlib import Index

    def build():
        index = Index("l2", X.shape[1])
        index.init_index(len(X), M=LINKS, ef_construction=BUILD_WIDTH)
        index.add_items(X, num_threads=THREADS)
        return index

    def load(path):
        (index := Index("l2", X.shape[1])).load_index(path)
        return index

    index, took = _kept(GRAPHS / f"{name}.hnswlib", build, Index.save_index, load)

    def prepare(setting, k, threads):
        index.set_ef(setting["ef"])
        return lambda Q: index.knn_query(Q, k, threads)

    return Peer(_widths("ef"), prepare, lambda found: found[0], took)


def faiss_hnsw(X, name):
    import faiss

    def build():
        faiss.omp_set_num_threads(THREADS)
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


def faiss_inverted(X, _, threads=THREADS):
    """About 2√n cells, from 32 rows each. `k_factor` times k rows are measured in float32."""
    import faiss

    faiss.omp_set_num_threads(threads)
    start, cells = time.perf_counter(), 2 ** round(np.log2(2 * np.sqrt(len(X))))
    index = faiss.index_factory(X.shape[1], f"IVF{cells},PQ{X.shape[1] // 2}x4fs,RFlat")
    inverted = faiss.extract_index_ivf(index)
    inverted.cp.min_points_per_centroid, inverted.cp.niter = 1, 10
    # This only silences a warning for each column.
    faiss.downcast_index(inverted).pq.cp.min_points_per_centroid = 1
    index.train(X[:: max(1, len(X) // (32 * cells))])
    index.add(X)
    took = time.perf_counter() - start

    def prepare(setting, k, threads):
        faiss.omp_set_num_threads(threads)
        inverted.nprobe, index.k_factor = setting["nprobe"], setting["k_factor"]
        return lambda Q: index.search(Q, k)

    ladders = [
        [{"nprobe": probes, "k_factor": factor} for probes in STEPS if probes <= cells]
        for factor in (2, 4, 8)
    ]
    return Peer(ladders, prepare, lambda found: found[1], took)


PEERS = {
    "SymphonyQG": symphony,
    "SymphonyQG, 8 bits": partial(symphony, bits=8),
    "hnswlib": hnswlib,
    "faiss HNSW": faiss_hnsw,
    "faiss IVF fast scan": faiss_inverted,
}
