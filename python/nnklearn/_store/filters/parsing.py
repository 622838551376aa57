"""From the user's `where` to a filter, or to an error that says what is wrong with it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from nnklearn._store.database.metadata import (
    MOST_KEY_LENGTH,
    NONE,
    NUMBER,
    STRING,
    Point,
    plain,
    point_of,
)
from nnklearn._store.filters.meaning import (
    AFTER,
    BEFORE,
    Among,
    Between,
    Filter,
    Junction,
    starting_with,
)

Where: TypeAlias = Mapping[str, Any]

MOST_DEPTH, MOST_COMPARISONS, MOST_VALUES = 32, 1000, 100_000

_MAPPINGS = dict, Mapping  # Asking for a dict first is several times as quick.
_ORDERS = "$gt", "$gte", "$lt", "$lte"
_OPERATORS = "$eq", "$ne", *_ORDERS, "$in", "$nin", "$prefix", "$not"


def _all_of(parts: Iterable[Filter]) -> Filter:
    listed = tuple(parts)
    return listed[0] if len(listed) == 1 else Junction("$and", listed)


def _negation(part: Filter) -> Filter:
    return Junction("$not", (part,))


def _readings(value: Any) -> list[Point]:
    """Return the points that a value stands for.

    A float32 stands for the digits that it shows, and for its exact value too, which is what a
    store holds if it was given `array.tolist()`.
    """
    if type(value) is int and abs(value) < 2**63:
        return [(NUMBER, value)]
    point = point_of(plain(value))
    if isinstance(point[1], str):
        point[1].encode()
    is_narrow = point[0] == NUMBER and isinstance(value, np.float32 | np.float16)
    return [point, (NUMBER, float(value))] if is_narrow else [point]


def _ordered(key: str, name: str, points: list[Point]) -> Between:
    if (kind := points[0][0]) == NONE:
        raise ValueError(f"{name} for the key {key!r} cannot compare with None or NaN.")
    edge = (*max(points), AFTER) if name in ("$gt", "$lte") else (*min(points), BEFORE)
    return (
        Between(key, edge, (kind + 1,)) if name in ("$gt", "$gte") else Between(key, (kind,), edge)
    )


class _Parser:
    def __init__(self) -> None:
        self._n_comparisons = self._n_values = 0

    def parse(self, where: object, depth: int) -> Filter:
        if not isinstance(where, _MAPPINGS) or not where:
            raise ValueError(f"where needs a dict with at least one key, not {where!r:.80}.")
        _check_depth(depth)
        return _all_of(part for item in where.items() for part in self._entry(*item, depth))

    def _entry(self, key: object, given: object, depth: int) -> Iterator[Filter]:
        if key in ("$and", "$or"):
            if not isinstance(given, list | tuple) or not given:
                raise ValueError(f"{key} needs a list of at least one filter, not {given!r:.80}.")
            parts = tuple(self.parse(part, depth + 1) for part in given)
            yield from parts if key == "$and" else [Junction("$or", parts)]
        elif key == "$not":
            yield _negation(self.parse(given, depth + 1))
        else:
            yield from self._conditions(checked_key(key, "where"), given, depth)

    def _conditions(self, key: str, given: object, depth: int) -> Iterator[Filter]:
        _check_depth(depth)
        if not isinstance(given, _MAPPINGS):
            given = {"$eq": given}
        if not given:
            raise ValueError(f"where has no operator for the key {key!r}.")
        for name, operand in given.items():
            if name == "$not":
                yield _negation(_all_of(self._conditions(key, operand, depth + 1)))
            else:
                yield self._comparison(key, name, operand)

    def _comparison(self, key: str, name: object, given: object) -> Filter:
        if not isinstance(name, str) or name not in _OPERATORS:
            raise ValueError(
                f"where has the unknown operator {name!r:.80} for the key {key!r}. The operators "
                f"are {', '.join(_OPERATORS)}."
            )
        points = self._points(key, name, given)
        if name in _ORDERS:
            return _ordered(key, name, points)
        if name == "$prefix":
            if points[0][0] != STRING:
                raise ValueError(f"$prefix for the key {key!r} needs a string, not {given!r:.80}.")
            return starting_with(key, str(points[0][1]))
        among = Among(key, frozenset(points))
        return _negation(among) if name in ("$ne", "$nin") else among

    def _points(self, key: str, name: str, given: Any) -> list[Point]:
        several = hasattr(given, "__iter__") and not isinstance(given, (str, bytes, *_MAPPINGS))
        if several != (name in ("$in", "$nin")):
            needs = "one value. To match any of several, use $in" if several else "a list of values"
            raise ValueError(f"{name} for the key {key!r} needs {needs}.")
        values = list(islice(given, MOST_VALUES + 1)) if several else [given]
        self._n_comparisons += 1
        self._n_values += len(values)
        if self._n_comparisons > MOST_COMPARISONS or self._n_values > MOST_VALUES:
            raise ValueError(
                f"where is too large; the limits are {MOST_COMPARISONS:,} comparisons and "
                f"{MOST_VALUES:,} values."
            )
        try:
            return list(chain.from_iterable(map(_readings, values)))
        except UnicodeEncodeError as error:
            raise ValueError(f"{name} for the key {key!r} is not Unicode: {error}.") from None
        except ValueError as error:
            raise ValueError(f"The value of {name} for the key {key!r} is {error}.") from None


def _check_depth(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise ValueError(f"where is nested too deeply; the limit is a depth of {MOST_DEPTH}.")


def checked_key(key: object, name: str) -> str:
    """Refuse what no row can have as a key."""
    if not isinstance(key, str) or len(key) > MOST_KEY_LENGTH:
        raise ValueError(
            f"{name} has the key {key!r:.80}, which is not a string of at most {MOST_KEY_LENGTH} "
            "characters."
        )
    if key.startswith("$"):
        raise ValueError(
            f"{name} has the operator {key!r:.80} in the place of a key. In a filter, only '$and', "
            "'$or' and '$not' can stand there."
        )
    return str.__str__(key)


def parsed(where: object) -> Filter:
    return _Parser().parse(where, 1)


def parsed_if_any(where: object) -> Filter | None:
    """For a read, None and an empty dict pass every row."""
    return None if where is None or (isinstance(where, _MAPPINGS) and not where) else parsed(where)
