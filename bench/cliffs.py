"""Ordinary inputs that can defeat a fast search, beside scikit-learn, and the time of tuning."""

import inputs
import numpy as np
from harness import peak_memory, run_parts, seconds, speed_up, timed
from inputs import sized
from results import row, table
from scipy import sparse
from sklearn import cluster, neighbors
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import nnklearn

FILL = 9.97e36  # netCDF's default fill value.
QUERIES = sized(500)
BUDGET = 0.5  # Seconds of repeats for each timing.


def words(n_rows, n_words, length, exponent):
    """Counts of words that are drawn by Zipf's law."""
    n_rows = sized(n_rows)
    chance = 1 / np.arange(1, n_words + 1) ** exponent
    drawn = np.random.default_rng(0).choice(n_words, n_rows * length, p=chance / chance.sum())
    places = np.repeat(np.arange(n_rows, dtype=np.int32), length), drawn.astype(np.int32)
    return sparse.csr_array((np.ones(len(drawn)), places), (n_rows, n_words))


def tf_idf(*shape):
    return TfidfTransformer().fit_transform(words(*shape))


def race(name, ours, *peers, agree=lambda *_: "–"):
    """One line: our time, the fastest peer's, their ratio, and whether the answers agree."""
    mine, found = timed(ours, BUDGET)
    theirs, expected = min((timed(peer, BUDGET) for peer in peers), key=lambda run: run[0])
    row(name, seconds(mine), seconds(theirs), speed_up(theirs, mine), agree(found, expected))


def heading(title):
    table(title, "input", "nnklearn", "scikit-learn", "speed-up", "same answers")


def close(found, expected):
    return f"{np.isclose(found, expected, atol=1e-6).all(axis=1).mean():.0%}"


def searches(name, X, Q, k, metric, algorithms=("brute",)):
    """Fit and search. scikit-learn gets the fastest of its algorithms."""

    def run(module, **options):
        model = module.NearestNeighbors(n_neighbors=k, metric=metric, n_jobs=-1, **options)
        return lambda: model.fit(X).kneighbors(Q)[0]

    race(name, run(nnklearn), *(run(neighbors, algorithm=one) for one in algorithms), agree=close)


def text(_):
    heading("Sparse text: fit and 500 queries, k = 50")
    short, counts = tf_idf(50_500, 200_000, 4, 0.5), words(50_500, 200_000, 4, 0.5)
    for name, rows, metric in (
        ("50,000 four-word tf-idf rows, cosine", short, "cosine"),
        ("the same, Euclidean", short, "euclidean"),
        ("four-word counts, Manhattan", counts, "manhattan"),
        ("twelve rare words, cosine", tf_idf(50_500, 2_000_000, 12, 0), "cosine"),
    ):
        searches(name, rows[QUERIES:], rows[:QUERIES], 50, metric)
    documents = tf_idf(10_500, 50_000, 150, 1.1)
    X, Q, y = documents[QUERIES:], documents[:QUERIES], np.arange(documents.shape[0] - QUERIES) % 5
    race(
        "10,000 documents of 150 words: NNK, beside plain kNN",
        lambda: nnklearn.NNKClassifier(kernel="cosine").fit(X, y).predict(Q),
        lambda: neighbors.KNeighborsClassifier(50, metric="cosine", n_jobs=-1).fit(X, y).predict(Q),
    )


def means(_):
    heading("NNKMeans beside KMeans: 8 centres, 5 rounds, rows of 30 words")
    options = {"max_iter": 5, "tol": 0, "random_state": 0}
    for n_rows, n_words in ((20_000, 5_000), (20_000, 50_000), (80_000, 50_000)):
        X = tf_idf(n_rows, n_words, 30, 1.1)
        race(
            f"{n_rows:,} × {n_words:,}",
            lambda X=X: nnklearn.NNKMeans(8, **options).fit(X),
            lambda X=X: cluster.KMeans(8, n_init=1, **options).fit(X),
        )


