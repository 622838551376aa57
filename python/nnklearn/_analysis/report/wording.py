"""Each kind of fault as a `Finding`: its rows in order, its words, its table and its chart."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
from scipy import stats

from nnklearn._analysis.drift.two_sample import TwoSampleTest
from nnklearn._analysis.labels.suspects import Suspects
from nnklearn._analysis.report.page import DRIFT_LEVEL, Bar
from nnklearn._analysis.report.result import Finding
from nnklearn._analysis.report.showing import ROWS_SHOWN, Cells, Shown, column_finding, text_of
from nnklearn._analysis.report.survey import Survey
from nnklearn._data.rows import Table
from nnklearn._util.types import Array, Floats, Ints

_STRANGENESS_BINS = 1, 1.25, 1.5, 2, 3, 5, 10


def duplicates(shown: Shown, first: Ints) -> Finding:
    sizes = np.bincount(first)[first]
    rows = np.flatnonzero(first != np.arange(len(first)))
    # One copy of each row comes first, so that the table shows ten different rows.
    is_later = np.ones(len(rows), bool)
    is_later[np.unique(first[rows], return_index=True)[1]] = False
    rows = rows[np.lexsort((-sizes[rows], is_later))]
    note = "Each equals an earlier row, whatever its target. Drop them, or split by group."
    details = {"same as row": shown.labels(first[rows[:ROWS_SHOWN]]), "times": sizes[rows]}
    return shown.finding("Duplicates", note, rows, 1.0 * sizes[rows], details, first[rows])


def near_duplicates(shown: Shown, survey: Survey, equal: Ints, alike: Ints) -> Finding:
    numbers = np.arange(len(alike))
    rows = np.flatnonzero((alike != numbers) & (equal == numbers))
    distances = survey.distances(rows, alike[rows])
    rows, distances = rows[order := np.argsort(distances, kind="stable")], distances[order]
    note = "Each is far nearer to an earlier row than chance allows."
    details: dict[str, Cells] = {
        "close to row": shown.labels(alike[rows[:ROWS_SHOWN]]),
        "distance": [f"{d:.2g}" for d in distances[:ROWS_SHOWN]],
    }
    return shown.finding("Near duplicates", note, rows, distances, details, alike[rows])


def conflicts(shown: Shown, alike: Ints, targets: Array, are_classes: bool) -> Finding:
    slack = 0 if are_classes else stats.iqr(targets, axis=0) / 10
    differs = (np.abs(targets - targets[alike]) > slack).any(axis=1)
    rows, sizes = np.flatnonzero(np.isin(alike, alike[differs])), np.bincount(alike)[alike]
    rows = rows[np.lexsort((alike[rows], sizes[rows]))]
    note = "These rows are copies of each other, but their targets differ."
    details = {"copies of row": shown.labels(alike[rows[:ROWS_SHOWN]])}
    return shown.finding("Conflicting labels", note, rows, 1.0 * sizes[rows], details, alike[rows])


def wrong_labels(shown: Shown, found: Suspects) -> Finding:
    order = np.argsort(-found.probabilities, kind="stable")
    chances, title, bars = found.probabilities[order], "", list[Bar]()
    note = (
        f"About {found.n_wrong:,} targets are wrong in all, and these are the likeliest. A suspect "
        "may be a hard case with the right target, so look before you change it."
    )
    if found.task == "classification" and len(order) and found.labels.ndim == 1:
        moves = [f"{a} → {b}" for a, b in zip(found.labels, found.suggested, strict=True)]
        names, counts = np.unique(moves, return_counts=True)
        bars = [(str(names[at]), int(counts[at]), True) for at in np.argsort(-counts)[:ROWS_SHOWN]]
        title = "Rows by given and suggested label"
    details = {
        "suggested": found.suggested[order[:ROWS_SHOWN]].tolist(),
        "chance": [f"{chance:.0%}" for chance in chances[:ROWS_SHOWN]],
    }
    return shown.finding(
        "Wrong labels",
        note,
        found.indices[order],
        chances,
        details,
        chart_title=title,
        chart=tuple(bars),
    )


def _histogram(strangeness: Floats, is_outlier: Array) -> tuple[Bar, ...]:
    """Count the rows by strangeness. A bar is drawn as a fault if most of its rows are outliers."""
    names = [f"{low:g} to {high:g}" for low, high in pairwise(_STRANGENESS_BINS)]
    names = [f"under {_STRANGENESS_BINS[0]:g}", *names, f"over {_STRANGENESS_BINS[-1]:g}"]
    bins = np.searchsorted(_STRANGENESS_BINS, strangeness)
    counts, faults = (
        np.bincount(counted, minlength=len(names)) for counted in (bins, bins[is_outlier])
    )
    return tuple(zip(names, counts.tolist(), (2 * faults > counts).tolist(), strict=True))


def outliers(shown: Shown, survey: Survey, names: Sequence[Hashable]) -> Finding:
    is_outlier, strangeness = survey.outliers(), survey.strangeness
    rows = np.flatnonzero(is_outlier)[np.argsort(-strangeness[is_outlier], kind="stable")]
    reasons = []
    if len(worst := rows[:ROWS_SHOWN]):
        values = shown.values(worst)
        for at, shares in enumerate(survey.strangest_columns(worst)):
            top = [
                column for column in np.argsort(-shares)[:2] if shares[column] >= shares.max() / 2
            ]
            reasons.append(
                ", ".join(f"{names[c]} = {text_of(values[c][at]) or 'missing'}" for c in top)
            )
    details = {
        "strangeness": [f"{value:.3g}" for value in strangeness[worst]],
        "mostly for": reasons,
    }
    return shown.finding(
        "Outliers",
        "Each lies far from all other rows. An ordinary row has a strangeness near 1.",
        rows,
        strangeness[rows],
        details,
        chart_title="Rows by strangeness",
        chart=_histogram(strangeness, is_outlier),
    )


def overlap(shown: Shown, training: Shown, survey: Survey, codes: Table) -> Finding:
    rows, originals, distances = survey.copies_among(codes)
    order = np.argsort(distances, kind="stable")
    details: dict[str, Cells] = {
        "training row": training.labels(originals[order[:ROWS_SHOWN]]),
        "distance": [f"{distance:.2g}" for distance in distances[order[:ROWS_SHOWN]]],
    }
    note = "These test rows are copies of training rows, so a score on them is too good."
    title = "Test rows in training"
    return shown.finding(title, note, rows[order], distances[order], details, originals[order])


def drifted_columns(found: TwoSampleTest, names: Sequence[Hashable]) -> Finding:
    places = {name: at for at, name in enumerate(found.columns.tolist())}
    back = [places[name] for name in names]
    pvalues, shares = found.column_pvalues[back], found.column_effects[back]
    details: dict[str, Cells] = {
        "training → test": found.column_changes[back],
        "rows changed": [f"{share:.0%}" for share in shares],
        "p": [f"{pvalue:.2g}" for pvalue in pvalues],
    }
    return column_finding(
        "Drifted columns",
        "These differ between training and test by more than chance. Under 5% of rows is small.",
        names,
        shares,
        (pvalues <= DRIFT_LEVEL) & (found.pvalue <= DRIFT_LEVEL),
        details,
        "The share of rows that would have to change to undo the difference",
    )


def leaking_columns(names: Sequence[Hashable], shares: Floats, too_much: Array) -> Finding:
    return column_finding(
        "Columns that give the target away",
        "Each alone predicts the target. Check that it is known before the target is.",
        names,
        shares,
        too_much,
        {"explains": [f"{share:.0%}" for share in shares]},
        "The share of the target that each column explains alone",
    )
