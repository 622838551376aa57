"""The whole pipeline on Fashion-MNIST, beside the peers' search alone: time, accuracy, memory."""

import inputs
import numpy as np
from harness import Process, alone, describe_machine, peak_memory, row, seconds, table, timed
from searchers import Race, fastest_peer

# From a plain NumPy and SciPy computation.
EXPECTED = {
    "kNN, k = 5": [85.54],
    "NNK, defaults": [89.19],
    "NNK, cosine, k = 5 / 20 / 50 / 100": [87.75, 88.95, 89.33, 89.84],
    "kernel-weighted kNN, cosine, the same k": [85.93, 84.34, 82.20, 80.19],
    "MNIST: kNN, k = 5": [96.88],
    "MNIST: NNK, defaults": [98.19],
}


def pipeline(folder):
    import nnklearn

    X, y, Q, _ = inputs.fashion(folder)
    nnklearn.NNKClassifier().fit(X[:99], y[:99]).predict(Q[:9])
    memory, _ = peak_memory(lambda: nnklearn.NNKClassifier().fit(X, y).predict(Q))
    classify, _ = timed(lambda: nnklearn.NNKClassifier().fit(X, y).predict(Q), budget=4)
    return classify, memory, X.nbytes / 1e6


def solver(folder):
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

    import nnklearn

    X, _, Q, _ = inputs.fashion(folder)
    distances, indices = nnklearn.Index(X).search(Q, 50)
    similarity = np.exp(-((distances / distances[:, -1:]) ** 2) / 2)
    gram = np.empty((len(Q), 50, 50))
    for i, rows in enumerate(indices):
        offsets = (X[rows] - Q[i]).astype(float) / distances[i, -1]
        dots = offsets @ offsets.T
        gram[i] = np.exp(dots - (np.diag(dots) + np.diag(dots)[:, None]) / 2)

    def factor(G, g):
        lower = np.linalg.cholesky(G + 1e-13 * np.eye(50))
        return lower.T, solve_triangular(lower, g, lower=True, check_finite=False)

    ours, theta = timed(lambda: nnklearn.solve_nnk(gram, similarity), most=20)
    loop, expected = timed(
        lambda: [nnls(*factor(*one))[0] for one in zip(gram, similarity, strict=True)], 2
    )
    factored = [factor(*one) for one in zip(gram, similarity, strict=True)]
    bare, _ = timed(lambda: [nnls(*one) for one in factored], 2)
    return ours, loop, bare, np.abs(theta - expected).max()


def accuracies(folder):
    from nnklearn import KNeighborsClassifier, NNKClassifier

    def score(models, X, y, Q, truth):
        X, Q = X.reshape(len(X), -1), Q.reshape(len(Q), -1)
        return [100 * model.fit(X, y).score(Q, truth) for model in models]

    sizes, fashion, mnist = (5, 20, 50, 100), inputs.fashion(folder), inputs.mnist(folder)
    return [
        score([KNeighborsClassifier()], *fashion),
        score([NNKClassifier()], *fashion),
        score([NNKClassifier(k, kernel="cosine") for k in sizes], *fashion),
        score(
            [KNeighborsClassifier(k, weights="kernel", metric="cosine") for k in sizes], *fashion
        ),
        score([KNeighborsClassifier()], *mnist),
        score([NNKClassifier()], *mnist),
    ]


def speed(folder, avx2):
    X, _, Q, _ = inputs.fashion(folder)
    peers = ["intelex", "faiss flat", "faiss Panorama", "scikit-learn"]
    with Race(avx2=avx2) as race:
        results = race.run(X, Q, 50, peers=peers, in_full=peers[:2])
        print(f"BLAS kernels: {race.blas()}")
    with Process(avx2=avx2) as process:
        classify, memory, database = process(pipeline, folder)
    best = results[fastest_peer(results)].seconds

    table(
        "Build and query, k = 50",
        "work",
        "time",
        "over the fastest peer's search",
        "neighbours right",
    )
    for tool, result in results.items():
        row(
            f"{tool}: search",
            "≈ " * result.estimated + seconds(result.seconds),
            f"{best / result.seconds:.1f}×",
            f"{result.agreement:.2%}",
        )
    row("NNKClassifier: fit + predict", seconds(classify), f"{best / classify:.1f}×", "")
    print(
        f"\nPeak memory of fit + predict: {memory:.0f} MB beyond a database of {database:.0f} MB."
    )


def main():
    parser = inputs.arguments(__doc__)
    parser.add_argument("--avx2", action="store_true", help="hold every tool to AVX2")
    parser.add_argument("--speed-only", action="store_true", help="skip the solver and accuracy")
    options = parser.parse_args()
    folder = options.data
    print(describe_machine() + (", every tool held to AVX2" if options.avx2 else ""))
    speed(folder, options.avx2)
    if options.speed_only:
        return

    ours, loop, bare, gap = alone(solver, folder)
    table(
        f"10,000 problems of 50 candidates (θ agrees within {gap:.0e})", "solver", "time", "ratio"
    )
    row("solve_nnk", seconds(ours), "")
    row("a loop of Cholesky and scipy.optimize.nnls", seconds(loop), f"{loop / ours:.1f}×")
    row("the same with the factors given", seconds(bare), f"{bare / ours:.1f}×")

    table("Test accuracy, %", "method", "nnklearn", "plain NumPy")
    for (name, expected), found in zip(EXPECTED.items(), alone(accuracies, folder), strict=True):
        row(name, *(" / ".join(f"{value:.2f}" for value in values) for values in (found, expected)))


if __name__ == "__main__":
    main()
