"""Functions of one column each, and the features from which they are learned.

A *curve* is a broken line through a number's knots, or a list with an entry for each category. A
*table* gives the curves' values, with a *line* for each knot or category. Each curve has one more
line, for a missing number or an unlisted category.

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

NUMBER, BOUNDED, CATEGORY, LISTED = range(4)  # As `Reading` in cpp/learn/curves.hpp.

# The numeric columns share so many ramps, since the additive fit takes time as the cube of the
# features.
_RAMPS = 320
_FEWEST_RAMPS, _MOST_RAMPS = 3, 32
_INDICATORS = 400  # The categories share so many indicators, and the commonest get theirs first.
_MOST_ENTRIES = 1 << 22  # A cap on one column's categories times its indicators.


@saved_as("curves", "columns", "starts", "readings", "knots")
class Curves(NamedTuple):
    columns: Ints
    starts: Ints  # Each curve's first line, and then the number of lines.
    readings: Array
    knots: Floats

    @classmethod
    def of(cls, curves: Iterable[tuple[int, int, Array]]) -> "Curves":
        """Build the curves from each one's column, reading and knots."""
        columns, readings, knots = zip(*curves, strict=True)
        starts = np.cumsum([0, *(len(own) + 1 for own in knots)])
        lines = np.concatenate([np.append(own, np.nan) for own in knots])
        return cls(np.array(columns, np.int64), starts, np.array(readings, np.uint8), lines)

    def each(self) -> Iterator[tuple["Curves", slice]]:
        """Yield each curve by itself, with its lines."""
        for at in range(len(self.columns)):
            own, lines = slice(at, at + 1), slice(*self.starts[at : at + 2])
            starts = np.array([0, lines.stop - lines.start])
            yield Curves(self.columns[own], starts, self.readings[own], self.knots[lines]), lines

    def sums(self, values: Floats, table: Array, threads: int = 1) -> Array:
        return _core.curve_sums(self, values, np.ascontiguousarray(table, np.float32), threads)


def _knots(values: Floats, count: int) -> Floats:
    """Spread knots evenly over a mix of rank, distinct rank and value.

    Both the dense parts and the tails then get some.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= count + 1:
        return distinct if len(distinct) else np.zeros(1)
    scales = [np.cumsum(counts) - counts / 2, np.arange(len(distinct)), distinct]
    rank, order, value = ((scale - scale[0]) / (scale[-1] - scale[0]) for scale in scales)
    places = np.searchsorted((2 * rank + order + value) / 4, np.linspace(0, 1, count + 1) - 1e-9)
    return distinct[np.unique(places)]


def curves_for(values: Floats, sizes: Ints, kinds: Array) -> Curves:
    """Choose a curve for each column. A date's levels off at its ends, as later dates are usual."""
    numbers = values.T[(sizes == 0) & (kinds != "vector")]
    many = sum(len(np.unique(column[:256])) > 2 for column in numbers)
    count, curves = int(np.clip(_RAMPS // max(many, 1), _FEWEST_RAMPS, _MOST_RAMPS)), []
    for at, (own, size, kind) in enumerate(zip(values.T, sizes, kinds, strict=True)):
        knots = np.arange(size) if size else _knots(own, 1 if kind == "vector" else count)
        curves.append((at, CATEGORY if size else BOUNDED if kind == "date" else NUMBER, knots))
    return Curves.of(curves)


class Block(NamedTuple):
    """Features of one curve that share a ridge and a scale."""

    curve: int
    table: Array  # The curve's lines by the features.
    widths: Floats  # The width of each ramp, and 0 for an indicator.


def blocks_of(curves: Curves, values: Floats, kinds: Array, picked: Array) -> list[Block]:
    """Make the ramps and indicators of the picked columns that vary among those rows."""
    counts = {
        at: np.bincount(values[values[:, at] >= 0, at].astype(np.int64))
        for at in np.flatnonzero(curves.readings == CATEGORY).tolist()
    }
    rare = np.sort(np.concatenate([np.zeros(_INDICATORS + 1), *counts.values()]))[-_INDICATORS - 1]
    blocks = []
    for at, (curve, _) in enumerate(curves.each()):
        knots, missing = curve.knots[:-1], np.isnan(values[:, at])
        if missing.all() or not picked[at]:
            continue
        if at in counts:
            listed = np.argsort(-counts[at], kind="stable")[: _MOST_ENTRIES // len(knots)]
            listed = listed[(counts[at][listed] > rare) & (counts[at][listed] < len(values))]
            if len(listed) == 2 and counts[at][listed].sum() == len(values):
                listed = listed[:1]
            table, widths = np.arange(len(knots) + 1)[:, None] == listed, np.zeros(len(listed))
        else:
            widths = np.diff(knots)
            # The median stands in for a missing value.
            places = np.append(knots, np.median(values[~missing, at]))
            table = np.clip((places[:, None] - knots[:-1]) / widths, 0, 1)
            if kinds[at] == "vector":  # Its values are not ordered as one column's ramps are.
                widths = 0 * widths
            elif missing.any():
                table, widths = np.c_[table, np.isnan(curve.knots)], np.append(widths, 0)
        if len(widths):
            blocks.append(Block(at, table.astype(np.float32), widths))
    return blocks


def features_of(curves: Curves, blocks: list[Block], values: Floats) -> Array:
    alone = [curve for curve, _ in curves.each()]
    parts = [alone[block.curve].sums(values, block.table).astype(np.float32) for block in blocks]
    return np.hstack([np.zeros((len(values), 0), np.float32), *parts])


def table_of(curves: Curves, blocks: list[Block], matrix: Array) -> Floats:
    """Return the table whose sums are the features times `matrix`."""
    table, first = np.zeros((len(curves.knots), matrix.shape[1])), 0
    for block in blocks:
        lines = slice(*curves.starts[block.curve : block.curve + 2])
        table[lines] += block.table @ matrix[first : (first := first + len(block.widths))]
    return table
