"""The audit of labels and the whole report, beside cleanlab.

Only the part `design` uses data that had a part in designing the method.
"""

import contextlib
import sys
import warnings

import audit_data
import faults
import joblib
import numpy as np
import pandas as pd
from harness import run_parts
from inputs import CACHE, few, sized
from results import headline, row, table
from shifts import load, medians_and_wins, standardised, take
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from nnklearn import audit

warnings.filterwarnings("ignore", "The classes|.*least populated class")


cached = joblib.Memory(CACHE / "peers", verbose=0).cache


def with_categories(X):
    """Text of too many kinds for the boosted trees only names its rows, and is left out."""
    text = X.select_dtypes(exclude="number")
    X = X.astype(dict.fromkeys(text, "category"))
    return X.drop(columns=text.columns[text.nunique() > 63])


@cached
def peer_probabilities(X, y):
    """Out of fold, from the best by log-loss of a few linear and boosted models."""
    if isinstance(X, pd.DataFrame):
        X = with_categories(X)
        tried = [(LogisticRegression(C=C, max_iter=300), standardised(X)) for C in (0.1, 1)]
        if len(set(y)) <= 10:  # A tree a class and round is slow, and loses to the probe beyond.
            options = {"max_iter": 50, "max_bins": 63, "random_state": 0}
            tried += [
                (HistGradientBoostingClassifier(max_leaf_nodes=leaves, **options), X)
                for leaves in (4, 16)
            ]
    else:
        X = normalize(X)
        tried = [(LogisticRegression(C=C, max_iter=300), X - X.mean(axis=0)) for C in (3, 10, 30)]
    found = (cross_val_predict(*pair, y, cv=5, method="predict_proba") for pair in tried)
    return min(found, key=lambda probabilities: log_loss(y, probabilities))


@cached
def by_cleanlab(X, y):
    """A mask of the rows whose class, or whose value, cleanlab calls wrong by default."""
    from cleanlab import Datalab
    from cleanlab.filter import find_label_issues

    if y.dtype.kind == "i":
        return find_label_issues(y, peer_probabilities(X, y), n_jobs=1)
    model = HistGradientBoostingRegressor(max_iter=50, max_leaf_nodes=16, random_state=0)
    predictions = cross_val_predict(model, with_categories(X), y, cv=5)
    lab = Datalab({"y": y}, label_name="y", task="regression", verbosity=0)
    with contextlib.redirect_stdout(sys.stderr):
        lab.find_issues(pred_probs=predictions, issue_types={"label": {}})
    return lab.issues.is_label_issue.to_numpy()


def training_part(X, y):
    """Three quarters of the rows. The others are a test set, from the same table."""
    count = 3 * len(y) // 4
    return X[:count], y[:count]


def findings_in(X, y):
    """The percentage of the rows that each check lists, and then the numbers of columns."""
    (known, labels), task = (
        training_part(X, y),
        "regression" if y.dtype == float else "classification",
    )
    found = audit.report(known, labels, test=X[len(labels) :], task=task)
    masks = [found.wrong_labels.mask, by_cleanlab(known, labels), known.duplicated()]
    kinds = "duplicates", "near_duplicates", "conflicts", "outliers", "test_overlap"
    masks += [getattr(found, kind).mask for kind in kinds]
    columns = len(found.leaking_columns), len(found.drifted_columns)
    return [*(100 * mask.mean() for mask in masks), *columns]


def findings_table(title, cases):
    """`cases` gives each name with its tables, of which the highest figures are printed."""
    rows = "wrong labels", "by cleanlab", "equal rows", "duplicates", "near duplicates", "conflicts"
    columns = *rows, "outliers", "test rows in training", "leaking columns", "drifted columns"
    table(f"{title}: % of the rows that are listed, and numbers of columns", "data", *columns)

    def cells(figures):
        return *(f"{share:.2f}" for share in figures[:-2]), *(f"{n:g}" for n in figures[-2:])

    found = []
    for name, tables in cases:
        found.append(np.max([findings_in(X, y) for X, y in tables], axis=0))
        row(name, *cells(found[-1]))
    row("median", *cells(np.median(found, axis=0)))
    row("most", *cells(np.max(found, axis=0)))


def untouched(title, sources):
    cases = ((source.name, [audit_data.real(source)]) for source in few(sources))
    findings_table(f"{title}, of up to 3,000 rows and 1,000 test rows", cases)


def false_findings(folder):
    untouched("Untouched real tables", audit_data.HELD_OUT)


def false_findings_made_up(folder):
    """The design saw other seeds of these."""
    draws = [audit_data.made_up(seed) for seed in few(range(100, 102))]
    cases = ((name, [draw[name] for draw in draws]) for name in few(draws[0]))
    findings_table(
        "Made-up clean tables of 3,000 rows and 1,000 test rows, the worse of two", cases
    )


def scored(X, y, is_wrong):
    """Our F1 and cleanlab's, and then the average precision of the two rankings."""
    found = audit.suspects(X, y, task="classification")
    masks = found.mask, by_cleanlab(X, y)
    ranks = np.argsort(found.ranking), peer_probabilities(X, y)[np.arange(len(y)), y]
    f1 = [f1_of(np.flatnonzero(mask), np.flatnonzero(is_wrong)) for mask in masks]
    return [*f1, *(average_precision_score(is_wrong, -rank) for rank in ranks)]


