"""`where`: from the user's dict to the rows that pass. SQLite looks up every comparison."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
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


class Comparison(NamedTuple):
    key: str
    operator: str  # "$in", "$nin" or one of the orders.
    values: tuple[tuple[int, Comparable], ...]  # Each with its kind.


class Junction(NamedTuple):
    operator: str  # "$and" or "$or".
    parts: "tuple[Filter, ...]"


Filter: TypeAlias = Comparison | Junction  # Equal filters are equal tuples.


class _Parser:
    def __init__(self) -> None:
        self._n_comparisons = self._n_values = 0

    def parse(self, where: object, depth: int) -> Filter:
        if not isinstance(where, Mapping) or not where:
            raise ValueError(f"where needs a dict with at least one key, not {where!r:.80}.")
        if depth > MOST_DEPTH:
            raise ValueError(f"where is nested too deeply; the limit is a depth of {MOST_DEPTH}.")
        parts = tuple(part for item in where.items() for part in self._entry(*item, depth))
        return parts[0] if len(parts) == 1 else Junction("$and", parts)

    def _entry(self, key: object, given: Any, depth: int) -> Iterator[Filter]:
        if not isinstance(key, str):
            raise ValueError(f"where has the key {key!r:.80}, which is not a string.")
        if key in ("$and", "$or"):
            if not isinstance(given, list | tuple) or not given:
                raise ValueError(f"{key} needs a list of at least one filter, not {given!r:.80}.")
            yield Junction(key, tuple(self.parse(part, depth + 1) for part in given))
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
        if name in _ORDERS and values[0][0] == NONE:
            raise ValueError(f"{name} for the key {key!r} cannot compare with None or NaN.")
        return Comparison(key, {"$eq": "$in", "$ne": "$nin"}.get(name, name), tuple(values))


def parsed(where: object) -> Filter:
    return _Parser().parse(where, 1)


def check_keys(db: Connection, where: Filter) -> None:
    """Refuse what is surely a slip: a key that no row has, or an order among the wrong kind."""
    if isinstance(where, Junction):
        for part in where.parts:
            check_keys(db, part)
        return
    key, name, values = where
    (last,) = db.execute("SELECT max(kind) FROM fields WHERE key = ?", [key]).fetchone()
    if last is None:
        raise UnknownKey(f"where has the key {key!r}, which no row in the store has.")
    if name in _ORDERS and last not in (NONE, kind := values[0][0]):
        query = "SELECT 1 FROM fields WHERE key = ? AND kind = ? LIMIT 1"
        if db.execute(query, [key, kind]).fetchone() is None:
            raise ValueError(
                f"{name} compares the key {key!r} with a {KINDS[kind]}, but its values are "
                f"{KINDS[last]}s."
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

    def _in_order(self, key: str, name: str, kind: int, value: Comparable) -> Mask:
        sign, test = _ORDERS[name]
        if not isinstance(value, str) or len(value) < INDEXED_LENGTH:
            return self._mask([self._having(key, f"kind = ? AND value {sign} ?", kind, value)])
        sure = self._having(key, f"kind = ? AND value {sign[0]} ?", kind, value[:INDEXED_LENGTH])
        return self._mask([sure, self._long_texts(key, value, test)])

    def _among(self, key: str, values: Iterable[tuple[int, Comparable]]) -> Mask:
        found = [np.arange(0)]
        by_kind: dict[int, list[Comparable]] = {}
        for kind, value in values:
            if isinstance(value, str) and len(value) >= INDEXED_LENGTH:
                found.append(self._long_texts(key, value, operator.eq))
            else:
                by_kind.setdefault(kind, []).append(value)
        for kind, same in by_kind.items():
            for among, some in in_lists(same):
                found.append(self._having(key, f"kind = ? AND value {among}", kind, *some))
        mask = self._mask(found)
        if NONE in by_kind:  # A row that lacks the key counts as having None.
            mask |= ~self._mask([self._having(key, "kind > ?", NONE)])
        return mask

    def passing(self, where: Filter) -> Mask:
        if isinstance(where, Junction):
            join = np.logical_and if where.operator == "$and" else np.logical_or
            mask = self.passing(where.parts[0])
            for part in where.parts[1:]:
                join(mask, self.passing(part), out=mask)
            return mask
        key, name, values = where
        if name in _ORDERS:
            return self._in_order(key, name, *values[0])
        return self._among(key, values) ^ (name == "$nin")


def passing(db: Connection, where: Filter, catalog: _core.Catalog, start: int) -> Mask:
    """Which rows pass, from a place on."""
    if start == len(catalog):
        return np.zeros(0, bool)
    numbers = catalog.numbers_at(np.arange(start, min(len(catalog), start + _FEW_ROWS + 1)))
    table = "fields" if len(numbers) > _FEW_ROWS else "few_fields"
    if table == "few_fields":
        db.execute("DELETE FROM few_fields")
        fields = read_fields(db, numbers.tolist())
        db.executemany("INSERT INTO few_fields VALUES (?, ?, ?, ?)", fields)
    return _Lookup(db, table, catalog, start, int(numbers[0])).passing(where)
