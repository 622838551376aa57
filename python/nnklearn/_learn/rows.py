"""The training rows as the user gave them. They are stored once, and all else is rebuilt."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnklearn._data.forgetting import joined_labels
from nnklearn._data.frames import Frame
from nnklearn._data.rows import Table, as_floats, is_sparse, sparse_rows, stack
from nnklearn._util.types import Array, Floats, Ints, Mask


def taken(table: Table | Frame, rows: Ints) -> Table | Frame:
    """A copy, with no trace of the other rows."""
    return table.take(rows) if isinstance(table, Frame) else table[rows]


def _joined(table: Table | Frame, more: Table | Frame) -> Table | Frame:
    if isinstance(table, Frame):
        return table.joined(more)
    assert not isinstance(more, Frame)
    if is_sparse(table) != is_sparse(more):
        more = sparse_rows(more) if is_sparse(table) else as_floats(more)
    return stack([table, more])


@dataclass(frozen=True)
class Rows:
    """A row of weight 0 has a number and a label, so it can be forgotten, and nothing else."""

    n_numbers: int  # How many rows there have been.
    numbers: Ints  # These three are for the rows that are not forgotten,
    labels: Array | None
    weights: Floats
    table: Table | Frame  # and these three for those of them that have weight.
    targets: Array  # (rows, outputs): values, or places among each output's classes.
    groups: Ints | None

    @cached_property
    def used(self) -> Ints:
        return np.flatnonzero(self.weights)

    @property
    def stored_weights(self) -> Floats:
        return self.weights[self.used]

    def stored(self, codes: Table) -> Table:
        """From the codes of all these rows, those of the rows that have weight."""
        return codes if self.weights.all() else codes[self.used]

    def extended(self, more: "Rows") -> "Rows":
        """Each new row is a group of its own."""
        numbers, groups = self.n_numbers + more.numbers, self.groups
        if groups is not None:
            groups = np.append(groups, groups.max() + 1 + np.arange(len(more.targets)))
        return Rows(
            self.n_numbers + more.n_numbers,
            np.append(self.numbers, numbers),
            joined_labels(self.labels, self.numbers, more.labels, numbers),
            np.append(self.weights, more.weights),
            _joined(self.table, more.table) if len(more.targets) else self.table,
            np.vstack([self.targets, more.targets]),
            groups,
        )

    def only(self, kept: Mask) -> "Rows":
        stored = np.flatnonzero(kept[self.used])
        if not len(stored):
            raise ValueError("That would forget every row that has any weight.")
        return replace(
            self,
            numbers=self.numbers[kept],
            labels=None if self.labels is None else self.labels[kept],
            weights=self.weights[kept],
            table=taken(self.table, stored),
            targets=self.targets[stored],
            groups=None if self.groups is None else self.groups[stored],
        )
