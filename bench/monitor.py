"""The drift test, the label audit and the outlier detector, beside what a user would pick instead.

A part named `held_out` uses data and shifts that played no part in designing the method.
"""

import contextlib
import ctypes
import sys
import warnings

import faults
import inputs
import numpy as np
import pandas as pd
import shifts
from frames import orders
from harness import peak_memory, run_parts, seconds, timed
from inputs import few, sized
from results import headline, row, table
from scipy import stats
from shifts import Draw, ks_pvalue, load, mmd_pvalue, standardised, take
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import normalize

import nnklearn
from nnklearn import audit

warnings.filterwarnings("ignore", "ks_2samp: Exact|The classes|.*least populated class")
SIDE, RUNS, LEVEL_RUNS = sized(300), 50, 200


def rejections(pairs):
    """The share of the pairs that our test, the MMD and the columns' tests reject at 5%."""
    pvalues = [
        (
            nnklearn.two_sample_test(a, b, n_permutations=199, random_state=seed).pvalue,
            mmd_pvalue(a, b, np.random.default_rng(seed)),
            ks_pvalue(a, b),
        )
        for seed, (a, b) in enumerate(pairs)
    ]
    return np.mean(np.array(pvalues) <= 0.05, axis=0)


def medians_and_wins(scores):
    """The peers' cell and ours, from a line for each case that has our score first."""
    ours, *theirs = (f"{median:.2f}" for median in np.median(scores, axis=0))
    leads = np.round(scores[:, 0] - scores[:, 1:].max(axis=1), 2)
    return "; ".join(theirs), f"{ours}; {(leads > 0).sum()} wins and {(leads < 0).sum()} losses"


def power(folder, title, cases):
    def pairs(name, method, arguments):
        for seed in few(range(RUNS)):
            draw = Draw(*load(name, folder), SIDE, np.random.default_rng([1, seed]), folder)
            yield getattr(draw, method)(*arguments), draw.reference

    title = f"{title}: power at the 5% level, {SIDE} rows a side, {RUNS} runs"
    table(title, "data", "shift", "nnklearn", "MMD", "KS", "over the better")
    found = []
    for name, what, method, *arguments in few(cases):
        shares = rejections(pairs(name, method, arguments))
        found.append([*shares, shares[0] - shares[1:].max()])
        row(name, what, *(f"{share:.2f}" for share in shares), f"{found[-1][-1]:+.2f}")
    *means, lead = np.mean(found, axis=0)
    row("mean", "", *(f"{mean:.2f}" for mean in means), f"{lead:+.2f}")
    return np.array(found)[:, :3]


def drift(folder):
    power(folder, "Shifts used in the design", shifts.DESIGN_SHIFTS)


def drift_held_out(folder):
    found = power(folder, "Held-out shifts", shifts.HELD_OUT_SHIFTS)
    work = "twelve unseen kinds of drift, median share caught"
    headline(7, work, "MMD; a test for each column", *medians_and_wins(found))


