"""Adding up votes: the one place where the targets of a query's neighbours meet their weights.

`weighted_sums` adds up rows of numbers. `tally` adds up labels, and needs no table of queries by
classes. Both add in the order of the neighbours, so a query gets the same bits in any batch.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Csr, as_floats
from nnklearn._search.selection import neighbor_matrix
from nnklearn._util.types import Array, Floats, Ints

# With so few values in a row, gathering them costs about as much as a sparse product does, and it
# saves building the sparse matrix, which would be a large part of a call with one query.
MOST_GATHERED = 4


def weighted_sums(
    indices: Ints, weights: Floats, values: Array | Csr, *, most_gathered: float = MOST_GATHERED
) -> Floats:
    """Return Σⱼ weights[i, j] · values[indices[i, j]] for each query i.

    `values` holds a number, or a dense or sparse row of numbers, for each stored row. A caller that
    has memory for all its neighbours' dense rows at once can raise `most_gathered`.
    """
    if not isinstance(values, np.ndarray):
        return as_floats(neighbor_matrix(weights, indices, values.shape[0]) @ values)
    width = 1 if values.ndim == 1 else values.shape[1]
    if width > most_gathered:
        return neighbor_matrix(weights, indices, len(values)) @ values
    gathered = np.ascontiguousarray(values[indices])
    if width > 1:
        return np.einsum("ik,iko->io", weights, gathered)
    # Along a contiguous axis, only a running sum keeps the order. Adding 0 turns −0 into 0.
    return (gathered * weights.reshape(gathered.shape)).cumsum(axis=1)[:, -1] + 0.0


class Votes(NamedTuple):
    """For each query, the classes that got a vote and their shares of its weight.

    The classes are ordered by falling share, and then by number. A query with fewer classes than
    there are columns repeats its last class.
    """

    classes: Ints
    shares: Floats
    n_classes: int

    def table(self) -> Floats:
        """Return the shares as a dense matrix of queries by classes."""
        _core.require_memory(8 * len(self.shares) * self.n_classes)
        table = np.zeros((len(self.shares), self.n_classes))
        table[np.arange(len(table))[:, None], self.classes] = self.shares
        return table

    def brier(self, truth: Ints) -> Floats:
        """Return each query's squared distance from certainty in its true class."""
        shares = np.where(np.diff(self.classes, prepend=-1) != 0, self.shares, 0)
        return np.sum(shares * (shares - 2 * (self.classes == truth[:, None])), axis=1) + 1


def tally(
    indices: Ints, weights: Floats, codes: Ints, class_of_code: Ints, threads: int = 1
) -> Votes:
    """Add up each query's weights by class. Row r votes for the class `class_of_code[codes[r]]`."""
    n_classes = len(class_of_code)
    classes, shares = _core.tally(indices, weights, codes, class_of_code, n_classes, threads)
    return Votes(classes, shares, n_classes)


def tally_classes(classes: Ints, weights: Floats, n_classes: int) -> Votes:
    """Add up each query's weights by class, given the class of each of its neighbours."""
    every_class = np.arange(n_classes)
    return tally(classes, weights, every_class, every_class)


def vote_shares(codes: Ints, weights: Floats, n_classes: int) -> Floats:
    """Return each class's share of each query's weight, given the classes of its neighbours."""
    return tally_classes(codes, weights, n_classes).table()


# The result of a vote: values, the votes for one label, or the votes for each of several labels.
Outputs: TypeAlias = Floats | Votes | list[Votes]
Probabilities: TypeAlias = Floats | list[Floats]


def _joined_votes(parts: Sequence[Votes], rows: Ints | slice) -> Votes:
    columns = np.arange(max(part.classes.shape[1] for part in parts))
    # A narrower part is widened by repeating its last column.
    widened = [(part, np.minimum(columns, part.classes.shape[1] - 1)) for part in parts]
    classes = np.concatenate([part.classes[:, taken] for part, taken in widened])
    shares = np.concatenate([part.shares[:, taken] for part, taken in widened])
    return Votes(classes[rows], shares[rows], parts[0].n_classes)


def joined(pieces: Sequence[Outputs], order: Ints | None = None) -> Outputs:
    """Concatenate the outputs of several batches, and take their queries in the given `order`."""
    if len(pieces) == 1 and order is None:
        return pieces[0]
    rows = slice(None) if order is None else order
    if isinstance(pieces[0], list):
        return [_joined_votes(parts, rows) for parts in zip(*pieces, strict=True)]
    if votes := [piece for piece in pieces if isinstance(piece, Votes)]:
        return _joined_votes(votes, rows)
    return np.concatenate([np.asarray(piece) for piece in pieces])[rows]


def probabilities(outputs: Outputs) -> Probabilities:
    if isinstance(outputs, list):
        return [votes.table() for votes in outputs]
    return outputs.table() if isinstance(outputs, Votes) else outputs
