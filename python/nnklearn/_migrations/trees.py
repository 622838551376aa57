"""How formats 3 and 4 saved the trees of the Auto estimators.

Those trees were *oblivious*: every node of a level made the same test, and a row's leaf was the
bits of its tests, with the first level as the highest bit.
"""

import numpy as np

from nnklearn._learn.table.trees import Forest
from nnklearn._util.saved_forms import restored
from nnklearn._util.types import Array, Floats


def _forest(columns: Array, tests: Array, leaves: Array, coding: Floats) -> Forest:
    """Repeat each level's test for each of its nodes. The first level then gives the lowest bit."""
    (n_trees, depth), width = columns.shape, leaves.shape[2]
    n_nodes = 2 ** np.arange(depth)
    levels = np.repeat(np.arange(depth), n_nodes)
    parents = np.arange(len(levels)) + 1 - n_nodes[levels]
    reversed_bits = np.arange(2**depth).reshape((2,) * depth).T.ravel()
    return Forest(
        np.full(n_trees, len(levels), np.uint8),
        np.tile(parents, n_trees).astype(np.uint8),
        columns[:, levels].ravel().astype(np.uint16),
        tests[:, levels].ravel(),
        leaves[:, reversed_bits].reshape(-1, width),
        coding,
    )


def with_todays_trees(saved: object) -> object:
    """Return a saved form in which every forest of oblivious trees is replaced by an equal one."""
    if isinstance(saved, list):
        return [with_todays_trees(item) for item in saved]
    if not isinstance(saved, dict) or saved["is"] == "dict":
        return saved
    if saved["is"] == "forest":
        return _forest(**{name: restored(part) for name, part in saved.items() if name != "is"})
    return {name: with_todays_trees(part) for name, part in saved.items()}