def paired(scores):
    return ("{:.2f} / {:.2f}".format(*pair) for pair in np.reshape(scores, (-1, 2)))


def flips_table(title, sources, spoil):
    """A table can be learned if the peer's model errs on at most 5% of its own labels.

    It must also err on at most half as many as a guess of the commonest class does.
    """
    columns = "peer's error before", "can be learned", "F1", "average precision"
    table(f"{title}: nnklearn / cleanlab", "data", *columns)
    scores = {"yes": [], "no": []}
    for source in few(sources):
        X, truth, y = spoil(*training_part(*audit_data.real(source)), np.random.default_rng(0))
        error = np.mean(peer_probabilities(X, truth).argmax(axis=1) != truth)
        by_guess = 1 - np.bincount(truth).max() / len(truth)
        learnable = "yes" if error <= min(0.05, by_guess / 2) else "no"
        scores[learnable].append(scored(X, y, y != truth))
        row(source.name, f"{error:.1%}", learnable, *paired(scores[learnable][-1]))
    for learnable, found in scores.items():
        if found:
            row(f"mean of {len(found)}", "", learnable, *paired(np.mean(found, axis=0)))


def with_flips(X, truth, rng):
    others = (truth + rng.integers(1, truth.max() + 1, len(truth))) % (truth.max() + 1)
    return X, truth, np.where(rng.random(len(truth)) < 0.05, others, truth)


def with_flips_and_a_rare_class(X, y, rng):
    """The commonest class against the next, which is thinned to a tenth of the rows."""
    usual, rare = (np.flatnonzero(y == label) for label in np.argsort(-np.bincount(y))[:2])
    rows = np.sort(np.r_[usual, rare[: max(len(usual) // 9, 10)]])
    return with_flips(take(X, rows), 1 * np.isin(rows, rare), rng)


def of_classes(sources):
    return [source for source in sources if source.classifies]


def flipped_labels(folder):
    sources = audit_data.HELD_OUT_LEARNABLE + of_classes(audit_data.HELD_OUT)
    flips_table("5% of the labels flipped", sources, with_flips)


def rare_labels(folder):
    sources = audit_data.HELD_OUT_LEARNABLE + of_classes(audit_data.HELD_OUT)
    title = "5% of the labels flipped, with a class of at most a tenth"
    flips_table(title, sources, with_flips_and_a_rare_class)


def design(folder):
    untouched("The design's tables", audit_data.DESIGN)
    flips_table("The same with 5% of the labels flipped", of_classes(audit_data.DESIGN), with_flips)


def spoiled(X, truth, rng):
    """Labels with a share flipped: to any other class, or to the class with the nearest mean."""
    means = [X[truth == label].mean(axis=0) for label in range(truth.max() + 1)]
    similar = NearestNeighbors(n_neighbors=1).fit(means).kneighbors()[1][:, 0]
    yield "5% any", with_flips(X, truth, rng)[2]
    for share in 0.05, 0.2:
        yield f"{share:.0%} similar", np.where(rng.random(len(X)) < share, similar[truth], truth)


def embeddings(folder):
    columns = "flips", "rows listed", "F1", "average precision"
    table("Up to 2,000 rows: nnklearn / cleanlab", "data", *columns)
    scores = []
    for name in few(["WordNet", "MNIST"]):
        X, y = load(name, folder, 2000)
        _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        kept = np.flatnonzero(sizes[codes] >= 20)  # cleanlab needs every class in every fold.
        X, truth = X[kept], np.unique(y[kept], return_inverse=True)[1]
        masks = audit.suspects(X, truth, task="classification").mask, by_cleanlab(X, truth)
        row(name, "none", " / ".join(f"{mask.mean():.1%}" for mask in masks), "", "")
        for flips, y in spoiled(X, truth, np.random.default_rng(0)):
            scores.append(scored(X, y, y != truth))
            row(name, flips, "", *paired(scores[-1]))
    row("mean", "", "", *paired(np.mean(scores, axis=0)))
    work = "`audit.suspects`: median F1 on flipped labels in unseen images and texts"
    headline(8, work, "cleanlab", *medians_and_wins(np.array(scores)[:, :2]))


def f1_of(found, wanted):
    return 2 * len(np.intersect1d(found, wanted)) / max(1, len(np.unique(found)) + len(wanted))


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
    kinds = "copies", "conflicts", "wrong labels", "outliers", "test rows"
    title = "F1 for each kind of planted fault, in up to 3,000 rows: nnklearn / Datalab"
    table(title, "data", *kinds, "drift found", "leak found")
    scores = []
    sources = {
        source.name: source for source in audit_data.HELD_OUT + audit_data.HELD_OUT_LEARNABLE
    }
    for name in few(["CollegeDistance", "NMES1988", "Wells", "Treatment", "Weather", "College"]):
        rng = np.random.default_rng(0)
        X, y, test, planted, drifted = faults.spoiled(
            *audit_data.real(sources[name], sized(3000)), rng
        )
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
        row(name, *paired(scores[-1]), " / ".join(said[:2]), f"{said[2]} / no such check")
    row("mean", *paired(np.mean(scores, axis=0)), "", "")


if __name__ == "__main__":
    run_parts(
        __doc__,
        false_findings,
        false_findings_made_up,
        flipped_labels,
        rare_labels,
        embeddings,
        whole_report,
        design,
    )
