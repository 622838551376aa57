"""Which rows pass a filter, with a memory of the latest filters and of the keys' sketches."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nnklearn import _core
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.metadata import (
    INDEXED_LENGTH,
    LIST,
    NONE_POINT,
    Metadata,
    Point,
    indexed,
)
from nnklearn._store.database.records import numbers_from, read_records
from nnklearn._store.database.schema import State
from nnklearn._store.filters import lookup
from nnklearn._store.filters.meaning import (
    Among,
    Between,
    Edge,
    Filter,
    comparisons,
    passes,
    starting_with,
)
from nnklearn._store.filters.sketch import Sketch
from nnklearn._store.recent import Recent
from nnklearn._store.snapshot import Snapshot
from nnklearn._util.types import Ints, Mask

# The masks get this much memory, and so do the sketches. Both get some more for each row.
_BYTES, _BYTES_A_ROW = 1 << 25, 16
_BYTES_A_VALUE = 160  # A filter's own values count too, as a list of them can be long.
# Reading a record costs as much as looking up so many rows. This few can always be read.
_LOOKUPS_A_RECORD, _FEW_RECORDS = 32, 32
_FEWEST_TO_SKETCH = 2048


class _ByRow(NamedTuple):
    """A byte for each row of some version. It holds no segment, and so no deleted file."""

    state: State
    catalog: _core.Catalog
    values: NDArray[np.uint8]

    @classmethod
    def of(cls, snapshot: Snapshot, values: NDArray[np.uint8]) -> Self:
        return cls(snapshot.state, snapshot.layout.catalog, values)

    def carried(
        self, db: Connection, snapshot: Snapshot, value_of: Callable[[Metadata], int], most: int
    ) -> "_ByRow | None":
        """Return the bytes of another version, unless over `most` records would have to be read."""
        state, catalog = snapshot.state, snapshot.layout.catalog
        if state == self.state:
            return self
        if state.updated < self.state.updated or state.n_rows - self.state.n_rows > most:
            return None
        values, changed = _core.carry(self.catalog, self.values, catalog)
        if state.updated > self.state.updated:
            updated = numbers_from(db, "updates WHERE version > ?", [self.state.version])
            changed = np.union1d(changed, snapshot.places_of(updated))
        if len(changed) > most:
            return None
        if len(changed):
            records = read_records(db, catalog.numbers_at(changed).tolist())[1]
            values[changed] = list(map(value_of, records))
        return _ByRow.of(snapshot, values)


class Passing(NamedTuple):
    mask: Mask  # By place. It is shared, and must not be changed.
    n_rows: int


def _text_in(value: Point | Edge) -> str:
    return next((item for item in value if isinstance(item, str)), "")


def own_bytes(where: Filter) -> int:
    """Return about how much memory a filter takes."""
    return sum(
        _BYTES_A_VALUE + len(_text_in(value))
        for part, _ in comparisons(where)
        for value in (part.points if isinstance(part, Among) else (part.low, part.high))
    )


class Masks:
    """What a process knows of its latest filters. Threads share it."""

    def __init__(self) -> None:
        self._masks: Recent[Filter, tuple[_ByRow, Passing, int]] = Recent()
        self._sketches: Recent[str, tuple[_ByRow, list[Point]]] = Recent()
        # By key: the rows that broad comparisons have looked up since it was last sketched.
        self._looked_up: Counter[str] = Counter()

    def copy(self) -> "Masks":
        twin = Masks()
        vars(twin).update(_masks=self._masks.copy(), _sketches=self._sketches.copy())
        return twin

    def passing(self, db: Connection, snapshot: Snapshot, where: Filter) -> Passing:
        """The parts of a filter are remembered too, as many filters share some."""
        by_row, size = None, None
        if known := self._masks.get(where):
            old, passing, size = known
            if old.state == snapshot.state:
                return passing
            most = _FEW_RECORDS + passing.n_rows // _LOOKUPS_A_RECORD
            by_row = old.carried(db, snapshot, partial(passes, where), most)
        by_row = by_row or _ByRow.of(snapshot, self._evaluated(db, snapshot, where).view(np.uint8))
        mask, size = by_row.values.view(bool), size or own_bytes(where)
        passing = Passing(mask, int(np.count_nonzero(mask)))
        self._masks.put(where, (by_row, passing, size), size + len(mask), _budget(snapshot))
        return passing

    def _evaluated(self, db: Connection, snapshot: Snapshot, where: Filter) -> Mask:
        if isinstance(where, Among):
            return self._among(db, snapshot, where)
        if isinstance(where, Between):
            return self._between(db, snapshot, where)
        parts = tuple(_joined(db, where.parts)) if where.operator == "$and" else where.parts
        if where.operator == "$and" and len(parts) == 1:
            return self._evaluated(db, snapshot, parts[0])
        masks = (self.passing(db, snapshot, part).mask for part in parts)
        if where.operator == "$not":
            return ~next(masks)
        return reduce(np.logical_and if where.operator == "$and" else np.logical_or, masks)

    def _among(self, db: Connection, snapshot: Snapshot, where: Among) -> Mask:
        key, points, n_rows = where.key, set(map(indexed, where.points)), snapshot.state.n_rows
        if sketch := self._sketch(db, snapshot, key):
            mask, left = sketch.among(points)
            mask[snapshot.places_of(lookup.numbers_among(db, key, left))] = True
            return mask
        mask = np.full(n_rows, NONE_POINT in points)
        if NONE_POINT in points:  # A row that lacks the key has None there.
            having = lookup.numbers_between(db, key, lookup.FIRST_EDGE, lookup.LAST_EDGE)
            mask[self._counted(snapshot, key, having)] = False
        mask[self._counted(snapshot, key, lookup.numbers_among(db, key, points))] = True
        return mask

    def _between(self, db: Connection, snapshot: Snapshot, where: Between) -> Mask:
        key, low, high = where
        if sketch := self._sketch(db, snapshot, key):
            mask, ranges = sketch.between(low, high)
        else:
            mask, ranges = np.zeros(snapshot.state.n_rows, bool), [(low, high)]
        for edges in ranges:
            mask[self._counted(snapshot, key, lookup.numbers_between(db, key, *edges))] = True
        # The index has only the start of a long string, so records decide among those that share
        # an edge's start.
        texts = _text_in(low), _text_in(high)
        for start in {text[:INDEXED_LENGTH] for text in texts if len(text) > INDEXED_LENGTH}:
            numbers = np.unique(lookup.numbers_between(db, *starting_with(key, start)))
            records = read_records(db, numbers.tolist())[1]
            mask[snapshot.places_of(numbers)] = [passes(where, record) for record in records]
        return mask

    def _counted(self, snapshot: Snapshot, key: str, numbers: Ints) -> Ints:
        """Return the places of rows that were looked up, and note if a sketch would have paid."""
        if len(numbers) * _LOOKUPS_A_RECORD > snapshot.state.n_rows >= _FEWEST_TO_SKETCH:
            self._looked_up[key] += len(numbers)
        return snapshot.places_of(numbers)

    def _sketch(self, db: Connection, snapshot: Snapshot, key: str) -> Sketch | None:
        """A key is sketched once lookups have cost as much, and again if its values drift."""
        n_rows, known = snapshot.state.n_rows, self._sketches.get(key)
        is_due = self._looked_up[key] > n_rows
        if not (known or is_due) or lookup.has_kind(db, key, LIST):
            return None
        by_row = None
        if known and not is_due:
            old, fences = known
            earlier, most = Sketch(fences, old.values), _FEW_RECORDS + n_rows // _LOOKUPS_A_RECORD
            by_row = old.carried(
                db, snapshot, lambda record: earlier.code_of(record.get(key)), most
            )
            if by_row is None:
                self._sketches.discard(key)
                return None
        if by_row is None:
            self._looked_up.pop(key, None)
            fences, codes = Sketch.read(db, key, n_rows, snapshot.places_of)
            by_row = _ByRow.of(snapshot, codes)
        self._sketches.put(key, (by_row, fences), n_rows, _budget(snapshot))
        return Sketch(fences, by_row.values)


def _budget(snapshot: Snapshot) -> int:
    return _BYTES + _BYTES_A_ROW * snapshot.state.n_rows


def _joined(db: Connection, parts: tuple[Filter, ...]) -> Iterator[Filter]:
    """Join the ranges of one key, so that SQLite reads only what lies within all of them.

    In a list, each range may be met by another element, so those of a key with lists stay apart.
    """
    ranges: dict[str, list[Between]] = {}
    for part in parts:
        if isinstance(part, Between):
            ranges.setdefault(part.key, []).append(part)
        else:
            yield part
    for key, same in ranges.items():
        if len(same) > 1 and lookup.has_kind(db, key, LIST):
            yield from same
        else:
            yield Between(key, max(part.low for part in same), min(part.high for part in same))
