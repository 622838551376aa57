"""The CUDA back end beside torch, with the data on the device. Needs a GPU and torch for CUDA.

The targets are for an H100: the search at least 3 times as fast as torch's tiled float32 product
with topk, and NNK's predict at most 1.5 times the search. The exit status is 1 if an answer is
wrong. `--stand-in` only tries this script out, on the host and with few rows.
"""

import re
import sys

import inputs
import numpy as np
import torch
from harness import seconds, timed
from results import note, row, table

import nnklearn
from nnklearn._data import remote

K = 50
CHECKED = 200  # Queries whose answers are compared with a float64 search.
TILES = [(256, 1 << 20), (1024, 1 << 20), (4096, 1 << 18), (16384, 1 << 16)]  # Queries, rows.


def torch_search(X, Q, queries_a_tile, rows_a_tile):
    """Row numbers on the host, as ours are."""
    squares, found = (X * X).sum(dim=1), []
    for some in Q.split(queries_a_tile):
        keys, numbers = [], []
        for first in range(0, len(X), rows_a_tile):
            rows = slice(first, first + rows_a_tile)
            product = torch.addmm(squares[rows], some, X[rows].T, alpha=-2)
            best = product.topk(min(K, product.shape[1]), largest=False, sorted=False)
            keys.append(best.values)
            numbers.append(best.indices + first)
        order = torch.cat(keys, 1).topk(K, largest=False).indices
        found.append(torch.cat(numbers, 1).gather(1, order))
    return torch.cat(found).cpu().numpy()


def best_torch(X, Q, *, tf32=False):
    """The time and answers of the fastest tiling that fits the memory."""
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    runs = []
    for tile in TILES:
        try:
            runs.append(timed(lambda tile=tile: torch_search(X, Q, *tile), budget=5))
        except torch.cuda.OutOfMemoryError:
            continue
        finally:
            torch.cuda.empty_cache()
    return min(runs, key=lambda run: run[0])


def float64_search(X, Q):
    """From differences, with ties to the lower row."""
    way = "donot_use_mm_for_euclid_dist"
    parts = [torch.cdist(Q.double(), rows.double(), compute_mode=way) for rows in X.split(1 << 14)]
    return torch.cat(parts, 1).argsort(dim=1, stable=True)[:, :K].cpu().numpy()


def kernel_times(work):
    """The seconds that each of our kernels runs in one call. Two streams overlap, so their sum can
    exceed the call's time."""
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        work()
    events = ((re.search(r"run<nnk::gpu::(\w+)", one.key), one) for one in profile.key_averages())
    return {found[1]: one.device_time_total * 1e-6 for found, one in events if found}


def compare(name, X, y, Q):
    """Prints the table, and returns whether our answers are right."""
    table(f"{name}: {len(X):,} × {X.shape[1]}, {len(Q):,} queries, k = {K}",
          "work", "time", "over our search", "target", "answers")  # fmt: skip
    truth = float64_search(X, Q[:CHECKED])
    build, index = timed(lambda: nnklearn.Index(X, device="cuda"), budget=5)
    search, found = timed(lambda: index.search(Q, K), budget=5)

    def report(work, took, answers="", target=""):
        row(work, seconds(took), f"{took / search:.2f}×", target, answers)

    def right(indices):
        return f"{np.mean(indices[:CHECKED] == truth):.2%} as in float64"

    def verdict(target, met):
        return f"{target}: {'met' if met else 'MISSED'}"

    rows, some = X.cpu().numpy(), Q[:CHECKED].cpu().numpy()
    on_cpu = nnklearn.Index(rows)
    same = np.array_equal(on_cpu.search(some, K), [part[:CHECKED] for part in found])
    report("our build", build)
    report("our search", search, f"{right(found.indices)}; the CPU's bits: {same}")
    on_host = Q.cpu().numpy()
    report("the same, queries on the host", timed(lambda: index.search(on_host, K), budget=5)[0])

    model = nnklearn.NNKClassifier(K, device="cuda").fit(X, y)
    took, _ = timed(lambda: model.predict(Q), budget=5)
    ours, theirs = (
        nnklearn.nnk_neighbors(one, some, n_neighbors=K).residual for one in (index, on_cpu)
    )
    gap = np.abs(ours - theirs).max()
    answers = f"residuals within {gap:.0e} of the CPU's"
    report("our NNK predict", took, answers, verdict("≤ 1.5×", took <= 1.5 * search))

    took, indices = best_torch(X, Q)
    report("torch, float32", took, right(indices), verdict("≥ 3×", took >= 3 * search))
    took, indices = best_torch(X, Q, tf32=True)
    report("torch, TF32", took, right(indices))
    if X.is_cuda:
        times = kernel_times(lambda: model.predict(Q)).items()
        listed = ", ".join(f"`{kernel}` {seconds(took)}" for kernel, took in times)
        note(f"The kernels of that `predict`: {listed}.")
    return same and gap < 1e-9


def wordnet(folder):
    """Rows, made-up labels and queries. No constant of the kernels was chosen on these."""
    Q, X = np.split(inputs.wordnet(folder), [10_000])
    return X, np.arange(len(X)) % 10, Q


def main():
    parser = inputs.arguments(__doc__)
    parser.add_argument("--stand-in", action="store_true")
    options = parser.parse_args()
    device, (n_rows, width, n_queries) = "cuda", (1_000_000, 768, 10_000)
    if options.stand_in:
        remote.CUDA_MODULE = "nnklearn._cuda_on_host"
        device, (n_rows, width, n_queries) = "cpu", (600, 16, 20)
    nnklearn.show_config()

    torch.manual_seed(0)
    X, Q = (torch.randn(count, width, device=device) for count in (n_rows, n_queries))
    right = compare("Gaussian", X, np.arange(n_rows) % 10, Q)
    for name, load in ("Fashion-MNIST", inputs.fashion), ("WordNet", wordnet):
        try:
            X, y, Q, *_ = load(options.data)
        except FileNotFoundError as error:
            print(f"\n{name} is left out: {error}")
        else:
            X, Q = (torch.tensor(part, device=device) for part in (X[:n_rows], Q[:n_queries]))
            right &= compare(name, X, y[:n_rows], Q)
    sys.exit(not right)


if __name__ == "__main__":
    main()
