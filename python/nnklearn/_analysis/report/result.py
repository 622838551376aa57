"""What `audit.report` found, as plain data that prints."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path

import numpy as np

from nnklearn._analysis.drift.two_sample import TwoSampleTest
from nnklearn._analysis.labels.suspects import Suspects
from nnklearn._analysis.report import page
from nnklearn._data.frames import Columns
from nnklearn._util.records import record
from nnklearn._util.types import Array, Floats, Ints, Mask

_ROWS_PRINTED, _CELLS_PRINTED, _WIDEST_CELL = 3, 7, 40


def _printable(cell: str) -> str:
    """Cut a cell down to one short line, with no character that a terminal would obey."""
    text = "".join(letter if letter.isprintable() else " " for letter in cell[: _WIDEST_CELL + 1])
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


@record
class Finding:
    """The rows, or the columns, that have one kind of fault, worst first. `len` counts them.

    Attributes
    ----------
    title, note : str
        What was looked for, and what to know or do about it.
    indices : ndarray of shape (m,)
        Their positions.
    mask : ndarray of bool
        For every row, or every column, whether it is listed. `X[~mask]` drops the listed rows.
    labels : ndarray of shape (m,)
        A pandas frame's own index labels of the rows, or their positions again; or the columns'
        names. An index may repeat its labels, so drop rows by `mask`.
    scores : ndarray of shape (m,)
        What they are ranked by. The report's attributes say what that is for each kind.
    others : ndarray of shape (m,)
        For copies, the position of the training row that each repeats. Otherwise empty.
    table : list of list of str
        A heading, and the worst ten in the user's own values.
    chart_title : str
    chart : tuple of (str, float, bool)
        The bars that the page draws: each one's name, its length and whether it is a fault.
    """

    title: str
    note: str
    indices: Ints
    mask: Mask = field(default_factory=lambda: np.zeros(0, bool))
    labels: Array
    scores: Floats
    others: Ints
    table: list[list[str]]
    chart_title: str = ""
    chart: tuple[tuple[str, float, bool], ...] = ()

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        lines = [f"{self.title}: {len(self):,}"]
        rows = [
            list(map(_printable, row[:_CELLS_PRINTED])) for row in self.table[: 1 + _ROWS_PRINTED]
        ]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        for row in rows if len(self) else ():
            lines.append(("  " + "  ".join(map(str.ljust, row, widths))).rstrip())
        return "\n".join(lines)


@record
class Report:
    """The outcome of `report`. It prints as a summary, and shows as a page in a notebook.

    A kind of fault that was not looked for, for want of `y` or `test`, is None.

    Attributes
    ----------
    duplicates : Finding
        Rows that equal an earlier one, by the number of copies. In a table of a few discrete
        columns, rows that are equal by chance are not listed.
    near_duplicates : Finding
        Rows that are far nearer to an earlier one than chance allows, by that distance.
    conflicts : Finding or None
        All the rows of each set of copies whose targets differ, by the set's size.
    wrong_labels : Finding or None
        By the chance that the target is wrong. `suspects` has the suggested ones, and a ranking of
        all the rows.
    outliers : Finding
        By their strangeness, as `NNKOutlierDetector` has it.
    test_overlap : Finding or None
        Rows of `test` that equal a training row, or nearly, by that distance.
    drifted_columns : Finding or None
        By the share of rows that changed. `drift` has the whole test.
    leaking_columns : Finding or None
        By the share of the target's variance that each explains alone.
    suspects : Suspects or None
    drift : TwoSampleTest or None
    task : {"classification", "regression"} or None
    columns : Columns
        How each column was read.
    n_rows, n_test_rows : int
    remarks : tuple of str
        What else the summary says, such as which columns were ignored.
    """

    duplicates: Finding
    near_duplicates: Finding
    conflicts: Finding | None = None
    wrong_labels: Finding | None = None
    outliers: Finding
    test_overlap: Finding | None = None
    drifted_columns: Finding | None = None
    leaking_columns: Finding | None = None
    suspects: Suspects | None = None
    drift: TwoSampleTest | None = None
    task: str | None = None
    columns: Columns
    n_rows: int
    n_test_rows: int = 0
    remarks: tuple[str, ...] = ()

    def _findings(self) -> Iterator[tuple[str, Finding]]:
        return ((name, value) for name, value in vars(self).items() if isinstance(value, Finding))

    @property
    def counts(self) -> dict[str, int]:
        """For each kind of fault that was looked for, how many rows or columns have it."""
        return {name: len(finding) for name, finding in self._findings()}

    @property
    def is_clean(self) -> bool:
        """Whether nothing was found."""
        drifts = self.drift is not None and self.drift.pvalue <= page.DRIFT_LEVEL
        return not (drifts or any(self.counts.values()))

    def _heading(self) -> list[str]:
        size = f"{self.n_rows:,} rows and {len(self.columns):,} columns"
        test = f", with {self.n_test_rows:,} test rows" * bool(self.n_test_rows)
        kind = {"classification": "classes", "regression": "values"}.get(self.task or "")
        verdict = ["Clean: no fault was found."] * self.is_clean
        return [
            f"{size}{test}." + f" The targets were taken for {kind}." * bool(kind),
            *verdict,
            *self.remarks,
        ]

    def __repr__(self) -> str:
        found = [repr(finding) for _, finding in self._findings() if len(finding)]
        none = ", ".join(
            finding.title.lower() for _, finding in self._findings() if not len(finding)
        )
        heading = "\n".join("".join(filter(str.isprintable, line)) for line in self._heading())
        return "\n\n".join([heading, *found, *[f"None found: {none}."] * bool(none)])

    def _repr_html_(self) -> str:
        findings = [finding for _, finding in self._findings()]
        return page.body(self._heading(), self.is_clean, findings, self.columns)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Make one page, which has no script and loads nothing.

        Parameters
        ----------
        path : str or path, default=None
            Where to write it, if anywhere.

        Returns
        -------
        str
            The page.
        """
        text = page.document(self._repr_html_())
        if path is not None:
            Path(path).write_text(text, "utf-8", "replace")
        return text
