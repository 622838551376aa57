"""The Auto estimators against tuned boosting and a linear probe, all on one thread.

An error is the log-loss or the root mean squared error, and a ratio is Auto's over the other's.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import time
import warnings
from unittest import mock

import auto_data
import auto_peers
import harness
import numpy as np
from auto_peers import error
from harness import seconds
from inputs import few, sized
from results import headline, note, row, table
from threadpoolctl import threadpool_limits

COVERAGE = 0.9
FEWEST_TESTED = 100  # A class's coverage is shown if the splits test so many of its rows.

# Later rows and other groups do have categories that the fit did not see.
warnings.filterwarnings("ignore", "These columns are mostly blank")
warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")


def auto(classifies):
    import nnklearn

    kind = nnklearn.AutoNNKClassifier if classifies else nnklearn.AutoNNKRegressor
    return kind(random_state=0, n_jobs=1)


def _fitted(model, *data, **options):
    """With the seconds of CPU that it took."""
    with threadpool_limits(1):
        start = time.process_time()
        return model.fit(*data, **options), time.process_time() - start


def _outputs(model, Q):
    return model.predict_proba(Q) if hasattr(model, "classes_") else model.predict(Q)


def _covered(model, data, outputs):
    """Whether each test row is covered; the same by strata; and its class or fifth."""
    if outputs.ndim == 1:
        low, high = model.predict_interval(data.Q, coverage=COVERAGE).T
        covered = (low <= data.truth) & (data.truth <= high)
        return covered, covered, 5 * np.argsort(np.argsort(outputs)) // len(outputs)
    sets = (model.predict_set(data.Q, coverage=COVERAGE, per_class=one) for one in (False, True))
    return *(one[np.arange(len(outputs)), data.truth] for one in sets), data.truth


def _measured(source, split):
    data = auto_data.table(source, split)
    model, spent = _fitted(auto(source.classifies), data.X, data.y, groups=data.groups)
    outputs = _outputs(model, data.Q)
    default, default_spent = auto_peers.default_catboost(source, split)
    tuned = [auto_peers.tuned(library, source, split) for library in auto_peers.SETTINGS]
    picked = min(tuned, key=lambda one: one[1])[0]
    errors = [error(one, data.truth) for one in (outputs, default, *(t[0] for t in tuned), picked)]
    size = len(pickle.dumps(model)) / (3 * 8 * data.X.size + 1e6)
    return errors, [spent, default_spent, size], _covered(model, data, outputs)


def _ratio(value):
    return f"**{value:.3f}**" if value > 1 else f"{value:.3f}"


def _summary(title, ratios):
    table(title, "", "median ratio", "geometric mean", "worst", "wins")
    for name, own in ratios.items():
        own = np.asarray(own)
        figures = np.median(own), np.exp(np.log(own).mean()), own.max()
        row(name, *(f"{one:.3f}" for one in figures), f"{(own < 1).sum()} of {len(own)}")


PEERS = "default CatBoost", "tuned CatBoost", "tuned LightGBM", "the tuned pick"


def _against_boosting(title, sources, n_splits):
    columns = "table", "split by", "Auto's error", *PEERS, "fit over default CatBoost's"
    table(f"{title}; bold where Auto is behind", *columns, "covered", "least by class or fifth")
    every, costs = [], []
    for source in few(sources):
        errors, spent, covered = zip(
            *(_measured(source, k) for k in few(range(n_splits))), strict=True
        )
        (ours, *theirs), spent = np.mean(errors, axis=0), np.array(spent)
        every.append(ours / np.array(theirs))
        costs.append([spent[:, 0].sum() / spent[:, 1].sum(), spent[:, 2].max()])
        overall, within, strata = map(np.concatenate, zip(*covered, strict=True))
        counts = np.bincount(strata)
        least = (np.bincount(strata, within) / np.maximum(counts, 1))[counts >= FEWEST_TESTED]
        least = least.min(initial=1)
        how = "time" if source.time else "group" if source.groups else "row"
        cells = *map(_ratio, every[-1]), f"{costs[-1][0]:.2f}", f"{overall.mean():.3f}"
        row(source.name, how, f"{ours:.4g}", *cells, f"{least:.3f}")
    ratios = dict(zip(PEERS, np.transpose(every), strict=True))
    ratios["whichever tuned peer did better on the test rows"] = np.max(
        every, 1, where=[False, True, True, False], initial=0
    )
    _summary("Auto's error over each peer's", ratios)
    fits, sizes = np.transpose(costs)
    note(
        f"A fit takes a median {np.median(fits):.2f} of default CatBoost's time, and at worst "
        f"{fits.max():.2f}. A pickle is at most {sizes.max():.2f} of three times the table's "
        "numbers plus 1 MB."
    )
    return ratios[PEERS[-1]]


def held_out(_):
    title = "Thirty tables that had no part in tuning"
    ratios = _against_boosting(title, auto_data.HELD_OUT, auto_data.SPLITS)
    work = "Auto on thirty unseen small tables, median log-loss or RMSE over the peer's"
    ours = f"{np.median(ratios):.3f}; {(ratios < 1).sum()} wins, worst {ratios.max():.2f}"
    headline(5, work, "CatBoost or LightGBM, tuned and bagged", "1", ours)


def real_mlp(_):
    table("Every third of those tables, on its first split", "table", "Auto's error", "RealMLP")
    ratios = []
    for source in few(auto_data.HELD_OUT[::3]):
        data = auto_data.table(source, 0)
        model = _fitted(auto(source.classifies), data.X, data.y, groups=data.groups)[0]
        ours = error(_outputs(model, data.Q), data.truth)
        ratios.append(ours / error(auto_peers.real_mlp(source, 0), data.truth))
        row(source.name, f"{ours:.4g}", _ratio(ratios[-1]))
    _summary("Auto's error over the peer's", {"RealMLP": ratios})


def large(_):
    columns = "rows × columns", "classes", "Auto's error", "over LightGBM's", "fit", "LightGBM's"
    table("Twelve large tables; bold where Auto is behind", "table", *columns, "ratio", "covered")
    found = []
    for source in few(auto_data.LARGE_HELD_OUT):
        data = auto_data.table(source, 0)
        model, spent = _fitted(auto(source.classifies), data.X, data.y)
        outputs = _outputs(model, data.Q)
        tuned, _, tuning = auto_peers.tuned("LightGBM", source, 0)
        ours = error(outputs, data.truth)
        found.append((ours / error(tuned, data.truth), spent / tuning))
        size = "{:,} × {:,}".format(*data.X.shape), outputs.shape[1] if source.classifies else ""
        times = seconds(spent), seconds(tuning), _ratio(found[-1][1])
        covered = f"{_covered(model, data, outputs)[0].mean():.3f}"
        row(source.name, *size, f"{ours:.4g}", _ratio(found[-1][0]), *times, covered)
    errors, times = np.transpose(found)
    _summary("Auto over tuned LightGBM", {"the error": errors, "the time of the fit": times})
    work = "Auto on twelve unseen large tables, median log-loss or RMSE over the peer's"
    ours = f"{np.median(errors):.3f}, worst {errors.max():.2f}; {np.median(times):.2f} of the time"
    headline(5, work, "LightGBM, tuned and bagged", "1", ours)


def breakers(_):
    _against_boosting("Made-up tables", auto_data.MADE_UP, 1)


LEVELS = 0.05, 0.5, 0.95


def _judged(answers, truth):
    """The coverage, and the mean size of sets or the interval score of intervals."""
    if answers.dtype == bool:
        return answers[np.arange(len(truth)), truth].mean(), answers.sum(axis=1).mean()
    low, high = answers[:, 0], answers[:, -1]
    missed = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    return np.mean(missed == 0), np.mean(high - low + 2 / (1 - COVERAGE) * missed)


def _on_later_rows(source, cut):
    """The coverages of Auto and of each peer, and then Auto's scores over theirs."""
    data = auto_data.dated(source, cut)
    model = _fitted(auto(source.classifies), data.X, data.y)[0]
    ask = model.predict_set if source.classifies else model.predict_interval
    answers = [ask(data.Q, coverage=COVERAGE)]
    answers.append(auto_peers.calibrated_on_latest(data, source.classifies, COVERAGE))
    pinballs = []
    if not source.classifies:
        answers.append(auto_peers.by_quantile_objective(data, LEVELS))
        each = model.predict_quantiles(data.Q, LEVELS), answers[-1]
        pinballs = [auto_peers.pinball(quantiles, data.truth, LEVELS) for quantiles in each]
    covered, scores = np.transpose([_judged(own, data.truth) for own in answers])
    return covered, [*(scores[0] / scores[1:]), *np.divide(pinballs[:1], pinballs[1:])]


