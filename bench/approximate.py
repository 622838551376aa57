"""Exact search and `recall=` beside the approximate libraries: 15-NN graphs, and a million rows.

A peer climbs a ladder of settings until it reaches the recall, and only that last run is charged to
it. Neither is numba's compiling. Recall is counted against SciPy's float64 distances.
"""

import time
from functools import partial

import inputs
from harness import (
    THREADS,
    Process,
    alone,
    headline,
    levels,
    row,
    run_parts,
    seconds,
    speed_up,
    table,
    timed,
)
from searchers import share_found, true_limits

GRAPH_K, GRAPH_RECALLS = 15, (0.95, 0.99)
MILLION_K, MILLION_RECALLS = 10, (0.95, 0.99)


def once(function):
    return timed(function, most=1)


def climb(ladder, run, recall_of, targets):
    """For each target, the first (setting, time, recall) that reaches it, or else the last."""
    tried, ladder = [], iter(ladder)
    for target in targets:
        while (not tried or tried[-1][2] < target) and (setting := next(ladder, None)):
            took, found = once(partial(run, setting))
            tried.append((setting, took, recall_of(found)))
        yield tried[-1]


def _pynndescent(X, **options):
    from pynndescent import NNDescent

    return NNDescent(X, n_jobs=THREADS, random_state=0, **options)


