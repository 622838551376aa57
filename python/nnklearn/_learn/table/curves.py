"""Functions of one column each, and the features from which they are learned.

A *curve* is a broken line through a number's knots, or a list with an entry for each category. A
*table* gives the curves' values, with a line for each knot or category, and one more a curve for a
missing number or an unlisted category.

A number's features are *ramps*, each rising from 0 to 1 between two neighbouring knots. Their
weighted sum is any broken line, and the squared distance between two rows of weighted ramps grows
like the absolute difference of such a line, which is how a tree sees a column.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

NUMBER, BOUNDED, CATEGORY = range(3)  # As `Reading` in cpp/learn/curves.hpp.

_RAMPS = 320  # Shared among the numbers. The additive fit takes time as the cube of the features.
_FEWEST_RAMPS, _MOST_RAMPS = 3, 32
_INDICATORS = 400  # Shared among the categories, commonest first.
_MOST_ENTRIES = 1 << 22  # In one column's categories by indicators.


@saved_as("curves", "columns", "starts", "readings", "knots")
class Curves(NamedTuple):
    columns: Ints
    starts: Ints  # Each curve's first line, and then the number of lines.
    readings: Array
    knots: Floats

    @classmethod
    def of(cls, curves: Iterable[tuple[int, int, Array]]) -> "Curves":
        """From each one's column, reading and knots."""
        columns, readings, knots = zip(*curves, strict=True)
        starts = np.cumsum([0, *(len(one) + 1 for one in knots)])
        lines = np.concatenate([np.append(one, np.nan) for one in knots])
        return cls(np.array(columns, np.int64), starts, np.array(readings, np.uint8), lines)

    def each(self) -> Iterator[tuple["Curves", slice]]:
        """Each curve alone, and its lines."""
        for at in range(len(self.columns)):
            own, lines = slice(at, at + 1), slice(*self.starts[at : at + 2])
            starts = np.array([0, lines.stop - lines.start])
            yield Curves(self.columns[own], starts, self.readings[own], self.knots[lines]), lines

    def sums(self, values: Floats, table: Array, threads: int = 1) -> Array:
        return _core.curve_sums(self, values, np.ascontiguousarray(table, np.float32), threads)


def _knots(values: Floats, count: int) -> Floats:
    """Evenly spread over a mix of rank, distinct rank and value: dense parts and tails get some."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= count + 1:
        return distinct if len(distinct) else np.zeros(1)
    scales = [np.cumsum(counts) - counts / 2, np.arange(len(distinct)), distinct]
    rank, order, value = ((one - one[0]) / (one[-1] - one[0]) for one in scales)
    places = np.searchsorted((2 * rank + order + value) / 4, np.linspace(0, 1, count + 1) - 1e-9)
    return distinct[np.unique(places)]


def curves_for(values: Floats, sizes: Ints, kinds: Array) -> Curves:
    """One for each column. A later date is ordinary, so a date's curves level off at their ends."""
    numbers = values.T[(sizes == 0) & (kinds != "vector")]
    many = sum(len(np.unique(one[:256])) > 2 for one in numbers)
    count, curves = int(np.clip(_RAMPS // max(many, 1), _FEWEST_RAMPS, _MOST_RAMPS)), []
    for at, (own, size, kind) in enumerate(zip(values.T, sizes, kinds, strict=True)):
        knots = np.arange(size) if size else _knots(own, 1 if kind == "vector" else count)
        curves.append((at, CATEGORY if size else BOUNDED if kind == "date" else NUMBER, knots))
    return Curves.of(curves)


class Block(NamedTuple):
    """Features of one curve that share a ridge and a scale."""

    curve: int
    table: Array  # The curve's lines by the features.
    widths: Floats  # Of each ramp, and 0 for an indicator.


def blocks_of(curves: Curves, values: Floats, kinds: Array, picked: Array) -> list[Block]:
    """Ramps and indicators, for the picked columns that vary among those rows."""
    counts = {
        at: np.bincount(values[values[:, at] >= 0, at].astype(np.int64))
        for at in np.flatnonzero(curves.readings == CATEGORY).tolist()
    }
    rare = np.sort(np.concatenate([np.zeros(_INDICATORS + 1), *counts.values()]))[-_INDICATORS - 1]
    blocks = []
    for at, (curve, _) in enumerate(curves.each()):
        knots, gaps = curve.knots[:-1], np.isnan(values[:, at])
        if gaps.all() or not picked[at]:
            continue
        if at in counts:
            listed = np.argsort(-counts[at], kind="stable")[: _MOST_ENTRIES // len(knots)]
            listed = listed[(counts[at][listed] > rare) & (counts[at][listed] < len(values))]
            if len(listed) == 2 and counts[at][listed].sum() == len(values):
                listed = listed[:1]
            table, widths = np.arange(len(knots) + 1)[:, None] == listed, np.zeros(len(listed))
        else:
            widths = np.diff(knots)
            places = np.append(knots, np.median(values[~gaps, at]))  # That stands in for a gap.
            table = np.clip((places[:, None] - knots[:-1]) / widths, 0, 1)
            if kinds[at] == "vector":  # Its values are not ordered as one column's ramps are.
                widths = 0 * widths
            elif gaps.any():
                table, widths = np.c_[table, np.isnan(curve.knots)], np.append(widths, 0)
        if len(widths):
            blocks.append(Block(at, table.astype(np.float32), widths))
    return blocks


def features_of(curves: Curves, blocks: list[Block], values: Floats) -> Array:
    alone = [curve for curve, _ in curves.each()]
    parts = [alone[one.curve].sums(values, one.table).astype(np.float32) for one in blocks]
    return np.hstack([np.zeros((len(values), 0), np.float32), *parts])


def table_of(curves: Curves, blocks: list[Block], matrix: Array) -> Floats:
    """The table whose sums are the features times `matrix`."""
    table, first = np.zeros((len(curves.knots), matrix.shape[1])), 0
    for one in blocks:
        lines = slice(*curves.starts[one.curve : one.curve + 2])
        table[lines] += one.table @ matrix[first : (first := first + len(one.widths))]
    return table
