"""Spectral clustering and prototypes."""

import warnings

import inputs
import numpy as np
from harness import run_parts
from inputs import few, sized
from results import row, table
from sklearn import cluster, datasets
from sklearn.metrics import adjusted_rand_score

import nnklearn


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
    known, asked = np.split(np.random.default_rng(0).permutation(len(y)), [sized(5000)])
    yield "CIFAR-10, ResNet-50", X[known], y[known], X[asked], y[asked]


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
    for name, (X, y) in few(sets.items()):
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
    for name, X, y, Q, truth in few(labelled_sets(folder)):
        each, cells = max(2, len(X) // 1000), []
        for way in ways.values():
            atoms = np.vstack([way(X[y == c], each) for c in range(10)])
            labels = np.repeat(range(10), each)
            models = nnklearn.NNKClassifier(), nnklearn.KNeighborsClassifier(1)
            cells.append(
                " / ".join(f"{100 * m.fit(atoms, labels).score(Q, truth):.1f}" for m in models)
            )
        row(name, *cells)


if __name__ == "__main__":
    run_parts(__doc__, spectral, prototypes)