def fill(_):
    heading("Fill values: fit and 1,000 clean queries, k = 10")
    rng = np.random.default_rng(0)
    for n_rows, width, metric, algorithms in (
        (200_000, 3, "euclidean", ("kd_tree", "brute")),
        (50_000, 64, "euclidean", ("brute",)),
        (10_000, 64, "manhattan", ("brute",)),
    ):
        clean, Q = rng.random((sized(n_rows), width)), rng.random((sized(1000), width))
        one, some = clean.copy(), rng.random(clean.shape) < 0.1 / width
        one[0] = FILL
        for name, X in (
            ("clean", clean),
            ("one row of 9.97e36", one),
            ("9.97e36 in a tenth of the rows", np.where(some, FILL, clean)),
            ("−9999 in a tenth of the rows", np.where(some, -9999, clean)),
        ):
            searches(f"{n_rows:,} × {width}, {metric}, {name}", X, Q, 10, metric, algorithms)
    X = tf_idf(11_000, 50_000, 30, 1.1)
    X.data[-1] = FILL
    searches(
        "10,000 sparse rows, one value of 9.97e36",
        X[sized(1000) :],
        X[: sized(1000)],
        10,
        "euclidean",
    )


def groups(_):
    heading("leave_one_out with five groups that are clusters, beside five refits")
    rng = np.random.default_rng(0)
    for n_rows, width, spread, apart in (
        (10_000, 3, 1, 10),
        (40_000, 3, 1, 10),
        (160_000, 3, 1, 10),
        (10_000, 2, 0, 10),
        (10_000, 64, 1, 10),
        (10_000, 64, 1, 0.7),
    ):
        n_rows = sized(n_rows)
        y, site = rng.integers(3, size=n_rows), rng.integers(5, size=n_rows)
        X = spread * rng.normal(size=(n_rows, width)) + apart * rng.normal(size=(5, width))[site]
        ours, theirs = nnklearn.KNeighborsClassifier(), neighbors.KNeighborsClassifier(n_jobs=-1)
        kind = "each group one point" if not spread else "far apart" if apart > 1 else "touching"
        race(
            f"{n_rows:,} × {width}, {kind}",
            lambda a=(ours, X, y), site=site: nnklearn.leave_one_out(*a, groups=site).predictions,
            lambda a=(theirs, X, y), site=site: cross_val_predict(
                *a, groups=site, cv=LeaveOneGroupOut()
            ),
            agree=lambda a, b, tied=not spread: "ties" if tied else f"{np.mean(a == b):.0%}",
        )


def classes(_):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(sized(12_000), 8))
    table("NNKClassifier.predict on 12,000 rows", "classes", "time", "peak memory")
    for count in (10, 4000):
        model = nnklearn.NNKClassifier().fit(X, np.arange(len(X)) % count)
        memory, _ = peak_memory(lambda model=model: model.predict(X))
        took, _ = timed(lambda model=model: model.predict(X), BUDGET)
        row(f"{count:,}", seconds(took), f"{memory:.0f} MB")
    X, y = rng.normal(size=(sized(10**6), 3)), rng.integers(10, size=sized(10**6))
    table("One query among a million rows", "model", "time")
    for name, model in (
        ("NNKClassifier", nnklearn.NNKClassifier()),
        ('the same, class_weight="balanced"', nnklearn.NNKClassifier(class_weight="balanced")),
        ("scikit-learn's KNeighborsClassifier", neighbors.KNeighborsClassifier(50)),
    ):
        model.fit(X, y)
        row(name, seconds(timed(lambda model=model: model.predict(X[:1]), BUDGET, 200)[0]))


def tuning(folder):
    """Whole pixel values take the integer products, and scaled ones those in float64."""
    X, y, _, _ = inputs.fashion(folder)
    table("NNKClassifierCV on 20,000 Fashion-MNIST rows", "rows", "time", "choice", "score")
    for name, rows in (("0 to 255", X[:20_000]), ("divided by 255", X[:20_000] / 255)):
        took, model = timed(lambda X=rows: nnklearn.NNKClassifierCV().fit(X, y[:20_000]), most=1)
        row(name, seconds(took), model.best_params_, f"{model.best_score_:.5f}")


if __name__ == "__main__":
    run_parts(__doc__, text, means, fill, groups, classes, tuning)
