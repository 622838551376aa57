"""The package's one way to hold rows out: copies and groups stay together, and classes are even."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nnklearn._data.rows import Table, as_floats, is_sparse, row_bytes
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints

Keys = NDArray[np.uint64]

# In a table of a few discrete columns, rows are equal by chance, and new rows will equal them too.
# Holding such rows out together would measure the error on combinations that no query has. A row
# counts as one of those if it occurs more often than a join or a bootstrap would repeat it, unless
# its class was oversampled, or if independent columns would produce it several times.
_MOST_COPIES, _TIMES_BY_CHANCE = 20, 4


def _mixed(bits: Keys) -> Keys:
    """The finaliser of SplitMix64: one-to-one, and 0 for 0."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def _hashed(values: Floats, columns: Array) -> Keys:
    canonical = np.where(np.isnan(values), np.nan, values + 0.0)  # One NaN, and no −0.
    salts = _mixed(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)
    return _mixed(_mixed(canonical.view(np.uint64)) * salts)


def row_keys(codes: Table) -> Keys:
    """64 bits for each row, the same whether it is dense or sparse and in any numeric type.

    Two of a million distinct rows share a key once in 40 million tables.
    """
    keys = np.empty(codes.shape[0], np.uint64)
    for piece in pieces(len(keys), 64 * row_bytes(codes, codes)):  # Small, to stay in the cache.
        rows = codes[piece]
        if is_sparse(rows):
            sums = np.append(np.uint64(0), _hashed(rows.data, rows.indices).cumsum())
            keys[piece] = np.diff(sums[rows.indptr])
        else:
            keys[piece] = _hashed(as_floats(rows), np.arange(rows.shape[1])).sum(axis=1)
    return keys


def _ranks(values: Array) -> tuple[Ints, Ints]:
    """Each value's place among the distinct ones, and how often it occurs."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return places, counts[places]


def _repeats_by_chance(codes: Table, counts: Ints) -> Array:
    expected = np.where(counts > 1, float(len(counts)), 0)
    for column in range(codes.shape[1]):
        if expected.max() < _TIMES_BY_CHANCE:
            break
        expected *= _ranks(as_floats(codes[:, [column]]).ravel())[1] / len(counts)
    return expected >= _TIMES_BY_CHANCE


def _oversampled(cells: Ints, counts: Ints, outcomes: Ints, outcome_counts: Ints) -> Array:
    """Whether a row is repeated with one target, and about as often as the others that have it."""
    one_target = _ranks(cells * len(cells) + outcomes)[1] == counts
    distinct = np.bincount(outcomes, 1 / counts)[outcomes]
    like_the_others = (distinct > _TIMES_BY_CHANCE) & (counts * distinct < 2 * outcome_counts)
    return one_target & like_the_others & (len(cells) <= _MOST_COPIES * cells.max())


def units_of(
    codes: Table, targets: Array, groups: Ints | None = None, keys: Keys | None = None
) -> Ints:
    """A number for each row, shared by the rows that must be held out together.

    The numbers count from 0, and follow the rows' contents and not their order. `keys` are the
    codes' `row_keys`, if those are at hand.
    """
    cells, counts = _ranks(row_keys(codes) if keys is None else keys)
    outcomes, outcome_counts = _ranks(row_keys(targets.reshape(len(cells), -1)))
    if (by_chance := counts > _MOST_COPIES).any():
        by_chance &= ~_oversampled(cells, counts, outcomes, outcome_counts)
    by_chance |= _repeats_by_chance(codes, counts)
    # Rows that are equal by chance are copies only if they also share a target that is rare.
    apart = by_chance & (outcome_counts * counts > len(cells) / 2)
    parts = [np.where(apart, np.arange(len(cells)), 0), np.where(by_chance, outcomes, 0), cells]
    order = np.lexsort(parts)
    starts = np.any([np.diff(part[order], prepend=-1) != 0 for part in parts], axis=0)
    units = np.empty(len(cells), np.int64)
    units[order] = starts.cumsum() - 1
    if groups is None:
        return units
    groups = _ranks(groups)[0]
    n_groups = groups.max() + 1
    shape = (n_groups + units.max() + 1,) * 2
    links = sparse.coo_array((np.ones(len(units)), (groups, n_groups + units)), shape)
    joined = connected_components(links, directed=False)[1][groups].astype(np.int64)
    # Where shared rows chain most groups into one, nothing would be left to hold out.
    return joined if np.bincount(joined).max() <= len(joined) / 2 else groups


def folds_of(units: Ints, strata: Array, n_folds: int, rng: np.random.Generator) -> Ints:
    """Each row's fold. The units are dealt out in turn, by class or by rising target."""
    lowest = np.full(units.max() + 1, np.inf)
    np.minimum.at(lowest, units, strata)
    order = np.lexsort([rng.permutation(len(lowest)), lowest])
    # Each round is dealt in its own order, so that no fold gets the lowest target of every one.
    rounds = np.tile(np.arange(n_folds), (-(-len(order) // n_folds), 1))
    dealt = np.empty(len(order), np.int64)
    dealt[order] = rng.permuted(rounds, axis=1).ravel()[: len(order)]
    return _ranks(dealt)[0][units]
