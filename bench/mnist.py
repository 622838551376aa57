"""The classic MNIST table, from kNN to the deformation models. `tune` chooses the settings."""

import inputs
import numpy as np
from harness import alone, run_parts, seconds, timed
from inputs import sized
from results import row, table
from sklearn import neighbors

from nnklearn import Index, KNeighborsClassifier, NNKClassifier
from nnklearn.images import DeformationClassifier, _Matcher

# Better than the defaults by leave-one-out, and slower.
THOROUGH = {"n_candidates": 1000, "warp": 3}

# name: (published error, model)
ROWS = {
    "1-NN, L2 (scikit-learn)": ("3.09", neighbors.KNeighborsClassifier(1)),
    "1-NN, L2": ("3.09", KNeighborsClassifier(1)),
    "1-NN, L3": ("2.83", KNeighborsClassifier(1, p=3)),
    "NNK, defaults": ("", NNKClassifier()),
    "IDM": ("0.54", DeformationClassifier("idm")),
    "P2DHMDM": ("0.52", DeformationClassifier("p2dhmdm", **THOROUGH)),
    "IDM with NNK weights": ("", DeformationClassifier("idm", weights="nnk")),
}


def run(name, folder):
    X, y, Q, truth = inputs.mnist(folder)
    model, Q, truth = ROWS[name][1], Q[: sized(len(Q))], truth[: sized(len(Q))]
    if not isinstance(model, DeformationClassifier):
        X, Q = (images.reshape(len(images), -1).astype(np.float32) for images in (X, Q))
    took, accuracy = timed(lambda: model.fit(X, y).score(Q, truth), most=1)
    return 100 * (1 - accuracy), took


def tune(folder):
    """Leave-one-out errors on the training images whose 20 nearest do not all share their label."""
    X, y, _, _ = inputs.mnist(folder)
    flat = X.reshape(len(X), -1)
    hard = np.flatnonzero((y[Index(flat).search(None, 20).indices] != y[:, None]).any(axis=1))
    table(
        f"Errors among {len(hard):,} training images",
        "model",
        "blur",
        "candidates",
        "warp",
        "errors by k",
    )

    def errors(indices, weights):
        votes = np.einsum(
            "qk,qkc->qc", np.broadcast_to(weights, indices.shape), np.eye(10)[y[indices]]
        )
        return np.sum(votes.argmax(axis=1) != y[hard])

    def trial(model, blur, count, warp, ridges=()):
        fitted = DeformationClassifier(blur=blur).fit(X, y)
        found = fitted._index.search(fitted._blurred(flat[hard]), count + 1).indices
        found = found[found != hard[:, None]].reshape(-1, count)
        matcher = _Matcher(flat, (28, 28), model, warp, None)
        nearest = matcher.nearest(flat[hard], found, 40 if ridges else 7, 255)[1]
        counts = [
            f"{k}: {errors(nearest[:, :k], 1 + 1e-9 * 0.5 ** np.arange(k))}"
            for k in (1, 3, 4, 5, 7)
        ]
        row(model, blur, count, warp, ", ".join(counts))

        def weighted(k, alpha):
            return errors(*matcher.nearest(flat[hard], nearest[:, :k].copy(), k, 255, alpha)[1:])

        for alpha in ridges:
            counts = [f"{k}: {weighted(k, alpha)}" for k in (10, 20, 40)]
            row(f"{model}, NNK with alpha = {alpha}", blur, count, warp, ", ".join(counts))

    for blur in (0, 1, 2):
        trial("idm", blur, 500, 2)
    for count, warp in ((250, 2), (700, 2), (1000, 2), (500, 1), (500, 3)):
        trial("idm", 1, count, warp)
    trial("idm", 1, 500, 2, ridges=(0, 1))
    for warp in (2, 3):
        trial("p2dhmdm", 1, 500, warp, ridges=(0,) if warp == 2 else ())


def test_error(folder):
    table("10,000 test images", "method", "published error, %", "error, %", "fit + predict")
    for name, (published, _) in ROWS.items():
        error, took = alone(run, name, folder)
        row(name, published, f"{error:.2f}", seconds(took))


if __name__ == "__main__":
    run_parts(__doc__, test_error, tune)
