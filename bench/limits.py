"""How far the work is from the machine's limits: a core's peak, memory, and more cores."""

import os
import time
from functools import partial
from unittest import mock

import auto_data
import inputs
import numpy as np
from harness import Process, levels, run_parts, seconds, timed
from inputs import sized
from results import row, table

# Multiply-adds of bytes in the time of one of float32, at each level's peak.
BYTES_PER_FLOAT = {"amx": 32, "avx512": 4, "avxvnni": 4, "avx2": 3}


def _stages(folder):
    """Each stage's time and its floor."""
    from nnklearn import Index, _core

    rows, k = inputs.wordnet(folder), 50
    X, Q = rows[: sized(107_000)].copy(), rows[-sized(10_000) :].copy()
    best = partial(timed, budget=3, most=3)
    square, target = np.ones((2048, 2048), np.float32), np.zeros_like(X)
    floats = len(square) ** 3 / best(lambda: square @ square)[0]
    copy = best(lambda: np.copyto(target, X))[0]
    read = best(lambda: X @ Q[0])[0]

    build, index = best(lambda: Index(X))
    whole, found = best(lambda: index.search(Q, k))
    screen = best(lambda: index.radius_search(Q, 0.0))[0]
    level = _core.simd_level(os.environ.get("NNKLEARN_SIMD", ""))
    core = _core.Index(_core.Space(X, "minkowski", 2, level), 1)
    rank = best(lambda: core.rank(Q, found.indices, found.distances, found.indices.copy(), 1))[0]
    code = core.scan_bytes() / len(X) - 16  # Four terms of the bound follow each code.
    rate = floats * BYTES_PER_FLOAT[level]
    floors = [
        copy + X.size * code / floats,
        len(Q) * (len(X) * code / rate + X.shape[1] * code / floats),
        read * len(Q) * k / len(X),
        0,
    ]
    return zip([build, screen, rank, whole - screen - rank], floors, strict=True)


def stages(folder):
    names = "build", "the first screen", "measuring the 50 rows", "what the first screen lets by"
    table(
        "WordNet, 107,000 × 384, 10,000 queries, k = 50, one thread: time (floor)", "level", *names
    )
    for level, held in levels(every=True).items():
        with Process(held=held, threads=1) as process:
            found = process(_stages, folder)
        row(level, *(seconds(took) + f" ({seconds(low)})" * (low > 0) for took, low in found))


def _job(name, folder):
    import nnklearn

    if name == "Auto's fit":
        X, y = auto_data.friedman(sized(20_000), 20, np.random.default_rng(0))
        return lambda: nnklearn.AutoNNKRegressor(random_state=0).fit(X, y)
    if name == "NNK's predict":
        X, y, Q, _ = inputs.fashion(folder)
        return partial(nnklearn.NNKClassifier().fit(X, y).predict, np.tile(Q, (2, 1)))
    if name == "build":
        return partial(nnklearn.Index, inputs.shifted_fashion(folder)[0])
    X = inputs.wordnet(folder)
    if name == "search":
        return partial(nnklearn.Index(X[:97_000]).search, X[-sized(20_000) :], 50)
    return partial(nnklearn.Index(X[:50_000]).search, None, 15)


def _times(name, folder):
    """The seconds on the clock and on the cores, of the quicker of two runs."""
    job, found = _job(name, folder), []
    for _ in range(2):
        clock, cores = time.perf_counter(), time.process_time()
        job()
        found.append((time.perf_counter() - clock, time.process_time() - cores))
    return min(found)


def threads(folder):
    """Where waiting threads sleep, the time for which a second core is idle is the serial part."""
    most = len(os.sched_getaffinity(0))
    counts = sorted({2**i for i in range(most.bit_length())} | {2, most})
    columns = (f"{count} threads" for count in counts[1:])
    table("Time, and the gain over one thread", "work", "1 thread", *columns, "serial share")
    for name in "build", "search", "graph", "NNK's predict", "Auto's fit":
        found = []
        for count in counts:
            with mock.patch.dict(
                os.environ, OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4"
            ):
                process = Process(threads=count)
            with process:
                found.append(process(_times, name, folder))
        (one, _), (clock, cores) = found[:2]
        cells = (f"{seconds(took)} ({one / took:.2f}×)" for took, _ in found[1:])
        row(name, seconds(one), *cells, f"{(2 * clock - cores) / cores:.1%}")


if __name__ == "__main__":
    run_parts(__doc__, stages, threads)
