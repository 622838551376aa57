"""Each class's share of a query's weight, without a table of queries by classes."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._util.types import Floats, Ints


class Votes(NamedTuple):
    """The classes that got a vote, by falling share and then by number. The last is repeated."""

    classes: Ints
    shares: Floats
    n_classes: int

    def table(self) -> Floats:
        _core.require_memory(8 * len(self.shares) * self.n_classes)
        table = np.zeros((len(self.shares), self.n_classes))
        table[np.arange(len(table))[:, None], self.classes] = self.shares
        return table

    def brier(self, truth: Ints) -> Floats:
        """Each query's squared distance from certainty in its true class."""
        shares = np.where(np.diff(self.classes, prepend=-1) != 0, self.shares, 0)
        return np.sum(shares * (shares - 2 * (self.classes == truth[:, None])), axis=1) + 1


# Values, the votes for a label, or those for several labels.
Outputs: TypeAlias = Floats | Votes | list[Votes]
Probabilities: TypeAlias = Floats | list[Floats]


def joined(pieces: Sequence[Outputs], order: Ints | None = None) -> Outputs:
    def of_votes(parts: Sequence[Votes]) -> Votes:
        width = max(part.classes.shape[1] for part in parts)  # The last place may be repeated.
        places = [(one, np.minimum(np.arange(width), one.classes.shape[1] - 1)) for one in parts]
        classes = np.concatenate([one.classes[:, at] for one, at in places])
        shares = np.concatenate([one.shares[:, at] for one, at in places])
        return Votes(classes[rows], shares[rows], parts[0].n_classes)

    if len(pieces) == 1 and order is None:
        return pieces[0]
    rows = slice(None) if order is None else order
    if isinstance(pieces[0], list):
        return [of_votes(parts) for parts in zip(*pieces, strict=True)]
    votes = [piece for piece in pieces if isinstance(piece, Votes)]
    return of_votes(votes) if votes else np.concatenate([np.asarray(one) for one in pieces])[rows]


def probabilities(outputs: Outputs) -> Probabilities:
    if isinstance(outputs, list):
        return [votes.table() for votes in outputs]
    return outputs.table() if isinstance(outputs, Votes) else outputs
