"""How a frame's columns were read, for people."""

import html
from collections.abc import Hashable, Iterator

from nnklearn._util.records import record

_MOST_SHOWN = 60


@record
class ColumnSummary:
    """How one column of a table was read.

    Attributes
    ----------
    name : object
        The column's name, or its position if the table is an array.
    kind : {"number", "date", "category", "text", "vector", "ignore"}
        What the column was found to hold.
    parsed : str
        How its values were parsed, such as the format of a date. It is empty for plain numbers.
    gaps : int
        How many of its values were missing, blank, or a placeholder such as "n/a".
    reason : str
        Why the column, or a part of it, is not used. It is empty if the whole column is used.
    """

    name: Hashable
    kind: str
    parsed: str
    gaps: int
    reason: str


@record
class Columns:
    """How each column of a table was read. It prints as a table.

    Iterate over it to get a `ColumnSummary` for each column, or index it with a column's name.

    Attributes
    ----------
    summaries : tuple of ColumnSummary
        The summary of each column, in the table's order.
    """

    summaries: tuple[ColumnSummary, ...]

    def __len__(self) -> int:
        return len(self.summaries)

    def __iter__(self) -> Iterator[ColumnSummary]:
        return iter(self.summaries)

    def __getitem__(self, name: object) -> ColumnSummary:
        return {summary.name: summary for summary in self}[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Columns) and list(map(vars, self)) == list(map(vars, other))

    def cells(self) -> list[list[str]]:
        """Return the cells of the printed table, as a list of rows.

        The table lists at most 60 columns. If there are more, the ignored columns are listed in
        preference to the others.

        Returns
        -------
        list of list of str
        """
        ranked = sorted(range(len(self)), key=lambda at: self.summaries[at].kind != "ignore")
        rows = [["column", "kind", "gaps", "notes"]]
        for summary in (self.summaries[at] for at in sorted(ranked[:_MOST_SHOWN])):
            notes = "; ".join(filter(None, (summary.parsed, summary.reason)))
            rows.append([str(summary.name), summary.kind, f"{summary.gaps:,}", notes])
        if hidden := [self.summaries[at] for at in ranked[_MOST_SHOWN:]]:
            unused = sum(bool(summary.reason) for summary in hidden)
            rows.append([f"and {len(hidden):,} more", "", "", f"{unused:,} unused" * bool(unused)])
        return rows

    def __repr__(self) -> str:
        rows = self.cells()
        a, b, c = (max(len(row[at]) for row in rows) for at in range(3))
        return "\n".join(f"{r[0]:<{a}}  {r[1]:<{b}}  {r[2]:>{c}}  {r[3]}".rstrip() for r in rows)

    def _repr_html_(self) -> str:
        head, *rows = ([html.escape(cell) for cell in row] for row in self.cells())
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        return f"<table><tr><th>{'</th><th>'.join(head)}</th></tr>{body}</table>"
