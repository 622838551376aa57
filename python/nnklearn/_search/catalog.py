"""Which rows an index holds, and what users call them.

A row has three names. Its *position* is where the back end stores it, and changes when space is
reclaimed. Its *number* is for life. Its *id* is the user's, or else its number. Positions and
numbers ascend together, so ties fall the same way by either.

A catalog never changes. Those that follow it share its arrays, and write only what it ignores.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np

from nnklearn._data.ids import BadId, IdsLike, holds_text, ids_or_mask
from nnklearn._search.backend import Stamps
from nnklearn._util.growing import SPARE, Growing, Turn
from nnklearn._util.types import Array, Ints, Mask

NO_ROWS: Ints = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Removed:
    """A row is removed if its stamp is from 1 to `removals`. Rows past the end have no stamp."""

    stamps: Stamps
    removals: int
    count: int
    turn: Turn = field(default_factory=Turn)
    _lists: list[tuple[Ints, Ints]] = field(default_factory=list)

    def listed(self) -> tuple[Ints, Ints]:
        """The rows' positions, and how many rows that are present come before each."""
        if not self._lists:  # Not cached_property, whose lock a forked child could inherit.
            positions = np.flatnonzero((self.stamps > 0) & (self.stamps <= self.removals))
            self._lists.append((positions, positions - np.arange(len(positions))))
        return self._lists[0]

    def holds(self, positions: Ints) -> Mask:
        stamps = self.stamps.take(positions, mode="clip")
        return (stamps > 0) & (stamps <= self.removals) & (positions < len(self.stamps))

    def joined_by(self, positions: Ints, size: int) -> "Removed":
        stamps = self.stamps
        if positions.max() >= len(stamps) or not self.turn.take():
            stamps = np.zeros(size + int(SPARE * size), np.uint32)
            stamps[: len(self.stamps)] = self.stamps
            stamps[stamps > self.removals] = 0
        stamps[positions] = self.removals + 1
        return Removed(stamps, self.removals + 1, self.count + len(positions))


class IdColumn:
    """The id at each position. A dictionary of their last positions is made when first needed."""

    def __init__(self, ids: Growing, last: dict[Hashable, int] | None = None) -> None:
        self._growing, self.array, self._last, self._turn = ids, ids.array, last, Turn()

    def positions(self, ids: Array) -> Ints:
        """−1 for an unknown id."""
        last, size = self._last, len(self.array)
        if last is not None:
            found = np.fromiter(map(last.get, ids.tolist(), repeat(-1)), np.int64, len(ids))
            if found.max(initial=-1) < size:
                return found
        # There is none yet, or a later state has written one of these ids to the shared one.
        self._last = dict(zip(self.array.tolist(), range(size), strict=True))
        return self.positions(ids)

    def extended(self, ids: Array) -> "IdColumn":
        grown, size = self._growing.extended(ids), len(self.array)
        last = self._last if self._turn.take() else None
        if last is not None:
            last.update(zip(ids.tolist(), range(size, size + len(ids)), strict=True))
        return IdColumn(grown, last)