def _ivf(X, cells, codes, reranked=4):
    """An inverted file. If its codes are coarse, `reranked` times k are measured from the rows."""
    import faiss

    index = faiss.index_factory(X.shape[1], f"IVF{cells},{codes}")
    ivf = faiss.extract_index_ivf(index)
    ivf.cp.min_points_per_centroid = 1
    index.train(X[:: max(1, len(X) // (32 * cells))])
    index.add(X)
    if hasattr(index, "k_factor"):
        index.k_factor = reranked

    def search(Q, k, probes):
        ivf.nprobe = probes
        return index.search(Q, k)[1]

    return search


PROBES = sorted({round(1.25**i) for i in range(28)})


def graph_of_ours(X, recall_of):
    from nnklearn import Index

    found = []
    for recall in (1.0, *GRAPH_RECALLS):
        took, indices = once(lambda r=recall: Index(X).search(None, GRAPH_K, recall=r).indices)
        found.append((f"recall={recall}", took, recall_of(indices)))
    return found


def graph_of_pynndescent(X, recall_of):
    def run(size, rows=X):
        return _pynndescent(rows, n_neighbors=size).neighbor_graph[0][:, 1 : GRAPH_K + 1]

    run(16, X[:5000])
    found = climb((16, 20, 25, 30, 36, 44, 54, 66), run, recall_of, GRAPH_RECALLS)
    return [(f"n_neighbors={size}", *rest) for size, *rest in found]


def graph_of_fast_scan(X, recall_of):
    """Tuned on the first rows, and then run on all for the lower recall."""
    build, search = once(partial(_ivf, X, 256, f"PQ{X.shape[1] // 2}x4fs,RFlat"))

    def run(rows, probes):
        return search(rows, GRAPH_K + 1, probes)[:, 1:]

    ((probes, _, _),) = climb(PROBES, partial(run, X[:1000]), recall_of, GRAPH_RECALLS[:1])
    took, found = once(partial(run, X, probes))
    return [(f"nprobe={probes}", build + took, recall_of(found))]


def graphs(name, X):
    """Returns our exact times by level, and pynndescent's (time, recall) at the higher recall."""
    recall_of = partial(share_found, X, None, true_limits(X, None, GRAPH_K, 1000))
    title = f"The {GRAPH_K}-NN graph of {name}, {len(X):,} × {X.shape[1]}"
    over = f"ratios: {' / '.join(levels())}"
    table(
        f"{title}; {over}",
        "tool",
        "setting",
        "time",
        "recall",
        "our exact graph is",
        "our `recall=` is",
    )
    ours, peers = {}, {}
    for level, held in levels().items():
        with Process(avx2=held) as process:
            ours[level] = process(graph_of_ours, X, recall_of)
        for setting, took, recall in ours[level]:
            row(f"nnklearn, {level}", setting, seconds(took), f"{recall:.3f}", "", "")
    # The peers keep every instruction that the CPU has.
    for tool, run in ("pynndescent", graph_of_pynndescent), ("faiss fast scan", graph_of_fast_scan):
        peers[tool] = alone(run, X, recall_of)
        for i, (setting, took, recall) in enumerate(peers[tool], 1):
            ratios = (
                " / ".join(speed_up(took, runs[place][1]) for runs in ours.values())
                for place in (0, i)
            )
            row(tool, setting, seconds(took), f"{recall:.3f}", *ratios)
    return {level: runs[0][1] for level, runs in ours.items()}, peers["pynndescent"][-1][1:]


def index_of_ours(X):
    from nnklearn import Index

    index = Index(X)
    return "recall", None, lambda Q, k, recall: index.search(Q, k, recall=recall).indices


def index_of_ivf(X):
    return "nprobe", PROBES, _ivf(X, 2048, "Flat")


def index_of_fast_scan(X):
    """The quickest to a recall of 0.99, of three kinds of codes and three depths of re-ranking."""
    return "nprobe", PROBES, _ivf(X, 2048, f"PQ{X.shape[1] // 2}x4fsr,RFlat", reranked=10)


def index_of_hnsw(X):
    import faiss

    index = faiss.IndexHNSWFlat(X.shape[1], 16)
    index.add(X)

    def search(Q, k, width):
        index.hnsw.efSearch = width
        return index.search(Q, k)[1]

    return "efSearch", [size for size in PROBES if size >= MILLION_K], search


def index_of_pynndescent(X):
    index = _pynndescent(X, n_neighbors=15)
    index.prepare()
    ladder = [round(0.02 * i, 2) for i in range(1, 25)]
    return "epsilon", ladder, lambda Q, k, epsilon: index.query(Q, k, epsilon)[0]


def measure_index(build, X, Q, recall_of):
    """The build's time, and for each recall (setting, time of all queries, of one, recall)."""
    _, ladder, search = build(X[:5000])  # Imports and compiles.
    search(Q[:10], MILLION_K, ladder[0] if ladder else 1)
    built, (name, ladder, search) = once(partial(build, X))
    settings = (*MILLION_RECALLS, 1.0)
    if ladder:
        tuned = climb(ladder, partial(search, Q[:1000], MILLION_K), recall_of, MILLION_RECALLS)
        settings = [setting for setting, _, _ in tuned]
    results = []
    for setting in settings:
        took, found = timed(partial(search, Q, MILLION_K, setting))
        start = time.perf_counter()
        for query in Q[:200]:
            search(query[None], MILLION_K, setting)
        one = (time.perf_counter() - start) / 200
        results.append((f"{name}={setting}", took, one, recall_of(found)))
    return built, results


def million(folder):
    tools = {
        "nnklearn": index_of_ours,
        "faiss IVF": index_of_ivf,
        "faiss IVF fast scan": index_of_fast_scan,
        "faiss HNSW": index_of_hnsw,
        "pynndescent": index_of_pynndescent,
    }
    X, _, Q, _ = inputs.shifted_fashion(folder, components=64)
    recall_of = partial(share_found, X, Q, true_limits(X, Q, MILLION_K, 1000))
    table(
        f"{len(Q):,} queries over {len(X):,} × {X.shape[1]} rows, k = {MILLION_K}",
        *("tool", "setting", "recall", "build", "all queries", "one query"),
        *("we are faster by: build and queries", "queries alone", "one query"),
    )
    ours = None
    for tool, build in tools.items():
        with Process() as process:
            built, results = process(measure_index, build, X, Q, recall_of)
        costs = [(built + took, took, one) for _, took, one, _ in results]
        for i, (setting, took, one, recall) in enumerate(results):
            ratios = map(speed_up, costs[i], ours[i]) if ours else ("", "", "")
            row(tool, setting, f"{recall:.3f}", *map(seconds, (built, took, one)), *ratios)
        ours = ours or costs


def wordnet(folder):
    ours, (theirs, recall) = graphs("WordNet", inputs.wordnet(folder))
    for level, took in ours.items():
        work = f"15-NN graph, 118,000 text embeddings, {level}"
        result = f"{seconds(took)}, exact, {speed_up(theirs, took)}"
        headline(3, work, "pynndescent", f"{seconds(theirs)}, recall {recall:.3f}", result)


def fashion(folder):
    graphs("Fashion-MNIST", inputs.fashion(folder)[0])


if __name__ == "__main__":
    run_parts(__doc__, wordnet, fashion, million)
