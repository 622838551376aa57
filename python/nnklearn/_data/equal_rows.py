"""Which rows are equal. This is the package's one definition.

Two rows are equal if their values are, whatever type or layout holds them. So −0 equals 0, a stored
zero of a sparse matrix equals an absent one, and a missing value (NaN) equals another. Rows are
hashed, and those that share a hash are compared value by value, so the answer is exact and takes
linear time. A frame is compared through `Schema.value_numbers`, which gives its cells as numbers.

`row_keys` is for another purpose. It gives rows an order that depends on their values alone.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from nnklearn import _core
from nnklearn._data.rows import Table, as_floats, as_rows, gathered, is_sparse, row_bytes, stack
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

Keys = NDArray[np.uint64]

# Wide rows are first compared in this many columns, and only those that agree there are read whole.
_PROBED_COLUMNS = 32


def first_equal_rows(
    *tables: Table, threads: int = 1, transform: Callable[[Table], Table] | None = None
) -> Ints:
    """For each row, return the number of the first row that equals it, which may be its own.

    The rows of several tables are numbered end to end. With `transform`, rows are compared as it
    returns them. It is also given rows cut to a few of their columns, and rows that it makes equal
    when they are whole must then come out equal too, as they do if it scales them to one length.
    """

    def compared(parts: Sequence[Table]) -> Ints:
        table = gathered(parts[0]) if len(parts) == 1 else _joined(parts)
        if not (table.shape[0] and table.shape[1]):
            return np.zeros(table.shape[0], np.int64)
        return _core.first_copies(_canonical(transform(table) if transform else table), threads)

    if tables[0].shape[1] <= 2 * _PROBED_COLUMNS or any(is_sparse(table[:1]) for table in tables):
        return compared(tables)
    first = compared([_middle_columns(table) for table in tables])
    in_doubt = np.flatnonzero(np.bincount(first)[first] > 1)
    if 2 * len(in_doubt) > len(first):  # Gathering so many rows would cost more than it saves.
        return compared(tables)
    if len(in_doubt):
        first[in_doubt] = in_doubt[compared(_rows_at(tables, in_doubt))]
    return first


def _joined(tables: Sequence[Table]) -> Table:
    """Stack the tables, all dense or all sparse as the first one is."""
    return stack([as_rows(table, like=tables[0]) for table in tables])


def _middle_columns(table: Table) -> Array:
    """Gather a few columns piece by piece. The middle ones vary most in images and signals."""
    start = (table.shape[1] - _PROBED_COLUMNS) // 2
    parts = (np.asarray(table[piece]) for piece in pieces(table.shape[0], 8 * table.shape[1]))
    return np.vstack([part[:, start : start + _PROBED_COLUMNS].copy() for part in parts])


def _rows_at(tables: Sequence[Table], rows: Ints) -> list[Table]:
    """Take from each table its share of the ascending `rows`, which are numbered end to end."""
    starts = np.cumsum([0, *(table.shape[0] for table in tables[:-1])])
    shares = np.split(rows, np.searchsorted(rows, starts[1:]))
    return [table[own - start] for table, own, start in zip(tables, shares, starts, strict=True)]


def _has_other_spellings(values: Array) -> bool:
    """Return whether any value is −0 or NaN, whose bytes may differ from those of an equal one."""
    if values.dtype.kind != "f" or not values.size:
        return False
    # Read as a signed integer, −0 is the lowest of all values.
    bits = values.view(f"i{values.itemsize}")
    return bool(bits.min() == np.iinfo(bits.dtype).min or np.isnan(values.min()))


def _one_spelling(values: Array) -> Array:
    """Return a copy in which every zero is +0 and every NaN has the same bytes."""
    values = np.add(values, 0, order="C")
    values[np.isnan(values)] = np.nan
    return values


def _canonical(table: Table) -> Table:
    """Return rows of the core's types, whose bytes are equal exactly if their values are."""
    rows = as_rows(table)
    if not is_sparse(rows):
        array = np.asarray(rows)
        return _one_spelling(array) if _has_other_spellings(array) else array
    if not rows.data.all() or _has_other_spellings(rows.data):
        rows = rows.copy()
        rows.data = _one_spelling(rows.data)
        rows.eliminate_zeros()
    return rows


def _mixed(bits: Keys) -> Keys:
    """Apply the finaliser of SplitMix64, which is one-to-one and maps 0 to 0."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def _hashed(values: Floats, columns: Array) -> Keys:
    salts = _mixed(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)
    return _mixed(_mixed(_one_spelling(values).view(np.uint64)) * salts)


def row_keys(table: Table) -> Keys:
    """Hash each row to 64 bits, which are the same on every platform and for all equal rows.

    Sorting by key gives rows an order that does not depend on where they stand. Two of a million
    distinct rows share a key once in 40 million tables.
    """
    keys = np.empty(table.shape[0], np.uint64)
    # The pieces are small, so that they stay in the cache.
    for piece in pieces(len(keys), 64 * row_bytes(table, table)):
        rows = table[piece]
        if is_sparse(rows):
            sums = np.append(np.uint64(0), _hashed(rows.data, rows.indices).cumsum())
            keys[piece] = np.diff(sums[rows.indptr])
        else:
            keys[piece] = _hashed(as_floats(rows), np.arange(rows.shape[1])).sum(axis=1)
    return keys


def ranks_by_value(table: Table, keys: Keys | None = None) -> Ints:
    """Number the sets of equal rows from 0 in the order of their keys, and return each row's.

    So no permutation of the rows changes a row's number. `keys` are the table's `row_keys`, if the
    caller has them already.
    """
    first = first_equal_rows(table)
    distinct = np.flatnonzero(first == np.arange(len(first)))
    keys = row_keys(table) if keys is None else keys
    ranks = np.empty(len(first), np.int64)
    ranks[distinct[np.argsort(keys[distinct], kind="stable")]] = np.arange(len(distinct))
    return ranks[first]


def shuffled_by_value(keys: Keys, targets: Array) -> Ints:
    """Return a random-looking order of the rows that depends only on their keys and targets.

    Whatever breaks ties by position is fair in this order, however the table was sorted. Leading
    axes of the two arrays stand for separate tables, each of which gets its own order.
    """
    shuffle = np.random.default_rng(0).permutation(keys.shape[-1])
    return np.lexsort((targets, keys))[..., shuffle]
