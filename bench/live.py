"""Filters, changes and files of an index, and its other metrics beside their peers."""

import itertools
import multiprocessing
import random
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import harness
import inputs
import numpy as np
from harness import THREADS, seconds, timed
from inputs import few, sized
from results import note, row, table
from scipy import sparse

import nnklearn

K = 10


def wordnet(folder, n_queries=10_000):
    """Rows, their topics and queries, shuffled."""
    X, y = inputs.wordnet_by_topic(folder)
    order = np.random.default_rng(0).permutation(len(X))
    kept = order[sized(10_000) :]
    return X[kept], y[kept], X[order[: sized(n_queries)]]


def masks(topics):
    """At random, and by topic, where the rows that pass lie together and far from most queries."""
    chance = np.random.default_rng(1).random(len(topics))
    found = {f"random {share:.0%}": chance < share for share in (0.9, 0.5, 0.2, 0.05, 0.01)}
    sizes = np.bincount(topics) / len(topics)
    for name, mask in (
        ("half the topics", topics % 2 == 0),
        ("the largest topic", topics == sizes.argmax()),
        ("a small topic", topics == np.abs(sizes - 0.01).argmin()),
    ):
        found[f"{name}, {mask.mean():.1%}"] = mask
    return found


def recall(found, exact):
    return (found[:, :, None] == exact[:, None]).any(axis=1).mean()


def in_batches(index, Q, size, **options):
    return lambda: [index.search(Q[i : i + size], K, **options) for i in range(0, len(Q), size)]


def filters(folder):
    X, topics, Q = wordnet(folder)
    index, sizes = nnklearn.Index(X), {10_000: 10_000, 100: 1000, 1: 100}
    table(
        "WordNet: a filtered search's time over the plain one's, by the queries in a call",
        "rows that pass",
        *(f"{size:,}" for size in sizes),
    )
    plain = [timed(in_batches(index, Q[:n], size), 2)[0] for size, n in sizes.items()]
    row("all: time a query", *(seconds(t / n) for t, n in zip(plain, sizes.values(), strict=True)))
    listed = {"a list of 10,000 ids": random.Random(1).sample(range(len(X)), sized(10_000))}
    for name, mask in (masks(topics) | listed).items():
        times = [timed(in_batches(index, Q[:n], s, among=mask))[0] for s, n in sizes.items()]
        row(name, *(f"{t / base:.2g}" for t, base in zip(times, plain, strict=True)))


def filter_peers(folder):
    import faiss
    import hnswlib

    X, topics, Q = wordnet(folder, 500)
    index, flat, graph = nnklearn.Index(X), faiss.IndexFlatL2(384), hnswlib.Index("l2", 384)
    flat.add(X)
    graph.init_index(len(X), M=16, ef_construction=100)
    graph.add_items(X, num_threads=THREADS)
    columns = "nnklearn", "faiss flat, IDSelectorBitmap", "hnswlib, first ef to reach recall 0.95"
    table("WordNet, 500 queries: time (recall)", "rows that pass", *columns)
    for name, mask in few(masks(topics).items()):
        ours, found = timed(lambda mask=mask: index.search(Q, K, among=mask).indices, 0.3)
        bits = np.packbits(mask, bitorder="little")
        params = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits)))
        theirs, flat_found = timed(lambda params=params: flat.search(Q, K, params=params)[1], 0.5)
        passes = mask.tolist().__getitem__
        for ef in 10, 20, 40, 80, 160:
            graph.set_ef(ef)  # Its filter holds the GIL, so it advises one thread.
            walk, (walked, _) = timed(lambda f=passes: graph.knn_query(Q, K, 1, f), 0.2)
            if recall(walked, found) >= 0.95:
                break
        cells = (theirs, flat_found), (walk, walked)
        row(name, seconds(ours), *(f"{seconds(t)} ({recall(f, found):.3f})" for t, f in cells))


def _search_and_memory(folder, rounds):
    """Each state's search time over a fresh index's, taking turns with it, and its memory."""
    X, _, Q = wordnet(folder, 2000)
    fresh = nnklearn.Index(X)
    rng, before = np.random.default_rng(0), harness.memory("RssAnon")
    index, states = nnklearn.Index(X, ids=range(len(X))), []

    def measure():
        while merges := [one for one in threading.enumerate() if one.name == "nnklearn merge"]:
            merges[0].join()
        turns = [timed(lambda one=one: one.search(Q, K), most=1) for one in (fresh, index) * 6]
        assert np.array_equal(turns[0][1].distances, turns[1][1].distances)
        times = [took for took, _ in turns]
        states.append((min(times[1::2]) / min(times[::2]), harness.memory("RssAnon") - before))

    for turn in range(rounds):
        for i, ids in enumerate(np.array_split(rng.permutation(len(X)), 50)):
            index.add(X[ids], ids=ids, replace=True)
            if turn == rounds - 1 and 42 <= i < 49:  # With the last, a cycle of reclaiming space.
                measure()
    measure()
    return np.array(states)


