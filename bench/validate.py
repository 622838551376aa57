"""Leave-one-out at scale, tuned estimators on real data, and the theory."""

import inputs
import numpy as np
from harness import run_parts, seconds, timed
from inputs import few
from results import row, table
from scipy.stats import norm
from sklearn import datasets as bundled
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

import nnklearn
from nnklearn import bounds, leave_one_out


def speed(folder):
    X, y, Q, truth = inputs.fashion(folder)
    X, y, model, sizes = X[:20_000], y[:20_000], nnklearn.NNKClassifier(), range(5, 51, 5)
    theirs, found = timed(lambda: neighbors.KNeighborsClassifier().fit(X, y).predict(None))
    table(
        "Leave-one-out on 20,000 rows of Fashion-MNIST",
        "method",
        "time",
        "ratio",
        "error, %",
        "test error, %",
    )
    row(
        "scikit-learn, k = 5, predict(None)",
        seconds(theirs),
        "",
        f"{100 * np.mean(found != y):.2f}",
        "",
    )
    for name, one in (("kNN, k = 5", nnklearn.KNeighborsClassifier()), ("NNK, k = 50", model)):
        took, result = timed(lambda one=one: leave_one_out(one, X, y), budget=8, most=2)
        test = 100 * (1 - one.fit(X, y).score(Q, truth))
        low, high = 100 * result.interval
        row(
            name,
            seconds(took),
            f"{theirs / took:.1f}×",
            f"{100 * result.risk:.2f} ({low:.2f}–{high:.2f})",
            f"{test:.2f}",
        )
    curve, _ = timed(lambda: leave_one_out(model, X, y, n_neighbors=sizes), budget=8, most=2)
    row("NNK, k = 5, 10, … 50", seconds(curve), f"{curve / took:.2f}× the time of k = 50", "", "")


def real_sets(folder):
    """(name, whether it is a regression, splits). Small sets are split ten times."""

    def splits(X, y, count, scale=False):
        for seed in range(count):
            a, b, ya, yb = train_test_split(X, y, test_size=0.3, random_state=seed)
            scaler = StandardScaler(with_mean=scale, with_std=scale).fit(a)
            yield scaler.transform(a), ya, scaler.transform(b), yb

    for name, load in ("Fashion-MNIST", inputs.fashion), ("MNIST", inputs.mnist):
        X, y, Q, truth = load(folder)
        X, Q = (images.reshape(len(images), -1).astype(np.float32) for images in (X, Q))
        yield f"{name}, 6,000 rows", False, [(X[:6000], y[:6000], Q, truth)]
    for name in ("cifar10_dinov2", "cifar10_resnet50", "omniglot_dinov2"):
        yield name, False, splits(*inputs.features(folder / f"{name}.npz"), 1)
    for name in ("digits", "iris", "wine", "breast_cancer", "diabetes"):
        X, y = getattr(bundled, f"load_{name}")(return_X_y=True)
        yield name, name == "diabetes", splits(X, y, 10, scale=name != "digits")


def tuned(folder):
    columns = (
        "data",
        "NNK()",
        "NNK CV",
        "grid-searched kNN",
        "CV − kNN ± 2 s.e.",
    )
    table("Held-out accuracy or R², × 100", *columns)
    grid = {"n_neighbors": [1, 3, 5, 10, 20, 50], "weights": ["uniform", "distance"]}
    grid["metric"] = ["euclidean", "cosine"]  # Our CV may choose either.
    for name, regression, splits in few(real_sets(folder)):
        kind = "Regressor" if regression else "Classifier"
        search = GridSearchCV(getattr(neighbors, f"KNeighbors{kind}")(), grid, cv=3)
        models = getattr(nnklearn, f"NNK{kind}")(), getattr(nnklearn, f"NNK{kind}CV")(), search
        scores, errors = [], []
        for X, y, Q, truth in splits:
            found = np.array([model.fit(X, y).predict(Q) for model in models])
            each = 100.0 * (
                1 - (found - truth) ** 2 / truth.var() if regression else found == truth
            )
            scores.append(each.mean(axis=1))
            errors.append(np.std(each[1] - each[2]) / np.sqrt(len(truth)))
        score = np.mean(scores, axis=0)
        # The splits overlap, so the error is that of testing every row once.
        noise = 2 * np.mean(errors) * np.sqrt(max(0.3, 1 / len(errors)))
        gap = f"{score[1] - score[2]:+.1f} ± {noise:.1f}"
        row(name, *(f"{s:.1f}" for s in score), gap)


def theory(_):
    def sample(count, width):
        """Two unit Gaussians, 4 apart along the first column."""
        rng = np.random.default_rng(0)
        y, X = rng.integers(2, size=count), rng.normal(size=(count, width))
        X[:, 0] += 4 * y - 2
        return X, y, 1 / (1 + np.exp(-4 * X[:, 0]))

    bayes = norm.cdf(-2)
    columns = (
        "rows",
        "excess squared error",
        "Corollary 1.1",
        "excess error",
        "Corollary 1.2",
        "Cover–Hart",
        "Theorem 2's ε",
    )
    table(f"Two Gaussians in the plane, Bayes error {bayes:.4f}", *columns)
    for count in few([300, 3000, 30_000, 300_000]):
        X, y, chance = sample(count, 2)
        found, limit = leave_one_out(nnklearn.NNKClassifier(), X, y), bounds.asymptotic_excess(X, y)
        interval = bounds.cover_hart(leave_one_out(nnklearn.KNeighborsClassifier(1), X, y).risk)
        values = (
            np.mean((found.probabilities[:, 1] - chance) ** 2),
            limit.regression,
            found.risk - bayes,
            limit.classification,
        )
        epsilon = bounds.generalization(nnklearn.NNKClassifier(), X, y).epsilon
        row(
            f"{count:,}",
            *(f"{v:.4f}" for v in values),
            f"{interval.lower:.4f}–{interval.upper:.4f}",
            f"{epsilon:.2f}",
        )
    table("The same with more columns of noise, 3,000 rows", "columns", "1-NN error", "NNK error")
    for width in few([2, 8, 32, 128, 512, 2048]):
        models = nnklearn.KNeighborsClassifier(1), nnklearn.NNKClassifier()
        row(
            width,
            *(f"{leave_one_out(model, *sample(3000, width)[:2]).risk:.3f}" for model in models),
        )


if __name__ == "__main__":
    run_parts(__doc__, speed, tuned, theory)
