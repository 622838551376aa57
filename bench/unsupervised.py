"""Data set distance, the two-sample test, outliers, spectral clustering and prototypes."""

import warnings

import inputs
import numpy as np
from harness import row, run_parts, seconds, table, timed
from searchers import Race, fastest_peer
from sklearn import cluster, datasets, neighbors
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances

import nnklearn


def distance(folder):
    X, _, Q, _ = inputs.fashion(folder)
    with Race() as race:
        results = race.run(X, Q, 50, "cosine", peers=["intelex", "faiss flat", "scikit-learn"])
    peer = fastest_peer(results)
    (took, found) = timed(lambda: nnklearn.dataset_distance(Q, X), budget=4)
    table(
        "Fashion-MNIST's test set from its training set",
        "value",
        "time",
        f"{peer}'s search",
        "ratio",
    )
    row(
        f"{found.value:.4f}",
        seconds(took),
        seconds(results[peer].seconds),
        f"{results[peer].seconds / took:.1f}×",
    )


def mmd_pvalue(a, b, rng):
    """A permutation test with a Gaussian kernel at the median distance."""
    squares = euclidean_distances(np.vstack([a, b]), squared=True)
    signs = np.repeat([1 / len(a), -1 / len(b)], [len(a), len(b)])
    signs = np.vstack([signs, rng.permuted(np.tile(signs, (199, 1)), axis=1)])
    statistics = np.sum(signs @ np.exp(-squares / np.median(squares[::9])) * signs, axis=1)
    return np.mean(statistics >= statistics[0])


def two_sample(folder):
    X, y, _, _ = inputs.fashion(folder)
    digits = inputs.mnist(folder)[2].reshape(-1, 784)
    rng, size = np.random.default_rng(0), 500

    def noisy(images, level):
        return np.clip(images + rng.normal(0, level, images.shape), 0, 255)

    shifts = {
        "none (1,000 splits)": lambda rows: X[rows[:size]],
        "noise of 10 grey levels": lambda rows: noisy(X[rows[:size]], 10),
        "noise of 20 grey levels": lambda rows: noisy(X[rows[:size]], 20),
        "a missing class": lambda rows: X[rows[y[rows] != rng.integers(10)][:size]],
        "5% MNIST rows": lambda rows: np.vstack([X[rows[: size - 25]], rng.choice(digits, 25)]),
    }
    table(f"Rejections at the 5% level, {size} Fashion-MNIST rows a side", "shift", "NNK", "MMD")
    for name, shift in shifts.items():
        pvalues = []
        for seed in range(1000 if name.startswith("none") else 100):
            rows = rng.choice(len(X), 3 * size, replace=False)
            a, b = shift(rows[size:]), X[rows[:size]]
            pvalues.append(
                (
                    nnklearn.two_sample_test(a, b, n_permutations=199, random_state=seed).pvalue,
                    mmd_pvalue(a, b, rng),
                )
            )
        row(name, *(f"{share:.1%}" for share in np.mean(np.array(pvalues) <= 0.05, axis=0)))


def labelled_sets(folder):
    """(name, X, y, Q, labels of Q)."""
    yield "Fashion-MNIST", *inputs.fashion(folder)
    X, y, Q, truth = inputs.mnist(folder)
    yield (
        "MNIST",
        X.reshape(-1, 784).astype(np.float32),
        y,
        Q.reshape(-1, 784).astype(np.float32),
        truth,
    )
    X, y = inputs.features(folder / "cifar10_resnet50.npz")
    known, asked = np.split(np.random.default_rng(0).permutation(len(y)), [5000])
    yield "CIFAR-10, ResNet-50", X[known], y[known], X[asked], y[asked]


def outliers(folder):
    columns = ("NNK", "NNK, cosine", "LocalOutlierFactor", "distance to the 5th row")
    table("AUROC for a class held out of 5,000 rows, mean over the ten", "data", *columns)
    for name, X, y, Q, truth in labelled_sets(folder):
        Q, truth, scores = Q[:2000], truth[:2000], []
        for label in range(10):
            rows = X[:5000][y[:5000] != label]
            detectors = (
                nnklearn.NNKOutlierDetector(),
                nnklearn.NNKOutlierDetector(kernel="cosine"),
                neighbors.LocalOutlierFactor(novelty=True),
            )
            found = [-detector.fit(rows).score_samples(Q) for detector in detectors]
            found.append(nnklearn.Index(rows).search(Q, 5).distances[:, -1])
            scores.append([roc_auc_score(truth == label, one) for one in found])
        row(name, *(f"{score:.3f}" for score in np.mean(scores, axis=0)))


def spectral(folder):
    warnings.filterwarnings("ignore", "Graph is not fully connected")
    _, _, images, labels = inputs.mnist(folder)
    X, y = inputs.features(folder / "cifar10_resnet50.npz")
    sets = {
        "digits": datasets.load_digits(return_X_y=True),
        "MNIST, 3,000 rows": (images[:3000].reshape(-1, 784), labels[:3000]),
        "CIFAR-10, ResNet-50, 3,000 rows": (X[::2], y[::2]),
        "two moons": datasets.make_moons(1000, noise=0.08, random_state=0),
    }
    sizes = (5, 10, 30, 100, 300)
    table(
        "Spectral clustering: adjusted Rand index, NNK graph / kNN graph",
        "data",
        *(f"k = {k}" for k in sizes),
    )
    for name, (X, y) in sets.items():
        model = cluster.SpectralClustering(len(set(y)), affinity="precomputed", random_state=0)
        cells = []
        for k in sizes:
            plain = nnklearn.NearestNeighbors(n_neighbors=k).fit(X).kneighbors_graph()
            graphs = nnklearn.nnk_graph(X, n_neighbors=k), (plain + plain.T) / 2
            cells.append(
                " / ".join(
                    f"{adjusted_rand_score(y, model.fit_predict(graph)):.2f}" for graph in graphs
                )
            )
        row(name, *cells)


def prototypes(folder):
    def atoms_of(model, **options):
        return lambda rows, n: model(n, random_state=0, **options).fit(rows).cluster_centers_

    rng = np.random.default_rng(0)
    ways = {
        "NNKMeans": atoms_of(nnklearn.NNKMeans),
        "NNKMeans, locality = 0.3": atoms_of(nnklearn.NNKMeans, locality=0.3),
        "k-means": atoms_of(cluster.KMeans),
        "a random sample": lambda rows, n: rng.choice(rows, n, replace=False),
    }
    table(
        "1% as many prototypes as rows, learnt by class: accuracy with NNK / with 1-NN, %",
        "data",
        *ways,
    )
    for name, X, y, Q, truth in labelled_sets(folder):
        each, cells = len(X) // 1000, []
        for way in ways.values():
            atoms = np.vstack([way(X[y == c], each) for c in range(10)])
            labels = np.repeat(range(10), each)
            models = nnklearn.NNKClassifier(), nnklearn.KNeighborsClassifier(1)
            cells.append(
                " / ".join(f"{100 * m.fit(atoms, labels).score(Q, truth):.1f}" for m in models)
            )
        row(name, *cells)


if __name__ == "__main__":
    run_parts(__doc__, distance, two_sample, outliers, spectral, prototypes)
