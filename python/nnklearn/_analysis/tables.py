"""Several tables as rows that can be measured against each other."""

from collections.abc import Mapping

from nnklearn._data.frames import ColumnKinds, Reading, is_raw
from nnklearn._search.index import Index, RowsLike, columns_of, rows_of


def comparable_rows(
    reference: RowsLike, others: Mapping[str, RowsLike], columns: ColumnKinds = None
) -> tuple[list[RowsLike], bool]:
    """Return the reference and then the others, and whether their columns were scaled.

    If any of the tables is raw, they are all read and scaled as the reference is. Otherwise they
    are returned as they came. The keys of `others` name the tables in error messages.
    """
    if isinstance(reference, Index) and columns is not None:
        raise ValueError(
            "columns cannot be used when the reference is an Index, which is already read."
        )
    tables = [reference, *others.values()]
    if isinstance(reference, Index) or not any(is_raw(X, columns) for X in tables):
        return tables, False
    _, _, scaling, rows = Reading.of(reference, columns)
    sets: list[RowsLike] = [rows]
    for name, X in others.items():
        table = rows_of(X, name, columns=columns_of(reference)) if isinstance(X, Index) else X
        sets.append(scaling.rows_of(table, name))
    return sets, scaling.factors is not None
