"""The few-shot methods, each tuned alike on some classes and judged on others; label spreading.

A method gets the best of up to nine settings for each data set and kind of episode. The classes are
split in halves, so no image of the choosing is in the judging.
"""

import itertools
from functools import partial
from unittest.mock import patch

import inputs
import numpy as np
from harness import alone, run_parts, seconds, timed
from inputs import TOY, few
from results import row, table

from nnklearn import NNKLabelSpreading, fewshot
from nnklearn.fewshot._classify import METHODS

CHOOSING, JUDGING = (2, 2) if TOY else (30, 300)  # Episodes.
GRIDS = {
    "simpleshot": {},
    "finetune": {"rate": (5e-5, 2e-4, 5e-4, 2e-3, 5e-3, 2e-2)},
    "epnet": {"feature_alpha": (0.2, 0.5, 0.8), "label_alpha": (0.2, 0.5, 0.8)},
    "laplacianshot": {"laplacian": (0.1, 0.3, 1), "neighbors": (2, 4, 8)},
    "pt_map": {"sharpness": (5, 10, 20), "rate": (0.05, 0.2, 0.5)},
    "knn": {"n_neighbors": (1, 2, 3, 5, 10, 20, 50)},
    "nnk": {"n_neighbors": (1, 2, 3, 5, 10, 20, 50)},
    "nnk_adaptive": {"nearness": (0.35, 0.7, 1.4), "voting": (2, 4.5, 9)},
}
SETTINGS = {
    "1 shot": (1, None),
    "5 shots": (5, None),
    "1 shot, skewed": (1, 2),
    "5 shots, skewed": (5, 2),
}


def centred(X):
    X = X - X.mean(axis=0)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def episodes_of(y, shots, dirichlet, count):
    # Where classes are small, 15 queries a class would use every row and leave no room for skew.
    queries = 8 if dirichlet and np.unique(y, return_counts=True)[1].min() < 40 else 15
    return fewshot.sample_episodes(
        y, n_episodes=count, shots=shots, queries=queries, dirichlet=dirichlet, random_state=0
    )


def evaluate(method, X, episodes, n_neighbors=50, **constants):
    with patch.dict(METHODS, {method: partial(METHODS[method], **constants)}):
        return fewshot.evaluate(X, episodes, method=method, n_neighbors=n_neighbors)


def tuned(method, X, y, setting):
    """Chosen on the classes with even codes, and judged on the odd ones."""
    X = X if method == "pt_map" else centred(X)  # PT+MAP centres in its own way.
    grid, even = GRIDS[method], np.unique(y, return_inverse=True)[1] % 2 == 0
    trials = [dict(zip(grid, one, strict=True)) for one in few(itertools.product(*grid.values()))]
    choosing = X[even], episodes_of(y[even], *setting, CHOOSING)
    best = max(trials, key=lambda trial: evaluate(method, *choosing, **trial).mean)
    return evaluate(method, X[~even], episodes_of(y[~even], *setting, JUDGING), **best)


def compare(name, X, y):
    table(f"{name}: 5-way accuracy, %, {JUDGING} episodes", "method", *SETTINGS)
    found = {}
    for method in GRIDS:
        found[method] = [tuned(method, X, y, setting) for setting in SETTINGS.values()]
        row(f"`{method}`", *(f"{100 * result.mean:.1f}" for result in found[method]))
    rivals = zip(*(runs for method, runs in found.items() if "nnk" not in method), strict=True)
    gains = [
        ours - max(others, key=lambda result: result.mean)
        for ours, others in zip(found["nnk_adaptive"], rivals, strict=True)
    ]
    cells = (
        f"{100 * gain.mean:+.1f} ± {100 * (gain.interval[1] - gain.mean):.1f}" for gain in gains
    )
    row("`nnk_adaptive` − the best without NNK", *cells)


def texts(folder):
    """No constant of any method was chosen on these."""
    X, y = (array[::4] for array in inputs.wordnet_by_topic(folder))
    large = np.bincount(y)[y] >= 100
    compare("WordNet's topics, MiniLM", X[large], y[large])


def images(folder):
    """The defaults of nnk_adaptive, around which its grid lies, were chosen on these images."""
    for name in ("cifar10_dinov2", "omniglot_dinov2"):
        compare(name, *inputs.features(folder / f"{name}.npz"))


def _spread(folder, options):
    from sklearn.semi_supervised import LabelSpreading

    _, _, X, y = inputs.mnist(folder)
    X, runs = X.reshape(len(X), -1).astype(np.float32), []
    for seed in few(range(3)):
        order = np.random.default_rng(seed).permutation(len(y))
        known = np.concatenate([order[y[order] == digit][:10] for digit in range(10)])
        given = np.full(len(y), -1)
        given[known] = y[known]
        model = LabelSpreading("knn", max_iter=1000, **options) if options else NNKLabelSpreading()
        took, _ = timed(lambda model=model, given=given: model.fit(X, given))
        runs.append((np.mean((model.transduction_ == y)[given < 0]), took))
    accuracy, took = np.mean(runs, axis=0)
    return f"{100 * accuracy:.1f}", seconds(took)


def spreading(folder):
    table("MNIST's test images, 10 labels a class, mean of 3 draws", "method", "accuracy, %", "fit")
    row("`NNKLabelSpreading()`", *alone(_spread, folder, {}))
    for k, alpha in ((7, 0.2), (7, 0.99), (10, 0.9), (10, 0.99)):
        options = {"n_neighbors": k, "alpha": alpha}
        row(f"`LabelSpreading`, k = {k}, alpha = {alpha}", *alone(_spread, folder, options))


if __name__ == "__main__":
    run_parts(__doc__, texts, images, spreading)
