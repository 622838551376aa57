"""The whole pipeline on Fashion-MNIST, beside the peers' search alone: time, accuracy, memory."""

import inputs
import numpy as np
from harness import Process, levels, peak_memory, run_parts, seconds, speed_up, timed
from results import note, row, table
from searchers import Race, fastest_peer


def _pipeline(folder):
    """Time and memory."""
    import nnklearn

    X, y, Q, _ = inputs.fashion(folder)

    def run():
        return timed(lambda: nnklearn.NNKClassifier().fit(X, y).predict(Q), most=1)[0]

    nnklearn.NNKClassifier().fit(X[:99], y[:99]).predict(Q[:9])
    memory, first = peak_memory(run)
    return min(first, run(), run()), memory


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
    gap = np.abs(theta - expected).max()
    title = f"10,000 problems of 50 candidates (θ agrees within {gap:.0e})"
    table(title, "solver", "time", "ratio")
    row("`solve_nnk`", seconds(ours), "")
    row("a loop of Cholesky and `scipy.optimize.nnls`", seconds(loop), speed_up(loop, ours))
    row("the same with the factors given", seconds(bare), speed_up(bare, ours))


def accuracy(folder):
    from nnklearn import KNeighborsClassifier, NNKClassifier

    sizes, data = (5, 20, 50, 100), inputs.fashion(folder)
    table("Fashion-MNIST's pixels: test accuracy, %", "method", *(f"k = {k}" for k in sizes))
    for name, model in (
        ("kNN", KNeighborsClassifier()),
        ("NNK", NNKClassifier()),
        ("kernel-weighted kNN, cosine", KNeighborsClassifier(weights="kernel", metric="cosine")),
        ("NNK, cosine", NNKClassifier(kernel="cosine")),
    ):
        scores = (model.set_params(n_neighbors=k).fit(*data[:2]).score(*data[2:]) for k in sizes)
        row(name, *(f"{100 * score:.2f}" for score in scores))


def speed(folder):
    X, _, Q, _ = inputs.fashion(folder)
    peers = ["intelex", "faiss flat", "faiss Panorama", "scikit-learn"]
    for level, held in levels().items():
        with Race(held=held) as race:
            results = race.run(X, Q, 50, peers=peers, in_full=peers[:2])
        with Process(held=held) as process:
            classify, memory = process(_pipeline, folder)
        best = results[fastest_peer(results)].seconds
        title = f"Fashion-MNIST, 60,000 × 784: build and 10,000 queries, k = 50, {level}"
        table(title, "work", "time", "over the fastest peer's search", "neighbours right")
        for tool, result in results.items():
            took = "≈ " * result.estimated + seconds(result.seconds)
            row(f"{tool}: search", took, f"{best / result.seconds:.1f}×", f"{result.agreement:.2%}")
        row("`NNKClassifier`: fit + predict", seconds(classify), speed_up(best, classify), "")
        note(f"Fit + predict takes {memory:.0f} MB beside the rows' {X.nbytes / 1e6:.0f} MB.")


if __name__ == "__main__":
    run_parts(__doc__, speed, solver, accuracy)
