"""Exact search against every peer: real data, a sweep of shapes, and data that defeats a screen."""

import itertools

import inputs
from harness import Process, describe_machine, peak_memory, row, seconds, table, timed
from searchers import Race, fastest_peer

COLUMNS = ("work", "nnklearn", "fastest exact peer", "its time", "ratio")
HARD = ("one huge column", "tight far-apart clusters", "sorted rows", "90% duplicates")


def report(name, results):
    peer = fastest_peer(results)
    ours, theirs = results["nnklearn"], results[peer]
    wrong = [
        f"{tool} {seconds(result.seconds)}, {result.agreement:.1%} right"
        for tool, result in results.items()
        if result.agreement < 0.999 and result.seconds < theirs.seconds
    ]
    ratio = theirs.seconds / ours.seconds
    mark = "≈ " if theirs.estimated else ""
    note = f" (faster but inexact: {'; '.join(wrong)})" if wrong else ""
    shown = f"{ratio:.1f}×" if ratio >= 1 else f"**{ratio:.2f}×**"
    row(name, seconds(ours.seconds), peer + note, mark + seconds(theirs.seconds), shown)
    return ratio


def wordnet(race, folder):
    X, peers = inputs.wordnet(folder), ["intelex", "faiss flat", "scikit-learn"]
    results = race.run(X[:107_000], X[-10_000:], 50, peers=peers, in_full=peers[:2])
    yield "WordNet, 107,000 × 384", results


def real(race, folder):
    X, _, Q, _ = inputs.fashion(folder)
    # In 784 columns the trees lose by an order of magnitude, except where no peer has a BLAS path.
    flat = ["intelex", "faiss flat", "faiss Panorama"]
    every = ["faiss flat", "cKDTree", "intelex", "scikit-learn"]
    yield "Fashion-MNIST, Euclidean", race.run(X, Q, 50, peers=[*flat, "scikit-learn"])
    yield "Fashion-MNIST, cosine", race.run(X, Q, 50, "cosine", peers=flat)
    yield "Fashion-MNIST, self-search", race.run(X, None, 50, mode="self", peers=flat)
    yield (
        "Fashion-MNIST, 200 calls of one query",
        race.run(X, Q[:200], 50, mode="single", peers=[*flat[::-1], "scikit-learn"]),
    )
    yield (
        "Fashion-MNIST, 1,000 queries, Manhattan, k = 5",
        race.run(X, Q[:1000], 5, "manhattan", peers=every),
    )
    yield "Fashion-MNIST, L3, k = 5", race.run(X, Q, 5, "L3", peers=every)
    for network in ("dinov2", "resnet50"):
        X, _ = inputs.features(folder / f"cifar10_{network}.npz")
        yield (
            f"CIFAR-10 {network}, self-search",
            race.run(X, None, 50, mode="self", peers=[*flat, "scikit-learn"]),
        )


def large(race, _):
    for n, d in ((200_000, 128), (100_000, 768)):
        X, Q = inputs.synthetic("gaussian", n, d, 10_000)
        yield (
            f"Gaussian {n:,} × {d}",
            race.run(X, Q, 50, peers=["intelex", "faiss flat", "faiss Panorama", "scikit-learn"]),
        )
    X, Q = inputs.synthetic("uniform", 1_000_000, 3, 200_000)
    trees = ["pykdtree", "cKDTree", "intelex k-d tree", "scikit-learn k-d tree"]
    yield "uniform 1,000,000 × 3, 200,000 queries, k = 10", race.run(X, Q, 10, peers=trees)


def hard(race, _):
    for kind, d in itertools.product(HARD, (16, 256)):
        yield f"{kind}, 50,000 × {d}", race.run(*inputs.synthetic(kind, 50_000, d, 2000), 50)


def sweep(race, _):
    shapes = itertools.product((300, 3000, 100_000), (2, 8, 32, 128, 1024), (1, 50, 500))
    for n, d, k in shapes:
        k = min(k, n * 2 // 3)
        yield f"{n:,} × {d}, k = {k}", race.run(*inputs.synthetic("gaussian", n, d, 1000), k)


def _cost(folder, shape, n_jobs):
    from nnklearn import Index

    X, Q = inputs.synthetic("gaussian", *shape) if shape else inputs.fashion(folder)[::2]
    memory, _ = peak_memory(lambda: Index(X, n_jobs=n_jobs).search(Q, 50))
    return timed(lambda: Index(X, n_jobs=n_jobs).search(Q, 50), budget=4)[0], memory


def scaling(folder):
    def cost(shape, n_jobs=None):
        with Process() as process:
            return process(_cost, folder, shape, n_jobs)

    table("Threads", "work", "one", "two", "gain")
    for name, shape in (
        ("Fashion-MNIST", None),
        ("Gaussian 200,000 × 128", (200_000, 128, 10_000)),
    ):
        # Taking turns spreads a shared machine's slow spells over both.
        turns = [(cost(shape, 1)[0], cost(shape, 2)[0]) for _ in range(3)]
        one, two = map(min, zip(*turns, strict=True))
        row(name, seconds(one), seconds(two), f"{one / two:.2f}×")
    table(
        "Growth (Gaussian, 128 columns)", "rows", "queries", "time", "memory", "time ×", "memory ×"
    )
    base = cost((100_000, 128, 5000))
    for n, m in ((100_000, 5000), (1_000_000, 5000), (100_000, 50_000)):
        time, memory = base if n * m == 5e8 else cost((n, 128, m))
        row(
            f"{n:,}",
            f"{m:,}",
            seconds(time),
            f"{memory:.0f} MB",
            f"{time / base[0]:.1f}",
            f"{memory / base[1]:.1f}",
        )


def chart(ratios, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 0.3 * len(ratios) + 0.9), layout="constrained")
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log",
        xlim=(0.8, 2.5 * max(ratios.values())),
        xlabel="speed over the fastest exact peer",
    )
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main():
    races = {part.__name__: part for part in (wordnet, real, large, hard, sweep)}
    parser = inputs.arguments(__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(races)}, scaling; default all")
    parser.add_argument("--chart", help="draw every race but the sweep to this file")
    parser.add_argument("--avx2", action="store_true", help="hold every tool to AVX2")
    options = parser.parse_args()
    print(describe_machine() + (", every tool held to AVX2" if options.avx2 else ""))
    ratios = {}
    for part in options.parts or [*races, "scaling"]:
        if part == "scaling":
            scaling(options.data)
            continue
        table(part, *COLUMNS)
        with Race(avx2=options.avx2) as race:
            found = {
                name: report(name, results) for name, results in races[part](race, options.data)
            }
            print(f"\nBLAS kernels: {race.blas()}")
        if part != "sweep":
            ratios |= found
    if options.chart:
        chart(ratios, options.chart)


if __name__ == "__main__":
    main()
