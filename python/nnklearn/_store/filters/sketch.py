"""A byte for each row that says roughly what its value is, for comparisons that many rows pass.

SQLite takes some 60 ns for each row that passes. A sketch answers for nearly all rows by comparing
bytes, and leaves SQLite only those near a range's two ends (after Hentschel, Kester and Idreos,
"Column Sketches"). Its *fences* are values that cut a key's rows into equal shares. A row at fence
i has the code 2i + 1, and one between that fence and the next has 2i + 2. So a value that many rows
share is a fence, and is answered from the codes alone. A key that has lists gets no sketch.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnklearn._store.database.connections import Connection
from nnklearn._store.database.metadata import NONE_POINT, Point, Value, indexed, points_of
from nnklearn._store.filters.lookup import LAST_EDGE, numbers_among, numbers_between
from nnklearn._store.filters.meaning import AFTER, AT, BEFORE, Edge
from nnklearn._util.types import Ints, Mask

_MOST_FENCES = 127


class Sketch(NamedTuple):
    fences: list[Point]  # The first is None, which is also the value of a row without the key.
    codes: NDArray[np.uint8]  # By place.

    @classmethod
    def read(
        cls, db: Connection, key: str, n_rows: int, places_of: Callable[[Ints], Ints]
    ) -> "Sketch":
        query = "SELECT kind, value FROM fields WHERE key = ? AND (kind, value) > (?, ?) "
        query += "ORDER BY kind, value LIMIT 1 OFFSET ?"
        fences: list[Point] = [NONE_POINT]
        while following := db.run(query, [key, *fences[-1], n_rows // (_MOST_FENCES - 1)]):
            fences += following
        codes = np.ones(n_rows, np.uint8)
        ends: list[Edge] = [*((*fence, BEFORE) for fence in fences[1:]), LAST_EDGE]
        for place, (fence, end) in enumerate(zip(fences, ends, strict=True)):
            codes[places_of(numbers_among(db, key, [fence]))] = 2 * place + 1
            codes[places_of(numbers_between(db, key, (*fence, AFTER), end))] = 2 * place + 2
        return cls(fences, codes)

    def code_of(self, value: Value) -> int:
        point = indexed(points_of(value)[0])
        place = bisect_left(self.fences, point)
        return 2 * place + (self.fences[place : place + 1] == [point])

    def between(self, low: Edge, high: Edge) -> tuple[Mask, list[tuple[Edge, Edge]]]:
        """Return the rows that surely lie between the edges, and the ranges left to look up."""
        first, last = (
            bisect_left(self.fences, edge, key=lambda fence: (*fence, AT)) for edge in (low, high)
        )
        if first >= last:
            return np.zeros(len(self.codes), bool), [(low, high)]
        # A code below the first wraps around, and becomes a large one.
        inside = self.codes - np.uint8(2 * first + 1) <= np.uint8(2 * (last - 1 - first))
        return inside, [
            (low, (*self.fences[first], BEFORE)),
            ((*self.fences[last - 1], AFTER), high),
        ]

    def among(self, points: Iterable[Point]) -> tuple[Mask, set[Point]]:
        """Return the rows at those of the points that are fences, and the other points."""
        left, inside = set(points), np.zeros(len(self.codes), bool)
        for place, fence in enumerate(self.fences):
            if fence in left:
                left.remove(fence)
                inside |= self.codes == 2 * place + 1
        return inside, left
