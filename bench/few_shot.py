"""The paper's Table 2 on any features files (.npz with X and y), balanced and skewed."""

import sys
from pathlib import Path

import inputs
import numpy as np
from harness import alone, describe_machine, row, seconds, table, timed

from nnklearn import NNKLabelSpreading, fewshot

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import oracle

METHODS = {
    "SimpleShot": {"method": "simpleshot"},
    **{
        f"{name}, k = {k}": {"method": name.lower(), "n_neighbors": k}
        for k in (5, 20, 50)
        for name in ("kNN", "NNK")
    },
    "nnk_adaptive": {"method": "nnk_adaptive"},
    "fine-tuning, head alone": {"method": "finetune"},
    "EPNet": {"method": "epnet"},
    "LaplacianShot": {"method": "laplacianshot"},
    "PT+MAP": {"method": "pt_map"},
}
SETTINGS = [(shots, dirichlet) for dirichlet in (None, 2) for shots in (1, 5)]


def centred(X):
    X = X - X.mean(axis=0)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def episodes_of(y, shots, dirichlet, count):
    # Where classes are small, 15 queries a class would use every row and leave no room for skew.
    queries = 8 if dirichlet and np.unique(y, return_counts=True)[1].min() < 40 else 15
    return fewshot.sample_episodes(
        y, n_episodes=count, shots=shots, queries=queries, dirichlet=dirichlet, random_state=0
    )


def accuracies(path, count):
    X, y = inputs.features(path)
    episodes, prepared = [episodes_of(y, *setting, count) for setting in SETTINGS], centred(X)
    table(
        f"{path.stem}: accuracy, %",
        "method",
        "1 shot",
        "5 shots",
        "1 shot, skewed",
        "5 shots, skewed",
    )
    found = {}
    for name, options in METHODS.items():
        found[name] = [
            fewshot.evaluate(X if name == "PT+MAP" else prepared, one, **options)
            for one in episodes
        ]
        row(name, *(f"{100 * result.mean:.1f}" for result in found[name]))
    for rival in ("SimpleShot", "NNK, k = 50"):
        gains = [
            ours - theirs for ours, theirs in zip(found["nnk_adaptive"], found[rival], strict=True)
        ]
        row(
            f"nnk_adaptive − {rival}",
            *(f"{100 * g.mean:+.1f} ± {100 * (g.interval[1] - g.mean):.1f}" for g in gains),
        )


def against_numpy(path, shots, count):
    X, y = inputs.features(path)
    X, episodes = centred(X), episodes_of(y, shots, None, count)
    support, queries = X[episodes.support], X[episodes.queries]
    ours, found = timed(
        lambda: fewshot.classify(support, episodes.support_labels, queries, method="nnk")
    )
    codes = (episodes.support_labels[:, :, None] == found.classes[:, None]).argmax(axis=2)
    plain, expected = timed(
        lambda: [oracle.algorithm_1(*one, 50) for one in zip(support, codes, queries, strict=True)]
    )
    same = np.mean(found.probabilities.argmax(axis=2) == expected)
    return seconds(ours / count), seconds(plain / count), f"{plain / ours:.0f}×", f"{same:.2%}"


def large_task(method):
    rng = np.random.default_rng(0)
    y = np.arange(10_500) % 100
    X = rng.normal(size=(len(y), 384)) + 0.35 * rng.normal(size=(100, 384))[y]
    took, found = timed(lambda: fewshot.classify(X[:500], y[:500], X[500:], method=method))
    return seconds(took), f"{np.mean(found.labels == y[500:]):.1%}"


def spreading(folder, options):
    from sklearn.semi_supervised import LabelSpreading

    _, _, X, y = inputs.mnist(folder)
    X, runs = X.reshape(len(X), -1).astype(np.float32), []
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(y))
        known = np.concatenate([order[y[order] == digit][:10] for digit in range(10)])
        given = np.full(len(y), -1)
        given[known] = y[known]
        model = LabelSpreading("knn", max_iter=1000, **options) if options else NNKLabelSpreading()
        took, _ = timed(lambda model=model, given=given: model.fit(X, given))
        runs.append((np.mean((model.transduction_ == y)[given < 0]), took))
    accuracy, took = np.mean(runs, axis=0)
    return f"{100 * accuracy:.1f}", seconds(took)


def main():
    parser = inputs.arguments(__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="these alone, and nothing else")
    parser.add_argument("--episodes", type=int, default=600)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    options = parser.parse_args()
    names = [
        f"{data}_{network}.npz"
        for network in ("dinov2", "resnet50")
        for data in ("cifar10", "omniglot")
    ]
    files = options.files or [options.data / name for name in names]
    print(describe_machine())
    for path in files if options.only != "speed" else ():
        alone(accuracies, path, options.episodes)
    if options.only == "accuracy":
        return
    table(
        "Algorithm 1, an episode of 40",
        "features",
        "shots",
        "nnklearn",
        "plain NumPy",
        "ratio",
        "same labels",
    )
    for path in files:
        for shots in (1, 5):
            row(path.stem, shots, *alone(against_numpy, path, shots, 40))
    if options.files:
        return
    table("One synthetic task: 100 classes, 5 shots, 10,000 queries", "method", "time", "accuracy")
    for method in ("nnk", "nnk_adaptive"):
        row(method, *alone(large_task, method))
    table("MNIST's test images, 10 labels a class, mean of 3 draws", "method", "accuracy, %", "fit")
    row("NNKLabelSpreading()", *alone(spreading, options.data, {}))
    for k, alpha in ((7, 0.2), (7, 0.99), (10, 0.9), (10, 0.99)):
        row(
            f"LabelSpreading, k = {k}, alpha = {alpha}",
            *alone(spreading, options.data, {"n_neighbors": k, "alpha": alpha}),
        )


if __name__ == "__main__":
    main()
