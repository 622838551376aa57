"""Which rows a model holds, with their numbers and labels.

A row gets a *number* when it is added, and keeps it for life. It has a *label* too if it came in a
pandas frame. Its *place* is where it stands among the rows that are present, and so changes when an
earlier row is forgotten. Whatever else a model keeps for each row is in the order of the places.
"""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from nnklearn._data.ids import IdsLike, holds_text, ids_or_mask, places_among
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Ints


@saved_as("ledger", "n_numbers", "listed", "run_start", "labels")
@dataclass(frozen=True)
class Ledger:
    """The rows present are those `listed`, and then every number from `run_start` on.

    New rows only lengthen that run, so adding one without a label takes constant time.
    """

    n_numbers: int  # How many rows there have been.
    listed: Ints
    run_start: int
    labels: Array | None  # By place. None if every row goes by its number.

    @classmethod
    def of(cls, n_rows: int, labels: Array | None = None) -> "Ledger":
        """Return the ledger of rows that are numbered from 0."""
        return cls(n_rows, np.arange(0), 0, labels)

    @classmethod
    def of_numbers(cls, numbers: Ints, n_numbers: int, labels: Array | None = None) -> "Ledger":
        """Return the ledger of the rows with these ascending numbers, out of `n_numbers`."""
        if len(numbers) == n_numbers:
            return cls.of(n_numbers, labels)
        return cls(n_numbers, numbers, n_numbers, labels)

    @property
    def n_rows(self) -> int:
        return len(self.listed) + self.n_numbers - self.run_start

    @cached_property
    def numbers(self) -> Ints:
        """The number of the row at each place."""
        return np.append(self.listed, np.arange(self.run_start, self.n_numbers))

    @property
    def labels_or_numbers(self) -> Array:
        return self.numbers if self.labels is None else self.labels

    def extended(self, n_added: int, labels: Array | None) -> "Ledger":
        """Return the ledger with more rows. A row that comes with no label goes by its number."""
        added = np.arange(self.n_numbers, self.n_numbers + n_added)
        if self.labels is None and (labels is None or np.array_equal(labels, added)):
            labels = None
        else:
            labels = _joined(self.labels_or_numbers, added if labels is None else labels)
        return Ledger(self.n_numbers + n_added, self.listed, self.run_start, labels)

    def without(self, places: Ints) -> "Ledger":
        """Return the ledger with no trace of the rows at those places. Their numbers stay used."""
        labels = None if self.labels is None else np.delete(self.labels, places)
        return Ledger.of_numbers(np.delete(self.numbers, places), self.n_numbers, labels)

    def places_to_forget(
        self, rows: IdsLike | None, numbers: IdsLike | None, labels: object
    ) -> Ints:
        """Return the places of the rows that the arguments of `forget` name."""
        if sum(argument is not None for argument in (rows, numbers, labels)) != 1:
            raise ValueError("forget takes exactly one of the arguments rows, numbers and labels.")
        if rows is not None:
            numbers = given = ids_or_mask(rows, "rows")
            if self.labels is not None and holds_text(given):
                labels = given
            elif self.labels is not None and given.dtype != bool:
                labelled = self.numbers[_labelled(self.labels, given)[0]]
                if len(labelled) and not np.array_equal(labelled, np.unique(given)):
                    raise ValueError(
                        "These values could be either row labels or row numbers, and the two "
                        "name different rows. Pass them as labels= if they come from a frame's "
                        "index, an Index's ids or an explanation's row_labels. Pass them as "
                        "numbers= if they are positions, such as an explanation's indices."
                    )
        if labels is None:
            assert numbers is not None
            return places_among(self.numbers, self.n_numbers, numbers)
        places, unknown = _labelled(self.labels_or_numbers, labels)
        if unknown:
            raise ValueError(
                f"labels has {unknown[0]}, which is not the label of a row that is present."
            )
        return places


def _joined(old: Array, new: Array) -> Array:
    """Concatenate labels. Mixed kinds become objects, so that no label changes its type."""
    if not len(old):
        return new
    if old.dtype.kind != new.dtype.kind:
        old, new = np.fromiter(old, object), np.fromiter(new, object)
    return np.concatenate([old, new])


def _comparable(label: object) -> object:
    """Return a form of the label in which an instant is the same in every type and unit."""
    if isinstance(label, tuple):
        return tuple(map(_comparable, label))
    if isinstance(label, datetime.datetime | np.datetime64) and label != label:
        return "NaT"  # A missing time equals nothing, not even itself.
    if isinstance(label, datetime.datetime):
        label = label.replace(tzinfo=None) - (label.utcoffset() or datetime.timedelta())
    if isinstance(label, np.datetime64 | datetime.date):
        return np.array(label, "datetime64[us]")[()]
    return label if isinstance(label, bytes | Real | np.generic) else str(label)


def _labelled(known: Array, labels: object) -> tuple[Ints, list[object]]:
    """Return the places of the rows that have one of those labels, and the labels that none has."""
    if isinstance(labels, str | bytes | tuple) or not isinstance(labels, Iterable):
        labels = [labels]
    wanted = list(map(_comparable, labels))
    if known.dtype != bool and any(isinstance(label, bool | np.bool_) for label in wanted):
        raise ValueError(
            "labels holds booleans, but the rows' labels are not booleans. To forget rows by a "
            "mask, pass it as numbers=."
        )
    if known.dtype.kind in "iuf":
        numeric = np.array([label for label in wanted if isinstance(label, Real)])
        places = np.flatnonzero(np.isin(known, numeric))
    else:
        among = set(wanted)
        places = np.flatnonzero([_comparable(label) in among for label in known])
    found = set(map(_comparable, known[places]))
    return places, [label for label in wanted if label not in found]
