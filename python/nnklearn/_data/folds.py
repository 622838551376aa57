"""The package's one way to hold rows out: copies and groups stay together, and classes are even."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nnklearn._data.equal_rows import Keys, ranks_by_value
from nnklearn._data.equal_rows import row_keys as row_keys
from nnklearn._data.rows import Table, as_floats
from nnklearn._util.types import Array, Ints

# In a table of a few discrete columns, rows are equal by chance, and new rows will equal them too.
# Holding such rows out together would measure the error on combinations that no query has. A row
# counts as one of those if it occurs more often than a join or a bootstrap would repeat it, unless
# its class was oversampled, or if independent columns would produce it several times.
_MOST_COPIES, _TIMES_BY_CHANCE = 20, 4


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
    cells, counts = _ranks(ranks_by_value(codes, keys))
    outcomes, outcome_counts = _ranks(ranks_by_value(targets.reshape(len(cells), -1)))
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
