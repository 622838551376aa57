"""The benchmarks' data. bench/README.md says where each file comes from."""

import argparse
import gzip
import itertools
import os
from pathlib import Path

import numpy as np

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
TOY = "NNKLEARN_BENCH_TOY" in os.environ  # bench/toy.py sets these two variables.
CACHE = Path(os.environ.get("NNKLEARN_BENCH_CACHE", Path(__file__).resolve().parents[1] / "build"))


def sized(count):
    """The count itself. In a toy run, a few hundred for thousands, and 3,000 for a million."""
    return min(count, max(100, int(round(3 * count**0.5, -2)))) if TOY else count


def few(cases, count=1):
    """All of them. In a toy run, the first `count`."""
    return list(cases)[: count if TOY else None]


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of data files")
    return parser


def fashion(folder, dtype=np.float32):
    """Fashion-MNIST as (X, y, Q, labels of Q), from the data folder or Debian's package."""
    place = folder if (folder / "train-images-idx3-ubyte.gz").exists() else DEBIAN_FASHION

    def read(name, offset):
        return np.frombuffer(gzip.decompress((place / name).read_bytes()), np.uint8, offset=offset)

    return tuple(
        array
        for part in ("train", "t10k")
        for array in (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype(dtype),
            read(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int64),
        )
    )


def mnist(folder):
    """MNIST as (images, y, test images, their labels)."""
    file = np.load(folder / "mnist.npz")
    return tuple(file[name] for name in ("x_train", "y_train", "x_test", "y_test"))


def features(path):
    file = np.load(path)
    return file["X"].astype(np.float32), file["y"]


def wordnet_by_topic(folder):
    """All 117,659 embeddings of WordNet's definitions and their topics, sorted by topic."""
    parts = (features(folder / f"wordnet_minilm_{part}.npz") for part in (1, 2))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def wordnet(folder):
    """The same embeddings, shuffled."""
    X = wordnet_by_topic(folder)[0]
    return X[np.random.default_rng(0).permutation(len(X))]


def word_vectors(folder, whitened=False):
    """spaCy's 500,000 German word vectors, shuffled and at unit length.

    128 principal components hold 80% of their variance, and in other sets of vectors only 60%. So
    `whitened` shrinks the leading ones until they hold that here too.
    """
    X = np.load(folder / "word_vectors.npy")
    X = X[np.random.default_rng(0).permutation(len(X))]
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    if whitened:
        X -= X.mean(axis=0)
        variances, basis = np.linalg.eigh(np.cov(X[:50_000].T))
        powers = variances ** np.linspace(0, 1, 101)[:, None]
        wanted = powers[np.abs(powers[:, -128:].sum(axis=1) / powers.sum(axis=1) - 0.6).argmin()]
        X = X @ (basis * np.sqrt(wanted / variances) @ basis.T).astype(np.float32)
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X


def million(folder):
    """A million sentences' embeddings, and by kind 5,000 queries: like the rows, or short terms."""
    X, *queries = (
        np.load(folder / f"{name}.npy").astype(np.float32) for name in ("million", "like", "short")
    )
    return X, dict(zip(("like", "short"), queries, strict=True))


def shifted_fashion(folder, components=None):
    """A million images, as (X, y, Q, labels of Q): the training set, moved by up to two pixels.

    They are bytes, or float32 values of that many of the training set's principal components.
    """
    X, y, Q, truth = fashion(folder, np.uint8)
    mean = X.mean(axis=0, dtype=np.float32)
    if components:
        centred = X[::6] - mean
        basis = np.linalg.eigh(centred.T @ centred)[1][:, -components:].copy()

    def convert(images):
        return (images - mean) @ basis if components else images

    moves = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda move: np.hypot(*move))
    rows = np.vstack(
        [convert(np.roll(X.reshape(-1, 28, 28), m, (1, 2)).reshape(-1, 784)) for m in moves[:17]]
    )
    count = sized(1_000_000)
    return rows[:count], np.tile(y, 17)[:count], convert(Q), truth


def synthetic(kind, n_rows, width, n_queries):
    """Rows and queries from one distribution."""
    rng = np.random.default_rng(0)
    n_rows, count = sized(n_rows), sized(n_rows) + sized(n_queries)
    if kind == "uniform":
        rows = rng.random((count, width), np.float32)
    else:
        rows = rng.standard_normal((count, width), np.float32)
    if kind == "one huge column":
        rows[:, width // 2] *= 1e4
    elif kind == "tight far-apart clusters":
        rows += 1000 * rng.standard_normal((20, width), np.float32)[rng.integers(20, size=count)]
    elif kind == "sorted rows":
        rows[:, 0] *= 4
        rows[:n_rows] = rows[np.argsort(rows[:n_rows, 0])]
    elif kind == "90% duplicates":
        rows[rng.random(count) < 0.9] = rows[0]
    return rows[:n_rows], rows[n_rows:]
