"""The Auto estimators against boosting, CatBoost, a linear probe and xRFM, all at their defaults.

Scores are accuracy or R², in %.
"""

import contextlib
import functools
import io
import time

import auto_data
import harness
import numpy as np
from harness import headline, row, seconds, table

COVERAGE = 0.9


def _frames(X, Q, convert):
    """Text as the peer wants it: `convert` is given a whole column of it."""
    import pandas as pd

    frame = pd.concat([pd.DataFrame(X), pd.DataFrame(Q)], ignore_index=True)
    texts = list(frame.select_dtypes(object))
    for name in texts:
        frame[name] = convert(frame[name])
    return frame[: len(X)], frame[len(X) :], texts


def auto(X, Q, classifies):
    import nnklearn

    kind = nnklearn.AutoNNKClassifier if classifies else nnklearn.AutoNNKRegressor
    return kind(random_state=0, n_jobs=harness.THREADS), X, Q


def boosting(X, Q, classifies):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    def convert(column):  # It takes at most 255 categories.
        categories = column.astype("category")
        return categories if column.nunique() < 256 else categories.cat.codes

    kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
    return kind(random_state=0), *_frames(X, Q, convert)[:2]


def catboost(X, Q, classifies):
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, Q, texts = _frames(X, Q, lambda column: column.astype(str))
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": harness.THREADS}
    kind = CatBoostClassifier if classifies else CatBoostRegressor
    return kind(cat_features=texts, **options), X, Q


class Xrfm:
    """It needs validation rows, so a fifth are."""

    def __init__(self, classifies):
        self.classifies = classifies

    def fit(self, X, y):
        from xrfm import xRFM

        self.centre, self.scale = (0, 1) if self.classifies else (y.mean(), y.std())
        y = y if self.classifies else ((y - self.centre) / self.scale).astype(np.float32)[:, None]
        self.model, held = xRFM(device="cpu", random_state=0, verbose=False), len(y) // 5
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            self.model.fit(X[held:], y[held:], X[:held], y[:held])
        return self

    def predict(self, Q):
        return np.ravel(self.model.predict(Q)) * self.scale + self.centre


def xrfm(X, Q, classifies):
    import pandas as pd

    train, test, texts = _frames(X, Q, lambda column: column)
    numbers = pd.concat([train, test]).drop(columns=texts).astype(float)
    known = numbers[: len(X)]
    numbers = ((numbers - known.mean()) / known.std().replace(0, 1)).fillna(0)
    parts = [pd.get_dummies(pd.concat([train, test])[name]) for name in texts]
    rows = np.hstack([numbers, *parts]).astype(np.float32)
    return Xrfm(classifies), rows[: len(X)], rows[len(X) :]


