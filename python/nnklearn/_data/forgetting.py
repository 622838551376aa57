"""Which training rows `forget` is to remove. A row has a number, and may have a frame's label."""

import datetime
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from nnklearn._data.ids import IdsLike, holds_text, ids_or_mask, places_among
from nnklearn._util.types import Array, Ints


def joined_labels(old: Array | None, numbers: Ints, new: Array | None, added: Ints) -> Array | None:
    """The labels of the rows with those numbers. A row that came with none goes by its number."""
    if old is None and new is None:
        return None
    old, new = numbers if old is None else old, added if new is None else new
    if not len(old):
        return new
    if old.dtype.kind != new.dtype.kind:
        old, new = np.fromiter(old, object), np.fromiter(new, object)
    return np.concatenate([old, new])


def _comparable(label: object) -> object:
    """An instant is the same label in every type and unit that can hold it."""
    if isinstance(label, tuple):
        return tuple(map(_comparable, label))
    if isinstance(label, datetime.datetime):
        label = label.replace(tzinfo=None) - (label.utcoffset() or datetime.timedelta())
    if isinstance(label, np.datetime64 | datetime.date):
        return np.array(label, "datetime64[us]")[()]
    return label if isinstance(label, bytes | Real | np.generic) else str(label)


def _labelled(known: Array, labels: Any) -> tuple[Ints, list[object]]:
    """The places of the rows that have one of those labels, and the labels that none has."""
    one = isinstance(labels, str | bytes | tuple) or not isinstance(labels, Iterable)
    wanted = list(map(_comparable, [labels] if one else labels))
    if known.dtype != bool and any(isinstance(label, bool | np.bool_) for label in wanted):
        raise ValueError("labels holds booleans. Pass a mask as numbers=.")
    if known.dtype.kind in "iuf":
        numeric = np.array([label for label in wanted if isinstance(label, Real)])
        places = np.flatnonzero(np.isin(known, numeric))
    else:
        among = set(wanted)
        places = np.flatnonzero([_comparable(label) in among for label in known])
    found = set(map(_comparable, known[places]))
    return places, [label for label in wanted if label not in found]


def places_to_forget(
    present: Ints,
    n_numbers: int,
    known: Array | None,
    rows: IdsLike | None,
    numbers: IdsLike | None,
    labels: Any,
) -> Ints:
    """Places among the rows that are `present`, whose labels are `known` if they have any."""
    if sum(one is not None for one in (rows, numbers, labels)) != 1:
        raise ValueError("forget takes exactly one of rows, numbers= and labels=.")
    if rows is not None:
        numbers = given = ids_or_mask(rows, "rows")
        if known is not None and holds_text(given):
            labels = given
        elif known is not None and given.dtype != bool:
            labelled = present[_labelled(known, given)[0]]
            if len(labelled) and not np.array_equal(labelled, np.unique(given)):
                raise ValueError(
                    "The rows' labels are not their numbers, so these could be either. Pass "
                    "labels= for a frame's index or an Index's ids (`row_labels` in an "
                    "explanation), or numbers= for positions (`indices`)."
                )
    if labels is None:
        assert numbers is not None
        return places_among(present, n_numbers, numbers)
    places, unknown = _labelled(present if known is None else known, labels)
    if unknown:
        raise ValueError(
            f"labels has {unknown[0]}, which is not the label of a row that is present."
        )
    return places
