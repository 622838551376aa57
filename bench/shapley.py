"""`audit.shapley_values` beside pyDVL, and beside the same recursion in vectorised NumPy.

cleanlab is not compared. It approximates the values from each row's k neighbours alone, takes no
validation rows, and holds a matrix of all the rows by all the rows.
"""

import importlib.metadata

import inputs
import joblib
import numpy as np
from harness import THREADS, alone, peak_memory, run_parts, seconds, speed_up, timed
from inputs import few, sized
from results import headline, note, row, table
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from nnklearn import audit

K = 5
PEER_PAIRS = 20_000_000  # The peers are timed on this many pairs of rows, as their time is linear.


def by_pydvl(X, y, Q, truth):
    """Its loop is in Python, so it is fastest with a process for each core."""
    from pydvl.valuation import Dataset, KNNShapleyValuation

    model = KNeighborsClassifier(K, algorithm="brute")
    valuation = KNNShapleyValuation(model, Dataset(Q, truth), progress=False)
    # The benchmark cannot end until the idle workers have, which by default takes five minutes.
    with joblib.parallel_config("loky", n_jobs=THREADS, idle_worker_timeout=5):
        result = valuation.fit(Dataset(X, y)).result
    return result.values[np.argsort(result.indices)]


def by_numpy(X, y, Q, truth):
    """Theorem 1 of Jia and others, with a matrix product for the distances."""
    X, n = X.astype(np.float64), len(X)
    squares, weights = np.einsum("ij,ij->i", X, X), 1 / np.maximum(K, np.arange(1, n + 1))

    def total(rows):
        order = np.argsort(squares - 2 * Q[rows] @ X.T)
        right = (y[order] == truth[rows, None]).astype(np.int8)
        steps = -np.diff(right, append=0) * weights
        return np.bincount(order.ravel(), steps[:, ::-1].cumsum(axis=1)[:, ::-1].ravel(), n)

    batches = np.array_split(np.arange(len(Q)), max(THREADS, len(Q) // 50))
    with joblib.Parallel(THREADS, prefer="threads") as parallel:
        return sum(parallel(joblib.delayed(total)(rows) for rows in batches)) / len(Q)


def load(name, folder):
    """Return shuffled training rows and validation rows, with their labels."""
    if name == "WordNet, MiniLM":
        (X, y), n_valid = inputs.wordnet_by_topic(folder), sized(10_000)
    else:
        network = "resnet50" if "ResNet" in name else "dinov2"
        (X, y), n_valid = inputs.features(folder / f"cifar10_{network}.npz"), sized(1000)
    valid, training = np.split(np.random.default_rng(0).permutation(len(y)), [n_valid])
    return X[training[:100_000]], y[training[:100_000]], X[valid], y[valid]


def ours_on(name, folder):
    data = load(name, folder)
    memory, (took, _) = peak_memory(lambda: timed(lambda: audit.shapley_values(*data)))
    return took, memory


def peer_on(peer, name, folder):
    """Return the time for all the validation rows, whether it is scaled up, and the difference."""
    X, y, Q, truth = load(name, folder)
    count = min(len(Q), PEER_PAIRS // len(X))
    peer(X[:99], y[:99], Q[:9], truth[:9])  # This starts its workers.
    # Sending the training rows to the workers costs the same for any count, and is not scaled up.
    fixed = timed(lambda: peer(X, y, Q[:THREADS], truth[:THREADS]))[0] if count < len(Q) else 0
    took, values = timed(lambda: peer(X, y, Q[:count], truth[:count]))
    expected = audit.shapley_values(X, y, Q[:count], truth[:count])
    difference = np.abs(values - expected).sum() / np.abs(expected).sum()
    return fixed + (took - fixed) * len(Q) / count, count < len(Q), difference


def speed(folder):
    # pyDVL asks for an older NumPy than the other peers do, so a toy run goes without it.
    peers = {"NumPy": by_numpy} | ({} if inputs.TOY else {"pyDVL": by_pydvl})
    columns = "data", "tool", "time", "ratio", "difference in the values"
    table(f"Exact Shapley values for k = {K}", *columns)
    for name in few(["CIFAR-10, DINOv2", "CIFAR-10, ResNet-50", "WordNet, MiniLM"]):
        X, _, Q, _ = load(name, folder)
        ours, memory = alone(ours_on, name, folder)
        shape = f"{len(X):,} rows against {len(Q):,}"
        row(f"{name}: {shape}, {X.shape[1]:,} columns", "nnklearn", seconds(ours), "", "")
        for tool, peer in peers.items():
            theirs, is_scaled, difference = alone(peer_on, peer, name, folder)
            took = "≈ " * is_scaled + seconds(theirs)
            row("", tool, took, speed_up(theirs, ours), f"{difference:.0e}")
    version = "" if inputs.TOY else importlib.metadata.version("pydvl")
    note(f"On the last, nnklearn takes {memory:.0f} MB beside the data. pyDVL is {version}.")
    work = f"Shapley values of {len(X):,} text embeddings, against {len(Q):,}"
    headline(9, work, tool, took, f"{seconds(ours)}, {speed_up(theirs, ours)}")


def flipped(folder):
    title = "Finding the 5% of labels that were flipped: area under the ROC curve"
    table(title, "data", "`shapley_values`", "`influence`", "`label_scores`")
    for name in few(["CIFAR-10, DINOv2", "CIFAR-10, ResNet-50", "WordNet, MiniLM"]):
        (X, y, Q, truth), rng = load(name, folder), np.random.default_rng(0)
        X, y, Q, truth = X[:10_000], y[:10_000], Q[:1000], truth[:1000]
        is_flipped, n_classes = rng.random(len(y)) < 0.05, y.max() + 1
        y = (y + is_flipped * rng.integers(1, n_classes, len(y))) % n_classes
        influence = audit.influence(X, y, task="classification")
        scores = (
            audit.shapley_values(X, y, Q, truth),
            influence.helpful - influence.harmful,
            audit.label_scores(X, y, task="classification"),
        )
        row(name, *(f"{roc_auc_score(is_flipped, -score):.3f}" for score in scores))


if __name__ == "__main__":
    run_parts(__doc__, speed, flipped)
