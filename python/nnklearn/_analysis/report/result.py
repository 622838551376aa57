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

_MOST_PRINTED, _LONGEST_NAME, _LONGEST_REMARK = 5, 30, 300


def _printable(text: str, longest: int) -> str:
    """Cut a text down to one line, with no character that a terminal would obey."""
    text = "".join(letter if letter.isprintable() else " " for letter in text[: longest + 1])
    return text if len(text) <= longest else text[: longest - 1] + "…"


@record
class Finding:
    """The rows, or the columns, that have one kind of fault, with the worst first.

    `len` gives their number, which is m in the shapes below. Printing a finding shows the first few
    positions and none of the data. `table` has the values.

    Attributes
    ----------
    title, note : str
        The kind of fault, and a sentence on what to know or do about it.
    indices : ndarray of shape (m,)
        The positions of the listed rows or columns.
    mask : ndarray of bool
        For every row, or every column, whether it is listed. `X[~mask]` drops the listed rows.
    labels : ndarray of shape (m,)
        The listed rows' labels in the index of a pandas frame, or else their positions again. For
        columns, it holds their names. An index may repeat a label, so use `mask` to drop rows.
    scores : ndarray of shape (m,)
        The numbers that they are ranked by. `Report` says what those are for each kind of fault.
    others : ndarray of shape (m,)
        For copies, the position of the training row that each one repeats. It is empty for the
        other kinds of fault.
    table : list of list of str
        A row of headings, and then the ten worst rows or columns with their values as text.
    chart_title : str
        The title of the chart that `Report.to_html` draws.
    chart : tuple of (str, float, bool)
        The chart's bars. Each has a name, a length, and whether it shows a fault.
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
        """Show the count and the first positions. A row's label may be data, so none is shown."""
        if not len(self):
            return f"{self.title}: 0"
        are_columns = self.table[0][0] == "column"  # The first heading is "row" or "column".
        first = (self.labels if are_columns else self.indices)[:_MOST_PRINTED]
        names = [_printable(str(name), _LONGEST_NAME) for name in first]
        listed = ", ".join(names + ["…"] * (len(self) > _MOST_PRINTED))
        where = "" if are_columns else "at position" + "s" * (len(self) > 1) + " "
        return f"{self.title}: {len(self):,} ({where}{listed})"


@record
class Report:
    """The faults that `report` found in a data set.

    Printing it, or showing it in a notebook, gives a summary that holds none of the data's values.
    `to_html` makes a full page, which shows the worst rows of each kind. An attribute is None if
    its kind of fault was not looked for, because `y` or `test` was not given.

    Attributes
    ----------
    duplicates : Finding
        The rows that equal an earlier row, ranked by their number of copies. Rows that are equal by
        chance, as in a table of a few discrete columns, are not listed.
    near_duplicates : Finding
        The rows that are far nearer to an earlier row than chance allows, ranked by that distance.
    conflicts : Finding or None
        Every row of each set of copies whose targets differ, ranked by the size of the set.
    wrong_labels : Finding or None
        The rows whose target is probably wrong, ranked by that probability.
    outliers : Finding
        The rows that lie far from all the others, ranked by their strangeness. That is the measure
        of `NNKOutlierDetector`, and is near 1 for an ordinary row.
    test_overlap : Finding or None
        The rows of `test` that equal a training row, or nearly do, ranked by their distance from
        it.
    drifted_columns : Finding or None
        The columns that differ between X and `test`, ranked by the share of rows that changed.
    leaking_columns : Finding or None
        The columns that give the target away, ranked by the share of its variance that each one
        explains alone.
    suspects : Suspects or None
        The full result behind `wrong_labels`, with suggested targets and a ranking of all the rows.
    drift : TwoSampleTest or None
        The full result behind `drifted_columns`.
    task : {"classification", "regression"} or None
        Whether the targets were judged as classes or as values.
    columns : Columns
        How each column was read.
    n_rows, n_test_rows : int
        The number of rows in X, and in `test`.
    remarks : tuple of str
        The summary's other sentences, such as which columns were ignored.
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
        """Whether no fault was found."""
        drifts = self.drift is not None and self.drift.pvalue <= page.DRIFT_LEVEL
        return not (drifts or any(self.counts.values()))

    def _heading(self) -> list[str]:
        size = f"{self.n_rows:,} rows and {len(self.columns):,} columns"
        test = f", with {self.n_test_rows:,} test rows" * bool(self.n_test_rows)
        kind = {"classification": "classes", "regression": "values"}.get(self.task or "")
        verdict = ["Clean: no fault was found."] * self.is_clean
        return [
            f"{size}{test}." + f" The targets were read as {kind}." * bool(kind),
            *verdict,
            *self.remarks,
        ]

    def _summary(self) -> list[list[str]]:
        """Return the heading's lines, and those on the findings."""
        findings = [finding for _, finding in self._findings()]
        lines = [repr(finding) for finding in findings if len(finding)]
        if none := [finding.title.lower() for finding in findings if not len(finding)]:
            lines.append(f"None found: {', '.join(none)}.")
        if len(none) < len(findings):
            lines.append("Call to_html(path) for a page that shows their values.")
        return [[_printable(line, _LONGEST_REMARK) for line in self._heading()], lines]

    def __repr__(self) -> str:
        return "\n\n".join(map("\n".join, self._summary()))

    def _repr_html_(self) -> str:
        heading, lines = self._summary()
        findings = [finding for _, finding in self._findings()]
        return page.summary(heading, self.is_clean, findings, lines)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Make a web page that shows the worst rows of each kind, with their values.

        The page is one file, which has no script and loads nothing. To see it in a notebook, pass
        it to `IPython.display.HTML`.

        Parameters
        ----------
        path : str or path, default=None
            A file to write the page to. With None, nothing is written.

        Returns
        -------
        str
            The page's HTML.
        """
        findings = [finding for _, finding in self._findings()]
        text = page.document(self._heading(), self.is_clean, findings, self.columns)
        if path is not None:
            Path(path).write_text(text, "utf-8", "replace")
        return text