def _later_table(title, sources, tools, measures):
    table(title, "table", "cut", *(f"covered by {tool}" for tool in tools), *measures)
    found = []
    for source in few(sources):
        for cut in few(auto_data.CUTS):
            found.append(_on_later_rows(source, cut))
            covered, ratios = found[-1]
            row(source.name, cut, *(f"{share:.3f}" for share in covered), *map(_ratio, ratios))
    covered, ratios = map(np.array, zip(*found, strict=True))
    for name, shares, own in [
        ("median", np.median(covered, axis=0), np.median(ratios, axis=0)),
        ("geometric mean", [], np.exp(np.log(ratios).mean(axis=0))),
        ("worst", covered.min(axis=0), ratios.max(axis=0)),
    ]:
        cells = [f"{share:.3f}" for share in shares] or [""] * len(tools)
        row(f"*{name}*", "", *cells, *map(_ratio, own))


def later(_):
    tools = "Auto", "calibrated LightGBM", "quantile LightGBM"
    values, classes = (
        [source for source in auto_data.DATED_HELD_OUT if source.classifies == classifies]
        for classifies in (False, True)
    )
    scores = [f"interval score over {tool}'s" for tool in tools[1:]]
    title = "90% intervals on the next tenth of the rows; bold where Auto is behind"
    _later_table(title, values, tools, [*scores, "pinball loss over quantile LightGBM's"])
    _later_table("90% sets on the same", classes, tools[:2], ["size over calibrated LightGBM's"])


