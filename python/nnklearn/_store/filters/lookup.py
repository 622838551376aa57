"""The numbers of the rows that SQLite's index of fields has under some points."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from nnklearn._store.database.connections import Connection
from nnklearn._store.database.metadata import KINDS, Comparable, Point
from nnklearn._store.database.records import in_lists, numbers_from
from nnklearn._store.filters.meaning import BEFORE, Edge
from nnklearn._util.types import Ints

FIRST_EDGE, LAST_EDGE = (0,), (len(KINDS),)
_NO_ROWS = np.arange(0)


def has_kind(db: Connection, key: str, kind: int) -> bool:
    return bool(
        db.execute("SELECT 1 FROM fields WHERE key = ? AND kind = ? LIMIT 1", [key, kind]).get
    )


def numbers_between(db: Connection, key: str, low: Edge, high: Edge) -> Ints:
    """A row comes once for each of its points that lies between the edges."""
    found = [_NO_ROWS]
    for kind in range(low[0], high[0] + (len(high) > 1)) if low < high else ():
        source = "fields WHERE key = ? AND kind = ?"
        values: list[Comparable] = [key, kind]
        if len(low) == 3 and low[0] == kind:
            source += " AND value >= ?" if low[2] == BEFORE else " AND value > ?"
            values.append(low[1])
        if len(high) == 3 and high[0] == kind:
            source += " AND value < ?" if high[2] == BEFORE else " AND value <= ?"
            values.append(high[1])
        found.append(numbers_from(db, source, values))
    return np.concatenate(found)


def numbers_among(db: Connection, key: str, points: Iterable[Point]) -> Ints:
    """The points are in their indexed form."""
    by_kind: dict[int, list[Comparable]] = defaultdict(list)
    for kind, value in points:
        by_kind[kind].append(value)
    found = [_NO_ROWS]
    for kind, values in by_kind.items():
        for listed, some in in_lists(values):
            source = f"fields WHERE key = ? AND kind = ? AND value IN {listed}"
            found.append(numbers_from(db, source, [key, kind, *some]))
    return np.concatenate(found)
