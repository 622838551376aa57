"""What `nnklearn.benchmark` says of real data sets: NNK's score against kNN's, with the losses."""

import audit_data
import inputs
import numpy as np
import pandas as pd
from harness import run_parts
from inputs import few
from results import headline, row, table

import nnklearn


def vectors(folder):
    """Yield the name, rows and labels of each set of pixels or embeddings."""
    yield "Fashion-MNIST, pixels", *inputs.fashion(folder)[:2]
    images, y = inputs.mnist(folder)[:2]
    yield "MNIST, pixels", images.reshape(len(y), -1), y
    for data in "CIFAR-10", "Omniglot":
        for network in "ResNet-50", "DINOv2":
            name = f"{data}_{network}.npz".lower().replace("-", "")
            yield f"{data}, {network}", *inputs.features(folder / name)
    yield "WordNet, MiniLM", *inputs.wordnet_by_topic(folder)


def measured(X, y, classifies=True):
    """Return kNN's score, NNK's, the gain and the two ends of its interval, all times 100."""
    # A few whole numbers would be read as classes, so values get a shift, which R² does not feel.
    y = pd.Categorical(y) if classifies else y + 0.5
    result = nnklearn.benchmark(X, y, random_state=0)
    assert (result.scoring == "accuracy") == classifies
    return 100 * np.array([*result.scores[1:], result.gain, *result.gain_interval])


def wins_and_losses(found):
    """A win or a loss is a gain whose 95% interval leaves out zero."""
    return int(np.sum(found[:, 3] > 0)), int(np.sum(found[:, 4] < 0))


def summary(found):
    wins, losses = wins_and_losses(found)
    return f"a median {np.median(found[:, 2]):+.1f} points; wins {wins}, loses {losses}"


def accuracy(folder):
    title = "Held-out accuracy in %, with the defaults of both and the Euclidean distance"
    table(title, "data", "kNN, k = 5", "NNK", "gain (95% interval)")
    of_vectors = []
    for name, X, y in few(vectors(folder)):
        of_vectors.append(measured(X, y))
        knn, nnk, gain, low, high = of_vectors[-1]
        row(name, f"{knn:.1f}", f"{nnk:.1f}", f"{gain:+.1f} ({low:+.1f} to {high:+.1f})")

    title = "Raw tables of up to 3,000 rows: accuracy or R², times 100"
    table(title, "tables", "kNN's median", "median gain", "worst", "best", "wins", "losses")
    kinds = {
        "classes that the columns settle": audit_data.HELD_OUT_LEARNABLE,
        "classes that are partly chance": [s for s in audit_data.HELD_OUT if s.classifies],
        "values that are partly chance": [s for s in audit_data.HELD_OUT if not s.classifies],
    }
    of_tables = []
    for kind, sources in kinds.items():
        found = np.array([measured(*audit_data.real(s), s.classifies) for s in few(sources)])
        gains = (f"{gain:+.1f}" for gain in np.quantile(found[:, 2], [0.5, 0, 1]))
        knn = f"{np.median(found[:, 0]):.1f}"
        row(f"{len(found)} of {kind}", knn, *gains, *wins_and_losses(found))
        of_tables.append(found)

    for work, found in (
        ("NNK's accuracy on {} sets of pixels and embeddings", np.array(of_vectors)),
        ("NNK's accuracy or R² on {} raw tables, most of them noisy", np.vstack(of_tables)),
    ):
        knn = f"a median {np.median(found[:, 0]):.1f}%"
        headline(2, work.format(len(found)), "kNN with k = 5", knn, summary(found))


if __name__ == "__main__":
    run_parts(__doc__, accuracy)