def probe(X, Q, classifies, C):
    """Logistic regression on unit, centred rows, with at most 512 components."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    steps = Normalizer(), PCA(min(512, X.shape[1]), random_state=0), Normalizer()
    return make_pipeline(*steps, LogisticRegression(C=C, max_iter=300)), X, Q


def _probabilities(model, Q, n_classes):
    out = np.zeros((Q.shape[0], n_classes))
    out[:, model.classes_] = model.predict_proba(Q)
    return out


def _conformal(calibration, labels, outputs, truth):
    """Whether each test row is covered, and by how large a set or interval.

    A set has the likeliest class, as ours do, and each class above the calibrated probability.
    """
    lines = np.arange(len(labels))
    scores = np.abs(calibration - labels) if outputs.ndim == 1 else -calibration[lines, labels]
    limit = np.sort(scores)[int(np.ceil(COVERAGE * (len(scores) + 1))) - 1]
    if outputs.ndim == 1:
        return np.abs(outputs - truth) <= limit, np.full(len(truth), 2 * limit)
    sets = outputs >= np.minimum(-limit, outputs.max(axis=1, keepdims=True))
    return sets[np.arange(len(truth)), truth], sets.sum(axis=1)


def measure(tool, data, classifies, split=False):
    """With `split`, the last quarter of the training rows calibrates the sets instead."""
    from sklearn.metrics import r2_score

    X, y, Q, truth = data
    model, X, Q = tool(X, Q, classifies)
    n_fit, n_classes = len(y) - split * (len(y) // 4), int(max(y.max(), truth.max())) + 1
    start = time.perf_counter()
    model.fit(X[:n_fit], y[:n_fit])
    found = {"fit": time.perf_counter() - start}
    soft = classifies and hasattr(model, "predict_proba")
    answer = (
        functools.partial(_probabilities, model, n_classes=n_classes) if soft else model.predict
    )
    start = time.perf_counter()
    outputs = answer(Q)
    found["query"] = (time.perf_counter() - start) / len(truth)
    if classifies:
        found["score"] = 100 * np.mean((outputs.argmax(axis=1) if soft else outputs) == truth)
    else:
        found["score"] = 100 * r2_score(truth, outputs)
    if soft:
        found["loss"] = -np.log(outputs[np.arange(len(truth)), truth].clip(1e-15)).mean()

    if hasattr(model, "predict_set"):
        sets = np.zeros(outputs.shape, bool)
        sets[:, model.classes_] = model.predict_set(Q, coverage=COVERAGE)
        covered, sizes = sets[np.arange(len(truth)), truth], sets.sum(axis=1)
    elif hasattr(model, "predict_interval"):
        low, high = model.predict_interval(Q, coverage=COVERAGE).T
        covered, sizes = (low <= truth) & (truth <= high), high - low
    elif split:
        covered, sizes = _conformal(answer(X[n_fit:]), y[n_fit:], outputs, truth)
    else:
        return found
    return found | {"coverage": covered.mean(), "size": sizes.mean()}


def _behind(ours, theirs):
    """Our score, in bold where it is the lower."""
    return f"**{ours:.1f}**" if round(ours, 1) < round(max(theirs), 1) else f"{ours:.1f}"


def _losses(found):
    return " / ".join(f"{one['loss']:.3f}" for one in found) if "loss" in found[0] else "–"


def _against_boosting(title, cases):
    """Returns each case with the measurements of Auto, boosting and CatBoost."""
    columns = "Auto", "boosting", "CatBoost", "log-loss, likewise", "fit", "CatBoost's", "ratio"
    table(f"{title}; bold where Auto is behind a peer", "data", *columns)
    every, measured = [], []
    for name, classifies, data in cases:
        found = [measure(tool, data, classifies) for tool in (auto, boosting, catboost)]
        every.append([*(one["score"] for one in found), found[0]["fit"], found[2]["fit"]])
        measured.append((name, classifies, data, *found))
        _scores_row(name, every[-1], _losses(found))
    _scores_row("mean", np.mean(every, axis=0), "")
    ratios = [ours / theirs for *_, ours, theirs in every]
    print(f"\nFit time over CatBoost's: median {np.median(ratios):.2f}, worst {max(ratios):.2f}.")
    return measured


def _scores_row(name, values, losses):
    ours, *theirs, fit, other = values
    scores = _behind(ours, theirs), *(f"{one:.1f}" for one in theirs)
    row(name, *scores, losses, seconds(fit), seconds(other), f"{fit / other:.2f}")


def _cases(sources):
    return ((source.name, source.classifies, auto_data.table(source)) for source in sources)


def _sets(peer, pairs):
    """Each pair is (name, our measurement, the peer's with split conformal sets)."""
    columns = "coverage", "size", "the peer's coverage", "its size", "ratio of sizes"
    table(f"90% sets and intervals, beside split conformal on {peer}", "data", *columns)
    every = []
    for name, ours, theirs in pairs:
        every.append([ours["coverage"], theirs["coverage"], ours["size"] / theirs["size"]])
        cells = (f"{one['coverage']:.3f} | {one['size']:,.2f}" for one in (ours, theirs))
        row(name, *cells, f"{every[-1][2]:.2f}")
    row("mean", "{:.3f} | | {:.3f} | | {:.2f}".format(*np.mean(every, axis=0)))


def tables(_):
    _against_boosting("The 15 tables on which the method was developed", _cases(auto_data.TABLES))


def held_out(_):
    found = _against_boosting("Ten tables that had no part in tuning", _cases(auto_data.HELD_OUT))
    split = functools.partial(measure, catboost, split=True)
    _sets("CatBoost", ((name, ours, split(data, kind)) for name, kind, data, ours, *_ in found))
    ours, plain, cat = np.mean([[one["score"] for one in case[3:]] for case in found], axis=0)
    work, peers = "ten unseen tables, mean accuracy or R², %", "CatBoost; scikit-learn's boosting"
    headline(4, work, peers, f"{cat:.1f}; {plain:.1f}", f"{ours:.1f}")


def breakers(_):
    _against_boosting("Synthetic cases, 3,000 rows", auto_data.breakers())


def embeddings(folder):
    columns = "Auto", "probe", "log-loss", "the probe's", "ratio", "fit", "the probe's", "a query"
    table("Embeddings; the probe's C is the best of three on the test rows", "features", *columns)
    pairs, every = [], []
    for name in auto_data.EMBEDDINGS:
        data = auto_data.embedding(folder, name)
        ours, probes = (
            measure(auto, data, True),
            [functools.partial(probe, C=C) for C in (1, 10, 100)],
        )
        found = {tool: measure(tool, data, True) for tool in probes}
        surest = min(found, key=lambda tool: found[tool]["loss"])
        best = max(one["score"] for one in found.values())
        losses = ours["loss"], found[surest]["loss"]
        scores = _behind(ours["score"], [best]), f"{best:.1f}", *(f"{one:.3f}" for one in losses)
        times = ours["fit"], found[surest]["fit"], ours["query"]
        row(name, *scores, f"{losses[0] / losses[1]:.2f}", *map(seconds, times))
        pairs.append((name, ours, measure(surest, data, True, split=True)))
        every.append((best, ours["score"]))
    _sets("the probe", pairs)
    work = "five sets of embeddings (used in development), mean accuracy, %"
    headline(5, work, "a linear probe", *(f"{one:.1f}" for one in np.mean(every, axis=0)))


def against_xrfm(_):
    table("The ten unseen tables; xRFM gets standardised and one-hot rows", "table", "Auto", "xRFM")
    every = []
    for name, classifies, data in _cases(auto_data.HELD_OUT):
        every.append([measure(tool, data, classifies)["score"] for tool in (auto, xrfm)])
        row(name, _behind(every[-1][0], every[-1][1:]), f"{every[-1][1]:.1f}")
    row("mean", *(f"{one:.1f}" for one in np.mean(every, axis=0)))


def _at_scale(tool, n_rows, width):
    X, y = auto_data.friedman(n_rows + 4000, width, np.random.default_rng(0))
    data = X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]
    memory, found = harness.peak_memory(lambda: measure(tool, data, False))
    return found | {"memory": memory}


def scale(_):
    columns = "tool", "R², %", "fit", "a query", "peak memory, MB"
    table("Friedman's function of five of the columns, with noise", "rows × columns", *columns)
    for shape in ((10_000, 20), (100_000, 20), (1_000_000, 20), (5000, 2048)):
        for tool in (auto, boosting):
            one = harness.alone(_at_scale, tool, *shape)
            times = seconds(one["fit"]), seconds(one["query"])
            cells = tool.__name__, f"{one['score']:.1f}", *times, f"{one['memory']:,.0f}"
            row("{:,} × {:,}".format(*shape), *cells)


if __name__ == "__main__":
    harness.run_parts(__doc__, tables, held_out, embeddings, breakers, against_xrfm, scale)
