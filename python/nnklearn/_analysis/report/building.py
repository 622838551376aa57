"""Running each check of the report, and wording what it found."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import stats
from tqdm.auto import tqdm

from nnklearn._analysis.drift.pooling import pooled
from nnklearn._analysis.drift.two_sample import FEWEST_ROWS, RIDGE, TwoSampleTest, tested
from nnklearn._analysis.labels.auditing import Audit, read_targets
from nnklearn._analysis.labels.suspects import Suspects, suspects_of, unjudged_note
from nnklearn._analysis.report.giveaways import giveaways
from nnklearn._analysis.report.page import DRIFT_LEVEL
from nnklearn._analysis.report.result import Finding, Report
from nnklearn._analysis.report.showing import ROWS_SHOWN, Shown, column_finding, text_of
from nnklearn._analysis.report.survey import Survey
from nnklearn._analysis.votes import NeighborVotes, Search, as_groups
from nnklearn._data.columns import listed
from nnklearn._data.copies import Copies
from nnklearn._data.equal_rows import first_equal_rows, ranks_by_value
from nnklearn._data.folds import renumbered, with_groups
from nnklearn._data.frames import ColumnKinds, Frame, Reading, read
from nnklearn._data.rows import Table, is_sparse
from nnklearn._data.targets import (
    checked_labels,
    checked_values,
    complete_array,
    encode,
    group_codes,
)
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import Index, rows_of
from nnklearn._util.types import Array, Floats, Ints

_FEWEST_ROWS = 10
# A column that explains so much is the target itself, and would vouch for every wrong label.
_THE_TARGET = 0.995
# Classes that overlap always leave a few rows in doubt. Suspects are a fault if one is this sure
# or has no vote at all, or if they are this share of the rows.
_SURE, _MANY_SUSPECTS = 0.95, 0.02
_STRANGENESS_BINS = 1, 1.25, 1.5, 2, 3, 5, 10


def _duplicates(shown: Shown, first: Ints) -> Finding:
    sizes = np.bincount(first)[first]
    rows = np.flatnonzero(first != np.arange(len(first)))
    # One copy of each row comes first, so that the table shows ten different rows.
    is_later = np.ones(len(rows), bool)
    is_later[np.unique(first[rows], return_index=True)[1]] = False
    rows = rows[np.lexsort((-sizes[rows], is_later))]
    note = "Each equals an earlier row, whatever its target. Drop them, or split by group."
    details = {"same as row": shown.labels[first[rows]], "times": sizes[rows]}
    return shown.finding("Duplicates", note, rows, 1.0 * sizes[rows], details, first[rows])


def _near_duplicates(shown: Shown, survey: Survey, equal: Ints, alike: Ints) -> Finding:
    numbers = np.arange(len(alike))
    rows = np.flatnonzero((alike != numbers) & (equal == numbers))
    distances = survey.distances(rows, alike[rows])
    rows, distances = rows[order := np.argsort(distances, kind="stable")], distances[order]
    note = "Each is far nearer to an earlier row than chance allows."
    details = {
        "close to row": shown.labels[alike[rows]],
        "distance": [f"{d:.2g}" for d in distances[:ROWS_SHOWN]],
    }
    return shown.finding("Near duplicates", note, rows, distances, details, alike[rows])


def _conflicts(shown: Shown, alike: Ints, targets: Array, are_classes: bool) -> Finding:
    slack = 0 if are_classes else stats.iqr(targets, axis=0) / 10
    differs = (np.abs(targets - targets[alike]) > slack).any(axis=1)
    rows, sizes = np.flatnonzero(np.isin(alike, alike[differs])), np.bincount(alike)[alike]
    rows = rows[np.lexsort((alike[rows], sizes[rows]))]
    note = "These rows are copies of each other, but their targets differ."
    details = {"copies of row": shown.labels[alike[rows]]}
    return shown.finding("Conflicting labels", note, rows, 1.0 * sizes[rows], details, alike[rows])


def _wrong_labels(shown: Shown, found: Suspects, are_faults: bool) -> Finding:
    order = np.argsort(-found.probabilities, kind="stable")[: None if are_faults else 0]
    chances, chart = found.probabilities[order], dict[str, Any]()
    note = (
        f"About {found.n_wrong:,} targets are wrong in all, and these are the likeliest. A suspect "
        "may be a hard case with the right target, so look before you change it."
    )
    if found.task == "classification" and len(order) and found.labels.ndim == 1:
        moves = [f"{a} → {b}" for a, b in zip(found.labels, found.suggested, strict=True)]
        names, counts = np.unique(moves, return_counts=True)
        bars = [(str(names[at]), int(counts[at]), True) for at in np.argsort(-counts)[:ROWS_SHOWN]]
        chart = {"chart_title": "Rows by given and suggested label", "chart": tuple(bars)}
    details = {
        "suggested": found.suggested[order[:ROWS_SHOWN]].tolist(),
        "chance": [f"{chance:.0%}" for chance in chances[:ROWS_SHOWN]],
    }
    return shown.finding("Wrong labels", note, found.indices[order], chances, details, **chart)


def _histogram(strangeness: Floats, is_outlier: Array) -> tuple[tuple[str, int, bool], ...]:
    """A bar is a fault if most of its rows are outliers."""
    names = [f"{low:g} to {high:g}" for low, high in pairwise(_STRANGENESS_BINS)]
    names = [f"under {_STRANGENESS_BINS[0]:g}", *names, f"over {_STRANGENESS_BINS[-1]:g}"]
    bins = np.searchsorted(_STRANGENESS_BINS, strangeness)
    counts, faults = (np.bincount(one, minlength=len(names)) for one in (bins, bins[is_outlier]))
    return tuple(zip(names, counts.tolist(), (2 * faults > counts).tolist(), strict=True))


def _outliers(shown: Shown, survey: Survey, names: Any) -> Finding:
    is_outlier, strangeness = survey.outliers(), survey.strangeness
    rows = np.flatnonzero(is_outlier)[np.argsort(-strangeness[is_outlier], kind="stable")]
    reasons = []
    if len(worst := rows[:ROWS_SHOWN]):
        values = shown.values(worst)
        for at, shares in enumerate(survey.strangest_columns(worst)):
            top = [one for one in np.argsort(-shares)[:2] if shares[one] >= shares.max() / 2]
            reasons.append(
                ", ".join(f"{names[c]} = {text_of(values[c][at]) or 'missing'}" for c in top)
            )
    details = {"strangeness": [f"{one:.3g}" for one in strangeness[worst]], "mostly for": reasons}
    return shown.finding(
        "Outliers",
        "Each lies far from all other rows. An ordinary row has a strangeness near 1.",
        rows,
        strangeness[rows],
        details,
        chart_title="Rows by strangeness",
        chart=_histogram(strangeness, is_outlier),
    )


def _overlap(shown: Shown, training: Shown, survey: Survey, codes: Any) -> Finding:
    rows, originals, distances = survey.copies_among(codes)
    order = np.argsort(distances, kind="stable")
    details = {
        "training row": training.labels[originals[order]],
        "distance": [f"{one:.2g}" for one in distances[order[:ROWS_SHOWN]]],
    }
    note = "These test rows are copies of training rows, so a score on them is too good."
    title = "Test rows in training"
    return shown.finding(title, note, rows[order], distances[order], details, originals[order])


def _drifted_columns(found: TwoSampleTest, names: Any) -> Finding:
    places = {name: at for at, name in enumerate(found.columns.tolist())}
    back = [places[name] for name in names]
    pvalues, shares = found.column_pvalues[back], found.column_effects[back]
    details = {
        "training → test": found.column_changes[back],
        "rows changed": [f"{share:.0%}" for share in shares],
        "p": [f"{one:.2g}" for one in pvalues],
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


def _leaking_columns(names: Any, shares: Floats, too_much: Array) -> Finding:
    return column_finding(
        "Columns that give the target away",
        "Each alone predicts the target. Check that it is known before the target is.",
        names,
        shares,
        too_much,
        {"explains": [f"{share:.0%}" for share in shares]},
        "The share of the target that each column explains alone",
    )


def _coded_targets(y: Array, task: str, n_rows: int) -> Array:
    if task == "regression":
        return checked_values(y, n_rows).reshape(n_rows, -1)
    labels = checked_labels(y, n_rows, several=True).reshape(n_rows, -1)
    return np.column_stack([encode(column)[1] for column in labels.T])


def _as_table(X: Any, name: str) -> Any:
    if is_sparse(X := rows_of(X, name) if isinstance(X, Index) else X):
        raise ValueError(f"report needs a frame or dense rows, but {name} is sparse.")
    return read(X)


class _Checks:
    """The checked input and the one search. Each public method gives some of a report's fields."""

    def __init__(self, X: Any, groups: Any, columns: ColumnKinds, n_jobs: int | None) -> None:
        self._X, self._told, self._n_jobs = X, columns, n_jobs
        self._reading = Reading.of(_as_table(X, "X"), columns, to_one_unit=True)
        self.schema, self.n_rows = self._reading.schema, self._reading.codes.shape[0]
        if self.n_rows < _FEWEST_ROWS:
            raise ValueError(f"X has {self.n_rows} rows, and a report needs {_FEWEST_ROWS}.")
        self._groups = group_codes(groups, self.n_rows)
        ignored = [f"{one.name!r} ({one.reason})" for one in self.schema.describe() if one.reason]
        self._n_used = len(self.schema.names) - len(ignored)
        said = f"Ignored: {', '.join(ignored[:8])}{', …' * bool(ignored[8:])}."
        self.remarks = [said] if ignored else []

    def _search(self, kernel: Kernel, bandwidth: Bandwidth, alpha: float) -> Search:
        setting = Setting.checked(50, kernel, bandwidth, alpha)
        return Search(setting, None, 1.0, "cpu", self._n_jobs, False)

    def _remark_on_suspected(self, copies: Copies, proven: Ints) -> None:
        """Count the rows that the folds hold out together as copies, but that are not listed."""
        is_unlisted = (proven == np.arange(self.n_rows)) & (copies.first != proven)
        if not is_unlisted.any():
            return
        suspected = copies.suspected()
        if count := np.count_nonzero(is_unlisted & (suspected == suspected[copies.first])):
            self.remarks.append(
                f"Rows that equal an earlier one, perhaps by chance, are not listed: {count:,}. "
                "`find_duplicates` gives them."
            )

    def rows(self, y: Array | None) -> dict[str, Any]:
        table = self._reading.table
        self._shown = shown = Shown(self._X, table, self.schema, y)
        self._survey = survey = Survey(n_jobs=self._n_jobs).of(self._reading)
        copies = Copies(self._reading.codes)
        equal = copies.proven()
        self._alike = survey.with_near_copies(equal)
        self._remark_on_suspected(copies, equal)
        if isinstance(table, Frame):  # Rows that differ only in a name are near copies.
            same = first_equal_rows(self.schema.value_numbers(table))
            equal = np.where(equal[same] == equal, same, np.arange(self.n_rows))
        # The units are numbered in the order of their first rows.
        units = with_groups(self._alike, self._groups)
        self._units = renumbered(np.unique(units, return_index=True)[1][renumbered(units)])
        return {
            "duplicates": _duplicates(shown, equal),
            "near_duplicates": _near_duplicates(shown, survey, equal, self._alike),
            "outliers": _outliers(shown, survey, self.schema.names),
        }

    def _groups_by_value(self) -> Ints | None:
        """Return the units as groups whose numbers follow their values and not the row order."""
        if as_groups(self._units) is None:
            return None
        lowest = np.full(self._units.max() + 1, self.n_rows)
        np.minimum.at(lowest, self._units, ranks_by_value(self._reading.codes))
        return np.argsort(np.argsort(lowest, kind="stable"))[self._units]

    def labels(self, y: Array, targets: Array, task: str) -> dict[str, Any]:
        reading, names, are_classes = self._reading, self.schema.names, task == "classification"
        shares, too_much = giveaways(reading, targets, are_classes, self._units)
        search = self._search("gaussian", "local", 1.0)
        searched: Callable[[], NeighborVotes] | None = partial(self._survey.votes, search.setting)
        same_as_y = [names[at] for at in np.flatnonzero(too_much & (shares > _THE_TARGET)).tolist()]
        if 0 < len(same_as_y) < self._n_used:
            told = dict(self._told or {}) | dict.fromkeys(same_as_y, "ignore")
            reading, searched = Reading.of(reading.table, told, to_one_unit=True), None
            self.remarks.append(f"The labels were judged without {listed(same_as_y)}.")
        audit = Audit(reading, y, search, self._groups_by_value(), task=task, searched=searched)
        suspects = suspects_of(audit)
        self.remarks += filter(None, [unjudged_note(suspects)])
        count = len(suspects.indices)
        is_sure = (suspects.probabilities >= _SURE) | (are_classes & (suspects.scores == 0))
        are_faults = count >= _MANY_SUSPECTS * self.n_rows or bool(is_sure.any())
        if count and not are_faults:
            self.remarks.append(f"No target is surely wrong. `suspects` has {count:,} in doubt.")
        return {
            "task": task,
            "suspects": suspects,
            "conflicts": _conflicts(self._shown, self._alike, targets, are_classes),
            "wrong_labels": _wrong_labels(self._shown, suspects, are_faults),
            "leaking_columns": _leaking_columns(names, shares, too_much),
        }

    def overlap(self, test: Any, table: Table | Frame, codes: Table) -> dict[str, Any]:
        shown = Shown(test, table, self.schema, None)
        found = _overlap(shown, self._shown, self._survey, codes)
        return {"n_test_rows": table.shape[0], "test_overlap": found}

    def drift(self, table: Table | Frame) -> dict[str, Any]:
        if min(table.shape[0], self._units.max() + 1) < FEWEST_ROWS:
            self.remarks.append(f"Drift was not tested, for want of {FEWEST_ROWS} rows a side.")
            return {}
        both, groups = pooled(table, self._reading.table, self._told), None
        if as_groups(self._units) is not None:  # Copies count once in training, and so in the test.
            groups = Copies(self.schema.codes(table)).suspected(), self._units
        search = self._search("cosine", "global", RIDGE)
        found = tested(both, groups, search, 999, np.random.default_rng(0))
        if found.pvalue <= DRIFT_LEVEL:
            self.remarks.append(
                f"The test rows differ from the training rows (p = {found.pvalue:.2g})."
            )
        return {"drift": found, "drifted_columns": _drifted_columns(found, both.schema.names)}


def build_report(
    X: Any,
    y: Any,
    test: Any,
    groups: Any,
    columns: ColumnKinds,
    task: str,
    n_jobs: int | None,
    progress: bool,
) -> Report:
    """All the input is checked before any long work."""
    checks = _Checks(X, groups, columns, n_jobs)
    given = None if y is None else complete_array(y, "y", "target")
    steps: dict[str, Callable[[], dict[str, Any]]] = {
        "copies and outliers": partial(checks.rows, given)
    }
    if y is not None:
        values, task = read_targets(y, task)
        targets = _coded_targets(values, task, checks.n_rows)
        steps["labels"] = partial(checks.labels, values, targets, task)
    if test is not None:
        table = _as_table(test, "test")
        codes = checks.schema.codes(table, name="test")
        steps["test rows"] = partial(checks.overlap, test, table, codes)
        steps["drift"] = partial(checks.drift, table)
    found: dict[str, Any] = {"columns": checks.schema.describe(), "n_rows": checks.n_rows}
    for name, step in (bar := tqdm(steps.items(), unit="check", disable=not progress)):
        bar.set_description(name)
        found |= step()
    return Report(**found, remarks=tuple(checks.remarks))
