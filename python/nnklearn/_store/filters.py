"""`where`: from the user's dict to the rows that pass. SQLite looks up every comparison."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._store.database import Damage, in_lists, numbers_from
from nnklearn._store.metadata import (
    INDEXED_LENGTH,
    KINDS,
    NONE,
    STRING,
    Comparable,
    comparable,
    plain,
)
from nnklearn._store.records import read_fields, read_records
from nnklearn._util.types import Ints, Mask

Where: TypeAlias = Mapping[str, Any]

MOST_DEPTH, MOST_COMPARISONS, MOST_VALUES = 32, 1000, 100_000
# For so few rows it is quicker to read their records than to look up all the rows that pass.
_FEW_ROWS = 32

_ORDERS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "$gt": (">", operator.gt),
    "$gte": (">=", operator.ge),
    "$lt": ("<", operator.lt),
    "$lte": ("<=", operator.le),
}
_OPERATORS = ("$eq", "$ne", *_ORDERS, "$in", "$nin")


class UnknownKey(KeyError, ValueError):
    def __str__(self) -> str:
        return str(self.args[0])


class Among(NamedTuple):
    key: str
    values: tuple[tuple[int, Comparable], ...]  # Each with its kind.
    negated: bool


class Range(NamedTuple):
    key: str
    kind: int
    bounds: tuple[tuple[str, Comparable], ...]  # Each with its operator.


class Junction(NamedTuple):
    operator: str  # "$and" or "$or".
    parts: "tuple[Filter, ...]"


Comparison: TypeAlias = Among | Range
Filter: TypeAlias = Comparison | Junction  # Equal filters are equal tuples.


def _is_long(value: Comparable) -> bool:
    """Whether the start of a text, which is all that is indexed, may not decide a comparison."""
    return isinstance(value, str) and len(value) >= INDEXED_LENGTH


def _all_of(parts: Iterable[Filter]) -> Filter:
    """The bounds on one key are joined, so that SQLite reads only what lies between them."""
    ranges: dict[tuple[str, int], Range] = {}
    others: list[Filter] = []
    for part in parts:
        if isinstance(part, Range) and not _is_long(part.bounds[0][1]):
            earlier = ranges.get((part.key, part.kind), part._replace(bounds=()))
            ranges[part.key, part.kind] = part._replace(bounds=earlier.bounds + part.bounds)
        else:
            others.append(part)
    others += ranges.values()
    return others[0] if len(others) == 1 else Junction("$and", tuple(others))


class _Parser:
    def __init__(self) -> None:
        self._n_comparisons = self._n_values = 0

    def parse(self, where: object, depth: int) -> Filter:
        if not isinstance(where, Mapping) or not where:
            raise ValueError(f"where needs a dict with at least one key, not {where!r:.80}.")
        if depth > MOST_DEPTH:
            raise ValueError(f"where is nested too deeply; the limit is a depth of {MOST_DEPTH}.")
        return _all_of(part for item in where.items() for part in self._entry(*item, depth))

    def _entry(self, key: object, given: Any, depth: int) -> Iterator[Filter]:
        if not isinstance(key, str):
            raise ValueError(f"where has the key {key!r:.80}, which is not a string.")
        if key in ("$and", "$or"):
            if not isinstance(given, list | tuple) or not given:
                raise ValueError(f"{key} needs a list of at least one filter, not {given!r:.80}.")
            parts = tuple(self.parse(part, depth + 1) for part in given)
            yield from parts if key == "$and" else [Junction(key, parts)]
        elif key.startswith("$"):
            raise ValueError(
                f"where has the operator {key!r:.80} in the place of a key, where only '$and' and "
                "'$or' can stand."
            )
        elif not isinstance(given, Mapping):
            yield self._comparison(key, "$eq", given)
        elif not given:
            raise ValueError(f"where has no operator for the key {key!r}.")
        else:
            yield from (self._comparison(key, *item) for item in given.items())

    def _comparison(self, key: str, name: object, given: Any) -> Comparison:
        if not isinstance(name, str) or name not in _OPERATORS:
            raise ValueError(
                f"where has the unknown operator {name!r:.80} for the key {key!r}. The operators "
                f"are {', '.join(_OPERATORS)}."
            )
        several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
        if several != (name in ("$in", "$nin")):
            needs = "one value. To match any of several, use $in" if several else "a list of values"
            raise ValueError(f"{name} for the key {key!r} needs {needs}.")
        self._n_comparisons += 1
        values = []
        for value in given if several else [given]:
            self._n_values += 1
            if self._n_values > MOST_VALUES:
                break
            try:
                values.append(comparable(plain(value)))
            except ValueError as error:
                raise ValueError(f"The value of {name} for the key {key!r} is {error}.") from None
        if self._n_comparisons > MOST_COMPARISONS or self._n_values > MOST_VALUES:
            raise ValueError(
                f"where is too large; the limits are {MOST_COMPARISONS:,} comparisons and "
                f"{MOST_VALUES:,} values."
            )
        if name not in _ORDERS:
            return Among(key, tuple(values), name in ("$ne", "$nin"))
        ((kind, value),) = values
        if kind == NONE:
            raise ValueError(f"{name} for the key {key!r} cannot compare with None or NaN.")
        return Range(key, kind, ((name, value),))


def parsed(where: object) -> Filter:
    return _Parser().parse(where, 1)


def check_key(db: Connection, where: Comparison) -> None:
    """Refuse what is surely a slip: a key that no row has, or the wrong kind of value for it.

    Equality with the wrong kind passes no row, which harms nothing. Its negation would pass all.
    """
    (last,) = db.execute("SELECT max(kind) FROM fields WHERE key = ?", [where.key]).fetchone()
    if last is None:
        raise UnknownKey(f"where has the key {where.key!r}, which no row in the store has.")
    if isinstance(where, Range):
        name, kinds = where.bounds[0][0], {where.kind}
    else:
        name = "$ne or $nin"
        kinds = {kind for kind, _ in where.values if where.negated} - {NONE}
    if kinds and last not in (NONE, *kinds):
        query = "SELECT 1 FROM fields WHERE key = ? AND kind = ? LIMIT 1"
        if not any(db.execute(query, [where.key, kind]).fetchone() for kind in kinds):
            raise ValueError(
                f"{name} compares the key {where.key!r} with a {KINDS[min(kinds)]}, but its "
                f"values are {KINDS[last]}s."
            )


class _Lookup(NamedTuple):
    db: Connection
    table: str
    catalog: _core.Catalog
    start: int  # The first place that is asked about.
    lowest: int  # Its number.

    def _having(self, key: str, condition: str, *values: object) -> Ints:
        source = f"{self.table} WHERE key = ? AND {condition} AND number >= ?"
        return numbers_from(self.db, source, [key, *values, self.lowest])

    def _mask(self, found: list[Ints]) -> Mask:
        places = self.catalog.find_numbers(np.concatenate(found))
        if places.min(initial=0) < 0:
            raise Damage("its index of metadata names a row that it does not have")
        mask = np.zeros(len(self.catalog) - self.start, bool)
        mask[places - self.start] = True
        return mask

    def _long_texts(self, key: str, text: str, test: Callable[[Any, Any], bool]) -> Ints:
        """Of the rows whose indexed start is this text's, those whose whole value passes."""
        found = self._having(key, "kind = ? AND value = ?", STRING, text[:INDEXED_LENGTH])
        records = read_records(self.db, found.tolist())[1]
        return found[np.array([test(record[key], text) for record in records], bool)]

    def within(self, key: str, kind: int, bounds: Sequence[tuple[str, Any]]) -> Mask:
        (name, first), *_ = bounds
        if _is_long(first):
            sign, test = _ORDERS[name]
            sure = self._having(
                key, f"kind = ? AND value {sign[0]} ?", kind, first[:INDEXED_LENGTH]
            )
            return self._mask([sure, self._long_texts(key, first, test)])
        # Of several bounds with one operator, the tightest is enough.
        tightest = dict(sorted(bounds, key=operator.itemgetter(1), reverse=True))
        tightest |= {name: value for name, value in sorted(bounds) if name in ("$gt", "$gte")}
        condition = "kind = ?" + "".join(f" AND value {_ORDERS[name][0]} ?" for name in tightest)
        return self._mask([self._having(key, condition, kind, *tightest.values())])

    def among(self, key: str, values: Iterable[tuple[int, Any]], negated: bool) -> Mask:
        found = [np.arange(0)]
        by_kind: dict[int, list[Comparable]] = {}
        for kind, value in values:
            if _is_long(value):
                found.append(self._long_texts(key, value, operator.eq))
            else:
                by_kind.setdefault(kind, []).append(value)
        for kind, same in by_kind.items():
            for listed, some in in_lists(same):
                found.append(self._having(key, f"kind = ? AND value IN {listed}", kind, *some))
        mask = self._mask(found)
        if NONE in by_kind:  # A row that lacks the key counts as having None.
            mask |= ~self._mask([self._having(key, "kind > ?", NONE)])
        return ~mask if negated else mask


def passing(db: Connection, where: Comparison, catalog: _core.Catalog, start: int) -> Mask:
    """Which rows pass, from a place on."""
    if start == len(catalog):
        return np.zeros(0, bool)
    numbers = catalog.numbers_at(np.arange(start, min(len(catalog), start + _FEW_ROWS + 1)))
    table = "fields" if len(numbers) > _FEW_ROWS else "few_fields"
    if table == "few_fields":
        db.execute("DELETE FROM few_fields")
        fields = read_fields(db, numbers.tolist())
        db.executemany("INSERT INTO few_fields VALUES (?, ?, ?, ?)", fields)
    lookup = _Lookup(db, table, catalog, start, int(numbers[0]))
    return lookup.within(*where) if isinstance(where, Range) else lookup.among(*where)
