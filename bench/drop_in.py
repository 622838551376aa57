"""KNeighborsClassifier beside scikit-learn's: fit + predict, and published accuracies."""

import importlib

import inputs
import numpy as np
from harness import THREADS, alone, describe_machine, row, seconds, table, timed
from scipy import sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler


def text_like(documents=22_000, words=100_000, length=120):
    """TF-IDF of Zipf-distributed words, a third of them shifted by the document's topic."""
    rng = np.random.default_rng(0)
    topics = rng.integers(20, size=documents)
    owners = np.repeat(np.arange(documents), length)
    used = rng.zipf(1.15, len(owners)) + 997 * topics[owners] * (rng.random(len(owners)) < 1 / 3)
    counts = sparse.csr_matrix((np.ones(len(owners)), (owners, used % words)), (documents, words))
    X = TfidfTransformer().fit_transform(counts)
    return X[2000:], topics[2000:], X[:2000], topics[:2000]


def load(name, folder):
    if name == "sparse text-like":
        return text_like()
    if name in ("iris", "digits"):
        X, y = (load_iris if name == "iris" else load_digits)(return_X_y=True)
        return X[::2], y[::2], X[1::2], y[1::2]
    X, y, Q, truth = inputs.fashion(folder)
    if name == "standardised":
        scaler = StandardScaler().fit(X)
        return scaler.transform(X), y, scaler.transform(Q), truth
    return X, y, Q, truth


def run(package, name, folder, count=None, **options):
    model = importlib.import_module(package).KNeighborsClassifier(**options)
    X, y, Q, truth = load(name, folder)
    took, found = timed(lambda: model.fit(X, y).predict(Q[:count]), most=50)
    return took, found, np.mean(found == truth[:count])


def main():
    folder = inputs.arguments(__doc__).parse_args().data
    print(describe_machine())
    table("fit + predict, k = 5", "data", "nnklearn", "scikit-learn", "ratio", "same predictions")
    for name in ("Fashion-MNIST", "iris", "digits", "sparse text-like"):
        ours, found, _ = alone(run, "nnklearn", name, folder)
        # n_jobs helps scikit-learn's sparse path and only slows its small cases.
        jobs = (None, THREADS) if name == "sparse text-like" else (None,)
        runs = [alone(run, "sklearn.neighbors", name, folder, n_jobs=n) for n in jobs]
        theirs, expected, _ = min(runs, key=lambda one: one[0])
        row(
            name,
            seconds(ours),
            seconds(theirs),
            f"{theirs / ours:.1f}×",
            f"{np.mean(found == expected):.2%}",
        )

    columns = ("p", "Xiao et al. (2017)", "nnklearn", "scikit-learn agrees on the first 500")
    table("Standardised Fashion-MNIST, k = 5, distance weights", *columns)
    for p, published in ((2, 0.852), (1, 0.854)):
        _, found, accuracy = alone(run, "nnklearn", "standardised", folder, weights="distance", p=p)
        _, expected, _ = alone(
            run, "sklearn.neighbors", "standardised", folder, 500, weights="distance", p=p
        )
        row(p, published, f"{accuracy:.4f}", f"{np.mean(found[:500] == expected):.1%}")


if __name__ == "__main__":
    main()
