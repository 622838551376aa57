"""Millions of rows: on disk, at a recall below 1, on Dask workers, and past 2³¹ values."""

import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import inputs
import numpy as np
from harness import alone, memory, run_parts, seconds, timed
from inputs import sized
from results import note, row, table
from searchers import share_found, true_limits

import nnklearn


def _write_noise(path, n_rows, width):
    rows = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, width))
    rng = np.random.default_rng(0)
    for first in range(0, n_rows, 100_000):
        rng.standard_normal(dtype=np.float32, out=rows[first : first + 100_000])
    rows.flush()


def _noise_queries():
    return np.random.default_rng(1).standard_normal((sized(10_000), 128), np.float32)


def _on_disk(path, tool):
    """Time and the peak of private memory, sampled every 10 ms. Mapped pages are the system's."""
    import faiss

    X, Q = np.load(path, mmap_mode="r"), _noise_queries()
    peak, done = [memory("RssAnon")], threading.Event()

    def watch():
        while not done.wait(0.01):
            peak[0] = max(peak[0], memory("RssAnon"))

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    if tool == "nnklearn":
        found = nnklearn.nnk_neighbors(X, Q).indices
        took = time.perf_counter() - start
    else:
        index = faiss.IndexFlatL2(128)
        index.add(X)
        built, found = time.perf_counter(), index.search(Q[:1000], 50)[1]
        took = built - start + 10 * (time.perf_counter() - built)
    done.set()
    return took, peak[0], found[:1000]


def disk(_):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        _write_noise(path, sized(10_000_000), 128)
        size = path.stat().st_size / 1e6
        ours = alone(_on_disk, path, "nnklearn")
        theirs = alone(_on_disk, path, "faiss")
    table(
        f"10,000 queries over 10,000,000 × 128 rows, a file of {size:,.0f} MB",
        "work",
        "time",
        "private memory",
    )
    for name, (took, peak, _) in (
        ("nnklearn: exact NNK", ours),
        ("faiss flat: search, from 1,000 queries", theirs),
    ):
        row(name, seconds(took), f"{peak:,.0f} MB, {peak / size:.0%} of the file")
    note(f"The same neighbours: {np.mean(np.sort(ours[2]) == np.sort(theirs[2])):.2%}")


def approximate(folder):
    X, y, Q, truth = inputs.shifted_fashion(folder)
    table(
        "NNKClassifier on 1,000,000 shifted Fashion-MNIST images, 10,000 queries",
        *("recall asked", "fit", "predict", "recall", "accuracy, %"),
    )
    fit, model = timed(lambda: nnklearn.NNKClassifier().fit(X, y), most=1)
    limits = true_limits(X, Q, 50, 300)
    for recall in 1.0, 0.99, 0.95, 0.8:
        predict, accuracy = timed(partial(model.set_params(recall=recall).score, Q, truth), most=1)
        found = share_found(X, Q, limits, model.explain(Q if recall < 1 else Q[:300]).indices)
        row(recall, seconds(fit), seconds(predict), f"{found:.3f}", f"{100 * accuracy:.2f}")


def workers(_):
    import dask.array as da
    from distributed import Client, LocalCluster

    Q = _noise_queries()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{i}.npy" for i in range(2)]
        for path, part in zip(
            paths, np.split(inputs.synthetic("gaussian", 2_000_000, 128, 0)[0], 2), strict=True
        ):
            np.save(path, part)
        X = np.vstack([np.load(path) for path in paths])
        single, expected = timed(lambda: nnklearn.nnk_neighbors(X, Q), budget=15, most=2)
        lazy = da.concatenate(
            [da.from_delayed(dask_load(path), (len(X) // 2, 128), np.float32) for path in paths]
        )
        with (
            LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster) as client,
        ):
            # The workers import their modules outside the timing.
            nnklearn.distributed.nnk_neighbors(da.from_array(X[:200], 100), Q[:9])
            before = _received(client)
            took, found = timed(lambda: nnklearn.distributed.nnk_neighbors(lazy, Q), most=1)
            moved = _received(client) - before
            took = min(took, timed(lambda: nnklearn.distributed.nnk_neighbors(lazy, Q), most=1)[0])
    table(
        "10,000 queries over 2,000,000 × 128 rows, build included",
        "one process, two threads",
        "two workers",
        "ratio",
        "between workers",
        "same bits",
    )
    row(
        seconds(single),
        seconds(took),
        f"{took / single:.2f}",
        f"{moved / 1e6:.0f} MB",
        np.array_equal(found.theta, expected.theta),
    )


def dask_load(path):
    import dask

    return dask.delayed(np.load)(path, mmap_mode="r")


def _received(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def huge(_):
    """More than 2³¹ values in one array."""
    X = np.random.default_rng(0).integers(256, size=(sized(2_200_000), 1024), dtype=np.uint8)
    asked = [at % len(X) for at in (0, 2**21 - 1, 2**21, -1)]
    table(f"{X.size:,} values", "metric", "finds the rows", "exact distances")
    for metric, norm in (("euclidean", 2), ("manhattan", 1)):
        distances, indices = nnklearn.Index(X, metric=metric).search(X[asked] ^ 1, 3)
        expected = np.linalg.norm(X[indices].astype(float) - (X[asked] ^ 1)[:, None], norm, axis=2)
        row(metric, indices[:, 0].tolist() == asked, np.array_equal(distances, expected))


if __name__ == "__main__":
    run_parts(__doc__, disk, approximate, workers, huge)