def replacement(folder):
    fresh, worn = (harness.alone(_search_and_memory, folder, n) for n in (0, 10))
    title = "WordNet, every row replaced ten times, 2% at a time: once merged, over a fresh index"
    table(title, "state", "time of 2,000 queries", "memory after them")
    for name, figures in ("at the end", worn[-1]), ("the worst of the last 8", worn.max(0)):
        row(name, f"{figures[0]:.2f}×", f"{figures[1] / fresh[0, 1]:.2f}×")
    note(f"The fresh index takes {fresh[0, 1]:.0f} MB.")


def _mean_time(call, arguments):
    start = time.perf_counter()
    for one in arguments:
        call(one)
    return (time.perf_counter() - start) / len(arguments)


def one_row(_):
    """The partial_fit calls leave out the first, which copies the labels."""
    rng = np.random.default_rng(0)
    table("One row a call: mean time", "rows", "number", "add", "remove", "partial_fit")
    kinds = "dense, 32 columns", "sparse, 10 entries"
    for kind, count in itertools.product(kinds, (sized(10**5), sized(10**6))):
        if kind.startswith("dense"):
            X = rng.standard_normal((count, 32), np.float32)
        else:
            X = sparse.random_array((count, 50_000), density=2e-4, format="csr", rng=rng)
        some = [X[i : i + 1] for i in range(sized(2000))]
        index = nnklearn.Index(X)
        model = nnklearn.NNKClassifier().fit(index, np.arange(count) % 3).partial_fit(X[:1], [0])
        times = (
            _mean_time(index.add, some),
            _mean_time(index.remove, rng.permutation(count)[: len(some), None].tolist()),
            _mean_time(lambda one, model=model: model.partial_fit(one, [1]), some),
        )
        row(kind, f"{count:,}", *(f"{t * 1e6:.0f} µs" for t in times))


