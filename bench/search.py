"""Exact search against every peer: real data, a sweep of shapes, and data that defeats a screen."""

import itertools
from contextlib import ExitStack

import inputs
from harness import alone, levels, peak_memory, run_parts, seconds, speed_up, timed
from inputs import few, sized
from results import headline, note, plot, row, table
from searchers import Race, fastest_peer

FLAT = ["intelex", "faiss flat", "scikit-learn"]
HARD = ("one huge column", "tight far-apart clusters", "sorted rows", "90% duplicates")


def _cells(results):
    """Our time, the fastest exact peer's, and their ratio."""
    peer = fastest_peer(results)
    ours, theirs = results["nnklearn"], results[peer]
    wrong = [
        f"{tool} {seconds(result.seconds)}, {result.agreement:.1%} right"
        for tool, result in results.items()
        if result.agreement < 0.999 and result.seconds < theirs.seconds
    ]
    aside = f" (faster but inexact: {'; '.join(wrong)})" if wrong else ""
    other = f"{'≈ ' * theirs.estimated}{seconds(theirs.seconds)}, {peer}{aside}"
    return seconds(ours.seconds), other, speed_up(theirs.seconds, ours.seconds)


def races(title, cases, chosen=None):
    """A row for each (name, arguments of Race.run, its options). Returns the cells by level."""
    chosen = chosen or dict(list(levels().items())[:1])
    columns = [f"{level}: nnklearn | fastest exact peer | ratio" for level in chosen]
    table(title, "work", *" | ".join(columns).split(" | "))
    with ExitStack() as stack:
        tracks = [stack.enter_context(Race(held=held)) for held in chosen.values()]
        found = []
        for name, arguments, options in few(cases):
            found.append([_cells(race.run(*arguments, **options)) for race in tracks])
            row(name, *itertools.chain(*found[-1]))
        for level, race in zip(chosen, tracks, strict=True):
            note(f"BLAS kernels, {level}: {race.blas()}.")
    return dict(zip(chosen, zip(*found, strict=True), strict=True))


def wordnet(folder):
    X, options = inputs.wordnet(folder), {"peers": FLAT, "in_full": FLAT[:2]}
    cases = [("107,000 × 384", (X[: sized(107_000)], X[-sized(10_000) :], 50), options)]
    found = races("WordNet's embeddings: build and 10,000 queries, k = 50", cases, levels(True))
    level, ((ours, theirs, ratio),) = next(iter(found.items()))
    work = f"exact search, 107,000 text embeddings, {level}"
    headline(3, work, *theirs.split(", ", 1)[::-1], f"{ours}, {ratio}")


def real(folder):
    X, _, Q, _ = inputs.fashion(folder)
    # In 784 columns the trees lose by an order of magnitude, and are left out.
    flat = {"peers": ["intelex", "faiss flat", "faiss Panorama"]}
    single = {"peers": ["faiss Panorama", *FLAT], "mode": "single"}
    cases = [
        ("Fashion-MNIST, cosine", (X, Q, 50, "cosine"), flat),
        (
            "the same, Manhattan, 1,000 queries, k = 5",
            (X, Q[:1000], 5, "manhattan"),
            {"peers": FLAT},
        ),
        ("the same, Euclidean, 200 calls of one query, build left out", (X, Q[:200], 50), single),
    ]
    for network in ("dinov2", "resnet50"):
        X, _ = inputs.features(folder / f"cifar10_{network}.npz")
        name = f"CIFAR-10 by {network}, {len(X):,} × {X.shape[1]:,}, among themselves"
        cases.append((name, (X, None, 50), {"peers": FLAT, "mode": "self"}))
    races("Build and 10,000 queries, k = 50, unless the row says otherwise", cases)


def large(_):
    trees = ["pykdtree", "cKDTree", "intelex k-d tree", "scikit-learn k-d tree"]
    cases = (
        (
            f"{kind}, {n:,} × {d}, {m:,} queries, k = {k}",
            (*inputs.synthetic(kind, n, d, m), k),
            {"peers": peers},
        )
        for kind, n, d, m, k, peers in (
            ("Gaussian", 200_000, 128, 10_000, 50, FLAT),
            ("Gaussian", 100_000, 768, 5000, 50, FLAT),
            ("uniform", 1_000_000, 3, 200_000, 10, trees),
        )
    )
    races("Noise, where no projection helps: build and queries", cases)


def hard(_):
    cases = (
        (f"{kind}, {d} columns", (*inputs.synthetic(kind, 50_000, d, 2000), 50), {})
        for kind, d in itertools.product(HARD, (16, 256))
    )
    races("50,000 rows that defeat a screen: build and 2,000 queries, k = 50", cases)


def sweep(_):
    shapes = itertools.product((300, 3000, 100_000), (2, 8, 32, 128, 1024), (1, 50, 500))
    shapes = [(n, d, min(k, n * 2 // 3)) for n, d, k in shapes]
    cases = (
        (f"{n:,} × {d}, k = {k}", (*inputs.synthetic("Gaussian", n, d, 1000), k), {})
        for n, d, k in shapes
    )
    for level, cells in races("Gaussian rows: build and 1,000 queries", cases, levels()).items():
        lost = sum(ratio.startswith("**") for *_, ratio in cells)
        note(f"Cells lost, {level}: {lost} of {len(cells)}.")


def rows(folder):
    X, lines = inputs.word_vectors(folder), {}
    with Race() as race:
        for count in few([sized(3000), 10_000, 30_000, 100_000, 490_000]):
            found = race.run(X[:count], X[-sized(3000) :], 10, peers=FLAT, in_full=FLAT)
            for tool, result in found.items():
                lines.setdefault(tool, []).append((count, result.seconds))
    title = "Exact search of word vectors: build and 3,000 queries, k = 10"
    plot(title, "rows of 300 columns", "seconds", lines, log_x=True)


def _cost(n_rows, n_queries):
    from nnklearn import Index

    X, Q = inputs.synthetic("gaussian", n_rows, 128, n_queries)
    memory, _ = peak_memory(lambda: Index(X).search(Q, 50))
    return timed(lambda: Index(X).search(Q, 50), budget=2)[0], memory


def growth(_):
    table("Gaussian rows of 128 columns", "rows", "queries", "time", "memory", "time ×", "memory ×")
    sizes = (100_000, 5000), (1_000_000, 5000), (100_000, 50_000)
    costs = [alone(_cost, *size) for size in sizes]
    for size, (time, memory) in zip(sizes, costs, strict=True):
        ratios = f"{time / costs[0][0]:.1f}", f"{memory / costs[0][1]:.1f}"
        row(*(f"{one:,}" for one in size), seconds(time), f"{memory:.0f} MB", *ratios)


if __name__ == "__main__":
    run_parts(__doc__, wordnet, real, large, hard, sweep, rows, growth)