def _removals():
    """For each part of the model, a patch that takes it out."""
    from nnklearn._learn import blend, neighbors
    from nnklearn._learn.table import boosting, descent
    from nnklearn._learn.table import column_model as table

    def held_at(for_values, for_classes):
        def minimum(loss, usual, bounds, units, free=blend._minimum):
            fixed = for_values if len(usual) == 3 else for_classes
            bounds = [(fixed[at],) * 2 if at in fixed else one for at, one in enumerate(bounds)]
            return free(loss, usual, bounds, units)

        return mock.patch.object(blend, "_minimum", minimum)

    def kernel_weights(index, rows, setting, *rest, search=neighbors.presorted_polytopes):
        return search(index, rows, setting._replace(alpha=1e6), *rest)

    def first_fold(self, models, workers, final=table.TableLearner.final):
        return final(self, models[:1], workers)

    def no_trees(self, *arguments, start=table.TableLearner.__init__):
        start(self, *arguments)
        self.boosts = False

    def one_size(*arguments, styles=boosting._styles):
        return styles(*arguments)[:1]

    return {
        "the rows": held_at({2: 0}, {2: 0, 3: 0}),
        "the trees": mock.patch.object(table.TableLearner, "__init__", no_trees),
        "the small and the large trees": mock.patch.object(boosting, "_styles", one_size),
        "the curves' share in the prediction": held_at({1: 1}, {0: 0}),
        "the descent that learns the metric": mock.patch.object(descent, "_RATE", 0),
        "NNK, for plain kernel weights": mock.patch.object(
            neighbors, "presorted_polytopes", kernel_weights
        ),
        "the averaging of the folds": mock.patch.object(table.TableLearner, "final", first_fold),
    }