def stalls(folder):
    """Long enough for the first segment to be rebuilt without its removed rows."""
    X, _, Q, _ = inputs.shifted_fashion(folder, components=64)
    index, rng = nnklearn.Index(X, ids=range(len(X))), np.random.default_rng(0)
    calls = {
        "remove 100 rows": index.remove,
        "add 100 rows": lambda ids: index.add(X[ids], ids=ids),
        "one exact query": lambda ids: index.search(Q[ids[:1] % len(Q)], K),
    }
    times = [
        [timed(partial(call, ids), most=1)[0] for call in calls.values()]
        for ids in rng.permutation(len(X))[: 3 * len(X) // 10].reshape(-1, 100)
    ]
    title = "1,000,000 × 64 rows, of which 30% are replaced: the time of a call"
    table(title, "call", "median", "99th percentile", "longest")
    for name, own in zip(calls, np.transpose(times), strict=True):
        row(name, *map(seconds, np.percentile(own, [50, 99, 100])))


def _spin():
    while True:
        pass


def defaults(folder):
    """Each pair takes turns."""
    X, _, Q, _ = inputs.fashion(folder)
    table("Fashion-MNIST: what a default costs", "work", "by default", "instead", "", "ratio")

    def compare(work, default, name, other, summary):
        turns = [[timed(one, most=1)[0] for one in (default, other)] for _ in few(range(9))]
        ours, theirs = summary(turns, axis=0)
        row(work, seconds(ours), name, seconds(theirs), f"{ours / theirs:.2f}")

    copying, borrowing = (
        lambda copy=copy: nnklearn.Index(X, copy=copy).search(Q, 50) for copy in (None, False)
    )
    compare("build and 10,000 queries, k = 50", copying, "copy=False", borrowing, np.median)
    free, alone = (in_batches(nnklearn.Index(X, n_jobs=n), Q[:300], 1) for n in (None, 1))
    with multiprocessing.get_context("spawn").Pool(THREADS, _spin):
        compare("300 single queries while every core is busy", free, "n_jobs=1", alone, np.mean)


def files(folder):
    """The file is in the system's cache, as the rows of a rebuild are in memory."""
    X, _, Q = wordnet(folder, 1)
    rng = np.random.default_rng(0)
    columns = "build", "load", "load with mmap=True", "then 100 queries, one by one"
    table("A million rows: the time to a first answer", "rows", *columns)
    for name in "WordNet mixtures, float32", "WordNet mixtures, float16", "Gaussian, 128 columns":
        if name.startswith("Gaussian"):
            rows = rng.standard_normal((sized(10**6), 128), np.float32)
        else:
            rows = np.empty((sized(10**6), 384), name.split()[-1])
            for block in np.split(rows, 100):
                one, other = rng.integers(len(X), size=(2, len(block)))
                block[:] = X[one] + X[other] / 2
        query = Q[:, : rows.shape[1]]
        with tempfile.TemporaryDirectory() as place:
            path = Path(place, "rows.index")
            nnklearn.Index(rows).save(path)
            build, expected = timed(lambda r=rows, q=query: nnklearn.Index(r).search(q, K), 3, 3)
            del rows
            loads = []
            for mmap in False, True:
                opened = partial(nnklearn.Index.load, path, mmap=mmap)
                took, found = timed(lambda opened=opened, q=query: opened().search(q, K))
                assert np.array_equal(found, expected)
                loads.append(took)
            later = timed(in_batches(nnklearn.Index.load(path), query.repeat(100, 0), 1), most=1)[0]
        row(name, *map(seconds, (build, *loads, later)))


def _race(name, ours, theirs, tolerance):
    (mine, found), (other, expected) = timed(ours, 2), timed(theirs, 2)
    assert np.allclose(found, expected, rtol=tolerance, atol=1e-12)
    row(name, seconds(mine), seconds(other), harness.speed_up(other, mine))


def metrics(folder):
    import faiss
    from sklearn.neighbors import NearestNeighbors

    def ours(X, Q, metric):
        return lambda: nnklearn.Index(X, metric=metric).search(Q, K).distances

    def theirs(kind, width, X, Q, scale):
        def run():
            index = kind(width)
            index.add(X)
            return index.search(Q, K)[0] * scale

        return run

    table("Build and search, with the same distances", "work", "nnklearn", "peer", "ratio")
    X, _, Q = wordnet(folder)
    rng = np.random.default_rng(0)
    long = X * rng.lognormal(0, 0.3, (len(X), 1)).astype(np.float32)
    images = rng.permutation(inputs.features(folder / "cifar10_dinov2.npz")[0])
    for name, rows, queries in (
        ("WordNet at log-normal lengths, 5,000 queries", long, Q[:5000]),
        ("CIFAR-10 by DINOv2, 5,000 × 1,000", images[1000:], images[:1000]),
    ):
        peer = theirs(faiss.IndexFlatIP, 384, rows, queries, -1)
        _race(
            f"inner product, {name}; faiss flat", ours(rows, queries, "inner_product"), peer, 1e-4
        )
    for bits in 64, 256, 384:
        rows, queries = X[:, :bits] > 0, Q[:, :bits] > 0
        peer = theirs(
            faiss.IndexBinaryFlat, bits, *(np.packbits(a, 1) for a in (rows, queries)), 1 / bits
        )
        name = f"Hamming, {bits} signs of WordNet, 10,000 queries; IndexBinaryFlat"
        _race(name, ours(rows, queries, "hamming"), peer, 1e-12)
    towns = np.column_stack([np.arcsin(rng.uniform(-0.8, 0.9, 2000)), rng.uniform(-3.1, 3.1, 2000)])
    places = towns[rng.zipf(1.3, 220_000) % 2000] + rng.normal(0, 0.003, (220_000, 2))
    rows, queries = places[20_000:][: sized(200_000)], places[: sized(20_000)]
    tree = NearestNeighbors(metric="haversine", algorithm="ball_tree", n_jobs=THREADS)
    _race(
        "haversine, 200,000 places in towns, 20,000 queries; scikit-learn's ball tree",
        ours(rows, queries, "haversine"),
        lambda: tree.fit(rows).kneighbors(queries, K)[0],
        1e-12,
    )
    note(f"BLAS kernels: {harness.blas_kernels()}")


def duplicates(_):
    rng = np.random.default_rng(0)
    table("find_duplicates, a million rows of 32 columns", "rows", "radius", "time", "groups")
    copies = np.tile(rng.standard_normal(32, np.float32), (sized(10**6), 1))
    noise = rng.standard_normal(copies.shape, np.float32)
    for name, X, radius in (
        ("all different", noise, 0),
        ("copies of one row", copies, 0),
        ("copies of one row", copies, 0.1),
        ("noisy copies of one row", copies + noise / 1000, 0.1),
    ):
        took, found = timed(lambda X=X, r=radius: nnklearn.find_duplicates(X, radius=r))
        row(name, radius, seconds(took), f"{len(np.unique(found)):,}")


if __name__ == "__main__":
    changing = filters, filter_peers, replacement, one_row, stalls, defaults, files
    harness.run_parts(__doc__, *changing, metrics, duplicates)
