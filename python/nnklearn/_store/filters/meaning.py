"""A filter as a tree, and whether a record passes it. Equal filters are equal tuples."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from nnklearn._store.database.metadata import STRING, Comparable, Metadata, Point, points_of

# An edge lies between points, and is compared as a tuple. (kind, value, BEFORE) lies just before
# that value, and (kind,) before every value of the kind. A point stands at (kind, value, AT).
Edge: TypeAlias = tuple[int] | tuple[int, Comparable, int]
BEFORE, AT, AFTER = -1, 0, 1


class Among(NamedTuple):
    """Passes a row whose value, or an element of whose list, is one of the points."""

    key: str
    points: frozenset[Point]


class Between(NamedTuple):
    """Passes a row whose value, or an element of whose list, lies between the edges."""

    key: str
    low: Edge
    high: Edge


class Junction(NamedTuple):
    operator: str  # "$and", "$or", or "$not" with a single part.
    parts: "tuple[Filter, ...]"


Comparison: TypeAlias = Among | Between
Filter: TypeAlias = Comparison | Junction


def passes(where: Filter, record: Metadata) -> bool:
    """A record that lacks a key has None there."""
    if isinstance(where, Junction):
        outcomes = (passes(part, record) for part in where.parts)
        if where.operator == "$or":
            return any(outcomes)
        return all(outcomes) == (where.operator == "$and")
    points = points_of(record.get(where.key))
    if isinstance(where, Among):
        return not where.points.isdisjoint(points)
    return any(where.low < (*point, AT) < where.high for point in points)


def comparisons(where: Filter, negated: bool = False) -> Iterator[tuple[Comparison, bool]]:
    """Yield each comparison in a filter, and whether it stands under a negation."""
    if isinstance(where, Junction):
        for part in where.parts:
            yield from comparisons(part, negated or where.operator == "$not")
    else:
        yield where, negated


def starting_with(key: str, start: str) -> Between:
    """Return the comparison that passes the strings with this start."""
    stem = start.rstrip("\U0010ffff")
    if not stem:
        return Between(key, (STRING, start, BEFORE), (STRING + 1,))
    following = "\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1)  # No surrogates.
    return Between(key, (STRING, start, BEFORE), (STRING, stem[:-1] + following, BEFORE))
