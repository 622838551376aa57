"""The audit of labels and the whole report, beside cleanlab.

A part named `held_out` uses data that played no part in designing the method.
"""

import contextlib
import sys
import warnings

import faults
import numpy as np
import pandas as pd
from harness import run_parts
from inputs import few, sized
from results import headline, row, table
from shifts import load, medians_and_wins, standardised, take
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from nnklearn import audit

warnings.filterwarnings("ignore", "The classes|.*least populated class")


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


if __name__ == "__main__":
    run_parts(__doc__, labels, labels_held_out, rare_labels, whole_report)
