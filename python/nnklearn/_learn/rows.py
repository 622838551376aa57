"""The training rows as the user gave them. They are stored once, and all else is rebuilt."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnklearn._data.frames import Frame, Schema
from nnklearn._data.rows import Table, as_floats, is_sparse, sparse_rows, stack
from nnklearn._estimators.ledger import Ledger
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints


def taken(table: Table | Frame, rows: Ints) -> Table | Frame:
    """Return a copy of those rows, which has no trace of the others."""
    return table.take(rows) if isinstance(table, Frame) else table[rows]


def copied(schema: Schema, table: Table | Frame, codes: Table, rows: Ints) -> Table | Frame:
    """Copy those rows of the user's table. An array of numbers is its own codes."""
    return taken(Frame.of(table) if schema.fields else codes, rows)


def _joined(table: Table | Frame, more: Table | Frame) -> Table | Frame:
    if isinstance(table, Frame):
        return table.joined(more)
    assert not isinstance(more, Frame)
    if is_sparse(table) != is_sparse(more):
        more = sparse_rows(more) if is_sparse(table) else as_floats(more)
    return stack([table, more])


@saved_as("rows", "ledger", "weights", "table", "targets", "groups")
@dataclass(frozen=True)
class Rows:
    """The training rows. One of weight 0 is only in the ledger, so that it can be forgotten."""

    ledger: Ledger
    weights: Floats  # One for each row of the ledger.
    # The rest are for the *stored* rows, which are those that have weight.
    table: Table | Frame
    targets: Array  # (rows, outputs): values, or places among each output's classes.
    groups: Ints | None

    @cached_property
    def used(self) -> Ints:
        return np.flatnonzero(self.weights)

    @property
    def stored_weights(self) -> Floats:
        return self.weights[self.used]

    @property
    def stored_numbers(self) -> Ints:
        return self.ledger.numbers[self.used]

    def stored(self, codes: Table) -> Table:
        """Take the stored rows' codes from the codes of all the ledger's rows."""
        return codes if self.weights.all() else codes[self.used]

    def extended(self, more: "Rows") -> "Rows":
        """Append rows. If there are groups, each new row is a group of its own."""
        groups = self.groups
        if groups is not None:
            groups = np.append(groups, groups.max() + 1 + np.arange(len(more.targets)))
        return Rows(
            self.ledger.extended(more.ledger.n_rows, more.ledger.labels),
            np.append(self.weights, more.weights),
            _joined(self.table, more.table) if len(more.targets) else self.table,
            np.vstack([self.targets, more.targets]),
            groups,
        )

    def without(self, places: Ints) -> "Rows":
        """Return a copy that has no trace of the rows at those places of the ledger."""
        stored = np.flatnonzero(~np.isin(self.used, places))
        if not len(stored):
            raise ValueError("That would forget every row that has any weight.")
        return replace(
            self,
            ledger=self.ledger.without(places),
            weights=np.delete(self.weights, places),
            table=taken(self.table, stored),
            targets=self.targets[stored],
            groups=None if self.groups is None else self.groups[stored],
        )
