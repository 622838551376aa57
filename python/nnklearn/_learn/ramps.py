"""The space of a table: each number as a staircase of ramps, each category as indicators.

A ramp rises from 0 to 1 between two neighbouring knots. A weighted sum of a column's ramps is any
piecewise-linear function of it, and the squared distance between two rows of weighted ramps grows
like the absolute difference of such a function, which is how a tree sees a column.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nnklearn._data.rows import Table, as_floats, is_sparse
from nnklearn._util.types import Array, Floats, Ints, Mask

MOST_COLUMNS = 200  # The additive fit takes time as the cube of the features.
_RAMPS = 320  # Shared among the numeric columns, within the next two limits.
_FEWEST_RAMPS, _MOST_RAMPS = 3, 32
_INDICATORS = 400  # Shared among the categories, commonest first.


def _knots(values: Floats, count: int) -> Floats:
    """Evenly spread over a mix of rank, distinct rank and value: dense parts and tails get some."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= count + 1:
        return distinct
    scales = [np.cumsum(counts) - counts / 2, np.arange(len(distinct)), distinct]
    rank, order, value = ((one - one[0]) / (one[-1] - one[0]) for one in scales)
    places = np.searchsorted((2 * rank + order + value) / 4, np.linspace(0, 1, count + 1) - 1e-9)
    return distinct[np.unique(places)]


def most_telling(codes: Table, sizes: Ints, targets: Floats) -> Ints:
    """The categories, and the numbers whose values or squares go with the targets most."""
    scores, targets = np.where(sizes > 1, np.inf, 0), targets - targets.mean(axis=0)
    columns = sparse.csc_array(codes) if is_sparse(codes) else np.asarray(codes)
    used = np.flatnonzero(np.diff(columns.indptr)) if is_sparse(columns) else np.arange(len(sizes))
    for block in np.array_split(used, 1 + len(used) // 256):
        values = columns[:, block].astype(np.float64)
        if is_sparse(values):
            values.data = np.nan_to_num(values.data)
            powers = [values]
        else:
            gaps = np.isnan(values)
            values -= np.nansum(values, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
            values[gaps] = 0
            powers = [values, np.abs(values)]
        for power in powers:
            spread = (power * power).sum(axis=0) - power.sum(axis=0) ** 2 / len(targets)
            told = np.square(power.T @ targets).sum(axis=1) / np.where(spread > 0, spread, np.inf)
            scores[block] = np.maximum(scores[block], told)
    return np.sort(np.argsort(-scores, kind="stable")[:MOST_COLUMNS])


@dataclass(frozen=True)
class Ramps:
    """Feature i reads column `columns[owners[i]]` of the codes.

    It is a ramp from `starts[i]` if `widths[i]` is positive, and otherwise an indicator of the
    category `starts[i]`, or of a missing number where that is NaN.
    """

    columns: Ints
    fills: Floats  # What stands for each column's missing numbers.
    owners: Ints
    starts: Floats
    widths: Floats

    @classmethod
    def fitted(cls, codes: Table, sizes: Ints, columns: Ints) -> "Ramps":
        values, sizes = as_floats(codes[:, columns]), sizes[columns]
        many = sum(len(np.unique(one[:256])) > 2 for one in values.T[sizes == 0])
        count = int(np.clip(_RAMPS // max(many, 1), _FEWEST_RAMPS, _MOST_RAMPS))
        counts = {
            place: np.bincount(values[values[:, place] >= 0, place].astype(np.int64))
            for place in np.flatnonzero(sizes).tolist()
        }
        ranked = np.sort(np.concatenate([np.zeros(_INDICATORS + 1), *counts.values()]))
        rare = ranked[-_INDICATORS - 1]
        kept, fills, starts, widths = [], [], [], []
        for place, column in enumerate(values.T):
            start: Array
            present = column[~np.isnan(column)]
            if place in counts:
                start = np.flatnonzero((counts[place] > rare) & (counts[place] < len(column)))
                if len(start) == 2 and counts[place][start].sum() == len(column):
                    start = start[:1]
                width = np.zeros(len(start))
            else:
                knots = _knots(present, count)
                start, width = knots[:-1], np.diff(knots)
                if 0 < len(present) < len(column):
                    start, width = np.append(start, np.nan), np.append(width, 0)
            if len(start):
                kept.append(columns[place])
                fills.append(np.median(present))
                starts.append(start)
                widths.append(width)
        owners = np.repeat(np.arange(len(kept)), [len(start) for start in starts])
        joined = (np.concatenate([[], *parts]) for parts in (starts, widths))
        return cls(np.array(kept, np.int64), np.array(fills), owners, *joined)

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def categorical(self) -> Mask:
        return (self.widths == 0) & ~np.isnan(self.starts)

    def restricted(self, columns: Ints) -> tuple["Ramps", Ints]:
        """To those columns of the codes; and the features that remain."""
        kept = np.isin(self.columns, columns)
        used = np.flatnonzero(kept[self.owners])
        owners = (kept.cumsum() - 1)[self.owners[used]]
        parts = self.columns[kept], self.fills[kept], owners, self.starts[used], self.widths[used]
        return Ramps(*parts), used

    def features(self, codes: Table) -> Floats:
        values = as_floats(codes[:, self.columns]).T
        gaps = np.isnan(values)
        out = np.where(gaps, self.fills[:, None], values)[self.owners]
        ramp, gap = self.widths > 0, np.isnan(self.starts)
        out -= np.nan_to_num(self.starts)[:, None]
        out /= np.where(ramp, np.maximum(self.widths, 1e-200), 1)[:, None]
        out[~ramp] = out[~ramp] == 0
        out[gap] = gaps[self.owners[gap]]
        # Past the outer knots the ramps go on slowly, so that a far row is seen to be far.
        ramps = np.flatnonzero(ramp)
        first = ramps[np.diff(self.owners[ramps], prepend=-1) > 0]
        last = ramps[np.diff(self.owners[ramps], append=len(values)) > 0]
        below, above = np.log1p(np.maximum(-out[first], 0)), np.log1p(np.maximum(out[last] - 1, 0))
        np.clip(out, 0, 1, out=out)
        out[first] -= below
        out[last] += above
        return np.ascontiguousarray(out.T)
