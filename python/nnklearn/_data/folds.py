"""The package's one way to hold rows out: copies and groups stay together, and classes are even.

Rows that are equal by chance are held out apart, since new rows will equal them too. Holding them
out together would measure the error on combinations of values that no query has.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nnklearn._data.copies import Copies
from nnklearn._data.equal_rows import Keys
from nnklearn._data.rows import Table
from nnklearn._util.types import Array, Ints


def renumbered(values: Array) -> Ints:
    """Return each value's place among the distinct values, in rising order."""
    return np.unique(values, return_inverse=True)[1]


def units_of(
    codes: Table, targets: Array, groups: Ints | None = None, keys: Keys | None = None
) -> Ints:
    """Give each row the number of its *unit*: the rows that must be held out with it.

    The numbers count from 0, and follow the rows' contents and not their order. `keys` are the
    codes' `row_keys`, if the caller has them already.
    """
    return with_groups(Copies(codes).suspected(targets, keys), groups)


def with_groups(units: Ints, groups: Ints | None) -> Ints:
    """Join the units that share a group, and the groups that share a unit."""
    if groups is None:
        return units
    groups = renumbered(groups)
    n_groups = groups.max() + 1
    shape = (n_groups + units.max() + 1,) * 2
    links = sparse.coo_array((np.ones(len(units)), (groups, n_groups + units)), shape)
    joined = connected_components(links, directed=False)[1][groups].astype(np.int64)
    # Where shared rows chain most groups into one, nothing would be left to hold out.
    return joined if np.bincount(joined).max() <= len(joined) / 2 else groups


def folds_of(units: Ints, strata: Array, n_folds: int, rng: np.random.Generator) -> Ints:
    """Return each row's fold. The units are dealt out in turn, by class or by rising target."""
    lowest = np.full(units.max() + 1, np.inf)
    np.minimum.at(lowest, units, strata)
    order = np.lexsort([rng.permutation(len(lowest)), lowest])
    # Each round is dealt in its own order, so that no fold gets the lowest target of every round.
    rounds = np.tile(np.arange(n_folds), (-(-len(order) // n_folds), 1))
    dealt = np.empty(len(order), np.int64)
    dealt[order] = rng.permuted(rounds, axis=1).ravel()[: len(order)]
    return renumbered(dealt)[units]