def ablation(_):
    tables = [(one.classifies, auto_data.table(one, 0)) for one in few(auto_data.DEVELOPMENT)]

    def errors(patch):
        with patch:
            models = (_fitted(auto(kind), d.X, d.y, groups=d.groups)[0] for kind, d in tables)
            pairs = zip(models, tables, strict=True)
            return np.array([error(_outputs(model, d.Q), d.truth) for model, (_, d) in pairs])

    whole, columns = errors(contextlib.nullcontext()), ("geometric mean", "worst", "worse on")
    table("The error without a part, over that with it", "taken out", "median ratio", *columns)
    for name, patch in _removals().items():
        own = errors(patch) / whole
        figures = np.median(own), np.exp(np.log(own).mean()), own.max()
        row(name, *(f"{one:.3f}" for one in figures), f"{(own > 1).sum()} of {len(own)}")


_FIT_BY_THE_RELEASE = """
import pickle, sys, nnklearn
classifies, (X, y, Q, _, groups) = pickle.load(sys.stdin.buffer)
kind = nnklearn.AutoNNKClassifier if classifies else nnklearn.AutoNNKRegressor
model = kind(random_state=0, n_jobs=1).fit(X, y, groups=groups)
outputs = model.predict_proba(Q) if classifies else model.predict(Q)
pickle.dump((pickle.dumps(model), outputs), sys.stdout.buffer)
"""


def converted(source):
    """The error of a model of format 2 once it is opened here, over that where it was saved."""
    data = auto_data.table(source, 0)
    done = subprocess.run(
        [sys.executable, "-c", _FIT_BY_THE_RELEASE],
        input=pickle.dumps((source.classifies, tuple(data))),
        env=os.environ | {"PYTHONPATH": os.environ["NNKLEARN_RELEASE"]},
        stdout=subprocess.PIPE,
        check=True,
    )
    saved, before = pickle.loads(done.stdout)
    return error(_outputs(pickle.loads(saved), data.Q), data.truth) / error(before, data.truth)


def conversion(_):
    ratios = {source.name: converted(source) for source in auto_data.HELD_OUT}
    _summary(
        "The error of a model saved by 9fc3149, once opened, over before",
        {"the thirty tables": [*ratios.values()]},
    )
    worse = [f"{name} ({ratio:.3f})" for name, ratio in ratios.items() if ratio > 1.01]
    note(f"More than 1% worse: {', '.join(worse) or 'none'}.")


