"""Two sets of rows, or two frames, as one matrix whose encoding is blind to a row's set."""

from typing import NamedTuple

import numpy as np

from nnklearn._data.columns import column_names, column_order
from nnklearn._data.rows import Table, as_floats, as_rows, check_values, is_sparse, stack
from nnklearn._learn.columns import Column, Encoder, read_columns
from nnklearn._search.index import RowsLike, columns_of, rows_of
from nnklearn._util.types import Array, Floats, Ints

# A column's commonest categories get an indicator each, and the others share one.
_MOST_CATEGORIES = 100
# Sparse rows are made dense if that takes no more values than this, or five for each stored one.
_FEW_VALUES, _DENSE_SHARE = 1 << 22, 0.2


class Pooled(NamedTuple):
    rows: Table  # Those of X, then the reference's.
    n_from_X: int
    sources: Ints  # The user's column behind each of these, ascending.
    names: Array  # Of the user's columns.


def _merged(new: Column, old: Column) -> Column:
    """Nameless, since the encoder would ignore a column named like an id."""
    filled = [one for one in (new, old) if not np.isnan(one.values).all()] or [old]
    if filled[0].kind != filled[-1].kind:
        raise ValueError(
            f"Column {old.name!r} holds a {new.kind.name.lower()} in X, but a "
            f"{old.kind.name.lower()} in reference. Give both the same type."
        )
    levels, values = sorted({*new.levels, *old.levels}), []
    for one in (new, old):
        places = np.append(np.searchsorted(np.array(levels, object), one.levels), np.nan)
        own = np.nan_to_num(one.values, nan=-1).astype(int) if one.levels else None
        values.append(one.values if own is None else places[own])
    free_text = all(one.free_text for one in filled)
    return Column("", filled[0].kind, np.concatenate(values), levels, free_text)


def _spread_out(codes: Floats, is_category: bool) -> list[Array]:
    """A category as indicators; a number with its gaps filled, and an indicator of those."""
    if is_category:
        levels, counts = np.unique(codes, return_counts=True)
        listed = levels[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]
        others = [~np.isin(codes, listed)] if len(listed) < len(levels) else []
        return [*(codes == level for level in listed), *others]
    gaps = np.isnan(codes)
    return [np.where(gaps, np.median(codes[~gaps]), codes), gaps] if gaps.any() else [codes]


def _pooled_frames(X: RowsLike, reference: RowsLike) -> Pooled:
    new, old = (
        read_columns(one if column_names(one) else as_floats(rows_of(one, name)))
        for one, name in ((X, "X"), (reference, "reference"))
    )
    if len(new) != len(old):
        raise ValueError(f"X has {len(new)} columns, but reference has {len(old)}.")
    if order := column_order(columns_of(X), columns_of(reference), "X"):
        new = [new[place] for place in order]
    merged = [_merged(*pair) for pair in zip(new, old, strict=True)]
    encoder = Encoder.fitted(merged, np.arange(len(merged[0].values)))
    codes = np.vstack([np.asarray(encoder.codes(one)) for one in (new, old)])
    parts = [_spread_out(one, size > 0) for one, size in zip(codes.T, encoder.sizes, strict=True)]
    named = [column.name for column in (old if column_names(reference) else new)]
    return Pooled(
        np.column_stack([one for part in parts for one in part]),
        len(new[0].values),
        np.repeat(encoder.sources, [len(part) for part in parts]),
        np.fromiter(named, object),
    )


def pooled(X: RowsLike, reference: RowsLike) -> Pooled:
    if column_names(X) or column_names(reference):
        return _pooled_frames(X, reference)
    old = rows_of(reference, "reference")
    names, columns = columns_of(reference), np.arange(old.shape[1])
    new = rows_of(X, "X", width=old.shape[1], columns=names)
    check_values(old, "reference")
    check_values(new, "X")
    like = new if is_sparse(new) else old
    rows = stack([as_rows(one, like=like) for one in (new, old)])
    if is_sparse(rows):
        if rows.shape[0] * rows.shape[1] <= max(_FEW_VALUES, rows.nnz / _DENSE_SHARE):
            rows = rows.toarray()
        else:
            columns = np.union1d(rows.indices, [0])
            rows = rows[:, columns]
    named = np.array(names, object) if names else np.arange(old.shape[1])
    return Pooled(rows, new.shape[0], columns, named)
