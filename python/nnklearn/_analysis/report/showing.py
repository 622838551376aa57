"""Findings about rows and columns, shown in the user's own labels and values."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from nnklearn._analysis.report.page import Bar
from nnklearn._analysis.report.result import Finding
from nnklearn._data.frames import Frame, Schema
from nnklearn._data.rows import Table
from nnklearn._util.types import Array, Floats, Ints

Cells: TypeAlias = Sequence[object] | Array  # One column of a table that is shown.

ROWS_SHOWN = 10
_COLUMNS_SHOWN, _LONGEST_TEXT, _BARS = 30, 200, 10
_NONE = np.zeros(0, np.int64)


def text_of(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e15 else f"{value:.6g}"
    if isinstance(value, np.datetime64):
        return np.datetime_as_string(value, "auto").replace("T", " ")
    return str(value)[:_LONGEST_TEXT]


class Shown:
    """One table's rows, with their targets if it has any."""

    def __init__(self, X: object, table: Table | Frame, schema: Schema, y: Array | None) -> None:
        self._table, self._schema, self._y = table, schema, y
        self._index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(table.shape[0])

    def labels(self, rows: Ints) -> Array:
        """Return the index's own labels of these rows, as objects if NumPy has no such type."""
        labels = self._index[rows]
        return np.asarray(labels.to_numpy(None if isinstance(labels.dtype, np.dtype) else object))

    def values(self, rows: Ints) -> list[Array]:
        """Return the values of these rows, column by column."""
        table = self._table
        return self._schema.shown(table.take(rows) if isinstance(table, Frame) else table[rows])

    def finding(
        self,
        title: str,
        note: str,
        rows: Ints,
        scores: Array,
        details: Mapping[str, Cells],
        others: Ints = _NONE,
        chart_title: str = "",
        chart: tuple[Bar, ...] = (),
    ) -> Finding:
        """Make a finding about rows.

        `details` are further columns of its table, and need cover only the first rows.
        """
        worst = rows[:ROWS_SHOWN]
        cells: list[tuple[Hashable, Cells]] = [("row", self.labels(worst))]
        if self._y is not None:
            cells.append(("target", self._y[worst].tolist()))
        cells += details.items()
        names = self._schema.names
        if len(worst) and (self._schema.named or len(names) <= _COLUMNS_SHOWN):
            cells += list(zip(names, self.values(worst), strict=True))[:_COLUMNS_SHOWN]
        table = [[str(name) for name, _ in cells]]
        table += [[text_of(values[at]) for _, values in cells] for at in range(len(worst))]
        return Finding(
            title=title,
            note=note,
            indices=rows,
            mask=np.isin(np.arange(len(self._index)), rows),
            labels=self.labels(rows),
            scores=scores,
            others=others,
            table=table,
            chart_title=chart_title,
            chart=chart,
        )


def column_finding(
    title: str,
    note: str,
    names: Sequence[Hashable],
    shares: Floats,
    is_fault: Array,
    details: Mapping[str, Cells],
    chart_title: str,
) -> Finding:
    """Make a finding about columns. All the arrays have an entry for each column."""
    order = np.lexsort((-shares, ~is_fault))
    listed, labels = order[is_fault[order]], np.fromiter(names, object)
    table = [["column", *details]]
    for at in listed[:ROWS_SHOWN]:
        table.append([str(labels[at]), *(text_of(values[at]) for values in details.values())])
    bars = [(str(labels[at]), float(shares[at]), bool(is_fault[at])) for at in order[:_BARS]]
    return Finding(
        title=title,
        note=note,
        indices=listed,
        mask=is_fault,
        labels=labels[listed],
        scores=shares[listed],
        others=_NONE,
        table=table,
        chart_title=chart_title,
        chart=tuple(bar for bar in bars if bar[1] == bar[1]),
    )