def _probe(X, C):
    """Logistic regression on unit, centred rows, with at most 512 components."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    steps = Normalizer(), PCA(min(512, *X.shape), random_state=0), Normalizer()
    return make_pipeline(*steps, LogisticRegression(C=C, max_iter=300))


def embeddings(folder):
    columns = "accuracy, %", "the probe's", "log-loss", "the probe's", "ratio", "fit", "the probe's"
    table("Embeddings; the probe's C is the best of three on the test rows", "features", *columns)
    every = []
    for name in few(auto_data.EMBEDDINGS):
        (X, y, Q, truth), found = auto_data.embedding(folder, name), []
        for model in (auto(True), *(_probe(X, C) for C in (1, 10, 100))):
            model, spent = _fitted(model, X, y)
            outputs = auto_peers.outputs_of(model, Q, max(y.max(), truth.max()) + 1)
            found.append([error(outputs, truth), 100 * np.mean(outputs.argmax(1) == truth), spent])
        (loss, score, spent), surest = found[0], min(found[1:])
        every.append((max(one[1] for one in found[1:]), score))
        ours = f"**{score:.1f}**" if round(score, 1) < round(every[-1][0], 1) else f"{score:.1f}"
        losses = f"{loss:.3f}", f"{surest[0]:.3f}", _ratio(loss / surest[0])
        row(name, ours, f"{every[-1][0]:.1f}", *losses, seconds(spent), seconds(surest[2]))
    leads = np.diff(np.round(every, 1))
    work = "Auto on five sets of embeddings (used in development), accuracy"
    ours = f"a median {np.median(leads):+.1f} points; {(leads > 0).sum()} wins"
    headline(6, work, "a tuned linear probe", f"a median {np.median(every, axis=0)[0]:.1f}%", ours)


def speed(_):
    columns = "one row", "LightGBM's", "ratio", "each of a batch", "LightGBM's", "ratio"
    table(
        "predict on the same pandas frame, beside default LightGBM",
        "table",
        "rows × columns",
        *columns,
    )
    for source in few(auto_data.HELD_OUT[::3] + auto_data.LARGE_HELD_OUT[3::4]):
        data = auto_data.table(source, 0)
        X, Q, texts = auto_peers.frames(data.X, data.Q)
        models = auto(source.classifies), auto_peers.booster("LightGBM", source.classifies, texts)
        models, cells = [_fitted(model, X, data.y)[0] for model in models], []
        for rows, most in (Q[:1], 100), (Q, 5):
            calls = (functools.partial(model.predict, rows) for model in models)
            ours, theirs = (harness.timed(call, most=most)[0] / len(rows) for call in calls)
            cells += [seconds(ours), seconds(theirs), _ratio(ours / theirs)]
        row(source.name, "{:,} × {:,}".format(*X.shape), *cells)


def _at_scale(tool, n_rows, width):
    import pandas as pd

    X, y = auto_data.friedman(n_rows + 4000, width, np.random.default_rng(0))
    X = pd.DataFrame(X, dtype=float).add_prefix("x")
    model = auto(False) if tool == "Auto" else auto_peers.booster(tool, False, [])
    spent = _fitted(model, X[:n_rows], y[:n_rows])[1]
    query, outputs = harness.timed(lambda: model.predict(X[n_rows:]))
    memory = f"{harness.memory('VmHWM'):,.0f}", f"{len(pickle.dumps(model)) / 1e6:,.1f}"
    return f"{error(outputs, y[n_rows:]):.3f}", seconds(spent), seconds(query / 4000), *memory


def scale(_):
    columns = "tool", "RMSE", "fit", "a query", "the process's peak, MB", "pickle, MB"
    table("Friedman's function of five columns, with unit noise", "rows × columns", *columns)
    for shape in few([(sized(10_000), 20), (100_000, 20), (1_000_000, 20)]):
        for tool in ("Auto", "LightGBM"):
            row("{:,} × {:,}".format(*shape), tool, *harness.alone(_at_scale, tool, *shape))


def _on_threads(n_rows, threads):
    X, y = auto_data.friedman(n_rows, 20, np.random.default_rng(0))
    model, start = auto(False).set_params(n_jobs=threads), time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def threads(_):
    table("The same function, timed by the clock", "rows", "one thread", "all threads", "speed-up")
    for n_rows in few([sized(2500), 1_000_000]):
        alone, together = (_on_threads(n_rows, count) for count in (1, None))
        row(f"{n_rows:,}", seconds(alone), seconds(together), harness.speed_up(alone, together))


def classes(_):
    table("The fit's time for 6 columns of normal clusters", "rows", "20 classes", "1,000", "ratio")
    for n_rows in few([3000, 30_000]):
        rng, y = np.random.default_rng(0), np.arange(sized(n_rows)) % sized(1000)
        X = rng.normal(size=(1000, 6))[y] + rng.normal(0, 0.3, (len(y), 6))
        some, many = (_fitted(auto(True), X, labels)[1] for labels in (y % 20, y))
        row(f"{n_rows:,}", seconds(some), seconds(many), f"{many / some:.2f}")


if __name__ == "__main__":
    parts = held_out, real_mlp, large, later, breakers, ablation, conversion, embeddings, speed
    harness.run_parts(__doc__, *parts, scale, threads, classes)
