"""Running each check of the report."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from nnklearn._analysis.drift.pooling import pooled
from nnklearn._analysis.drift.two_sample import FEWEST_ROWS, RIDGE, TwoSampleTest, tested
from nnklearn._analysis.labels.auditing import Audit, coded_targets, read_targets
from nnklearn._analysis.labels.suspects import Suspects, suspects_of, unjudged_note
from nnklearn._analysis.report import wording
from nnklearn._analysis.report.leakage import leakage
from nnklearn._analysis.report.page import DRIFT_LEVEL
from nnklearn._analysis.report.result import Finding, Report
from nnklearn._analysis.report.showing import Shown
from nnklearn._analysis.report.survey import Survey
from nnklearn._analysis.votes import NeighborVotes, Search, as_groups
from nnklearn._data.columns import listed
from nnklearn._data.copies import Copies
from nnklearn._data.equal_rows import first_equal_rows, ranks_by_value
from nnklearn._data.folds import renumbered, with_groups
from nnklearn._data.frames import ColumnKinds, Frame, Reading, read
from nnklearn._data.rows import Table, is_sparse
from nnklearn._data.targets import (
    complete_array,
    group_codes,
)
from nnklearn._nnk.setting import Bandwidth, Kernel, Setting
from nnklearn._search.index import Index, RowsLike, rows_of
from nnklearn._util.types import Array, Ints

_FEWEST_ROWS = 10
# A column that explains so much is the target itself, and would vouch for every wrong label.
_THE_TARGET = 0.995


def _as_table(X: RowsLike, name: str) -> Table | Frame:
    if is_sparse(X := rows_of(X, name) if isinstance(X, Index) else X):
        raise ValueError(
            f"report needs a frame or a dense array, but {name} is a sparse matrix. Convert it "
            "with toarray(), or call audit.suspects and find_duplicates, which take sparse rows."
        )
    return read(X)


class _Fields(TypedDict, total=False):
    """The fields of a `Report` that one check fills in."""

    duplicates: Finding
    near_duplicates: Finding
    outliers: Finding
    conflicts: Finding
    wrong_labels: Finding
    leaking_columns: Finding
    test_overlap: Finding
    drifted_columns: Finding
    suspects: Suspects
    drift: TwoSampleTest
    task: str
    n_test_rows: int


class _Checks:
    """The checked input and the one search. Each public method gives some of a report's fields."""

    def __init__(
        self, X: RowsLike, groups: ArrayLike | None, columns: ColumnKinds, n_jobs: int | None
    ) -> None:
        self._X, self._told, self._n_jobs = X, columns, n_jobs
        self._reading = Reading.of(_as_table(X, "X"), columns, to_one_unit=True)
        self.schema, self.n_rows = self._reading.schema, self._reading.codes.shape[0]
        if self.n_rows < _FEWEST_ROWS:
            raise ValueError(
                f"X has {self.n_rows} rows, and a report needs at least {_FEWEST_ROWS}."
            )
        self._groups = group_codes(groups, self.n_rows)
        ignored = [
            f"{summary.name!r} ({summary.reason})"
            for summary in self.schema.describe()
            if summary.reason
        ]
        self._n_used = len(self.schema.names) - len(ignored)
        said = f"These columns were ignored: {', '.join(ignored[:8])}{', …' * bool(ignored[8:])}."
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
                f"Rows that may equal an earlier one by chance are not listed: {count:,}. "
                "`find_duplicates` gives them."
            )

    def rows(self, y: Array | None) -> _Fields:
        table = self._reading.table
        self._shown = shown = Shown(self._X, table, self.schema, y)
        self._survey = survey = Survey(self._reading, self._n_jobs)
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
            "duplicates": wording.duplicates(shown, equal),
            "near_duplicates": wording.near_duplicates(shown, survey, equal, self._alike),
            "outliers": wording.outliers(shown, survey, self.schema.names),
        }

    def _groups_by_value(self) -> Ints | None:
        """Return the units as groups whose numbers follow their values and not the row order."""
        if as_groups(self._units) is None:
            return None
        lowest = np.full(self._units.max() + 1, self.n_rows)
        np.minimum.at(lowest, self._units, ranks_by_value(self._reading.codes))
        return np.argsort(np.argsort(lowest, kind="stable"))[self._units]

    def labels(self, y: Array, targets: Array, task: str) -> _Fields:
        reading, names, are_classes = self._reading, self.schema.names, task == "classification"
        shares, too_much = leakage(reading, targets, are_classes, self._units)
        search = self._search("gaussian", "local", 1.0)
        searched: Callable[[], NeighborVotes] | None = partial(self._survey.votes, search.setting)
        same_as_y = [names[at] for at in np.flatnonzero(too_much & (shares > _THE_TARGET)).tolist()]
        if 0 < len(same_as_y) < self._n_used:
            told = dict(self._told or {}) | dict.fromkeys(same_as_y, "ignore")
            reading, searched = Reading.of(reading.table, told, to_one_unit=True), None
            self.remarks.append(f"The labels were judged without {listed(same_as_y)}.")
        audit = Audit(reading, y, search, self._groups_by_value(), task=task, searched=searched)
        suspects = suspects_of(audit)
        if said := unjudged_note(suspects, names_classes=False):
            self.remarks.append(f"{said} `suspects.unjudged` lists them.")
        self.remarks += filter(None, [suspects.note])
        return {
            "task": task,
            "suspects": suspects,
            "conflicts": wording.conflicts(self._shown, self._alike, targets, are_classes),
            "wrong_labels": wording.wrong_labels(self._shown, suspects),
            "leaking_columns": wording.leaking_columns(names, shares, too_much),
        }

    def overlap(self, test: RowsLike, table: Table | Frame, codes: Table) -> _Fields:
        shown = Shown(test, table, self.schema, None)
        found = wording.overlap(shown, self._shown, self._survey, codes)
        return {"n_test_rows": table.shape[0], "test_overlap": found}

    def drift(self, table: Table | Frame) -> _Fields:
        if min(table.shape[0], self._units.max() + 1) < FEWEST_ROWS:
            self.remarks.append(f"Drift was not tested, as each set needs {FEWEST_ROWS} rows.")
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
        return {
            "drift": found,
            "drifted_columns": wording.drifted_columns(found, both.schema.names),
        }


def build_report(
    X: RowsLike,
    y: ArrayLike | None,
    test: RowsLike | None,
    groups: ArrayLike | None,
    columns: ColumnKinds,
    task: str,
    n_jobs: int | None,
    progress: bool,
) -> Report:
    """Check all the input before any long work, and then run each check that it allows."""
    checks = _Checks(X, groups, columns, n_jobs)
    given = None if y is None else complete_array(y, "y", "target")
    steps: dict[str, Callable[[], _Fields]] = {"copies and outliers": partial(checks.rows, given)}
    if y is not None:
        values, task = read_targets(y, task)
        targets = coded_targets(values, task, checks.n_rows)
        steps["labels"] = partial(checks.labels, values, targets, task)
    if test is not None:
        table = _as_table(test, "test")
        codes = checks.schema.codes(table, name="test")
        steps["test rows"] = partial(checks.overlap, test, table, codes)
        steps["drift"] = partial(checks.drift, table)
    found = _Fields()
    for name, step in (bar := tqdm(steps.items(), unit="check", disable=not progress)):
        bar.set_description(name)
        found |= step()
    return Report(
        **found,
        columns=checks.schema.describe(),
        n_rows=checks.n_rows,
        remarks=tuple(checks.remarks),
    )