def false_alarms(folder):
    rng, order = np.random.default_rng(0), np.arange(1000)
    cases = {
        "independent, 150 and 150": lambda: (order[:150], order[150:300]),
        "independent, 20 and 400": lambda: (order[:20], order[20:420]),
        "both drawn from 30 rows": lambda: rng.integers(30, size=(2, 150)),
        "every row three times": lambda: (order[:80].repeat(3), order[80:160].repeat(3)),
        "half of the rows shared": lambda: (order[:150], order[75:225]),
        "a sample of the reference": lambda: (order[:75], order[:300]),
    }
    table(f"False alarms at the 5% level, {LEVEL_RUNS} runs", "sets", "nnklearn", "MMD", "KS")
    data = [load(name, folder)[0] for name in ("digits", "credit_data")]
    for what, split in cases.items():
        orders = ((X, rng.permutation(len(X))) for X in few(data * (LEVEL_RUNS // 2)))
        pairs = ([take(X, rows[side]) for side in split()] for X, rows in orders)
        row(what, *(f"{share:.1%}" for share in rejections(pairs)))


def drift_speed(folder):
    words = np.vstack([inputs.features(folder / f"wordnet_minilm_{i}.npz")[0] for i in (1, 2)])
    rng = np.random.default_rng(0)
    table("999 permutations", "data", "rows a side", "test", "time", "memory, MB", "p")

    def embeddings(count):
        """Past WordNet's own rows, the same again with some columns negated."""
        signs = rng.choice(np.float32([-1, 1]), (1 + count // len(words), words.shape[1]))
        copies, rows = np.divmod(rng.permutation(max(count, len(words)))[:count], len(words))
        X = words[rows]
        for start in range(0, count, 10_000):
            X[start : start + 10_000] *= signs[copies[start : start + 10_000]]
        return X[: count // 2], X[count // 2 :]

    def measure(data, pair, name="nnklearn"):
        def test():
            if name == "MMD":
                return mmd_pvalue(*pair, rng, 999)
            return nnklearn.two_sample_test(*pair, random_state=0).pvalue

        ctypes.CDLL(None).malloc_trim(0)  # Memory that an earlier run freed would go uncounted.
        used, (took, pvalue) = peak_memory(lambda: timed(test, most=1))
        row(data, f"{len(pair[0]):,}", name, seconds(took), f"{used:.0f}", f"{pvalue:.2f}")

    measure("WordNet's 384 columns", embeddings(sized(20_000)), "MMD")
    for count in few(map(sized, (10_000, 100_000, 1_000_000))):
        measure("WordNet's 384 columns", embeddings(2 * count))
    for count in few(map(sized, (100_000, 1_000_000))):
        measure("20 mixed columns, 9 as text", [orders(count, seed)[0] for seed in (0, 1)])


def peer_probabilities(X, y):
    """Out of fold, from the better by log-loss of two boosted models, or of three probes."""
    if isinstance(X, pd.DataFrame):
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        models = [
            HistGradientBoostingClassifier(max_iter=50, max_leaf_nodes=leaves, max_bins=63)
            for leaves in (4, 16)
        ]
        if len(set(y)) > 10:  # A tree a class and round is slow, and loses to the probe there.
            X, models = standardised(X), [LogisticRegression(C=C, max_iter=300) for C in (0.1, 1)]
    else:
        X = normalize(X)
        X, models = X - X.mean(axis=0), [LogisticRegression(C=C, max_iter=300) for C in (3, 10, 30)]
    found = (cross_val_predict(model, X, y, cv=5, method="predict_proba") for model in models)
    return min(found, key=lambda probabilities: log_loss(y, probabilities))


def spoiled(X, truth, rng):
    """Labels with a share flipped: to any other class, or to the class with the nearest mean."""
    rows, count = standardised(X) if isinstance(X, pd.DataFrame) else X, truth.max() + 1
    means = [rows[truth == label].mean(axis=0) for label in range(count)]
    similar = NearestNeighbors(n_neighbors=1).fit(means).kneighbors()[1][:, 0]
    yield "none", truth
    for kind in ("any", "similar")[: 1 + (count > 2)]:
        for share in (0.05, 0.2):
            anywhere = (truth + rng.integers(1, count, len(truth))) % count
            other = anywhere if kind == "any" else similar[truth]
            yield f"{share:.0%} {kind}", np.where(rng.random(len(truth)) < share, other, truth)


def wrong_labels(folder, title, names):
    from cleanlab.filter import find_label_issues

    columns = "flips", "wrong", "our estimate", "F1", "clean rows flagged", "classes with more"
    table(f"{title}, up to 2,000 rows: nnklearn / cleanlab", "data", *columns)
    scores = []
    for name in few(names):
        X, y = load(name, folder, 2000)
        _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        kept = np.flatnonzero(sizes[codes] >= 20)  # cleanlab needs every class in every fold.
        X, truth = take(X, kept), np.unique(y[kept], return_inverse=True)[1]
        for flips, y in spoiled(X, truth, np.random.default_rng(0)):
            found, wrong = audit.suspects(X, y), y != truth
            flagged = np.array(
                [
                    np.isin(np.arange(len(y)), found.indices),
                    find_label_issues(y, peer_probabilities(X, y), n_jobs=1),
                ]
            )
            f1 = (
                2 * (flagged & wrong).sum(axis=1) / np.maximum(flagged.sum(axis=1) + wrong.sum(), 1)
            )
            ours, theirs = (np.bincount(truth, one & ~wrong) for one in flagged)
            more = ours - theirs
            scores += [f1] * bool(wrong.any())
            row(
                name,
                flips,
                wrong.sum(),
                found.n_wrong,
                "{:.2f} / {:.2f}".format(*f1) if wrong.any() else "",
                f"{ours.sum():.0f} / {theirs.sum():.0f}",
                f"{np.sum(more > 0)} (by {max(0, *more):.0f}) / {np.sum(more < 0)}",
            )
    row("mean", "", "", "", "{:.3f} / {:.3f}".format(*np.mean(scores, axis=0)), "", "")
    return np.array(scores)


def labels(folder):
    names = "CIFAR-10 DINOv2", "digits", "credit_data", "mlc_churn", "hpc_data"
    wrong_labels(folder, "Sets used in the design", names)


def labels_held_out(folder):
    names = "CIFAR-10 ResNet-50", "WordNet", "MNIST", "cells", "wa_churn", "leaf_id_flavia"
    found = wrong_labels(folder, "Held-out sets", names)
    headline(
        8, "flipped labels in six unseen sets, median F1", "cleanlab", *medians_and_wins(found)
    )


def f1_of(found, wanted):
    return 2 * len(np.intersect1d(found, wanted)) / max(1, len(np.unique(found)) + len(wanted))


def rare_labels(folder):
    """The first table was used in the design, with others that are not here."""
    from cleanlab.filter import find_label_issues

    title = "Up to 4,000 rows, of which 6% are of the smaller class: nnklearn / cleanlab"
    table(title, "data", "rows", "F1, with 2% given the rare label", "rare rows flagged, with none")
    scores = []
    names = "lending_club", "attrition", "Arrests", "taxi", "flchain", "HealthInsurance", "CPS1988"
    for name in few(names):
        X, y = load(name, folder)
        is_rare, rng = y == pd.Series(y).value_counts().idxmin(), np.random.default_rng(0)
        usual = np.flatnonzero(~is_rare)[: sized(3760)]
        rows = rng.permutation(np.r_[usual, np.flatnonzero(is_rare)[: len(usual) * 6 // 94]])
        X, truth = take(X, rows), 1 * is_rare[rows]
        wrong = rng.choice(np.flatnonzero(truth == 0), len(rows) // 50, replace=False)
        spoilt, clean = (
            [
                audit.suspects(X, y).indices,
                np.flatnonzero(find_label_issues(y, peer_probabilities(X, y), n_jobs=1)),
            ]
            for y in (truth | np.isin(np.arange(len(rows)), wrong), truth)
        )
        scores.append([f1_of(found, wrong) for found in spoilt])
        flagged = " / ".join(str(truth[found].sum()) for found in clean)
        row(name, f"{len(rows):,}", "{:.2f} / {:.2f}".format(*scores[-1]), flagged)
    row("mean", "", "{:.2f} / {:.2f}".format(*np.mean(scores, axis=0)), "")


def by_datalab(X, y, test):
    """The rows that Datalab lists of each kind. It has no notion of a test set, so a second run
    over both sets gives the overlap, and its test of order (non_iid) stands for drift."""
    from cleanlab import Datalab

    def run(features, kinds, **given):
        lab = Datalab({"y": np.resize(y, len(features))}, label_name="y", verbosity=0)
        options = {"label": {"clean_learning_kwargs": {"find_label_issues_kwargs": {"n_jobs": 1}}}}
        with contextlib.redirect_stdout(sys.stderr):
            lab.find_issues(
                features=features,
                issue_types={kind: options.get(kind, {}) for kind in kinds},
                **given,
            )
        return lab, {kind: np.flatnonzero(lab.issues[f"is_{kind}_issue"]) for kind in kinds}

    both = standardised(pd.concat([X, test]))
    kinds = "label", "outlier", "near_duplicate"
    lab, found = run(both[: len(X)], kinds, pred_probs=peer_probabilities(X, y))
    sets = lab.get_issues("near_duplicate").near_duplicate_sets
    conflicts = [at for at in found["near_duplicate"] if np.any(y[sets[at]] != y[at])]
    lab, pooled = run(both, ["near_duplicate", "non_iid"])
    sets = lab.get_issues("near_duplicate").near_duplicate_sets
    overlap = [at - len(X) for at in pooled["near_duplicate"] if at >= len(X) > min(sets[at])]
    rows = found["near_duplicate"], conflicts, found["label"], found["outlier"], overlap
    return rows, lab.get_info("non_iid")["p-value"] <= 0.01


def whole_report(folder):
    """None of these tables was used in designing the report."""
    kinds = "copies", "conflicts", "wrong labels", "outliers", "test rows"
    title = "F1 for each kind of planted fault, in up to 3,000 rows: nnklearn / Datalab"
    table(title, "data", *kinds, "drift found", "leak found")
    scores = []
    for name in few(["wa_churn", "attrition", "cells", "HMDA", "Default", "spam7"]):
        rng = np.random.default_rng(0)
        X, y, test, planted, drifted = faults.spoiled(*load(name, folder, sized(3000)), rng)
        found = audit.report(X, y, test=test)
        copies = [
            part
            for one in (found.duplicates, found.near_duplicates)
            for part in (one.indices, one.others)
        ]
        others = found.conflicts, found.wrong_labels, found.outliers, found.test_overlap
        ours, (theirs, drifts) = (
            [np.concatenate(copies), *(one.indices for one in others)],
            by_datalab(X, y, test),
        )
        pairs = zip(ours, theirs, strict=True)
        scores.append(
            [
                [f1_of(one, planted[kind]) for one in pair]
                for kind, pair in zip(kinds, pairs, strict=True)
            ]
        )
        leaks = audit.report(faults.with_leak(X, y, rng), y).leaking_columns.labels.tolist()
        said = [drifted in found.drifted_columns.labels, drifts, leaks == ["leak"]]
        said = ["yes" if one else "no" for one in said]
        cells = ("{:.2f} / {:.2f}".format(*pair) for pair in scores[-1])
        row(name, *cells, " / ".join(said[:2]), f"{said[2]} / no such check")
    row("mean", *("{:.2f} / {:.2f}".format(*pair) for pair in np.mean(scores, axis=0)), "", "")


def outlier_scores(X, scaled, known, asked):
    """Each detector's scores, high for outliers, of the asked rows or else of the known ones.

    Ours gets the table as it is, and the others get it scaled.
    """
    rows, queries = scaled[known], None if asked is None else scaled[asked]
    factor = LocalOutlierFactor(novelty=True).fit(rows)
    ours = nnklearn.NNKOutlierDetector().fit(take(X, known))
    return [
        -ours.score_samples(None if asked is None else take(X, asked)),
        -(factor.negative_outlier_factor_ if asked is None else factor.score_samples(queries)),
        -IsolationForest(random_state=0)
        .fit(rows)
        .score_samples(rows if asked is None else queries),
    ]


def novelties(folder, title, names):
    """The outliers are the smaller of two classes, or in turn each of up to four classes."""
    columns = "nnklearn", "LocalOutlierFactor", "IsolationForest"
    table(f"{title}: AUROC on new rows / on fitted rows with 5% outliers", "data", *columns)
    rng, means = np.random.default_rng(0), []
    for name in few(names):
        X, y = load(name, folder)
        scaled, found = standardised(X) if isinstance(X, pd.DataFrame) else X, []
        classes, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        codes = codes % 20 if len(classes) > 100 else codes  # Tiny classes go in twentieths.
        large = np.flatnonzero(np.bincount(codes) >= 40)
        for label in [sizes.argmin()] * 2 if len(classes) == 2 else rng.permutation(large)[:4]:
            usual, odd = (
                rng.permutation(np.flatnonzero(m)) for m in (codes != label, codes == label)
            )
            known, new = np.split(usual[:2000], [len(usual[:2000]) * 3 // 4])
            asked, mixed = np.r_[new, odd[:200]], np.r_[known, odd[: len(known) // 19]]
            found.append(
                [
                    [
                        roc_auc_score(codes[scored] == label, one)
                        for one in outlier_scores(X, scaled, *pair)
                    ]
                    for scored, pair in ((asked, (known, asked)), (mixed, (mixed, None)))
                ]
            )
        means.append(np.mean(found, axis=0).T)
        row(name, *("{:.3f} / {:.3f}".format(*pair) for pair in means[-1]))
    row("mean", *("{:.3f} / {:.3f}".format(*pair) for pair in np.mean(means, axis=0)))
    ranks = stats.rankdata(-np.array(means), axis=1).mean(axis=0)
    row("mean rank", *("{:.2f} / {:.2f}".format(*pair) for pair in ranks))


def outliers(folder):
    tables = "breast_cancer", "wine", "credit_data", "hpc_data", "mlc_churn"
    novelties(
        folder, "Sets used in the design", ("Fashion-MNIST", "CIFAR-10 DINOv2", "WordNet", *tables)
    )


def outliers_held_out(folder):
    images = "MNIST", "digits", "CIFAR-10 ResNet-50", "Omniglot DINOv2"
    tables = "cells", "leaf_id_flavia", "attrition", "email", "penguins"
    tables += "lending_club", "wa_churn", "stackoverflow", "ad_data", "spam7", "HMDA", "Default"
    novelties(folder, "Held-out sets", (*images, *tables))


if __name__ == "__main__":
    run_parts(
        __doc__,
        drift,
        drift_held_out,
        false_alarms,
        drift_speed,
        labels,
        labels_held_out,
        rare_labels,
        whole_report,
        outliers,
        outliers_held_out,
    )