@dataclass(frozen=True, eq=False)
class Catalog:
    size: int  # Positions, those of removed rows included.
    next_number: int
    # The numbers at the first positions. Those after them run on to `next_number` with no gap.
    first_numbers: Ints = field(default_factory=NO_ROWS.copy)
    ids: IdColumn | None = None
    removed: Removed | None = None

    @classmethod
    def of(
        cls, size: int, ids: Array | None, numbers: Ints | None = None, next_number: int = 0
    ) -> "Catalog":
        """For rows that are all present."""
        column = None if ids is None else IdColumn(Growing(ids))
        if numbers is None:
            return cls(size, size, NO_ROWS, column)
        return cls(size, next_number, numbers, column)

    def __len__(self) -> int:
        return self.size - (self.removed.count if self.removed else 0)

    def absent(self) -> Ints:
        """The positions of the removed rows."""
        return self.removed.listed()[0] if self.removed else NO_ROWS

    def places_of_absent(self) -> Ints:
        """For each removed row, how many rows present come before it."""
        return self.removed.listed()[1] if self.removed else NO_ROWS

    def present(self) -> Ints:
        return np.delete(np.arange(self.size), self.absent())

    def numbers_at(self, positions: Ints) -> Ints:
        skipped, first = self.next_number - self.size, self.first_numbers
        if not skipped:
            return positions
        if not len(first):
            return positions + skipped
        listed = first.take(positions, mode="clip")
        return np.where(positions < len(first), listed, positions + skipped)

    def ids_at(self, positions: Ints) -> Array:
        return self.numbers_at(positions) if self.ids is None else self.ids.array[positions]

    def find_numbers(self, numbers: Array) -> Ints:
        """The positions of these row numbers, and −1 where no such row is present."""
        if holds_text(numbers):
            return np.full(len(numbers), -1)
        known = (numbers >= 0) & (numbers < self.next_number)
        numbers, first = np.where(known, numbers, 0).astype(np.int64), self.first_numbers
        positions = numbers - (self.next_number - self.size)
        early = positions < len(first)
        if early.any():
            positions[early] = np.searchsorted(first, numbers[early])
            known &= (positions < self.size) & (self.numbers_at(positions) == numbers)
        return self._if_present(np.where(known, positions, -1))

    def find(self, ids: Array) -> Ints:
        """The positions of these ids, and −1 where no such row is present."""
        if self.ids is None:
            return self.find_numbers(ids)
        return self._if_present(self.ids.positions(ids))

    def _if_present(self, positions: Ints) -> Ints:
        return np.where(self.removed.holds(positions), -1, positions) if self.removed else positions

    def positions_of(self, ids: Array, name: str = "ids") -> Ints:
        positions = self.find(ids)
        if positions.min(initial=0) < 0:
            unknown = ids[positions < 0][:1].tolist()[0]
            raise BadId(f"{name} has the id {unknown!r}, which is not in the index.")
        return positions

    def mask_for(self, among: IdsLike) -> Mask:
        """By position, in memory of its own: true for the rows present that the user asks for."""
        wanted = ids_or_mask(among, "among")
        if wanted.dtype != bool:
            mask = np.zeros(self.size, bool)
            mask[self.positions_of(wanted, "among")] = True
            return mask
        if len(wanted) != self.next_number:
            raise ValueError(
                f"among is a mask of length {len(wanted)}, but it needs one value for each row "
                f"number so far, removed or not: {self.next_number}."
            )
        last = wanted[self.next_number - self.size + len(self.first_numbers) :]
        mask = np.concatenate([wanted[self.first_numbers], last])
        mask[self.absent()] = False
        return mask

    def without(self, positions: Ints) -> "Catalog":
        removed = self.removed or Removed(np.zeros(0, np.uint32), 0, 0)
        return replace(self, removed=removed.joined_by(positions, self.size))

    def default_ids(self, count: int) -> Array | None:
        """For rows that come without. None while no row has an id but its number."""
        if self.ids is None:
            return None
        if holds_text(self.ids.array):
            raise ValueError("The rows of this index have strings as ids, so new ones need ids.")
        return np.arange(self.next_number, self.next_number + count)

    def check_kind(self, ids: Array) -> None:
        has_text = self.ids is not None and holds_text(self.ids.array)
        if len(self) and len(ids) and holds_text(ids) != has_text:
            kind = "strings" if has_text else "integers"
            raise ValueError(f"The ids of this index are {kind}, and {ids[:1].item()!r} is not.")

    def extended(self, count: int, ids: Array | None) -> "Catalog":
        column = self.ids
        if ids is not None and self.size == 0:
            column = IdColumn(Growing(ids))
        elif ids is not None:
            column = (column or IdColumn(Growing(self.ids_at(np.arange(self.size))))).extended(ids)
        size, next_number = self.size + count, self.next_number + count
        return Catalog(size, next_number, self.first_numbers, column, self.removed)

    def compacted(self) -> "Catalog":
        """For the rows present, stored one after another."""
        if self.removed is None:
            return self
        kept = self.present()
        ids = None if self.ids is None else self.ids_at(kept)
        return Catalog.of(len(kept), ids, self.numbers_at(kept), self.next_number)

    def saved(self) -> tuple[Array | None, Ints | None]:
        """The ids and numbers of the rows present; None for those that go without saying."""
        kept = self.present()
        numbers = None if len(kept) == self.next_number else self.numbers_at(kept)
        return None if self.ids is None else self.ids_at(kept), numbers
